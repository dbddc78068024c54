"""Adapt a Gymnasium `VectorEnv`, or EnvPool's, to the `BatchEnv` interface."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from asa_garage.core.errors import AsaError, RestoreError, emit_task_warning
from asa_garage.envs.action_bounds import decode_box_actions
from asa_garage.envs.adapters.observations import (
    find_non_numeric_members,
    flatten_and_validate,
)
from asa_garage.envs.adapters.profile import SUCCESS_KEYS, SuccessPredicate
from asa_garage.envs.batch import (
    SUCCEEDED,
    TERMINATED,
    TRUNCATED,
    BatchEnv,
    EnumeratedActionSpace,
    Step,
)

_NO_RESTORE = "A vector environment cannot restore a state."
_NOTE = (
    "A vector environment cannot restore a state or step a subset of its slots, so ASA adds no "
    "skills, and a resume is not bit for bit. For both, return a single environment."
)
_STATUS_BY_TERMINATED = np.array([TRUNCATED, TERMINATED])
_NO_SLOTS = np.zeros(0, np.int64)


class VectorAdapter(BatchEnv):
    """A vector environment, whose sub-environments (*slots*) can only step together.

    `reset_slots` and `step_slots` drive all slots, in any autoreset mode. Lanes must be
    independent, so the `BatchEnv` methods expose slot 0 as the only lane. The other slots then
    repeat its actions, and their steps count too.

    Args:
        env: The vector environment.
        factory: Creates `env` again after `close`. With None, `close` leaves `env` open.
        success: `success(observation, info)`, evaluated after an episode's last step.

    Attributes:
        observations: Each slot's current flat observation, shape (slot_count, D).
        starting_slots: The slots whose observation is the first of an episode.
        final_observations: The flat last observations of the episodes that the last step ended.
        stream: The sampler's state for the episodes in progress. A reset discards it.

    Raises:
        AsaError: If a space is not supported.
    """

    lane_count = 1

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        factory: Callable[[], Any] | None = None,
        success: SuccessPredicate | None = None,
    ) -> None:
        self._env: Any = env
        self._factory, self._success, self._name = factory, success, type(env.unwrapped).__name__
        self.slot_count, self.max_steps = int(env.num_envs), _find_time_limit(env)
        self.observation_space, action_space = env.single_observation_space, env.single_action_space
        if members := find_non_numeric_members(self.observation_space):
            raise AsaError(
                f"The vector environment's {members[0]} is not numeric. Encode it with a wrapper, "
                "or return a single environment."
            )
        if isinstance(action_space, spaces.MultiDiscrete | spaces.MultiBinary):
            action_space = EnumeratedActionSpace(action_space)
        if not isinstance(action_space, spaces.Discrete | spaces.Box):
            raise AsaError(
                f"The vector environment's action space {action_space} is not supported. Use Box, "
                "Discrete, MultiDiscrete or MultiBinary."
            )
        self.action_space = action_space
        # These types have fast paths. `isinstance` is too slow on a space to call at every step.
        self._has_box_observations = type(self.observation_space) is spaces.Box
        self._has_index_actions = type(action_space) is spaces.Discrete and not action_space.start
        self._observation_size = self.observation_size
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.reports_success, self.notes = success is not None, [_NOTE]
        self.stream: Any = None
        emit_task_warning(_NOTE)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"stream": None} | ({"_env": None} if self._factory else {})

    def reset_slots(self, key: int) -> None:
        """Start an episode in every slot, seeded by `key` if the environment accepts a seed."""
        if self._env is None:
            assert self._factory is not None
            self._env = self._factory()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            batch, self._info = self._env.reset(seed=key % 2**31)
        self._set_observations(batch)
        self.starting_slots, self._resetting_slots = np.arange(self.slot_count), _NO_SLOTS
        self.stream = None

    def step_slots(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step every slot with its row of `actions`. A slot that only resets counts no step.

        Returns:
            Each slot's reward, the slots whose episode ended, and the status flags of those.
        """
        batch, rewards, terminated, truncated, info = self._env.step(self._decode_actions(actions))
        self._set_observations(batch)
        self._info = info
        self.steps_taken += self.slot_count - len(self._resetting_slots)
        self.starting_slots = self._resetting_slots
        ended = self._resetting_slots = np.logical_or(terminated, truncated).nonzero()[0]
        if not len(ended):
            return rewards, ended, ended
        status = _STATUS_BY_TERMINATED.take(terminated[ended])
        if self._mode is AutoresetMode.SAME_STEP:
            finals = list(info["final_obs"][ended])
            self.final_observations = self._flatten(finals)
            status |= self._compute_success_flags(ended, info.get("final_info", {}), finals)
        else:
            self.final_observations = self.observations.take(ended, 0)
            status |= self._compute_success_flags(ended, info)
        if self._mode is AutoresetMode.DISABLED:
            mask = np.logical_or(terminated, truncated)
            rewards, observations = np.array(rewards), self.observations
            self._set_observations(self._env.reset(options={"reset_mask": mask})[0])
            # A stateful wrapper may transform the other slots' observations a second time.
            self.observations[~mask] = observations[~mask]
        if self._mode is not AutoresetMode.NEXT_STEP:
            self.starting_slots, self._resetting_slots = ended, _NO_SLOTS
        return rewards, ended, status

    def truncate_slots(self, slots: np.ndarray) -> np.ndarray:
        """Return the status flags of the episodes in `slots`, which the caller's limit ends."""
        return np.full(len(slots), TRUNCATED) | self._compute_success_flags(slots, self._info)

    def _set_observations(self, batch: Any) -> None:
        self._native_batch = batch
        if self._has_box_observations:
            rows = np.array(batch, np.float32).reshape(self.slot_count, -1)
            if rows.shape[1] == self._observation_size and math.isfinite(np.vdot(rows, rows)):
                self.observations = rows
                return
        is_array = isinstance(batch, np.ndarray)
        self.observations = self._flatten(batch if is_array else self._unbatch_observations())

    def _flatten(self, observations: Any) -> np.ndarray:
        return flatten_and_validate(self._name, self.observation_space, observations)

    def _unbatch_observations(self) -> list[Any]:
        if isinstance(self._native_batch, np.ndarray):
            return list(self._native_batch)
        return list(iterate(self._env.observation_space, self._native_batch))

    def _decode_actions(self, rows: np.ndarray) -> np.ndarray:
        if self._has_index_actions:
            return rows[:, 0].astype(np.int64)
        space = self.action_space
        if isinstance(space, spaces.Box):
            return decode_box_actions(space, np.ascontiguousarray(rows))
        indices = rows[:, 0].astype(np.int64)
        if isinstance(space, EnumeratedActionSpace):
            return space.actions[indices]
        assert isinstance(space, spaces.Discrete)
        return indices + space.start

    def _compute_success_flags(
        self, slots: np.ndarray, info: dict[str, Any], observations: Sequence[Any] | None = None
    ) -> np.ndarray | int:
        if self._success:
            if observations is None:
                native = self._unbatch_observations()
                observations = [native[slot] for slot in slots]
            infos = [_select_slot_info(info, slot) for slot in slots]
            return SUCCEEDED * np.array(list(map(self._success, observations, infos)), bool)
        for key in SUCCESS_KEYS:
            if key in info:
                self.reports_success = True
                return SUCCEEDED * np.asarray(info[key])[slots].astype(bool)
        return 0

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        """Reset every slot."""
        if len(lanes):
            self.reset_slots(int(keys[0]))
            self._lane_observation = self.observations[:1]

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        """Step every slot with the action of slot 0, and return that slot's result."""
        rewards, ended, status = self.step_slots(np.repeat(actions, self.slot_count, axis=0))
        has_ended = 0 in ended[:1]
        self._lane_observation = (self.final_observations if has_ended else self.observations)[:1]
        return Step(np.array(rewards[:1], float), status[:1] if has_ended else np.zeros(1, int))

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        """Return the flat observation of slot 0."""
        return self._lane_observation[lanes]

    def truncate(self, lanes: np.ndarray) -> np.ndarray:
        """Return the status flags of the episode in slot 0."""
        return self.truncate_slots(lanes)

    def verify_restore(self) -> None:
        """Raise `RestoreError`."""
        raise RestoreError(_NO_RESTORE)

    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        """Raise `RestoreError`."""
        raise RestoreError(_NO_RESTORE)

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        """Raise `RestoreError`."""
        raise RestoreError(_NO_RESTORE)

    def close(self) -> None:
        """Close the vector environment, if the next reset can create it again."""
        if self._factory and self._env is not None:
            self._env.close()
            self._env = self.stream = None


def _find_time_limit(env: Any) -> int | None:
    """Return the episode limit that `env` or its sub-environments state, if any."""
    base = env.unwrapped
    if hasattr(base, "get_attr"):
        limits = [getattr(spec, "max_episode_steps", None) for spec in base.get_attr("spec")]
        return max(limits) if all(limits) else None  # type: ignore[type-var]
    if isinstance(config := getattr(base, "config", None), dict):
        limit = config.get("max_episode_steps")
        return limit if limit and limit < np.iinfo(np.int32).max else None
    return getattr(base, "max_episode_steps", None) or getattr(base.spec, "max_episode_steps", None)


def _select_slot_info(info: dict[str, Any], slot: int) -> dict[str, Any]:
    """Return one slot's entries of a batched `info`, in which `_key` masks the slots with `key`."""
    return {
        key: _select_slot_info(values, slot) if isinstance(values, dict) else values[slot]
        for key, values in info.items()
        if not key.startswith("_") and (f"_{key}" not in info or info[f"_{key}"][slot])
    }
