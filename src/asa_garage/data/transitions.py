"""`TransitionBatch`: trajectories of raw transitions, packed end to end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from asa_garage.numerics.returns import compute_episode_returns

_EPISODE_FIELDS = ("lengths", "last_observations", "terminated", "succeeded")


@dataclass(frozen=True, eq=False)
class TransitionBatch:
    """N steps in E episodes. A step is a decision, or with no skills a primitive step.

    Attributes:
        observations: Flat observations before each step, float32 of shape (N, D). Those of a
            policy with an image encoder are uint8 if every value is a byte.
        actions: Action rows, float32 of shape (N, A).
        rewards: The sum of rewards within each step, shape (N,).
        durations: The primitive steps of each step, shape (N,).
        discounted_rewards: The rewards as the objective discounts them within a step, shape (N,).
        discounts: The discount on whatever follows each step, shape (N,).
        lengths: The steps of each episode, shape (E,).
        last_observations: The observation after each episode's last step, shape (E, D).
        terminated: Whether each episode terminated, rather than was truncated, shape (E,).
        succeeded: Whether each episode succeeded, shape (E,).
        action_masks: The legal actions before each step, shape (N, actions), if any are masked.
        policy_states: The policy's state before each step, shape (N, S), if it has any.
        skill_starts: In a batch of primitive steps, whether a skill began at each, shape (N,).
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    durations: np.ndarray
    discounted_rewards: np.ndarray
    discounts: np.ndarray
    lengths: np.ndarray
    last_observations: np.ndarray
    terminated: np.ndarray
    succeeded: np.ndarray
    action_masks: np.ndarray | None = None
    policy_states: np.ndarray | None = None
    skill_starts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    @classmethod
    def concatenate(cls, batches: Sequence["TransitionBatch"]) -> "TransitionBatch":
        """Join one or more `batches`, which must have the same optional fields."""
        if len(batches) == 1:
            return batches[0]
        columns = {
            field.name: np.concatenate([getattr(batch, field.name) for batch in batches])
            for field in fields(cls)
            if getattr(batches[0], field.name) is not None
        }
        return cls(**columns)

    @property
    def skill_indices(self) -> np.ndarray:
        """Discrete actions as int64 indices, shape (N,)."""
        return self.actions[:, 0].astype(np.int64)

    @property
    def starts(self) -> np.ndarray:
        """The index of each episode's first step, shape (E,)."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def next_observations(self) -> np.ndarray:
        """The observation after each step, shape (N, D)."""
        next_observations = np.roll(self.observations, -1, axis=0)
        next_observations[np.cumsum(self.lengths) - 1] = self.last_observations
        return next_observations

    def select_episodes(self, mask: np.ndarray) -> "TransitionBatch":
        """Return the episodes for which `mask`, of shape (E,), is true."""
        step_mask = np.repeat(mask, self.lengths)
        columns = {
            name: column[mask if name in _EPISODE_FIELDS else step_mask]
            for name, column in vars(self).items()
            if column is not None
        }
        return TransitionBatch(**columns)

    def normalize(self, normalizer: Callable[[np.ndarray], np.ndarray]) -> "TransitionBatch":
        """Return a copy whose observations are the network inputs that `normalizer` gives."""
        return replace(
            self,
            observations=normalizer(self.observations),
            last_observations=normalizer(self.last_observations),
        )

    def encode_previous_actions(self, action_count: int) -> np.ndarray:
        """Return the action before each step, one-hot, with zeros at an episode's first step."""
        previous = np.eye(action_count, dtype=np.float32)[np.roll(self.skill_indices, 1)]
        previous[self.starts] = 0
        return previous

    def compute_cumulative_discounts(self) -> np.ndarray:
        """Return the product of the discounts before each step within its episode, shape (N,)."""
        episodes = np.split(self.discounts, self.starts[1:])
        return np.concatenate([np.cumprod([1, *discounts[:-1]]) for discounts in episodes])

    def zero_final_discounts(self) -> "TransitionBatch":
        """Return a copy in which nothing follows a last step, so that a time limit is terminal."""
        discounts = self.discounts.copy()
        discounts[np.cumsum(self.lengths) - 1] = 0
        return replace(self, discounts=discounts)

    def sum_by_episode(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` of shape (N, ...) over each episode, to shape (E, ...)."""
        return np.add.reduceat(values, self.starts)

    def compute_objective_returns(self) -> np.ndarray:
        """Return each episode's return as the objective discounts it, shape (E,)."""
        return compute_episode_returns(self.discounted_rewards, self.discounts, self.lengths)

    def compute_discounted_returns(self, discount: float) -> np.ndarray:
        """Return each episode's return with one `discount` per step (thesis eq. 5.1)."""
        return compute_episode_returns(self.rewards, np.full(len(self), discount), self.lengths)
