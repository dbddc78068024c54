"""Fit a `Normalizer` that maps each feature to about [-1, 1], for any unit and declared bounds."""

from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.policies.normalizer import Normalizer

#: A declared bound of this magnitude or more is treated as infinite.
_MAX_DECLARED_BOUND = 1e4
#: A feature keeps its declared bounds if its observed range covers this fraction of them.
_DEFAULT_MIN_COVERAGE = 0.25
#: Until the first reward, a normalized feature beyond this magnitude causes a refit.
_MAX_ABS_INPUT = 2.0
#: The scale of a feature that has been constant so far, and so has no known unit. Its input is 0.
UNKNOWN_SCALE = np.float32(1e30)


class NormalizerFitter:
    """Tracks the observed range of each feature, and fits normalizers to it.

    It holds statistics only. The caller owns the `Normalizer`, starts from `fit_declared_bounds`,
    and passes it to `activate_features` and `refit`.

    Args:
        space: The observation space, with D features when flattened.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._is_bounded, self._declared_range = _get_declared_range(space)
        size = len(self._is_bounded)
        self._observed_range = np.array([np.full(size, np.inf), np.full(size, -np.inf)])
        self._bounds_checked = self._reward_seen = self._frozen = False
        #: The fraction of its declared bounds that each feature must cover to keep them, (D,).
        self.min_coverage = np.full(size, _DEFAULT_MIN_COVERAGE)

    def is_final(self, normalizer: Normalizer) -> bool:
        """Return True if no further observation can change `normalizer`."""
        return self._frozen and normalizer.scale.max() < UNKNOWN_SCALE

    def record_observations(self, observations: np.ndarray, has_reward: bool = False) -> None:
        """Extend the observed ranges.

        Args:
            observations: Raw observations, shape (N, D).
            has_reward: Whether their episode had a nonzero reward.
        """
        low, high = self._observed_range
        np.minimum(low, observations.min(axis=0), out=low)
        np.maximum(high, observations.max(axis=0), out=high)
        self._reward_seen |= has_reward

    def activate_features(self, normalizer: Normalizer) -> Normalizer:
        """Give a scale to the features that are no longer constant.

        Their shift is unchanged, so what was learned while their inputs were 0 remains valid.

        Returns:
            A new normalizer, or `normalizer` itself if there is no such feature.
        """
        shift, scale = normalizer.shift, normalizer.scale
        low, high = self._observed_range
        is_activated = (scale == UNKNOWN_SCALE) & (low < high)
        if not is_activated.any():
            return normalizer
        max_deviations = np.abs(self._observed_range - shift).max(axis=0)
        return Normalizer(shift, np.where(is_activated, max_deviations, scale).astype(np.float32))

    def refit(self, normalizer: Normalizer) -> Normalizer:
        """Refit `normalizer` if the observed ranges contradict it.

        The first call after a reward is the last that can refit, since a later restart would
        discard what was learned.

        Returns:
            A new normalizer, with which learning must restart, or `normalizer` itself.
        """
        observed, declared = self._observed_range, self._declared_range
        if self._frozen or not np.isfinite(observed).all():
            return normalizer
        observed_spans, declared_spans = (high - low for low, high in (observed, declared))
        is_covered = self._is_bounded & (observed_spans >= self.min_coverage * declared_spans)
        if self._bounds_checked:
            uses_declared = self._is_bounded & (normalizer.scale == _fit_range(declared).scale)
            is_out_of_range = np.abs(normalizer(observed)).max() > _MAX_ABS_INPUT
            needs_refit = (uses_declared & ~is_covered).any() or is_out_of_range
        else:
            needs_refit = not is_covered.all()
        self._bounds_checked, self._frozen = True, self._reward_seen
        return _fit_range(np.where(is_covered, declared, observed)) if needs_refit else normalizer

    def get_state(self) -> dict[str, Any]:
        """Return a copy of the statistics."""
        return {
            "observed_range": self._observed_range.copy(),
            "min_coverage": self.min_coverage.copy(),
            "bounds_checked": self._bounds_checked,
            "reward_seen": self._reward_seen,
            "frozen": self._frozen,
        }

    def set_state(self, state: dict[str, Any] | None) -> None:
        """Restore a state from `get_state`. None has no statistics, and disables `refit`."""
        if state is None:
            self._frozen = True
            return
        self._observed_range[:] = state["observed_range"]
        self.min_coverage[:] = state["min_coverage"]
        self._bounds_checked, self._reward_seen = state["bounds_checked"], state["reward_seen"]
        self._frozen = state["frozen"]


def fit_declared_bounds(space: spaces.Space[Any]) -> Normalizer:
    """Return a normalizer from the bounds of `space` to [-1, 1]. Unbounded features pass as is."""
    return _fit_range(_get_declared_range(space)[1])


def load_normalizer(state: dict[str, Any] | None, space: spaces.Space[Any]) -> Normalizer:
    """Return the normalizer with this `state`, or for None that of the bounds of `space`.

    Raises:
        ValueError: If `state` is for a different observation size.
    """
    if state is None:
        return fit_declared_bounds(space)
    return Normalizer.from_state(state, spaces.flatdim(space))


def _get_declared_range(space: spaces.Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the bounded features (D,), and the bounds (2, D), [-1, 1] if unbounded."""
    box = spaces.flatten_space(space)
    assert isinstance(box, spaces.Box)
    low, high = box.low.astype(float), box.high.astype(float)
    is_bounded = (np.maximum(-low, high) < _MAX_DECLARED_BOUND) & (low < high)
    return is_bounded, np.where(is_bounded, [low, high], [[-1], [1]])


def _fit_range(feature_range: np.ndarray) -> Normalizer:
    """Return the normalizer that maps `feature_range` (2, D), lows then highs, to [-1, 1]."""
    low, high = feature_range
    scale = np.where(low < high, (high - low) / 2, UNKNOWN_SCALE)
    return Normalizer(((low + high) / 2).astype(np.float32), scale.astype(np.float32))
