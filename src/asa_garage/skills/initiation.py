"""Initiation sets: the observations in which a skill may start."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np


class InitiationSet(ABC):
    """A set of observations.

    To make a subclass storable, set `kind`, override `to_record` and `from_record`, and register it
    in `kinds.INITIATION_KINDS`.
    """

    kind: ClassVar[str]

    @abstractmethod
    def contains(self, observations: np.ndarray) -> np.ndarray:
        """Return a boolean membership mask, shape (N,), for raw flat `observations` (N, D)."""

    def accepts_size(self, observation_size: int) -> bool:
        """Return True if the set is defined on observations of `observation_size` values."""
        return True

    def to_record(self) -> dict[str, Any] | None:
        """Return the fields as arrays and JSON values, or None if the set is Python code."""
        return None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "InitiationSet":
        """Rebuild a set from the result of `to_record`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Everywhere(InitiationSet):
    """The set of all observations."""

    def contains(self, observations: np.ndarray) -> np.ndarray:
        return np.ones(len(observations), bool)


EVERYWHERE = Everywhere()
