from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from acquisition.contexts import CyclicActor, make_candidate, make_context
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toys import Line, corner

from asa_garage import AsaError, Skill
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.open_loop.edits import PlanEditor, remove_loops
from asa_garage.acquisition.training.open_loop.trainer import OpenLoopTrainer
from asa_garage.acquisition.training.regions import (
    RegionTolerance,
    compute_tolerance,
    restrict_tolerance,
)
from asa_garage.acquisition.training.thesis.sub_mdp import EndRegionMDP
from asa_garage.acquisition.training.thesis.trainer import ThesisTrainer
from asa_garage.acquisition.training.validation import make_skill_executor
from asa_garage.envs.batch import SUCCEEDED
from asa_garage.skills.heads import GaussianHead
from asa_garage.tasks.maze_bot import RIGHT

THREE_LEFT_TURNS = (1, 1, 1)


def test_end_regions_match_hand_computed_values():
    half_widths = compute_tolerance(np.array([[0, 5, 0], [2, 5, 20]]), 0.1)
    assert half_widths[[0, 2]] == pytest.approx([0.1, 1])
    # The middle feature is constant, so it must match. All features must be within tolerance.
    ends, center = (
        np.array([[1.09, 5, 10.9], [1.11, 5, 10], [1, 5, 11.1], [1, 5.01, 10]]),
        [1, 5, 10],
    )
    tolerance = RegionTolerance.from_half_widths(half_widths)
    assert list(tolerance.contains(ends, center)) == [1, 0, 0, 0]
    restricted = RegionTolerance.from_half_widths(restrict_tolerance(half_widths, [0]))
    assert restricted.contains(ends, center)[2:].all()
    with pytest.raises(AsaError, match="index 3"):
        restrict_tolerance(half_widths, [3])


def test_measured_regions_allow_noise_and_a_few_outliers_but_no_changed_flag():
    rng = np.random.default_rng(0)
    observations = np.column_stack([rng.integers(2, size=500), rng.normal(size=(500, 11))])
    noise = np.zeros((200, 12))
    noise[:, 1] = rng.normal(size=200)
    tolerance = RegionTolerance.from_measurements(observations, 0.1, np.zeros((9, 12)), noise)
    offsets = np.zeros((4, 12))
    offsets[0, 1:3], offsets[1, 2:4], offsets[2, 0] = (2, 5), 5, 1
    assert list(tolerance.contains(offsets, np.zeros(12))) == [True, False, False, True]


def test_end_region_mdp_pairs_each_start_with_its_own_end():
    context = make_context(Line, [Skill.from_actions("step", [1])], CyclicActor(0), 6)
    occurrences = context.collect_rollouts(1).find_occurrences((0, 0))
    assert list(occurrences.starts[:, 0]) == [0, 1, 2, 3]
    assert list(occurrences.ends[:, 0, 0]) == [2, 3, 4, 5]
    mdp = EndRegionMDP(context.env.env, occurrences, np.array([0.1]), max_steps=5)
    lanes, starts = np.arange(16), []
    for first_key in range(0, 400, 16):
        mdp.reset(lanes, first_key + lanes)
        starts += list(mdp.observe(lanes)[:, 0].astype(int))
    assert np.bincount(starts) / 400 == pytest.approx([0.25] * 4, abs=0.07)
    # After one step most lanes are in another occurrence's end region, which gives no reward.
    steps = [mdp.step(lanes, np.ones((16, 1), np.float32)) for _ in range(2)]
    assert (steps[0].rewards.sum(), steps[1].rewards.sum()) == (0, 16)
    assert (steps[1].status & SUCCEEDED).all()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(0, 10**6))
def test_edit_is_deterministic_and_never_lengthens_the_plan(plan, seed):
    editor = PlanEditor(basic_action_count=4, opposites={0: 2, 2: 0})
    edited = editor.edit_plan(tuple(plan), seed)
    assert 1 <= len(edited) <= len(plan)
    assert edited == editor.edit_plan(tuple(plan), seed)


