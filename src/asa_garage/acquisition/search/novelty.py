"""Count-based novelty of an observation: its grid cell, and the count of its rarest value."""

import numpy as np

from asa_garage.numerics.jit import jit
from asa_garage.numerics.streams import split_key
from asa_garage.policies.normalizer import Normalizer

#: The number of cells across the range that a feature has under random decisions.
_CELLS_PER_RANGE = 4
#: The size of each feature's hash table of counts.
_BUCKET_COUNT = 64


class NoveltyGrid:
    """Discretizes observations. A constant feature's cell width is set by its first change.

    Args:
        normalizer: Gives the origin, and the categorical features, whose cells have width 1.
        half_ranges: Half the range of each feature under random decisions, shape (D,).
    """

    def __init__(self, normalizer: Normalizer, half_ranges: np.ndarray) -> None:
        widths = 2 * half_ranges / _CELLS_PER_RANGE
        if normalizer.categorical is not None:
            widths = np.where(normalizer.categorical, 1, widths)
        self._origin, self._widths = normalizer.shift.astype(float), widths.astype(float)

    def make_counts(self) -> np.ndarray:
        """Return an empty table of visit counts for `record_visit`."""
        return np.zeros((len(self._widths), _BUCKET_COUNT), np.int32)

    def record_visit(self, observation: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
        """Add a raw observation of shape (D,) to `counts`, in place.

        Returns:
            The hash of its cell, and the lowest previous count among its discretized values.
        """
        return _record_visit(observation, self._origin, self._widths, counts)


@jit
def _record_visit(
    observation: np.ndarray, origin: np.ndarray, widths: np.ndarray, counts: np.ndarray
) -> tuple[int, int]:
    cell, min_count = 0, 2**31
    for index in range(len(observation)):
        offset = observation[index] - origin[index]
        if not widths[index]:
            widths[index] = abs(offset)
        level = int(np.floor(offset / widths[index] + 0.5)) if widths[index] else 0
        cell = split_key(cell, level + 1)
        min_count = min(min_count, counts[index, level % _BUCKET_COUNT])
        counts[index, level % _BUCKET_COUNT] += 1
    return cell, min_count
