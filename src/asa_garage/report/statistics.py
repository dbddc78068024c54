"""Estimates over seeds, with percentile bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from asa_garage.core.formatting import choose_number_format

_RESAMPLE_COUNT = 4000


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its 95% confidence interval. With one seed, both bounds are NaN."""

    value: float
    low: float
    high: float
    seed_count: int

    def format(self, format_spec: str = ".2f") -> str:
        """Return text such as `1.50 [1.25, 1.75]`, or `unknown` if `value` is NaN."""
        if np.isnan(self.value):
            return "unknown"
        numbers = self.value, self.low, self.high
        format_spec = choose_number_format(format_spec, *numbers)
        value, low, high = (_format_compactly(number, format_spec) for number in numbers)
        return value if np.isnan(self.low) else f"{value} [{low}, {high}]"


def _format_compactly(value: float, format_spec: str) -> str:
    return f"{value / 1e6:.1f}M" if abs(value) >= 1e6 else format(value, format_spec)


def compute_interquartile_mean(values: ArrayLike, axis: int = -1) -> np.ndarray:
    """Return the mean along `axis` after trimming n // 4 values from each end, as rliable does.

    The result is NaN if any value along `axis` is NaN, even one that would be trimmed.
    """
    sorted_values = np.sort(values, axis=axis)
    count = sorted_values.shape[axis]
    trimmed = sorted_values.take(np.arange(count // 4, count - count // 4), axis=axis)
    return np.where(np.isnan(sorted_values).any(axis=axis), np.nan, trimmed.mean(axis=axis))


def bootstrap(statistic: Callable[..., np.ndarray], *samples: ArrayLike) -> Estimate:
    """Estimate a statistic with a deterministic, paired percentile bootstrap.

    Args:
        statistic: Called as `statistic(*samples, axis=...)`. It must reduce that axis.
        samples: Arrays of shape (seeds,), paired by index.

    Returns:
        The estimate. Its bounds are NaN if there is one seed or the statistic is NaN.
    """
    from scipy import stats  # The import takes half a second, and a run's report does not need it.

    arrays = [np.asarray(sample, float) for sample in samples]
    value, seed_count = float(statistic(*arrays, axis=-1)), len(arrays[0])
    if seed_count < 2 or np.isnan(value):
        return Estimate(value, np.nan, np.nan, seed_count)
    low, high = stats.bootstrap(
        arrays,
        statistic,
        n_resamples=_RESAMPLE_COUNT,
        paired=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, float(low), float(high), seed_count)
