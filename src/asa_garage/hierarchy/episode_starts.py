"""Find where episodes start when `episode_start` holds a vector environment's `done` flags.

Stable-Baselines3 returns `done` with the next episode's first observation. Gymnasium by default
returns it with the final observation, ignores the next action, and only then resets.
"""

import contextlib
from functools import cached_property

import numpy as np

from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.adapters.observations import flatten_observations
from asa_garage.envs.adapters.wrapper_state import write_wrapper_state
from asa_garage.envs.batch import BatchEnv

_RESET_COUNT = 32
#: The margin on each side of the sampled initial values, as a fraction of their range.
_MARGIN_FRACTION = 0.25
#: The absolute margin under stateful wrappers, whose statistics drift.
_DRIFT_MARGIN = 0.25


class InitialObservations:
    """The range of each feature over the task's resets, measured when first needed."""

    def __init__(self, env: BatchEnv) -> None:
        self._env = env

    def contains(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the flat observations `rows` (N, D) that could start an episode."""
        low, high = self._bounds
        return np.asarray(((low <= rows) & (rows <= high)).all(axis=1))

    @cached_property
    def _bounds(self) -> tuple[np.ndarray | float, np.ndarray | float]:
        env, margin = self._env, 1e-6
        if env.lane_count == 1:  # A reset here could disturb the caller's own instance.
            return -np.inf, np.inf
        if isinstance(env, AdaptedEnv):
            state, observations = env.get_wrapper_state(), []
            margin = _DRIFT_MARGIN if state else margin
            with contextlib.closing(env.make_instance()) as instance:
                for key in range(_RESET_COUNT):
                    if state:
                        write_wrapper_state(instance.env, env.profile.stateful_wrappers, state)
                    instance.reset(key)
                    observations.append(instance.observation)
            rows = flatten_observations(env.native_observation_space, observations)
        else:
            lanes, blocks = np.arange(min(env.lane_count, _RESET_COUNT)), []
            for first_key in range(0, _RESET_COUNT, len(lanes)):
                env.reset(lanes, first_key + lanes)
                blocks.append(env.observe(lanes))
            rows = np.concatenate(blocks)
        margins = margin + _MARGIN_FRACTION * np.ptp(rows, axis=0)
        return rows.min(axis=0) - margins, rows.max(axis=0) + margins


class AutoresetTracker:
    """Finds the slots of one `predict` loop whose episode starts one call after their flag."""

    def __init__(self, initial_observations: InitialObservations) -> None:
        self._initial_observations = initial_observations
        self._flagged_slots = np.zeros(0, np.int64)
        #: The flagged observations that could not start an episode, minus those that could.
        self._final_observation_excess = 0

    def find_delayed_starts(
        self, rows: np.ndarray, flagged_slots: np.ndarray, is_next_step: bool | None
    ) -> np.ndarray:
        """Return the slots flagged in the last call whose episode starts only in this one.

        Args:
            rows: This call's flat observations, shape (N, D).
            flagged_slots: The slots that this call flags.
            is_next_step: Whether a flag comes with a final observation. If None, that is assumed
                once most flagged observations have been outside the range of initial ones.
        """
        slots, self._flagged_slots = self._flagged_slots, flagged_slots
        if is_next_step is not None:
            return slots if is_next_step else slots[:0]
        if len(slots) and self._final_observation_excess > 0:
            slots = slots[self._initial_observations.contains(rows[slots])]
        else:
            slots = slots[:0]
        if len(flagged_slots):
            is_initial = self._initial_observations.contains(rows[flagged_slots])
            self._final_observation_excess += len(is_initial) - 2 * int(is_initial.sum())
        return slots