def test_loops_are_removed():
    observations = [np.array([position]) for position in (0, 1, 2, 1, 1, 3)]
    assert remove_loops((10, 11, 12, 13, 14), observations) == (10, 14)


def make_corner_context():
    task = corner()
    context = make_context(task.env, task.skills, CyclicActor(0, 1, 1, 1, 0, 0, 0), 7)
    return replace(context, requested=True)


def make_turn_validator(context):
    """Return a function that validates a skill as a replacement for three left turns."""
    rollouts = context.collect_rollouts(2)
    occurrences = rollouts.find_occurrences(THREE_LEFT_TURNS)
    recordings = context.record_sequence(make_candidate(*THREE_LEFT_TURNS), occurrences)
    validator, rng = context.make_validator(rollouts, occurrences, recordings), context.rng
    return lambda skill: validator.validate(occurrences, make_skill_executor(skill, rng), rng)


def train_open_loop(context, sequence, **settings):
    trainer = OpenLoopTrainer(SkillSettings(**settings))
    return trainer.train_candidate(context, [make_candidate(*sequence)]).result


def test_continuation_rejects_a_partial_turn_with_the_same_observation():
    validate_skill = make_turn_validator(make_corner_context())
    for skill, expected in ((RIGHT, True), (Skill.from_actions("slight", [(1, -1)]), False)):
        assert validate_skill(skill)[0].all() == expected


def test_plan_that_works_from_every_start_is_stored_as_actions():
    context = make_corner_context()
    result = train_open_loop(context, THREE_LEFT_TURNS)
    assert result.skill.to_record()["kind"] == "actions" and "fixed list" in result.note
    assert context.env.steps_taken < context.allowance
    succeeded, costs = make_turn_validator(context)(result.skill)
    assert succeeded.all() and costs.max() <= 4


def test_zero_search_share_edits_no_action():
    skill = train_open_loop(make_corner_context(), THREE_LEFT_TURNS, search_share=0).skill
    assert np.array_equal(skill.policy.actions, [(-1, 1)] * 9)


class NoisyPoint(gymnasium.Env):
    """A point with noisy dynamics, and a second feature that is pure noise."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0, 5)
        return self.observe(), {}

    def step(self, action):
        self.position += action[0] + self.np_random.normal(0, 0.01)
        return self.observe(), -0.1, False, False, {}

    def observe(self):
        return np.array([self.position, self.np_random.normal()], np.float32)


def make_noisy_point_context():
    skill = Skill.scripted(
        "slow", lambda observation: [0.3 + 0.02 * np.tanh(observation[1])], max_steps=5
    )
    return replace(make_context(NoisyPoint, [skill], CyclicActor(0), 6), requested=True)


def test_shorter_plan_is_found_despite_a_noise_feature():
    context = replace(make_noisy_point_context(), allowance=20_000)
    assert train_open_loop(context, (0, 0)).skill.termination.max_steps <= 7


def test_many_unique_actions_are_cloned_into_a_gaussian():
    skill = train_open_loop(make_noisy_point_context(), (0, 0), search_share=0).skill
    assert isinstance(skill.policy.head, GaussianHead)


def test_sequence_with_no_shorter_plan_gives_no_skill():
    skills = [Skill.from_actions("step", [1, 1])]
    result = train_open_loop(make_context(Line, skills, CyclicActor(0), 6, allowance=3000), (0, 0))
    assert result.skill is None
    assert "saves only 0%" in result.note


@pytest.mark.parametrize(
    ("learner", "iterations", "passes"),
    [("trpo", 25, True), ("trpo", 1, False), ("garage-trpo", 25, True)],
)
def test_thesis_trainer_requires_the_minimum_success_rate(learner, iterations, passes):
    context = make_context(Line, [Skill.from_actions("step", [1, 1])], CyclicActor(0), 4)
    settings = SkillSettings(learner=learner, iterations=iterations, batch_size=200, max_steps=5)
    result = ThesisTrainer(settings).train(context, [make_candidate(0, 0)])
    assert (result.skill is not None, result.success_rate >= 0.75) == (passes, passes)
