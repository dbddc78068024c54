"""Proportional prioritized replay (Schaul et al., 2016). With equal priorities it is uniform."""

from typing import Any

import numpy as np

from asa_garage.learners.value.learner import ValueTransitions
from asa_garage.numerics.jit import jit
from asa_garage.numerics.streams import sample_uniform

# A row holds three scalars, then the inputs, then the next inputs.
ACTION_COLUMN, REWARD_COLUMN, DISCOUNT_COLUMN, FIRST_INPUT_COLUMN = range(4)


class PrioritizedReplayBuffer:
    """A ring buffer of `rows`, and a sum tree of their priorities, for compiled updates.

    Node n of `sum_tree` is the sum of nodes 2n and 2n + 1, and its second half holds the leaves.
    Node 0 is the maximum priority so far. New rows get it, so that each is replayed soon.

    Args:
        capacity: The maximum number of transitions.
        input_size: The size of a normalized observation.
    """

    def __init__(self, capacity: int, input_size: int) -> None:
        self.rows = np.zeros((capacity, FIRST_INPUT_COLUMN + 2 * input_size), np.float32)
        self.sum_tree = np.zeros(2 << (capacity - 1).bit_length())
        self.sum_tree[0] = 1
        self.added_count = 0

    def __len__(self) -> int:
        return min(self.added_count, len(self.rows))

    def add(self, transitions: ValueTransitions) -> None:
        """Append `transitions`, overwriting the oldest rows if the buffer is full."""
        _add_rows(self.rows, self.sum_tree, self.added_count, *transitions)
        self.added_count += len(transitions.actions)

    def exclude_actions_from(self, first_action: int) -> None:
        """Set the priority to zero for every row whose action is >= `first_action`."""
        for row in np.flatnonzero(self.rows[: len(self), ACTION_COLUMN] >= first_action):
            set_priority(self.sum_tree, row, 0.0)

    def get_state(self) -> dict[str, Any]:
        """Return copies of the filled rows and their priorities."""
        return {
            "rows": self.rows[: len(self)].copy(),
            "priorities": self.sum_tree[len(self.sum_tree) // 2 :][: len(self)].copy(),
            "max_priority": float(self.sum_tree[0]),
            "added_count": self.added_count,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`, and rebuild the sum tree exactly."""
        self.added_count = state["added_count"]
        self.rows[: len(self)] = state["rows"]
        tree, level_size = self.sum_tree, len(self.sum_tree) // 2
        tree[level_size:] = np.pad(state["priorities"], (0, level_size - len(self)))
        while level_size := level_size // 2:
            children = tree[2 * level_size : 4 * level_size]
            tree[level_size : 2 * level_size] = children.reshape(-1, 2).sum(1)
        tree[0] = state["max_priority"]


@jit
def get_priority(sum_tree: np.ndarray, row: int) -> float:
    """Return the priority of `row`."""
    return sum_tree[len(sum_tree) // 2 + row]


@jit
def set_priority(sum_tree: np.ndarray, row: int, priority: float) -> None:
    """Set the priority of `row`, and update its ancestors and the maximum priority."""
    node = len(sum_tree) // 2 + row
    if sum_tree[node] == priority:
        return
    sum_tree[0], sum_tree[node] = max(sum_tree[0], priority), priority
    while node > 1:
        # Recomputing each sum, instead of adding a delta, avoids accumulating rounding errors.
        priority += sum_tree[node ^ 1]
        node >>= 1
        sum_tree[node] = priority


@jit
def sample_rows(sum_tree: np.ndarray, count: int, key: int) -> np.ndarray:
    """Return `count` row indices, one from each of `count` equal strata of the total priority."""
    nodes, masses = np.empty(count, np.int64), np.empty(count)
    for sample in range(count):
        nodes[sample] = 1
        masses[sample] = (sample + sample_uniform(key, sample)) / count * sum_tree[1]
    # All samples descend one level at a time, so that their memory reads overlap.
    while nodes[0] < len(sum_tree) // 2:
        for sample in range(count):
            left = 2 * nodes[sample]
            is_right = (masses[sample] >= sum_tree[left]) & (sum_tree[left + 1] > 0)
            masses[sample] -= is_right * sum_tree[left]
            nodes[sample] = left + is_right
    for sample in range(count):
        nodes[sample] -= len(sum_tree) // 2
    return nodes


@jit
def _add_rows(
    rows: np.ndarray,
    sum_tree: np.ndarray,
    added_count: int,
    inputs: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_inputs: np.ndarray,
) -> None:
    input_size = inputs.shape[1]
    for index in range(len(actions)):
        row = (added_count + index) % len(rows)
        rows[row, ACTION_COLUMN], rows[row, REWARD_COLUMN] = actions[index], rewards[index]
        rows[row, DISCOUNT_COLUMN] = discounts[index]
        for column in range(input_size):
            rows[row, FIRST_INPUT_COLUMN + column] = inputs[index, column]
            rows[row, FIRST_INPUT_COLUMN + input_size + column] = next_inputs[index, column]
        set_priority(sum_tree, row, sum_tree[0])
