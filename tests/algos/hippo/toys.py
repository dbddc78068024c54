"""A toy task whose optimal return is known."""

import numpy as np
from gymnasium import spaces

from asa_garage.envs.batch import RUNNING
from asa_garage.envs.kernel import KernelEnv, Kernels
from asa_garage.tasks.task import Task

EPISODE_LENGTH = 20


def _sample_sign(world, state, key):
    state[0] = 2 * (key % 2) - 1


def _match_sign(world, state, action, key):
    """`world` holds the threshold between the two actions. The sign then flips."""
    reward = 1.0 if (action[0] > world[0]) == (state[0] > 0) else 0.0
    state[0] = -state[0]
    return reward, RUNNING


def _observe_sign(world, state, observation):
    observation[0] = state[0]


def make_sign_task(actions):
    """Return a task that rewards matching the observed sign: return 20 at best, 10 at random."""
    space, threshold = {
        "discrete": (spaces.Discrete(2), 0.5),
        "continuous": (spaces.Box(-1, 1, (1,)), 0.0),
    }[actions]
    kernels = Kernels(_sample_sign, _match_sign, _observe_sign, state_size=1)
    observation_space = spaces.Box(-1, 1, (1,))
    return Task(
        env=lambda: KernelEnv(
            kernels, np.array([threshold]), observation_space, space, EPISODE_LENGTH, False
        ),
        skills=[],
        settings={"objective": {"step_discount": 0.8}},
    )
