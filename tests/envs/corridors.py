"""Variants of one noisy corridor, covering the styles in which users implement environments."""

import os
import random
import threading

import gym
import gymnasium
import numpy as np
from gymnasium import spaces

GOAL, LIMIT = 12, 40


class Corridor(gymnasium.Env):
    """Action 1 moves right and 0 left, with noise. The speed is sampled at reset, and hidden."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed = 0.0, 1 + self.sample_noise()
        return self.observe(), {}

    def step(self, action):
        self.position += (2 * action - 1) * self.speed + self.sample_noise()
        succeeded = self.position >= GOAL
        return self.observe(), self.position / 100, succeeded, False, self.make_info(succeeded)

    def sample_noise(self):
        return self.np_random.uniform(-0.1, 0.1)

    def observe(self):
        return np.array([self.position], np.float32)

    def make_info(self, succeeded):
        return {"is_success": succeeded}


def make_time_limited(env_class=Corridor, max_steps=LIMIT):
    return gymnasium.wrappers.TimeLimit(env_class(), max_steps)


class Noiseless(Corridor):
    def sample_noise(self):
        return 0.0


class OwnGenerator(Corridor):
    def __init__(self):
        self.generators = {"wind": np.random.default_rng(), "grip": random.Random()}

    def sample_noise(self):
        return self.generators["wind"].uniform(0, 0.1) - self.generators["grip"].uniform(0, 0.1)


class GlobalGenerators(Corridor):
    def sample_noise(self):
        return np.random.normal(0, 0.03) + random.uniform(-0.05, 0.05)


class ReusedArray(Corridor):
    def __init__(self):
        self.buffer = np.zeros(1, np.float32)

    def observe(self):
        self.buffer[0] = self.position
        return self.buffer


class HoldsLambda(Corridor):
    """Truncates at an undeclared limit, and reports success through a lambda only at that step."""

    def __init__(self):
        self.make_final_info = lambda: {"success": self.position > 0}

    def reset(self, **options):
        self.elapsed = 0
        return super().reset(**options)

    def step(self, action):
        self.elapsed += 1
        observation, reward, *_ = super().step(action)
        truncated = self.elapsed >= LIMIT
        return observation, reward, False, truncated, self.make_final_info() if truncated else {}


class Uncopyable(Corridor):
    def __init__(self):
        self.lock = threading.Lock()


class OwnState(Uncopyable):
    def get_state(self):
        return self.position, self.speed

    def set_state(self, state):
        self.position, self.speed = state


class IncompleteState(OwnState):
    def set_state(self, state):
        self.position = state[0]


class RandomStart(OwnState):
    """The start position does not depend on the seed."""

    def reset(self, **options):
        super().reset(**options)
        self.position = int.from_bytes(os.urandom(4)) / 2**32
        return self.observe(), {}


class Unrepeatable(Corridor):
    def sample_noise(self):
        return int.from_bytes(os.urandom(4)) / 2**36


class SharedSimulator(Corridor):
    world = {}  # noqa: RUF012
    position = property(
        lambda self: self.world["position"], lambda self, value: self.world.update(position=value)
    )


def make_stacked_normalized():
    wrappers = gymnasium.wrappers
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(make_time_limited()))
    return wrappers.FrameStackObservation(wrappers.TimeAwareObservation(env), 3)


class NewGym(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position += 2 * action - 1 + self.np_random.uniform(-0.1, 0.1)
        return np.array([self.position], np.float32), -1.0, self.position >= GOAL, False, {}


class OldGym(NewGym):
    def seed(self, seed=None):
        self.np_random = np.random.RandomState(seed)

    def reset(self):
        self.elapsed = 0
        return super().reset()[0]

    def step(self, action):
        self.elapsed += 1
        observation, reward, succeeded, _, _ = super().step(action)
        truncated = self.elapsed >= LIMIT and not succeeded
        info = {"TimeLimit.truncated": True} if truncated else {}
        return observation, reward, succeeded or truncated, info


class Structured(Noiseless):
    observation_space = spaces.Dict(
        side=spaces.Discrete(3, start=-1),
        name=spaces.Space(),
        parts=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[0, 5]), spaces.MultiBinary(2)]),
        where=spaces.Box(-np.inf, np.inf, (1, 1)),
    )
    action_space = spaces.Discrete(2, start=4)

    def step(self, action):
        return super().step(action - 4)

    def observe(self):
        tile = int(self.position)
        return {
            "where": np.array([[tile]], np.float32),
            "side": int(np.sign(tile)),
            "name": "corridor",
            "parts": (np.array([tile % 2, 5 + tile % 3]), np.array([1, tile > 0], np.int8)),
        }
