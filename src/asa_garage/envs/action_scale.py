"""`ActionScale`: the one mapping between a policy's outputs and the actions of a `Box`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from asa_garage.envs.action_bounds import get_action_bounds, get_row_limits, has_integer_actions
from asa_garage.numerics.jit import jit

_LOW, _WIDTH, _MINIMUM, _MAXIMUM, _IS_INTEGER = range(5)
_COLUMN_COUNT = 5
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class ActionScale:
    """Maps outputs from -1 to 1 onto a space's bounds, then rounds and clips as the space needs.

    Each value of an integer dimension gets an equal part of that interval. In an unbounded
    dimension, outputs beyond the interval continue at the same scale.

    Attributes:
        table: A row for each of A dimensions: the action for the output -1, the distance to that
            for 1, the least action, the greatest action, and whether to round to an integer.

    Raises:
        ValueError: If `table` is not a finite array of shape (A, 5).
    """

    table: np.ndarray

    def __post_init__(self) -> None:
        if self.table.shape[1:] != (_COLUMN_COUNT,) or not np.isfinite(self.table).all():
            raise ValueError(f"the action scale of shape {self.table.shape} is corrupt")

    @classmethod
    def from_space(cls, space: spaces.Space[Any]) -> Self | None:
        """Return the mapping onto `space`, or None if its actions are discrete."""
        if not isinstance(space, spaces.Box):
            return None
        (low, high), is_integer = get_action_bounds(space), has_integer_actions(space)
        if is_integer:
            low, high = low - 0.5, high + 0.5
        limits = np.clip(get_row_limits(space), -_FLOAT32_MAX, _FLOAT32_MAX)
        return cls(
            np.stack([low, high - low, *limits, [is_integer] * len(low)], 1, dtype=low.dtype)
        )

    @classmethod
    def from_bounds(cls, low: np.ndarray, high: np.ndarray) -> Self:
        """Return a mapping that clips to `low` and `high`, of shape (A,), and does not round."""
        return cls(np.stack([low, high - low, low, high, np.zeros_like(low)], 1))

    @classmethod
    def from_table(cls, table: np.ndarray | None) -> Self | None:
        """Return the mapping with a stored `table`, or None if there is none."""
        return None if table is None else cls(table)

    @property
    def action_size(self) -> int:
        """The number of dimensions."""
        return len(self.table)

    def to_actions(self, outputs: np.ndarray, precision: type = np.float64) -> np.ndarray:
        """Return float32 action rows.

        Args:
            outputs: Shape (N, A) or wider. Columns after the first A are copied unchanged.
            precision: The dtype of the arithmetic. In float64, the mapping onto [-1, 1] only clips.
        """
        low, width, minimum, maximum, is_integer = self.table.T
        values = low + (outputs[:, : len(low)].astype(precision) + 1) / 2 * width
        values = np.where(is_integer, np.floor(values + 0.5), values)
        rows = outputs.astype(np.float32)
        rows[:, : len(low)] = np.minimum(np.maximum(values, minimum), maximum)
        return rows

    def to_outputs(self, actions: np.ndarray) -> np.ndarray:
        """Return the outputs that give the rows `actions`, shape (N, A), to fit a policy to."""
        low, width = self.table[:, _LOW], self.table[:, _WIDTH]
        return 2 * (actions - low) / np.maximum(width, 1e-30) - 1


@jit
def scale_output(table: np.ndarray, offset: int, axis: int, output: float) -> float:
    """Compute one value of `to_actions`. The flattened table starts at `table[offset]`."""
    row = offset + axis * _COLUMN_COUNT
    value = table[row + _LOW] + (np.float64(output) + 1) / 2 * table[row + _WIDTH]
    if table[row + _IS_INTEGER]:
        value = np.floor(value + 0.5)
    return float(min(max(value, table[row + _MINIMUM]), table[row + _MAXIMUM]))
