"""Effects: changes of one observation value that certain actions cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Effect:
    """Observation value `feature` changes when one of `actions` is taken.

    Attributes:
        feature: An index into the flat observation.
        change: The exact change if `is_categorical`, and otherwise its sign.
        is_categorical: Whether the feature is a category rather than a quantity.
        actions: The indices of the actions that cause it.
    """

    feature: int
    change: int
    is_categorical: bool
    actions: tuple[int, ...]

    def to_record(self) -> dict[str, Any]:
        """Return the effect as JSON values."""
        return {
            "feature": self.feature,
            "change": self.change,
            "is_categorical": self.is_categorical,
            "actions": list(self.actions),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Invert `to_record`."""
        return cls(
            record["feature"], record["change"], record["is_categorical"], tuple(record["actions"])
        )


class EffectDetector:
    """Tests transitions for K `effects` at once, in a task with `action_count` actions.

    Attributes:
        features: The observation index of each effect, shape (K,).
        is_cause: Whether each action causes each effect, shape (A, K).
    """

    def __init__(self, effects: Sequence[Effect], action_count: int) -> None:
        self.features = np.array([effect.feature for effect in effects], np.int64)
        self._changes = np.array([effect.change for effect in effects], np.float32)
        self._is_categorical = np.array([effect.is_categorical for effect in effects], bool)
        self.is_cause = np.zeros((action_count, len(effects)), bool)
        for index, effect in enumerate(effects):
            self.is_cause[list(effect.actions), index] = True

    def detect(self, changes: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return a mask, shape (N, K), of the effects that occur in N transitions.

        Args:
            changes: The change of each effect's feature, shape (N, K).
            actions: The action indices, shape (N,).
        """
        matches = np.where(self._is_categorical, changes, np.sign(changes)) == self._changes
        return np.asarray(matches & self.is_cause[actions])

    def detect_reversals(self, changes: np.ndarray) -> np.ndarray:
        """Return a mask, shape (N, K), of the quantities that move against their effect."""
        return np.asarray((np.sign(changes) == -self._changes) & ~self._is_categorical)
