"""Abstract states: a partition of the position space."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asa_garage.algos.habs.classifier import normalize_vectors
from asa_garage.core.errors import AsaError


class Abstraction:
    """A fixed set of M boxes over P position features. A position belongs to the nearest box.

    Args:
        lows: The lower corners, shape (M, P).
        highs: The upper corners, shape (M, P).
    """

    def __init__(self, lows: np.ndarray, highs: np.ndarray) -> None:
        self.lows, self.highs = lows, highs

    @staticmethod
    def from_boxes(
        boxes: Sequence[tuple[Sequence[float], Sequence[float]]], position_size: int
    ) -> "Abstraction":
        """Build an abstraction from `habs.boxes`.

        Args:
            boxes: The lower and upper corner of each box.
            position_size: The number of position features, P.

        Raises:
            AsaError: If a box is malformed, there are fewer than two, or two share a center.
        """
        for number, (low, high) in enumerate(boxes, 1):
            if not len(low) == len(high) == position_size or np.greater(low, high).any():
                raise AsaError(
                    f"Box {number} of habs.boxes is {[list(low), list(high)]}. Give its lowest "
                    f"corner, then its highest, each with {position_size} values as in "
                    "habs.position."
                )
        lows, highs = np.array(boxes, float).reshape(-1, 2, position_size).swapaxes(0, 1)
        center_count = len(np.unique(lows + highs, axis=0))
        if len(boxes) < 2 or center_count < len(boxes):
            raise AsaError(
                "habs.boxes needs two or more boxes, each with a unique center. "
                f"Boxes: {len(boxes)}, unique centers: {center_count}."
            )
        return Abstraction(lows, highs)

    @property
    def centers(self) -> np.ndarray:
        """The center of each box, shape (M, P)."""
        return (self.lows + self.highs) / 2

    def compute_exit_direction(self, state: int, position: np.ndarray) -> np.ndarray:
        """Return the unit vector from the nearest point of box `state` to `position` (P,)."""
        nearest_point = np.minimum(np.maximum(position, self.lows[state]), self.highs[state])
        return normalize_vectors(position - nearest_point)

    def record_positions(self, positions: np.ndarray) -> bool:
        """Record visited `positions` (N, P). Return True if the abstract states changed."""
        return False

    def record_outcome(
        self, state: int, subpolicy_index: int, positions: np.ndarray, exited: bool
    ) -> bool:
        """Record the outcome of one segment. Return True if the abstract states changed.

        Args:
            state: The abstract state in which the segment started.
            subpolicy_index: The subpolicy that acted.
            positions: The segment's positions, shape (N + 1, P).
            exited: True if it left `state` with its assigned behavior, and False if it timed out.
        """
        return False

    def get_state(self) -> dict[str, Any]:
        """Return the learned state, which is empty for fixed boxes."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`."""
