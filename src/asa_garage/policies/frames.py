"""Abstract states, each with a normalization of its own, as HABS uses them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from asa_garage.numerics.jit import jit
from asa_garage.policies.normalizer import Normalizer


@dataclass(frozen=True, eq=False)
class Frames:
    """M abstract states, and how a network sees an observation of D features from each.

    An observation belongs to the nearest box from `lows` to `highs`. The network's inputs are
    `(observation - origins[state]) / scales[state]`. All four are float32 of shape (M, D).
    """

    lows: np.ndarray
    highs: np.ndarray
    origins: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_normalizer(cls, normalizer: Normalizer) -> "Frames":
        """Return a single abstract state, which is never left."""
        origin = normalizer.shift[None]
        return cls(origin, origin, origin, normalizer.scale[None])

    @cached_property
    def packed(self) -> np.ndarray:
        """The lows, highs, origins and scales, flattened into one array for compiled code."""
        arrays = (self.lows, self.highs, self.origins, self.scales)
        return np.concatenate([array.ravel() for array in arrays], dtype=np.float32)

    def find_state(self, observation: np.ndarray) -> int:
        """Return the abstract state of one observation of shape (D,)."""
        return int(find_nearest_box(self.lows.ravel(), self.highs.ravel(), observation))

    def find_states(self, observations: np.ndarray) -> np.ndarray:
        """Return the abstract state of each of `observations`, shape (N,)."""
        return _find_nearest_boxes(self.lows.ravel(), self.highs.ravel(), observations)

    def normalize(self, observations: np.ndarray, states: np.ndarray | int) -> np.ndarray:
        """Return the network inputs for `observations`, as seen from `states`."""
        return (observations - self.origins[states]) / self.scales[states]

    def to_record(self) -> dict[str, Any]:
        """Return the frames as arrays."""
        return {
            "lows": self.lows,
            "highs": self.highs,
            "origins": self.origins,
            "scales": self.scales,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Frames":
        """Invert `to_record`."""
        keys = ("lows", "highs", "origins", "scales")
        return cls(*(record[key].astype(np.float32) for key in keys))


@dataclass(frozen=True, eq=False)
class CoarseView:
    """Replaces an observation's position by its abstract state's center, then normalizes it.

    Attributes:
        frames: The abstract states.
        centers: Shape (M, D), with NaN for the features that are not the position.
    """

    frames: Frames
    centers: np.ndarray

    @cached_property
    def _is_kept(self) -> np.ndarray:
        return np.isnan(self.centers[0])

    def normalize(self, observations: np.ndarray, states: np.ndarray | int) -> np.ndarray:
        """Return the network inputs for `observations` that lie in `states`."""
        coarse = np.where(self._is_kept, observations, self.centers[states])
        return self.frames.normalize(coarse, states)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Return the network inputs for `observations` of shape (N, D)."""
        return self.normalize(observations, self.frames.find_states(observations))


@jit
def find_nearest_box(lows: np.ndarray, highs: np.ndarray, point: np.ndarray) -> int:
    """Return the index of the first box nearest to `point`. `lows` and `highs` are flattened."""
    size, nearest, min_distance = len(point), 0, np.inf
    for box in range(len(lows) // size):
        distance = 0.0
        for axis in range(size):
            index = box * size + axis
            gap = max(lows[index] - point[axis], point[axis] - highs[index])
            distance += gap * gap if gap > 0 else 0.0
        if distance < min_distance:
            nearest, min_distance = box, distance
    return nearest


@jit
def _find_nearest_boxes(lows: np.ndarray, highs: np.ndarray, points: np.ndarray) -> np.ndarray:
    boxes = np.empty(len(points), np.int64)
    for row in range(len(points)):
        boxes[row] = find_nearest_box(lows, highs, points[row])
    return boxes
