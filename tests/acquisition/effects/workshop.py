"""A small task with two subgoals, and helpers that record random steps in it."""

import gymnasium
import numpy as np
from gymnasium import spaces

from asa_garage import Task
from asa_garage.data.replay_buffer import ReplayBuffer
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.rollout import collect
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor

LEFT, RIGHT, CHOP, CRAFT = range(4)
POSITION, WOOD, TOOL = range(3)


class Workshop(gymnasium.Env):
    """Cells 0-4. Chop wood at cell 0, and craft a tool from it at cell 4 for a reward of 1.

    Only the first tool of an episode is rewarded.

    `extra` adds a value that the agent does not control, and `slip` is the probability that an
    action is replaced by a random one.
    """

    def __init__(self, extra=None, slip=0.0, action_count=4):
        self.extra, self.slip = extra, slip
        self.observation_space = spaces.Box(-100, 100, (3 + bool(extra),), np.float32)
        self.action_space = spaces.Discrete(action_count)

    def observe(self):
        extras = {
            None: [],
            "clock": [self.elapsed],
            "noise": [self.np_random.normal()],
            "weather": [self.storm_count],
        }
        return np.float32([self.position, self.wood, self.tools, *extras[self.extra]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(5))
        self.wood = self.tools = self.elapsed = self.storm_count = 0
        return self.observe(), {}

    def step(self, action):
        if self.np_random.random() < self.slip:
            action = self.np_random.integers(self.action_space.n)
        self.elapsed += 1
        self.storm_count += self.np_random.random() < 0.03
        is_crafted = action == CRAFT and self.position == 4 and self.wood > 0
        self.wood += int(action == CHOP and self.position == 0) - int(is_crafted)
        self.tools += is_crafted
        self.position = int(
            np.clip(self.position + int(action == RIGHT) - int(action == LEFT), 0, 4)
        )
        return self.observe(), float(is_crafted and self.tools == 1), False, self.elapsed == 40, {}


def make_workshop_task():
    return Task(Workshop, max_steps=40)


def record_random_steps(factory, episode_count=150, max_steps=40):
    env = as_batch_env(factory)
    env.max_steps = max_steps
    size, action_count = env.observation_size, int(env.action_space.n)
    uniform = NetworkActor(pack_network([np.zeros((size, action_count)), np.zeros(action_count)]))
    buffer = ReplayBuffer(size, action_count, capacity=10**5, max_values=10**7)
    buffer.add(collect(env, uniform, np.arange(episode_count)))
    return buffer
