"""A bounded, first-in first-out store of raw transitions."""

from typing import Any

import numpy as np
from scipy import sparse

from asa_garage.data.transitions import TransitionBatch

_ARRAY_FIELDS = ("actions", "rewards", "has_successor", "terminated", "action_masks")


class ReplayBuffer:
    """Keeps the latest R rows, in order, of trajectories laid end to end.

    Row i is a transition to row i + 1 where `has_successor[i]`. Each trajectory ends with one row
    that only holds its last observation. Observations are stored sparsely and exactly.

    Args:
        observation_size: The number of values D in a flat observation.
        action_count: The number of discrete actions A.
        capacity: The maximum number of rows.
        max_values: The maximum number of nonzero observation values in all rows.

    Attributes:
        observations: Raw observations, a CSR array of shape (R, D).
        actions: Action indices, shape (R,).
        rewards: Shape (R,).
        has_successor: Whether the row is a transition, shape (R,).
        terminated: Whether the transition terminated its episode, shape (R,).
        action_masks: The legal actions at each observation, shape (R, A).
    """

    def __init__(
        self, observation_size: int, action_count: int, capacity: int, max_values: int
    ) -> None:
        self.capacity, self.max_values = capacity, max_values
        self.observations = sparse.csr_array((0, observation_size), dtype=np.float32)
        self.actions = np.zeros(0, np.int32)
        self.rewards = np.zeros(0, np.float32)
        self.has_successor = np.zeros(0, bool)
        self.terminated = np.zeros(0, bool)
        self.action_masks = np.zeros((0, action_count), bool)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def action_count(self) -> int:
        """The number of discrete actions A."""
        return int(self.action_masks.shape[1])

    def add(self, batch: TransitionBatch) -> None:
        """Append the trajectories of `batch`, and evict the oldest rows that exceed a bound."""
        ends = np.cumsum(batch.lengths)
        terminated = np.zeros(ends[-1], bool)
        terminated[ends - 1] = batch.terminated
        masks = batch.action_masks
        if masks is None:
            masks = np.ones((ends[-1], self.action_count), bool)
        new_rows = {
            "actions": np.insert(batch.actions[:, 0], ends, 0),
            "rewards": np.insert(batch.rewards, ends, 0),
            "has_successor": np.insert(np.ones(ends[-1], bool), ends, False),
            "terminated": np.insert(terminated, ends, False),
            # A batch has no mask for a last observation, so the preceding one stands in.
            "action_masks": np.insert(masks, ends, masks[ends - 1], axis=0),
        }
        new_observations = np.insert(batch.observations, ends, batch.last_observations, axis=0)
        observations = sparse.vstack([self.observations, sparse.csr_array(new_observations)])
        first_row = max(
            observations.shape[0] - self.capacity,
            int(np.searchsorted(observations.indptr, observations.nnz - self.max_values)),
        )
        self.observations = observations[first_row:] if first_row else observations
        for name, rows in new_rows.items():
            old_rows = getattr(self, name)
            setattr(self, name, np.concatenate([old_rows, rows.astype(old_rows.dtype)])[first_row:])

    def get_observations(self, rows: np.ndarray) -> np.ndarray:
        """Return the observations of `rows` as a dense array of shape (len(rows), D)."""
        return np.asarray(self.observations[rows].toarray())

    def compute_changes(self, features: np.ndarray | None = None) -> sparse.csr_array:
        """Return each row's next observation minus its own, or zeros if it has no successor.

        Args:
            features: The F observation indices to include. By default, all.

        Returns:
            A CSR array of shape (R, F) with no stored zeros.
        """
        observations = self.observations if features is None else self.observations[:, features]
        return observations[np.arange(len(self)) + self.has_successor] - observations

    def get_state(self) -> dict[str, Any]:
        """Return the contents as arrays."""
        return {
            "values": self.observations.data,
            "columns": self.observations.indices,
            "row_offsets": self.observations.indptr,
            "actions": self.actions,
            "rewards": self.rewards,
            "has_successor": self.has_successor,
            "terminated": self.terminated,
            "action_masks": self.action_masks,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Replace the contents with those that `get_state` returned.

        Raises:
            ValueError: If the stored observations are malformed.
        """
        shape = len(state["actions"]), self.observations.shape[1]
        arrays = state["values"], state["columns"], state["row_offsets"]
        self.observations = sparse.csr_array(arrays, shape)
        self.observations.check_format()
        for name in _ARRAY_FIELDS:
            setattr(self, name, state[name])
