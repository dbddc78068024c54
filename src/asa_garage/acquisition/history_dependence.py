"""Measure whether earlier observations predict outcomes that the current observation does not."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.streams import make_generator

_MAX_LAG, _MAX_STEPS, _MIN_STEPS = 8, 2000, 200
#: Larger observations are projected to this size, which approximately preserves distances.
_MAX_DIMENSIONS = 16
#: A reported reduction of the error is at least this fraction, and this many standard errors.
_MIN_ERROR_REDUCTION, _MIN_Z_SCORE = 0.5, 4


class HistoryDependence(NamedTuple):
    """The observation `lag` decisions earlier removed `error_reduction` of `target`'s error."""

    target: str
    lag: int
    error_reduction: float


def measure_history_dependence(batch: TransitionBatch) -> HistoryDependence | None:
    """Compare nearest-neighbor predictions made with and without one earlier observation.

    The reward and the change of observation of each step in an odd-numbered episode are predicted
    from the nearest step with the same action in an even-numbered one.

    Args:
        batch: Decisions with raw observations.

    Returns:
        The largest significant reduction of the squared error, or None if there is none.
    """
    times = np.arange(len(batch)) - np.repeat(batch.starts, batch.lengths)
    remaining = np.repeat(batch.lengths, batch.lengths) - times
    is_test = np.repeat(np.arange(len(batch.lengths)) % 2 == 1, batch.lengths)
    points, results = _project_observations(batch.observations), []
    targets = {
        "reward": batch.rewards[:, None],
        "next observation": np.roll(points, -1, 0) - points,
    }
    for lag in range(1, _MAX_LAG + 1):
        usable = (times >= lag) & (remaining > 1)
        train, test = (np.flatnonzero(usable & side)[:_MAX_STEPS] for side in (~is_test, is_test))
        if min(len(train), len(test)) < _MIN_STEPS:
            break
        current = np.column_stack([points, 1e6 * batch.skill_indices])
        extended = np.column_stack([current, np.roll(points, lag, axis=0)])
        neighbors = [train[KDTree(x[train]).query(x[test])[1]] for x in (current, extended)]
        for name, values in targets.items():
            before, after = (np.square(values[test] - values[rows]).sum(1) for rows in neighbors)
            gains = before - after
            is_large = gains.mean() > _MIN_ERROR_REDUCTION * before.mean()
            if is_large and gains.mean() > _MIN_Z_SCORE * gains.std() / np.sqrt(len(gains)):
                results.append(HistoryDependence(name, lag, float(gains.mean() / before.mean())))
    return max(results, key=lambda result: result.error_reduction, default=None)


def _project_observations(observations: np.ndarray) -> np.ndarray:
    """Return `observations` scaled to unit range, in at most `_MAX_DIMENSIONS` dimensions."""
    ranges = np.ptp(observations, axis=0).astype(float)
    columns = np.flatnonzero(ranges)
    projection = np.eye(len(columns), min(len(columns), _MAX_DIMENSIONS))
    if len(columns) > _MAX_DIMENSIONS:
        projection = make_generator(0, "history").normal(size=projection.shape)
    projection /= ranges[columns, None]
    chunks = np.array_split(observations, len(observations) // _MIN_STEPS + 1)
    return np.concatenate([chunk[:, columns] @ projection for chunk in chunks])
