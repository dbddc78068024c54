import numpy as np
import pytest
from toys import Line

from asa_garage import AsaError, HierarchizedEnv, Objective, Skill, load_task
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.wrapper import Recorder
from asa_garage.hierarchy.garage_batches import from_episode_batch, to_episode_batch
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network, pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.heads import make_head
from asa_garage.skills.neural_inputs import get_input_size
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.termination import EndRegions, Termination

SINGLE_SKILL_ACTOR = NetworkActor(pack_network([np.zeros((1, 1)), np.zeros(1)]))


def roll_out(skill, end=100, episodes=1, **objective):
    env = SkillEnv(as_batch_env(lambda: Line(end)), [skill], Objective(**objective))
    return collect(env, SINGLE_SKILL_ACTOR, np.arange(episodes))


def test_the_discount_is_raised_to_each_skills_duration():
    batch = roll_out(Skill.from_actions("three", [1, 1, 1]), end=4, max_steps=9, step_discount=0.5)
    assert (list(batch.durations), list(batch.discounts)) == ([3, 1], [0.125, 0.5])
    assert batch.compute_objective_returns() == pytest.approx([1 + 2 / 2 + 3 / 4 + 4 / 8])
    assert batch.compute_discounted_returns(0.9) == pytest.approx([6 + 0.9 * 4])
    assert batch.succeeded.all()


def test_the_thesis_clock_discounts_each_decision_once():
    skill = Skill.from_actions("three", [1, 1, 1])
    batch = roll_out(skill, end=4, max_steps=9, clock="decision", decision_discount=0.9)
    assert batch.compute_objective_returns() == pytest.approx([6 + 0.9 * 4])


@pytest.mark.parametrize(
    ("limit", "durations"), [({"max_steps": 4}, [3, 1]), ({"max_decisions": 2}, [3, 3])]
)
def test_a_limit_is_no_success_and_nothing_crosses_a_reset(limit, durations):
    batch = roll_out(Skill.from_actions("three", [1, 1, 1]), episodes=2, **limit)
    assert list(batch.durations) == durations * 2
    assert not batch.succeeded.any() and not batch.terminated.any()
    assert list(batch.observations[:, 0]) == [0, 3, 0, 3]
    assert list(batch.next_observations[:, 0]) == [3, sum(durations)] * 2


def test_a_stop_rule_sees_the_trace_after_each_step():
    traces = []

    def stop(trace):
        traces.append(([observation[0] for observation in trace.observations], list(trace.actions)))
        return trace.observations[-1][0] >= 2

    batch = roll_out(Skill.scripted("walk", lambda observation: 1, stop), max_decisions=2)
    assert list(batch.durations) == [2, 1]
    assert traces == [([0, 1], [1]), ([0, 1, 2], [1, 1]), ([2, 3], [1])]


def test_a_thesis_skill_stops_in_any_end_region_after_a_step_or_at_its_limit():
    regions = EndRegions(np.array([[0.0], [2.0], [3.0]]), np.array([0.1]))
    network = pack_network([np.zeros((1, 2)), np.array([0, 99])])
    policy = NeuralPolicy(network, Normalizer.identity(1), make_head(np.array([[0], [1]])))
    skill = Skill("new", policy, Termination(4, condition=regions))
    assert list(roll_out(skill, max_decisions=3).durations) == [2, 1, 4]


@pytest.mark.parametrize("name", ["maze-bot", "coin-gatherer"])
def test_the_compiled_loop_equals_the_lockstep_one(name):
    task, rng = load_task(name), np.random.default_rng(0)
    env = task.env()
    size, discrete = env.observation_size, env.action_size == 1
    network = make_glorot_network([get_input_size(size, True), 8, 5 if discrete else 3], rng)
    network = network if discrete else np.append(network, np.zeros(3, np.float32))
    action_set = np.arange(4)[:, None] if discrete else None
    normalizer = Normalizer(np.ones(size, np.float32), np.full(size, 9, np.float32))
    skill_policy = NeuralPolicy(network, normalizer, make_head(action_set), self_stopping=True)
    learned = Skill("learned", skill_policy, Termination(9))
    skills = [*task.skills, learned, Skill.sequence("macro", [task.spare_skills["bad"], learned])]
    compiled = SkillEnv(env, skills, Objective(max_steps=150, max_decisions=20))
    policy = Policy(NetworkActor(make_glorot_network([size, 16, len(skills)], rng)), normalizer)

    fast = collect(compiled, policy, np.arange(30))
    assert compiled.table is not None and env.steps_taken == fast.durations.sum()
    by_skill = collect(compiled, policy, np.arange(30), callback=lambda *_: None)
    by_step = collect(compiled.with_env(Recorder(env)), policy, np.arange(30))
    for field, values in vars(fast).items():
        assert getattr(by_skill, field) == pytest.approx(values)
        assert getattr(by_step, field) == pytest.approx(values)


def test_batches_round_trip_through_garage():
    env = HierarchizedEnv(Line, [Skill.from_actions("two", [1, 1])], Objective(max_steps=5))
    episodes = collect(env.batch, SINGLE_SKILL_ACTOR, np.arange(3))
    converted = from_episode_batch(to_episode_batch(episodes, env.spec))
    assert all(
        np.array_equal(getattr(converted, name), values) for name, values in vars(episodes).items()
    )
    env.reset()
    assert [env.step(0).step_type.name for _ in range(3)] == ["FIRST", "MID", "TIMEOUT"]


@pytest.mark.parametrize(
    ("skills", "objective", "message"),
    [
        ([Skill.from_actions("a", [2])], {"max_steps": 5}, "takes action 2"),
        ([Skill.from_actions("a", [1])] * 2, {"max_steps": 5}, "Two skills"),
        ([Skill.from_actions("a", [1])], {}, "no limit"),
    ],
)
def test_an_invalid_hierarchy_raises_a_clear_error(skills, objective, message):
    with pytest.raises(AsaError, match=message):
        HierarchizedEnv(Line, skills, Objective(**objective))
