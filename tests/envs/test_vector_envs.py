"""Vector environments: exact transitions and step counts in each autoreset mode."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.hierarchy.step_limit import LimitedCollector
from asa_garage.skills.skill import Skill
from asa_garage.tasks.check import check_task
from asa_garage.tasks.task import Task

pytestmark = pytest.mark.filterwarnings("ignore:A vector environment")
EPISODE_LENGTHS = (3, 7, 100)


class Countdown(gymnasium.Env):
    """Observes its remaining steps, and rewards the action."""

    observation_space, action_space = spaces.Box(0, 100, (1,)), spaces.Discrete(2)

    def __init__(self, length, step_log):
        self.length, self.step_log = length, step_log

    def reset(self, *, seed=None, options=None):
        self.remaining = self.length
        return np.float32([self.remaining]), {}

    def step(self, action):
        self.step_log.append(action)
        self.remaining -= 1
        info = {"is_success": self.length == 7}
        return np.float32([self.remaining]), float(action), not self.remaining, False, info


class ParityActor:
    def begin(self, count):
        pass

    def act(self, lanes, observations, keys):
        return observations % 2


def make_vector_env(mode, step_log):
    factories = [lambda length=length: Countdown(length, step_log) for length in EPISODE_LENGTHS]
    return SyncVectorEnv(factories, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_training_returns_every_step_once(mode):
    step_log = []
    env = PrimitiveEnv(as_batch_env(make_vector_env(mode, step_log)), Objective(max_steps=200))
    batches = [LimitedCollector(env, ParityActor(), UNLIMITED)(np.arange(10)) for _ in range(20)]
    assert batches[0].lengths[:3].tolist() == list(EPISODE_LENGTHS)
    for batch in batches:
        expected = np.concatenate([np.arange(length, 0, -1) for length in batch.lengths])
        np.testing.assert_array_equal(batch.observations[:, 0], expected)
        np.testing.assert_array_equal(batch.rewards, expected % 2)
        np.testing.assert_array_equal(batch.succeeded, batch.lengths == 7)
        assert batch.terminated.all() and not batch.last_observations.any()
    batches.append(env.env.stream.truncate_episodes())
    assert sum(map(len, batches)) == env.steps_taken == len(step_log)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("limits", [{"max_steps": 200}, {"max_steps": 5}, {"max_decisions": 2}])
def test_skills_give_the_episodes_of_a_single_environment(mode, limits):
    skills = [Skill.from_actions("long", [1, 0, 1]), Skill.from_actions("short", [1])]
    objective, step_log = Objective(**{"max_steps": 200} | limits), []
    env = SkillEnv(as_batch_env(make_vector_env(mode, step_log)), skills, objective)
    batch = collect(env, ParityActor(), np.arange(12))
    assert env.steps_taken == len(step_log)
    for index, length in enumerate(batch.observations[batch.starts, 0].astype(int)):
        single = as_batch_env(SyncVectorEnv([lambda length=length: Countdown(length, [])]))
        lane_env = SkillEnv(single, skills, objective)
        expected = collect(lane_env, ParityActor(), np.arange(1), callback=lambda *_: None)
        actual = batch.select_episodes(np.arange(12) == index)
        for name, column in vars(expected).items():
            if column is not None:
                np.testing.assert_allclose(getattr(actual, name), column, err_msg=name)


def test_step_limit_is_not_exceeded():
    vector_env = make_vector_env(AutoresetMode.NEXT_STEP, [])
    env = PrimitiveEnv(as_batch_env(vector_env), Objective(max_steps=200))
    run = LimitedCollector(env, ParityActor(), 50)
    assert set(run(np.arange(40)).lengths) == {3, 7}
    assert run(np.arange(40)) is None
    assert 44 < env.steps_taken <= 50


def test_check_reports_that_a_resume_is_not_exact():
    results = check_task(Task(lambda: gymnasium.make_vec("CartPole-v1", 4)))
    assert [result for result in results if result.level == "problem"] == []
    messages = " ".join(result.message for result in results)
    assert "At most 500 primitive steps" in messages and "not bit for bit" in messages
