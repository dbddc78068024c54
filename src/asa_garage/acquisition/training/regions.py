"""End regions: the tolerance within which an observation matches an end observation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asa_garage.core.errors import AsaError

#: Values that differ by less than this are equal.
_MIN_TOLERANCE = 1e-4
#: A feature with more unique values than this is continuous.
_MAX_DISCRETE_VALUES = 4
#: The fraction of the continuous features that may be out of tolerance.
_MAX_OUTLIER_FRACTION = 0.15


def compute_tolerance(observations: np.ndarray, epsilon: float) -> np.ndarray:
    """Return the half-widths of an end region (thesis eq. 4.6).

    Args:
        observations: Raw observations, shape (N, D).
        epsilon: The half-width, in standard deviations of each feature.

    Returns:
        Half-widths of shape (D,). A constant feature gets a tiny one, so it must match.
    """
    return np.maximum(epsilon * observations.std(axis=0, dtype=float), _MIN_TOLERANCE)


def restrict_tolerance(tolerance: np.ndarray, features: Sequence[int]) -> np.ndarray:
    """Return `tolerance` (D,) with infinity outside `features`, or unchanged if that is empty.

    Raises:
        AsaError: If an index in `features` is D or more.
    """
    if not features:
        return tolerance
    if max(features) >= len(tolerance):
        raise AsaError(
            f"skill.features names index {max(features)}, but the flattened observation has "
            f"indices 0 to {len(tolerance) - 1}."
        )
    return np.where(np.isin(np.arange(len(tolerance)), features), tolerance, np.inf)


@dataclass(frozen=True, eq=False)
class RegionTolerance:
    """A box around an end observation, which a few continuous features may lie outside.

    Attributes:
        half_widths: The tolerance of each feature, shape (D,).
        is_continuous: The features that may be outliers, shape (D,). Flags and categories may not.
    """

    half_widths: np.ndarray
    is_continuous: np.ndarray

    @classmethod
    def from_half_widths(cls, half_widths: np.ndarray) -> "RegionTolerance":
        """Return a box that allows no outliers."""
        return cls(half_widths, np.zeros(len(half_widths), bool))

    @classmethod
    def from_measurements(
        cls, observations: np.ndarray, epsilon: float, step_changes: np.ndarray, noise: np.ndarray
    ) -> "RegionTolerance":
        """Return the thesis's box, widened to the precision that a policy can achieve.

        Args:
            observations: Raw observations, shape (N, D).
            epsilon: The least half-width, in standard deviations of `observations`.
            step_changes: Changes over single primitive steps, shape (M, D). A continuous
                feature's half-width is at least their mean magnitude.
            noise: Differences between the ends of repeated runs of the same skills, shape (K, D).
                Every half-width is at least three of their standard deviations.
        """
        gaps = np.diff(np.sort(observations, axis=0), axis=0)
        is_continuous = (gaps > _MIN_TOLERANCE).sum(axis=0) >= _MAX_DISCRETE_VALUES
        step_size = np.abs(step_changes).mean(axis=0) * is_continuous
        # A standard deviation is about 1.5 median absolute deviations.
        noise_width = 3 * np.median(np.abs(noise), axis=0) * 1.5
        widths = [compute_tolerance(observations, epsilon), step_size, noise_width]
        return cls(np.maximum.reduce(widths), is_continuous)

    def contains(self, observations: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """Return whether each of `observations` (N, D) is in the box around its center, as (N,)."""
        is_outside = np.abs(observations - centers) >= self.half_widths
        continuous_count = np.sum(self.is_continuous & np.isfinite(self.half_widths))
        max_outliers = int(_MAX_OUTLIER_FRACTION * continuous_count)
        has_discrete_mismatch = (is_outside & ~self.is_continuous).any(axis=1)
        return ~has_discrete_mismatch & (is_outside.sum(axis=1) <= max_outliers)
