"""Encode raw observations as the few inputs that differ from their usual values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from asa_garage.numerics.jit import jit
from asa_garage.policies.normalizer import CATEGORY_COUNT

#: A feature's unit is at least its first range divided by this.
_MAX_INITIAL_UNITS = 8


@dataclass(frozen=True, eq=False)
class SparseEncoder:
    """Maps feature x to sign(d) log2(1 + |d| / unit) with d = x - origin, or a category to one-hot.

    The logarithm keeps the difference between counts of 0, 1 and 2 large, and bounds the rest.

    Attributes:
        origins: The value at which each of D features sets no input, float32 of shape (D,).
        units: The scale of each feature, or 0 until it has been seen to vary. Shape (D,).
        is_categorical: Shape (D,).
    """

    origins: np.ndarray
    units: np.ndarray
    is_categorical: np.ndarray

    @classmethod
    def from_observations(cls, observations: np.ndarray, is_categorical: np.ndarray) -> Self:
        """Fit an encoder to `observations` of shape (N, D). The origins are their medians."""
        origins = np.quantile(observations, 0.5, axis=0, method="lower").astype(np.float32)
        return cls(origins, np.zeros_like(origins), is_categorical).fit_new_features(observations)

    def fit_new_features(self, observations: np.ndarray) -> Self:
        """Return a copy with units for the features that first vary in `observations`."""
        features = np.flatnonzero(self.units == 0)
        distances = np.abs(observations[:, features] - self.origins[features])
        largest = distances.max(axis=0)
        smallest = np.where(distances > 0, distances, largest).min(axis=0)
        units = self.units.copy()
        units[features] = np.maximum(smallest, largest / _MAX_INITIAL_UNITS)
        return replace(self, units=units)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.cumsum([0, *np.where(self.is_categorical, CATEGORY_COUNT, 1)])

    @property
    def observation_size(self) -> int:
        """The number of features D."""
        return len(self.origins)

    @property
    def input_size(self) -> int:
        """The number of inputs."""
        return int(self._offsets[-1])

    def __call__(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (row, input) indices of the M nonzero inputs, (M, 2), and their values."""
        return _encode(observations, self.origins, self.units, self.is_categorical, self._offsets)

    def scale_features(self, values: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the logarithmic inputs for `values`, shape (N, F), of these F `features`."""
        units = self.units[features]
        distances = (values - self.origins[features]) / np.where(units > 0, units, 1)
        return np.asarray(np.sign(distances) * np.log2(1 + np.abs(distances)))

    def to_record(self) -> dict[str, Any]:
        """Return the encoder as arrays."""
        return {"origins": self.origins, "units": self.units, "is_categorical": self.is_categorical}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Invert `to_record`.

        Raises:
            ValueError: If the arrays differ in shape.
        """
        origins, units, is_categorical = (
            record["origins"],
            record["units"],
            record["is_categorical"],
        )
        if not origins.shape == units.shape == is_categorical.shape == (len(origins),):
            raise ValueError("the encoder's origins, units and is_categorical differ in shape")
        return cls(
            origins.astype(np.float32), units.astype(np.float32), is_categorical.astype(bool)
        )


@jit
def _encode(
    observations: np.ndarray,
    origins: np.ndarray,
    units: np.ndarray,
    is_categorical: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    count = 0
    for row in range(len(observations)):
        for feature in range(len(origins)):
            count += observations[row, feature] != origins[feature]
    indices, values = np.empty((count, 2), np.int64), np.ones(count, np.float32)
    count = 0
    for row in range(len(observations)):
        for feature in range(len(origins)):
            value = observations[row, feature]
            if value == origins[feature]:
                continue
            indices[count, 0], indices[count, 1] = row, offsets[feature]
            if is_categorical[feature]:
                indices[count, 1] += int(min(max(value, 0), CATEGORY_COUNT - 1))
            elif units[feature] > 0:
                distance = (value - origins[feature]) / units[feature]
                values[count] = np.sign(distance) * np.log2(1 + abs(distance))
            count += 1
    return indices, values
