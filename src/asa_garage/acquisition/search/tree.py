"""Best-first search from the start state of one episode."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.acquisition.search.novelty import NoveltyGrid

#: The fraction of its parent's cost that a node inherits. With 1 the search would be breadth-first
#: wherever the prior is uncertain, and with 0 it would never backtrack.
_COST_DECAY = 0.8
#: Costs in nats: per unit of the log count of the rarest value, and per earlier visit to a cell.
_LOG_COUNT_COST, _REVISIT_COST = 0.3, 3.0
#: With smooth observations, progress needs repeated actions and paths can be arbitrarily long. So
#: there is a cost for switching skills, a lower cost for a revisit that repeats the skill, and a
#: cost per primitive step.
_SWITCH_COST, _REPEAT_REVISIT_COST, _STEP_COST = 1.0, 0.5, 0.02
#: An edge will probably be expanded if its priority is within this margin of the latest one.
_PRIORITY_MARGIN = 2.5


@dataclass(slots=True, eq=False)
class Node:
    """A state in a search tree.

    Attributes:
        parent: The previous node, or None for the root.
        skill_index: The skill that led here from `parent`.
        observation: The raw observation, shape (D,).
        primitive_steps: The primitive steps since the root.
        total_reward: The return since the start of the episode.
        state: The handle that restores the simulator state.
        cell: The hash of the observation's cell in the `NoveltyGrid`.
        cost: The base priority of the outgoing edges, in nats.
        next_priority: The priority of its cheapest edge that is not yet expanded, or infinity.
    """

    parent: "Node | None"
    skill_index: int
    observation: np.ndarray
    primitive_steps: int
    total_reward: float
    state: Any
    cell: int = 0
    cost: float = 0.0
    next_priority: float = math.inf

    def get_path(self) -> "list[Node]":
        """Return the nodes from the root to this node, inclusive."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


#: A node, the index of the skill to run from it, and the cost of that edge.
Edge = tuple[Node, int, float]


@dataclass(slots=True, eq=False)
class _EdgeList:
    """A node's outgoing edges, cheapest first. Only the one at `position` is in the frontier.

    The frontier thus grows with the number of nodes, and not with nodes times skills.
    """

    node: Node
    base_priority: float
    skill_indices: np.ndarray
    costs: np.ndarray
    position: int = 0


class SearchTree:
    """A priority queue of edges. An edge is cheap if it is probable and its node is novel.

    A visited cell is penalized, not pruned, because distinct states can have equal observations.

    Args:
        grid: Discretizes observations.
        root: The start node. The caller must also pass it to `add_node`.
        quotas: By skill index, the most primitive steps that the skill may take per expansion.

    Attributes:
        steps_by_skill: The primitive steps that each skill has taken. The caller updates it.
        expansion_count: The number of `pop_edge` calls.
        deepest_node: The novel node with the most primitive steps.
        is_smooth: Whether an observation has changed without leaving its cell.
    """

    def __init__(self, grid: NoveltyGrid, root: Node, quotas: Mapping[int, float]) -> None:
        self.steps_by_skill: Counter[int] = Counter()
        self.expansion_count, self.deepest_node, self.is_smooth = 0, root, False
        self._quotas = quotas
        self._grid, self._value_counts = grid, grid.make_counts()
        #: By cell: its visit count, and the fewest primitive steps in which it was reached.
        self._cell_visits: dict[int, tuple[int, int]] = {}
        self._frontier: list[tuple[float, int, _EdgeList]] = []
        self._tie_breaker = itertools.count()
        self._latest_priority = 0.0

    def add_node(self, node: Node, edge_cost: float, surprisals: np.ndarray) -> None:
        """Set the cell and the cost of `node`, and enqueue its outgoing edges.

        Args:
            node: The new node.
            edge_cost: The cost of the edge that led to it.
            surprisals: The prior's surprisal of each skill at this node, in nats.
        """
        parent, steps = node.parent, node.primitive_steps
        node.cell, min_count = self._grid.record_visit(node.observation, self._value_counts)
        is_same_cell = parent is not None and node.cell == parent.cell
        if parent and is_same_cell and (node.observation != parent.observation).any():
            # The state is still moving within the cell, so only the same skill continues.
            self.is_smooth, node.cost = True, parent.cost + edge_cost
            self._add_edges(node, np.zeros(1), node.skill_index)
            return
        count, min_steps = self._cell_visits.get(node.cell, (0, steps))
        count *= steps >= min_steps  # A shorter path to a cell resets its count.
        self._cell_visits[node.cell] = count + (not is_same_cell), min(min_steps, steps)
        visits = max(count, is_same_cell)
        if not visits and steps > self.deepest_node.primitive_steps:
            self.deepest_node = node
        node.cost = _COST_DECAY * (parent.cost + edge_cost) if parent else 0.0
        node.cost += _LOG_COUNT_COST * math.log1p(min_count)
        costs = np.add(surprisals, _REVISIT_COST * visits, dtype=float)
        if self.is_smooth:
            costs += _SWITCH_COST
            if (index := node.skill_index) in range(len(costs)):
                costs[index] = float(surprisals[index]) + _REPEAT_REVISIT_COST * visits
        self._add_edges(node, costs)

    def _add_edges(self, node: Node, costs: np.ndarray, first_skill_index: int = 0) -> None:
        """Enqueue an edge for each of `costs`, which are those of consecutive skills."""
        base_priority = node.cost + _STEP_COST * node.primitive_steps * self.is_smooth
        order = (base_priority + costs).argsort(kind="stable")
        skill_indices = np.add(order, first_skill_index, dtype=np.int32)
        edges = _EdgeList(node, base_priority, skill_indices, costs[order])
        self._push_next_edge(edges, next(self._tie_breaker))

    def _push_next_edge(self, edges: _EdgeList, tie_breaker: int) -> None:
        edges.node.next_priority = math.inf
        if edges.position < len(edges.costs):
            edges.node.next_priority = edges.base_priority + edges.costs.item(edges.position)
            heapq.heappush(self._frontier, (edges.node.next_priority, tie_breaker, edges))

    def pop_edge(self) -> Edge | None:
        """Remove and return the cheapest edge within its quota, or None if there is none."""
        self.expansion_count += 1
        while self._frontier:
            self._latest_priority, tie_breaker, edges = heapq.heappop(self._frontier)
            skill_index = edges.skill_indices.item(edges.position)
            cost = edges.costs.item(edges.position)
            edges.position += 1
            self._push_next_edge(edges, tie_breaker)
            if self._is_within_quota(skill_index):
                return edges.node, skill_index, cost
        return None

    def _is_within_quota(self, skill_index: int) -> bool:
        quota = self._quotas.get(skill_index, math.inf)
        return self.steps_by_skill[skill_index] < quota * max(1, self.expansion_count)

    def get_imitation_mask(self, path: list[Node]) -> np.ndarray:
        """Return which decisions along `path` to clone, as a mask of shape (len(path) - 1,)."""
        return np.ones(len(path) - 1, bool)

    def is_revisit_likely(self, node: Node) -> bool:
        """Return whether another edge of `node` will probably be expanded."""
        return node.next_priority < self._latest_priority + _PRIORITY_MARGIN
