"""Assign behaviors, which are unit direction vectors, to subpolicies."""

from typing import Any

import numpy as np

#: cos(60 degrees). A behavior with a lower cosine similarity to every prototype is a new one.
NOVELTY_THRESHOLD = 0.5


class Classifier:
    """The original classifier: online nearest-prototype clustering from random prototypes.

    One prototype may be assigned two behaviors, while another is assigned none.

    Args:
        subpolicy_count: The number of prototypes.
        position_size: The size of a behavior vector, P.
        learning_rate: The fraction by which a prototype moves towards a behavior assigned to it.
        rng: Draws the initial prototypes.
    """

    def __init__(
        self,
        subpolicy_count: int,
        position_size: int,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> None:
        self.prototypes = normalize_vectors(rng.normal(size=(subpolicy_count, position_size)))
        self.assignment_counts = np.zeros(subpolicy_count, np.int64)
        self._learning_rate = learning_rate

    def assign_behavior(self, behavior: np.ndarray, acting_index: int) -> int:
        """Return the index of the subpolicy that `behavior` belongs to, and update its prototype.

        Args:
            behavior: A unit vector, shape (P,).
            acting_index: The subpolicy that produced `behavior`.
        """
        index = self._select_prototype(behavior, acting_index)
        self.assignment_counts[index] += 1
        prototype = self.prototypes[index]
        updated = prototype + self._get_learning_rate(index) * (behavior - prototype)
        if norm := (updated @ updated) ** 0.5:
            prototype[:] = updated / norm
        return index

    def _select_prototype(self, behavior: np.ndarray, acting_index: int) -> int:
        return int((self.prototypes @ behavior).argmax())

    def _get_learning_rate(self, index: int) -> float:
        return self._learning_rate

    def get_state(self) -> dict[str, Any]:
        """Return copies of the prototypes and their assignment counts."""
        return {
            "prototypes": self.prototypes.copy(),
            "assignment_counts": self.assignment_counts.copy(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`."""
        self.prototypes[:] = state["prototypes"]
        self.assignment_counts[:] = state["assignment_counts"]


class LazyClassifier(Classifier):
    """The corrected classifier: a prototype is initialized only when a new behavior occurs."""

    def _select_prototype(self, behavior: np.ndarray, acting_index: int) -> int:
        counts = self.assignment_counts
        if counts.all():
            return super()._select_prototype(behavior, acting_index)
        similarities = np.where(counts > 0, self.prototypes @ behavior, -np.inf)
        if similarities.max() >= NOVELTY_THRESHOLD:
            return int(similarities.argmax())
        return int(counts.argmin()) if counts[acting_index] else acting_index

    def _get_learning_rate(self, index: int) -> float:
        # 1 / count makes a new prototype the running mean of its behaviors.
        return max(self._learning_rate, 1 / self.assignment_counts[index])


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)
