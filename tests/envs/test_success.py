"""A success rate that is inferred from rewards is right or absent, however the task is given."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage import Task, load_task
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import FIRST_LANE, SUCCEEDED, TERMINATED
from asa_garage.envs.success import SuccessEvidence

LEFT, RIGHT = 0, 1


class CoinCorridor(gymnasium.Env):
    """Cells 0-6, from 2. The first visit to 0 gives `coin_reward`, and 6 gives 1 and terminates."""

    observation_space, action_space = spaces.MultiDiscrete([7, 2]), spaces.Discrete(2)

    def __init__(self, coin_reward):
        self.coin_reward = coin_reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.has_coin = 2, False
        return np.array([2, 0]), {}

    def step(self, action):
        self.position = max(self.position + 2 * int(action) - 1, 0)
        terminated = self.position == 6
        reward = self.coin_reward * (self.position == 0 and not self.has_coin) + terminated
        self.has_coin |= self.position == 0
        return np.array([self.position, self.has_coin]), np.array([reward]), terminated, False, {}


@pytest.fixture(params=["id", "Task"])
def make_env(request, monkeypatch):
    def make(coin_reward):
        spec = gymnasium.envs.registration.EnvSpec(
            "CoinCorridor-v0",
            CoinCorridor,
            max_episode_steps=50,
            disable_env_checker=True,
            kwargs={"coin_reward": coin_reward},
        )
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        task = load_task(spec.id) if request.param == "id" else Task(lambda: gymnasium.make(spec))
        return as_batch_env(task.env)

    return make


def run_episode(env, actions):
    env.reset(FIRST_LANE, FIRST_LANE)
    return [env.step(FIRST_LANE, np.float32([[action]])).status[0] for action in actions][-1]


def test_a_positive_terminal_reward_is_success_if_no_other_step_has_a_reward(make_env):
    env = make_env(coin_reward=0.0)
    assert run_episode(env, [RIGHT] * 4) == TERMINATED | SUCCEEDED
    assert env.reports_success


def test_an_optional_reward_leaves_no_success_rate(make_env):
    env = make_env(coin_reward=0.5)
    for actions in ([RIGHT] * 4, [LEFT] * 2 + [RIGHT] * 6, [RIGHT] * 4):
        run_episode(env, actions)
    assert not env.reports_success


def test_evidence_from_workers_and_snapshots_can_remove_the_success_rate(make_env):
    env, restored = make_env(coin_reward=0.0), make_env(coin_reward=0.0)
    run_episode(env, [RIGHT] * 4)
    env.add_success_evidence(SuccessEvidence.INTERMEDIATE_REWARD)
    restored.load_carried_state(env.carried_state())
    run_episode(restored, [RIGHT] * 4)
    assert not env.reports_success and not restored.reports_success
