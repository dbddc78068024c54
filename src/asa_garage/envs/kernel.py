"""A batched environment whose dynamics are three Numba kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numba import types

from asa_garage.envs.batch import BatchEnv, Step
from asa_garage.numerics.jit import (
    FLOAT32_ARRAY,
    FLOAT64_ARRAY,
    compile_kernel,
    jit,
    make_kernel_caller,
)
from asa_garage.numerics.streams import DYNAMICS_STREAM, split_key, split_keys

_RESET_SIGNATURE = types.void(FLOAT64_ARRAY, FLOAT64_ARRAY, types.int64)
_STEP_SIGNATURE = types.Tuple((types.float64, types.int64))(
    FLOAT64_ARRAY, FLOAT64_ARRAY, FLOAT32_ARRAY, types.int64
)
_OBSERVE_SIGNATURE = types.void(FLOAT64_ARRAY, FLOAT64_ARRAY, FLOAT32_ARRAY)
call_reset = make_kernel_caller(_RESET_SIGNATURE, "The environment's `reset` kernel")
call_step = make_kernel_caller(_STEP_SIGNATURE, "The environment's `step` kernel")
call_observe = make_kernel_caller(_OBSERVE_SIGNATURE, "The environment's `observe` kernel")


@dataclass(frozen=True)
class Kernels:
    """Numba-compilable functions that define the dynamics of one episode.

    `world` and `state` are float64 vectors, and `world` is read-only. `action` and `observation`
    are float32 vectors. `key` is an int64 random key.

    Attributes:
        reset: `reset(world, state, key)` writes the initial `state`.
        step: `step(world, state, action, key)` updates `state`, and returns (reward, status).
        observe: `observe(world, state, observation)` writes `observation`.
        state_size: The length of `state`.
    """

    reset: Callable[..., None]
    step: Callable[..., tuple[float, int]]
    observe: Callable[..., None]
    state_size: int


class CompiledEnv(NamedTuple):
    """The kernel addresses and arrays through which compiled code runs a `KernelEnv`."""

    reset_address: int
    step_address: int
    observe_address: int
    world: np.ndarray
    #: float64, shape (lane_count, state_size).
    states: np.ndarray
    #: int64, shape (lane_count,). Each step increments its lane's key and passes it to the kernel.
    noise_keys: np.ndarray


class KernelEnv(BatchEnv):
    """A `BatchEnv` built from `Kernels`, on which whole skills run in one compiled loop.

    Args:
        kernels: The dynamics.
        world: A vector of constants that every kernel receives, such as a map.
        observation_space: The space of the observations that `kernels.observe` writes, flattened.
        action_space: A `Discrete` or `Box` space.
        max_steps: The episode limit in primitive steps, which the caller enforces.
        reports_success: Whether `kernels.step` sets SUCCEEDED on success.
    """

    lane_count = 2048

    def __init__(
        self,
        kernels: Kernels,
        world: np.ndarray,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        max_steps: int | None = None,
        reports_success: bool = True,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.max_steps, self.reports_success = max_steps, reports_success
        self.kernels = kernels
        self._observation_size = self.observation_size
        self._arrays = (
            np.ascontiguousarray(world, np.float64),
            np.zeros((self.lane_count, kernels.state_size)),
            np.zeros(self.lane_count, np.int64),
        )
        self._compile_kernels()

    def _compile_kernels(self) -> None:
        self.compiled = CompiledEnv(
            compile_kernel(self.kernels.reset, _RESET_SIGNATURE),
            compile_kernel(self.kernels.step, _STEP_SIGNATURE),
            compile_kernel(self.kernels.observe, _OBSERVE_SIGNATURE),
            *self._arrays,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._compile_kernels()  # Function addresses are invalid in another process.

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        _reset_lanes(self.compiled, lanes, keys)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        self.steps_taken += len(lanes)
        _, step_address, _, world, states, noise_keys = self.compiled
        return Step(*_step_lanes(step_address, world, noise_keys, states, lanes, actions))

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        _, _, observe_address, world, states, _ = self.compiled
        return _observe_lanes(observe_address, world, states, lanes, self._observation_size)

    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        return list(self.compiled.states[lanes])

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        self.compiled.states[lanes] = states
        self.compiled.noise_keys[lanes] = split_keys(keys, DYNAMICS_STREAM)


@jit
def reset_lane(env: CompiledEnv, lane: int, key: int) -> None:
    """Start an episode in `lane`, seeded by `key`. Compiled code can call this."""
    call_reset(env.reset_address, (env.world, env.states[lane], key))
    env.noise_keys[lane] = split_key(key, DYNAMICS_STREAM)


@jit
def _reset_lanes(env: CompiledEnv, lanes: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(lanes)):
        reset_lane(env, lanes[row], keys[row])


@jit
def _step_lanes(
    step_address: int,
    world: np.ndarray,
    noise_keys: np.ndarray,
    states: np.ndarray,
    lanes: np.ndarray,
    actions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    rewards, status = np.empty(len(lanes)), np.empty(len(lanes), np.int64)
    for row, lane in enumerate(lanes):
        noise_keys[lane] += 1
        rewards[row], status[row] = call_step(
            step_address, (world, states[lane], actions[row], noise_keys[lane])
        )
    return rewards, status


@jit
def _observe_lanes(
    observe_address: int,
    world: np.ndarray,
    states: np.ndarray,
    lanes: np.ndarray,
    observation_size: int,
) -> np.ndarray:
    observations = np.empty((len(lanes), observation_size), np.float32)
    for row, lane in enumerate(lanes):
        call_observe(observe_address, (world, states[lane], observations[row]))
    return observations
