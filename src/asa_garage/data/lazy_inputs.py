"""`LazyInputs`: observations that stay as bytes until a few rows of them are needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asa_garage.data.transitions import TransitionBatch


@dataclass(frozen=True, eq=False)
class LazyInputs:
    """Behaves as `normalizer(observations)` for `len`, row indexing and `np.asarray`.

    Attributes:
        observations: Raw observations, uint8 of shape (N, D).
        normalizer: Maps rows of them to float32 network inputs.
    """

    observations: np.ndarray
    normalizer: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return len(self.observations)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.normalizer(self.observations[rows].astype(np.float32))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def pack_bytes(observations: np.ndarray) -> np.ndarray:
    """Return `observations` as uint8 if that is lossless, as for images, or else unchanged."""
    with np.errstate(invalid="ignore"):
        packed = observations.astype(np.uint8)
    return packed if np.array_equal(packed, observations) else observations


def normalize_lazily(
    batch: TransitionBatch, normalizer: Callable[[np.ndarray], np.ndarray]
) -> TransitionBatch:
    """Return `batch.normalize(normalizer)`, with `LazyInputs` if its observations are uint8."""
    if batch.observations.dtype != np.uint8:
        return batch.normalize(normalizer)
    inputs: dict[str, Any] = {
        "observations": LazyInputs(batch.observations, normalizer),
        "last_observations": LazyInputs(batch.last_observations, normalizer),
    }
    return replace(batch, **inputs)
