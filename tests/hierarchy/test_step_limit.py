"""Limits on the steps of calibration and training, and on the memory of evaluation."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage import Skill, Task
from asa_garage.core.errors import TaskWarning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.calibration import calibrate
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.hierarchy.step_limit import LimitedCollector
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.runs.training import configure_run, start_run

LONG_SKILLS = [Skill.from_actions(f"repeat {action}", [action] * 50) for action in range(2)]


class ClockEnv(gymnasium.Env):
    """Observes the step count `size` times. Action 1 terminates with `end_probability`."""

    action_space = spaces.Discrete(2)

    def __init__(self, size=1, end_probability=0.0):
        self.observation_space = spaces.Box(0, np.inf, (size,))
        self.end_probability = end_probability

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.step_count += 1
        terminated = bool(action and self.np_random.random() < self.end_probability)
        observation = np.full(self.observation_space.shape, self.step_count, np.float32)
        return observation, -1.0, terminated, False, {}


def make_env_and_policy(max_steps, skills=(), size=1, end_probability=0.0):
    env = as_batch_env(lambda: ClockEnv(size, end_probability))
    actor = NetworkActor(pack_network([np.zeros((size, 2)), np.zeros(2)]))
    env = SkillEnv(env, skills, Objective(max_steps=max_steps))
    return env, Policy(actor, Normalizer.identity(size))


def test_a_limit_that_is_not_reached_changes_no_episode():
    env, policy = make_env_and_policy(10_000, end_probability=0.2)
    expected = collect(env, policy, np.arange(9))
    actual = LimitedCollector(env, policy, env.steps_taken + 500)(np.arange(9))
    assert np.array_equal(actual.lengths, expected.lengths)
    assert np.array_equal(actual.actions, expected.actions)


def test_truncated_episodes_are_returned_only_if_none_is_complete():
    env, policy = make_env_and_policy(200, LONG_SKILLS)
    step_limit = env.steps_taken + 530
    batch = LimitedCollector(env, policy, step_limit)(np.arange(4))
    assert batch.sum_by_episode(batch.durations).tolist() == [200, 200]
    assert step_limit - 10 < env.steps_taken <= step_limit
    with pytest.warns(TaskWarning, match="truncated episodes"):
        batch = LimitedCollector(env, policy, env.steps_taken + 30)(np.arange(1))
    assert batch.durations.tolist() == [28]


def test_calibration_takes_at_most_a_third_of_the_budget():
    env, _ = make_env_and_policy(5000, LONG_SKILLS)
    initial_steps = env.steps_taken
    assert calibrate(env, step_budget=3000).half_ranges[0] > 0
    assert 900 < env.steps_taken - initial_steps <= 1000


@pytest.mark.filterwarnings("ignore:The step budget")
@pytest.mark.parametrize("method", ["asa", "flat", "dqn"])
def test_a_budget_of_a_few_long_episodes_is_met(tmp_path, method):
    task = Task(ClockEnv, LONG_SKILLS, max_steps=1700)
    run = start_run(*configure_run(task, {"method": method, "steps": 4000}), tmp_path)
    assert run.summary["total_primitive_steps"] == pytest.approx(4000, rel=0.05)


def test_evaluation_holds_no_past_observations():
    size, episode_count, step_count = 10_000, 8, 100
    env, policy = make_env_and_policy(step_count, size=size)
    agent = Agent(env, policy, env.skill_names, 1.0)
    agent.evaluate(episode_count, seed=0)
    tracemalloc.start()
    result = agent.evaluate(episode_count, seed=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["return"] == -step_count
    assert peak_bytes < 4 * size * episode_count * step_count / 5
