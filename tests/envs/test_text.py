"""Text in observations."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage.core.errors import TaskWarning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.adapters.text import TEXT_FEATURE_COUNT, encode_texts
from asa_garage.envs.batch import FIRST_LANE


class Missions(gymnasium.Env):
    """Its mission's space, like MiniGrid's, does not say whether the text varies."""

    observation_space = spaces.Dict(mission=spaces.Space(), time=spaces.Box(0, 99, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self, *missions):
        self.missions = missions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mission, self.time = str(self.np_random.choice(self.missions)), -1
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        mission = self.mission if self.time < 60 else "return"
        observation = {"mission": mission, "time": np.array([self.time], np.float32)}
        return observation, 0.0, False, self.time == 70, {}


def test_features_are_stable_and_depend_on_word_order():
    rows = encode_texts(["go left", "red ball blue box", "blue ball red box", ""])
    assert np.flatnonzero(rows[0]).tolist() == [11, 14, 15, 27, 194, 208]
    assert (rows[1] != rows[2]).any()
    assert not rows[3].any()


def test_a_mission_that_varies_is_observed_unless_disabled():
    env = as_batch_env(lambda: Missions("go left", "go right"))
    lanes = np.arange(8)
    env.reset(lanes, lanes)
    missions = [observation["mission"] for observation in env.observe_native(lanes)]
    np.testing.assert_array_equal(env.observe(lanes)[:, :-1], encode_texts(missions))
    assert env.observation_size == TEXT_FEATURE_COUNT + 1
    assert as_batch_env(env.source_factory, observe_text=False).observation_size == 1


def test_a_constant_mission_is_omitted_and_a_later_change_is_reported():
    env = as_batch_env(lambda: Missions("go left"))
    assert env.observation_size == 1
    env.reset(FIRST_LANE, FIRST_LANE)
    for _ in range(60):
        env.observe(FIRST_LANE)
        env.step(FIRST_LANE, np.zeros((1, 1), np.float32))
    with pytest.warns(TaskWarning, match="changed its text 'go left'"):
        env.observe(FIRST_LANE)
