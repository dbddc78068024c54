import numpy as np
import pytest
from toys import Line

from asa_garage import Objective, Skill
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.primitive_rollout import collect_with_primitive_steps
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor

SKILLS = [Skill.from_actions("slow", [1, 0, 1]), Skill.from_actions("fast", [1, 1])]


def make_uniform_actor(skill_count):
    return NetworkActor(pack_network([np.zeros((1, skill_count)), np.zeros(skill_count)]))


def test_primitive_steps_have_raw_observations_and_skill_starts():
    env = SkillEnv(as_batch_env(lambda: Line(3)), SKILLS[:1], Objective(max_steps=9))
    _, steps = collect_with_primitive_steps(env, make_uniform_actor(1), np.arange(1))
    assert steps.observations[:, 0].tolist() == [0, 1, 1, 2]
    assert steps.next_observations[:, 0].tolist() == [1, 1, 2, 3]
    assert steps.actions[:, 0].tolist() == [1, 0, 1, 1]
    assert steps.rewards.tolist() == [1, 2, 3, 4]
    assert steps.skill_starts.tolist() == [True, False, False, True]
    assert steps.terminated.tolist() == steps.succeeded.tolist() == [True]


@pytest.mark.parametrize("clock", ["step", "decision"])
def test_primitive_steps_match_the_decisions_of_more_episodes_than_lanes(clock):
    objective = Objective(max_steps=7, clock=clock, step_discount=0.9, decision_discount=0.5)
    env = SkillEnv(as_batch_env(lambda: Line(6)), SKILLS, objective)
    actor, keys = make_uniform_actor(2), np.arange(env.lane_count + 5)
    decisions, steps = collect_with_primitive_steps(env, actor, keys)
    expected = collect(env, actor, keys)
    assert np.array_equal(decisions.actions, expected.actions)
    assert np.array_equal(steps.observations[steps.skill_starts], expected.observations)
    assert np.array_equal(steps.lengths, expected.sum_by_episode(expected.durations))
    assert np.array_equal(steps.terminated, expected.terminated)
    assert set(steps.terminated) == {True, False}
    assert steps.compute_objective_returns() == pytest.approx(expected.compute_objective_returns())
