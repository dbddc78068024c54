"""Construct abstract states during training."""

from typing import Any

import numpy as np

from asa_garage.algos.habs.abstraction import Abstraction
from asa_garage.algos.habs.settings import ConstructionSettings


class ConstructedAbstraction(Abstraction):
    """Quantizes positions on a lattice, whose cells become abstract states when first visited.

    A state is split if one subpolicy repeatedly exits from one part of it and times out in another,
    which indicates an obstacle.

    Args:
        spans: The range of each position feature, shape (P,).
        subpolicy_count: The number of subpolicies.
        settings: The cell sizes and the splitting thresholds.
    """

    def __init__(
        self, spans: np.ndarray, subpolicy_count: int, settings: ConstructionSettings
    ) -> None:
        size = len(spans)
        super().__init__(np.zeros((0, size)), np.zeros((0, size)))
        self._cell_sides, self._min_sides = settings.side * spans, settings.least_side * spans
        self._settings = settings
        # The first recorded position, which is the center of cell (0, ..., 0).
        self._lattice_origin: list[float] = []
        self._visited_cells: set[tuple[float, ...]] = set()
        # Indexed by state, subpolicy and `exited`: the sum of final positions, then their count.
        self._outcome_statistics = np.zeros((settings.max_states, subpolicy_count, 2, size + 1))

    def record_positions(self, positions: np.ndarray) -> bool:
        self._lattice_origin = self._lattice_origin or positions[0].tolist()
        cells = np.rint((positions - self._lattice_origin) / self._cell_sides).tolist()
        remaining_capacity = self._settings.max_states - len(self.lows)
        new_cells = sorted(set(map(tuple, cells)) - self._visited_cells)[:remaining_capacity]
        for cell in new_cells:
            center = self._lattice_origin + cell * self._cell_sides
            self._add_box(center - self._cell_sides / 2, center + self._cell_sides / 2)
        self._visited_cells.update(new_cells)
        return bool(new_cells)

    def record_outcome(
        self, state: int, subpolicy_index: int, positions: np.ndarray, exited: bool
    ) -> bool:
        statistics = self._outcome_statistics[state, subpolicy_index]
        statistics[int(exited), :-1] += positions[-1]
        statistics[int(exited), -1] += 1
        if min(statistics[0, -1], statistics[1, -1]) < self._settings.evidence:
            return False
        timeout_mean, exit_mean = statistics[:, :-1] / statistics[:, -1:]
        statistics[:] = 0
        return self._split_state(state, timeout_mean, exit_mean)

    def _split_state(self, state: int, timeout_mean: np.ndarray, exit_mean: np.ndarray) -> bool:
        """Split `state` midway between the two positions, on the axis where they differ most.

        Returns:
            False if `max_states` or `least_side` prevents the split.
        """
        distances = np.abs(timeout_mean - exit_mean) / self._min_sides
        axis = int(distances.argmax())
        boundary = (timeout_mean[axis] + exit_mean[axis]) / 2
        shorter_side = min(boundary - self.lows[state, axis], self.highs[state, axis] - boundary)
        is_full = len(self.lows) == self._settings.max_states
        if is_full or distances[axis] < 1 or shorter_side < self._min_sides[axis]:
            return False
        self._add_box(self.lows[state], self.highs[state])
        self.highs[state, axis] = self.lows[-1, axis] = boundary
        self._outcome_statistics[state] = 0
        return True

    def _add_box(self, low: np.ndarray, high: np.ndarray) -> None:
        self.lows, self.highs = np.vstack([self.lows, low]), np.vstack([self.highs, high])

    def get_state(self) -> dict[str, Any]:
        return {
            "lows": self.lows.copy(),
            "highs": self.highs.copy(),
            "lattice_origin": list(self._lattice_origin),
            "visited_cells": sorted(map(list, self._visited_cells)),
            "outcome_statistics": self._outcome_statistics.copy(),
            "side_lengths": np.array([self._cell_sides, self._min_sides]),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`. With `side_lengths` None, the constructor's apply."""
        self.lows, self.highs = state["lows"].copy(), state["highs"].copy()
        self._lattice_origin = list(state["lattice_origin"])
        self._visited_cells = set(map(tuple, state["visited_cells"]))
        self._outcome_statistics[:] = state["outcome_statistics"]
        if state["side_lengths"] is not None:
            self._cell_sides, self._min_sides = state["side_lengths"]
