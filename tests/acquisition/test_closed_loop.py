import tracemalloc
from dataclasses import replace

import cloudpickle
import gymnasium
import numpy as np
import pytest
from acquisition.contexts import CyclicActor, make_candidate, make_context
from acquisition.environments import make_unrestorable
from gymnasium import spaces
from hypothesis import example, given
from hypothesis import strategies as st
from toys import Dial, Line, dial, make_transition_batch

from asa_garage import Objective, Skill, Task, train
from asa_garage.acquisition.budget import MAX_WASTED_FRACTION, AttemptBudget
from asa_garage.acquisition.decision_log import DecisionLog
from asa_garage.acquisition.proposers.families import mine_family
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.closed_loop.option_mdp import OptionMDP
from asa_garage.acquisition.training.selection import SelectingTrainer
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.heads import CategoricalHead
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.termination import Termination
from asa_garage.tasks.public import Reach, reach

LANE = np.zeros(1, np.int64)


def test_axis_aligned_skills_are_replaced_by_a_direct_reach_without_restore(tmp_path):
    task = replace(reach(), env=make_unrestorable(Reach))
    run = train(task, tmp_path, {"asa.max_skills": 1}, steps=110_000)
    (trained,) = (event for event in run.summary["events"] if event["kind"] == "trained")
    assert len(trained["family"]) > 10 and trained["comparison"]["gain"] > 1.5
    assert run.evaluate(300)["primitive_steps"] < 3
    assert "Policy/KL" in (tmp_path / "skills/skill-1/progress.csv").read_text()
    assert run.summary["total_primitive_steps"] == pytest.approx(110_000, rel=0.05)


def test_family_pools_sequences_that_are_each_rare():
    skill_indices = [[0, 1], [0, 1], [0, 1], [2, 3], [2, 3], [4, 4, 4], [5, 0]]
    log = DecisionLog.from_batch(make_transition_batch(skill_indices, durations=[2] * 15))
    family = mine_family(log, 6, 2)
    assert set(family.members) == {(0, 1), (2, 3), (4, 4)} and family.sequence == (0, 1)
    assert (family.first_skills, family.count, family.mean_steps) == ([0, 2, 4], 7, 4)
    assert family.steps_covered == pytest.approx(13 / 15)


def make_constant_option(action, action_repeat=1, max_abs_input=100, last_action=None):
    network = pack_network([np.zeros((1, 2)), np.eye(2)[action]])
    policy = NeuralPolicy(
        network, Normalizer.identity(1), CategoricalHead(), greedy=True, action_repeat=action_repeat
    )
    termination = Termination(
        9, last_action=last_action, max_abs_input=max_abs_input, stall_timeout=1
    )
    return Skill("option", policy, termination)


@pytest.mark.parametrize(
    ("option", "expected_steps"),
    [
        (make_constant_option(1), 9),
        (make_constant_option(0), 1),
        (make_constant_option(0, action_repeat=4), 4),
        (make_constant_option(1, last_action=1), 1),
        (make_constant_option(1, max_abs_input=3.5), 4),
    ],
    ids=["max_steps", "stall", "stall with action_repeat", "last_action", "max_abs_input"],
)
def test_option_termination_conditions(option, expected_steps):
    restored = Skill.from_record(option.to_record())
    env = SkillEnv(as_batch_env(Line), [restored], Objective(max_steps=50))
    env.reset(LANE, LANE)
    assert env.step(LANE, np.zeros((1, 1), np.float32)).durations == [expected_steps]


def test_other_skills_are_added_to_the_options_last_step():
    objective = Objective(max_steps=50, step_discount=0.5)
    env = SkillEnv(as_batch_env(Line), [Skill.from_actions("on", [1, 1])], objective)
    top_policy = Policy(CyclicActor(0, 1), Normalizer.identity(1))
    mdp = OptionMDP(env, top_policy, option_steps=2, action_repeat=1)
    mdp.reset(LANE, LANE)
    steps = [np.ravel(mdp.step(LANE, np.ones((1, 1), np.float32))).tolist() for _ in range(3)]
    # Step n has reward n. Each row is the reward, status, duration, discounted reward and discount.
    assert steps == [[1, 0, 1, 1, 0.5], [9, 0, 3, 2 + 3 / 2 + 4 / 4, 1 / 8], [5, 0, 1, 5, 0.5]]


