"""The number of expansions after which restarting a search tree is cheaper than continuing it."""

from collections import deque

import numpy as np

_INITIAL_EXPANSIONS = 3000
#: Each solution decays the limit toward a multiple of the median cost, and each failure raises it,
#: so about one tree in nine is abandoned. Abandoning more would leave only easy start states.
_DECAY, _MEDIAN_COST_MULTIPLE, _GROWTH = 0.95, 3, 1.5
_HISTORY_LENGTH = 16


class TreeBudget:
    """An adaptive limit, `max_expansions`, that failures raise to at most `upper_bound`."""

    def __init__(self, upper_bound: float) -> None:
        self.max_expansions, self._upper_bound = float(_INITIAL_EXPANSIONS), upper_bound
        self._costs: deque[int] = deque(maxlen=_HISTORY_LENGTH)

    @property
    def median_cost(self) -> float:
        """The median expansions of recent solutions, or the limit if there are none."""
        return float(np.median(self._costs or [self.max_expansions]))

    def record_success(self, expansion_count: int) -> None:
        """Update the limit after a tree found a solution in `expansion_count` expansions."""
        self._costs.append(expansion_count)
        self.max_expansions = max(
            _MEDIAN_COST_MULTIPLE * self.median_cost, _DECAY * self.max_expansions
        )

    def record_failure(self) -> None:
        """Raise the limit after a tree was abandoned."""
        self.max_expansions = min(_GROWTH * self.max_expansions, self._upper_bound)
