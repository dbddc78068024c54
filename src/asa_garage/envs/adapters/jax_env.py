"""Functional JAX environments with gymnax's interface, stepped as one batch."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import RUNNING, TERMINATED, TRUNCATED, BatchEnv, Step
from asa_garage.numerics.streams import DYNAMICS_STREAM, split_keys, split_keys_by_row

#: XLA compiles each batch width anew, so there is only one. A training batch has few episodes,
#: and would leave most lanes of a wider one idle.
_LANE_COUNT = 8


class JaxEnv(BatchEnv):
    """Holds the state of every lane on the device. A lane that is not stepped keeps its state.

    Args:
        make: Returns an environment with `reset_env` and `step_env`, and its parameters. It must be
            picklable for workers to use it.
        max_steps: The episode limit. By default, the parameters' `max_steps_in_episode`.
        action_names: The name of each discrete action, if any.

    Attributes:
        info_totals: For each scalar in `info`, its sum over the last steps of all episodes so far.

    Raises:
        AsaError: If observations are not one array, or actions are neither discrete nor a box.
    """

    lane_count = _LANE_COUNT
    has_fixed_width = True

    def __init__(
        self,
        make: Callable[[], tuple[Any, Any]],
        max_steps: int | None = None,
        action_names: Sequence[str] = (),
    ) -> None:
        _configure_jax()
        self._make, self.action_names = make, action_names
        self._env, self._params = env, params = make()
        self.max_steps = max_steps or int(params.max_steps_in_episode)
        observation, state = jax.eval_shape(
            lambda key: env.reset_env(key, params), jax.random.PRNGKey(0)
        )
        if not hasattr(observation, "shape"):
            raise AsaError(f"A JAX environment must observe one array, got {type(observation)}.")
        self.observation_space = _convert_box(env.observation_space(params), observation.shape)
        self.action_space = _convert_action_space(env.action_space(params))
        self._states = jax.tree.map(
            lambda leaf: jax.device_put(np.zeros((self.lane_count, *leaf.shape), leaf.dtype)), state
        )
        self._observations = np.zeros((self.lane_count, self.observation_size), np.float32)
        #: The steps since each lane's reset, and those since its noise key was set.
        self._ages, self._noise_steps, self._keys = np.zeros((3, self.lane_count), np.int64)
        self.info_totals: dict[str, float] = {}
        self._reset_lane = jax.jit(self._trace_reset, donate_argnums=0)
        self._step_lanes = jax.jit(self._trace_step, donate_argnums=0)
        self._write_lane = jax.jit(_write_lane, donate_argnums=0)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._make, self.max_steps, self.action_names
        return type(self), arguments, {"steps_taken": self.steps_taken}

    def _trace_reset(self, states: Any, lane: Any, key: Any) -> tuple[Any, Any]:
        observation, state = self._env.reset_env(key, self._params)
        return _write_lane(states, lane, state), observation.ravel()

    def _trace_step(self, states: Any, keys: Any, actions: Any, is_active: Any) -> Any:
        def step_lane(state: Any, key: Any, action: Any, is_active: Any) -> Any:
            if isinstance(self.action_space, spaces.Box):
                action = action.reshape(self.action_space.shape)
                action = action.clip(self.action_space.low, self.action_space.high)
            else:
                action = action[0].astype(np.int32)
            observation, next_state, reward, done, info = self._env.step_env(
                key, state, action, self._params
            )
            next_state = jax.tree.map(
                lambda new, old: jax.numpy.where(is_active, new, old).astype(old.dtype),
                next_state,
                state,
            )
            # One array leaves the device far sooner than dozens do.
            self._info_names = sorted(name for name in info if np.shape(info[name]) == ())
            scalars = [reward, done, *(info[name] for name in self._info_names)]
            return next_state, observation.ravel(), jax.numpy.hstack(scalars, dtype=np.float32)

        return jax.vmap(step_lane)(states, keys, actions, is_active)

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        for lane, key in zip(lanes.tolist(), _to_key_data(keys), strict=True):
            self._states, self._observations[lane] = self._reset_lane(self._states, lane, key)
        self._ages[lanes] = 0
        self._set_noise(lanes, keys)

    def _set_noise(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        self._keys[lanes], self._noise_steps[lanes] = split_keys(keys, DYNAMICS_STREAM), 0

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        all_lanes = np.arange(self.lane_count)
        all_actions = np.zeros((self.lane_count, self.action_size), np.float32)
        is_active = np.zeros(self.lane_count, bool)
        all_actions[lanes], is_active[lanes] = actions, True
        keys = _to_key_data(split_keys_by_row(self._keys, self._noise_steps, all_lanes))
        self._states, observations, scalars = self._step_lanes(
            self._states, keys, all_actions, is_active
        )
        self._observations[lanes] = np.asarray(observations)[lanes]
        self._ages[lanes] += 1
        self._noise_steps[lanes] += 1
        self.steps_taken += len(lanes)

        scalars = np.asarray(scalars)[lanes].astype(float)
        is_done = scalars[:, 1] > 0
        if is_done.any():
            for name, total in zip(self._info_names, scalars[is_done, 2:].sum(axis=0), strict=True):
                self.info_totals[name] = self.info_totals.get(name, 0.0) + float(total)
        # These environments have one flag for termination and for their time limit.
        assert self.max_steps is not None
        end_status = np.where(self._ages[lanes] >= self.max_steps, TRUNCATED, TERMINATED)
        return Step(scalars[:, 0], np.where(is_done, end_status, RUNNING))

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        return self._observations[lanes]

    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        leaves, structure = jax.tree.flatten(self._states)
        arrays = [np.array(leaf) for leaf in leaves]
        return [
            (
                jax.tree.unflatten(structure, [array[lane].copy() for array in arrays]),
                self._observations[lane].copy(),
                self._ages[lane],
            )
            for lane in lanes.tolist()
        ]

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        for lane, (state, observation, age) in zip(lanes.tolist(), states, strict=True):
            self._states = self._write_lane(self._states, lane, state)
            self._observations[lane], self._ages[lane] = observation, age
        self._set_noise(lanes, keys)


def _configure_jax() -> None:
    """Cache compiled code on disk, unless the user has chosen a directory."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(root, "asa-garage", "jax")))


def _write_lane(states: Any, lane: Any, state: Any) -> Any:
    return jax.tree.map(lambda batch, leaf: batch.at[lane].set(leaf), states, state)


def _to_key_data(keys: np.ndarray) -> np.ndarray:
    """Return int64 `keys` as JAX's pairs of uint32, shape (len(keys), 2)."""
    return np.ascontiguousarray(keys, np.int64).view(np.uint32).reshape(-1, 2)


def _convert_box(space: Any, shape: tuple[int, ...]) -> spaces.Box:
    """Return a `Box` of `shape`, with the bounds of `space` if it declares that many values."""
    if hasattr(space, "low") and math.prod(np.atleast_1d(space.shape)) == math.prod(shape):
        low, high = (np.resize(np.float32(bound), shape) for bound in (space.low, space.high))
        return spaces.Box(low, high, shape)
    return spaces.Box(-np.inf, np.inf, shape)


def _convert_action_space(space: Any) -> spaces.Space[Any]:
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise AsaError(f"A JAX environment's actions must be Discrete or a Box, got {space}.")
    return _convert_box(space, tuple(np.atleast_1d(space.shape).tolist()))
