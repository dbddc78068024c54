"""A search with no backtracking: it samples from the prior, and penalizes repeated decisions.

A tree penalizes every state whose observation was seen before, so it cannot cross a large, uniform
region. A prior that was trained on the task can, and only needs a way out of its loops.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from asa_garage.acquisition.search.novelty import NoveltyGrid
from asa_garage.acquisition.search.tree import Edge, Node, SearchTree

#: The limit on a walk's decisions. Each failure multiplies it by the factor and each solution
#: divides it, so that only the faster half of the walks are cloned.
_INITIAL_MAX_LENGTH, _LENGTH_FACTOR = 200, 1.07
#: Initial estimates of the primitive steps per solution, by whether the search is a walk.
_INITIAL_COSTS = {True: 100, False: 1000}
#: The expansions that a tree gets for each primitive step that a solution costs by a walk.
_TREE_BUDGET_FACTOR = 3


class RandomWalk(SearchTree):
    """A `SearchTree` with a single path, whose decisions are sampled with `rng`."""

    def __init__(
        self, grid: NoveltyGrid, root: Node, quotas: Mapping[int, float], rng: np.random.Generator
    ) -> None:
        super().__init__(grid, root, quotas)
        self._rng = rng
        #: By cell: how often each skill was selected in it.
        self._decision_counts: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._next_edge: Edge | None = None

    def add_node(self, node: Node, edge_cost: float, surprisals: np.ndarray) -> None:
        """Sample the next skill. After n uses in this cell, its weight is divided by n + 1."""
        node.cell, _ = self._grid.record_visit(node.observation, self._value_counts)
        costs, counts = np.array(surprisals, float), self._decision_counts[node.cell]
        for index, count in counts.items():
            costs[index] += math.log1p(count)
        costs -= self._rng.gumbel(size=len(costs))
        costs[[index for index in self._quotas if not self._is_within_quota(index)]] = np.inf
        skill_index = int(costs.argmin())
        counts[skill_index] += 1
        self._next_edge = node, skill_index, 0.0

    def pop_edge(self) -> Edge | None:
        edge, self._next_edge = self._next_edge, None
        self.expansion_count += 1
        return edge

    def get_imitation_mask(self, path: list[Node]) -> np.ndarray:
        """Select only the last decision in each cell, which left any loop through that cell."""
        last_visits = {node.cell: step for step, node in enumerate(path[:-1])}
        return np.isin(np.arange(len(path) - 1), list(last_visits.values()))


class WalkScheduler:
    """Divides a search between walks and trees, by their primitive steps per solution."""

    def __init__(self) -> None:
        self._max_length = float(_INITIAL_MAX_LENGTH)
        self._steps, self._solved_counts = dict(_INITIAL_COSTS), dict.fromkeys(_INITIAL_COSTS, 1)

    def _get_cost(self, is_walk: bool) -> float:
        return self._steps[is_walk] / self._solved_counts[is_walk]

    @property
    def walk_probability(self) -> float:
        """The probability that the next episode is searched by a walk."""
        return 1 / (1 + (self._get_cost(is_walk=True) / self._get_cost(is_walk=False)) ** 2)

    def get_max_expansions(self, tree: SearchTree) -> float:
        """Return the expansion count at which `tree` is abandoned."""
        if isinstance(tree, RandomWalk):
            return self._max_length
        return _TREE_BUDGET_FACTOR * self._get_cost(is_walk=True)

    def record_outcome(self, tree: SearchTree, solved: bool) -> None:
        """Update the cost estimates after `tree` was solved or abandoned."""
        is_walk = isinstance(tree, RandomWalk)
        self._steps[is_walk] += tree.steps_by_skill.total()
        self._solved_counts[is_walk] += solved
        if is_walk:
            self._max_length *= 1 / _LENGTH_FACTOR if solved else _LENGTH_FACTOR