@given(st.integers(1000, 10**7), st.floats(0, MAX_WASTED_FRACTION), st.sampled_from([0, 2, 10]))
@example(1000, 0, 0)
@example(1000, 0, 2)
@example(2_000_000, 0, 0)
@example(10**7, 0, 0)
def test_failed_attempts_stay_within_their_fraction(steps_taken, wasted_fraction, budget_factor):
    wasted_steps, step_budget = int(wasted_fraction * steps_taken), budget_factor * steps_taken
    budget = AttemptBudget.for_attempt(steps_taken, wasted_steps, step_budget, attempt_limit=0)
    if not step_budget and not wasted_steps and steps_taken < 3_200_000:
        # With no budget and no failure yet, an attempt gets twice a quarter, up to 800,000 steps.
        assert budget.initial_steps == pytest.approx(min(steps_taken / 2, 800_000), abs=1)
    else:
        total_steps = step_budget or steps_taken + budget.initial_steps
        assert wasted_steps + budget.initial_steps <= MAX_WASTED_FRACTION * total_steps + 1
    assert not step_budget or steps_taken + budget.max_steps < step_budget


def test_run_that_adds_no_skill_reports_the_reason(tmp_path):
    task = replace(dial(), skills=[*dial().skills, Skill.from_actions("down", [1])])
    # Each press is an effect, and a run with effect skills has no `why_no_skill`.
    settings = {"effects.enabled": False}
    run = train(task, tmp_path / "complete", settings, steps=40_000)
    attempts = [event for event in run.summary["events"] if event["kind"] == "failed"]
    assert 0 < sum(event["primitive_steps"] for event in attempts) <= 10_000
    assert "4.0 steps with it" in run.summary["why_no_skill"]
    assert "--steps" in run.summary["why_no_skill"]
    run = train(task, tmp_path / "short", settings, iterations=2)
    assert "Raise --steps" in run.summary["why_no_skill"]
    settings = {"asa.trigger": "fixed", "asa.trigger_at": [1], "asa.min_count": 10**6}
    run = train(task, tmp_path / "early", settings, iterations=2)
    assert "asa.trigger_at. Choose later" in run.summary["why_no_skill"]


def test_pickled_context_gives_the_same_result():
    actor = CyclicActor(0, 0, 0, 1)
    context = make_context(Dial, dial().skills, actor, max_decisions=8, allowance=4000)
    unpickled = cloudpickle.loads(cloudpickle.dumps(context))
    trainer = SelectingTrainer(SkillSettings(trainer="shortcut"))
    expected, actual = (
        trainer.train(each, [make_candidate(0, 0, 0)]) for each in (context, unpickled)
    )
    assert actual.note == expected.note and "fixed list of 1" in expected.note


def test_replayed_steps_count_toward_the_skill_budget(tmp_path):
    task = Task(
        lambda: gymnasium.make("LunarLander-v3"),
        [Skill.from_actions(str(action), [action] * 4) for action in range(4)],
    )
    settings = {
        "asa.trigger": "fixed",
        "asa.trigger_at": [2],
        "skill.budget": 20_000,
        "asa.search": False,
    }
    run = train(task, tmp_path, settings, iterations=3, batch_size=300)
    (attempt,) = (event for event in run.summary["events"] if "family" in event)
    assert 5000 < attempt["primitive_steps"] <= 21_000


class ImageLine(Line):
    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)

    def reset(self, **options):
        super().reset(**options)
        return self.render_image(), {}

    def step(self, action):
        _, _, *rest = super().step(action)
        return self.render_image(), -1.0, *rest

    def render_image(self):
        image = self.np_random.integers(0, 8, (84, 84, 3), np.uint8)
        image[:, self.position] = 255
        return image


def test_attempt_on_images_has_bounded_memory():
    skills = [Skill.from_actions("on", [1, 1])]
    context = make_context(lambda: ImageLine(30), skills, CyclicActor(0), 20, allowance=500_000)
    tracemalloc.start()
    result = SelectingTrainer(SkillSettings(trainer="shortcut", search_share=0)).train(
        replace(context, episode_steps=30), [make_candidate(0, 0)]
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "saves only 0%" in result.note and peak_bytes < 1.5 * 2**30
