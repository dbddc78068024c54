"""`EncodedDemonstrations`: validated episodes as arrays, and the selection of the good ones."""

from dataclasses import dataclass

import numpy as np

#: An episode is cloned if it has this much of the best episode's advantage over the baseline.
MIN_ADVANTAGE_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class EncodedDemonstrations:
    """E non-empty episodes, with N primitive steps in total.

    Attributes:
        observations: The flat observation before each action, float32 of shape (N, D).
        actions: Action rows, float32 of shape (N, A).
        lengths: Each episode's step count, shape (E,).
        returns: Each episode's return, or NaN if it has no rewards, shape (E,).
        is_unterminated: Whether an episode is known not to end in a terminal state, shape (E,).
        origin: The offset that was subtracted from each observation, shape (D,).
    """

    observations: np.ndarray
    actions: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    is_unterminated: np.ndarray
    origin: np.ndarray

    def is_equal_to(self, other: "EncodedDemonstrations") -> bool:
        """Return True if both hold the same values."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    @property
    def has_different_returns(self) -> bool:
        """Whether the rewards rank any episode above another."""
        return len(np.unique(self.returns[~np.isnan(self.returns)])) > 1

    def select_good_episodes(self, baseline_return: float, max_steps: int) -> np.ndarray:
        """Return a mask of the episodes to clone, shape (E,). It includes any with no rewards.

        The return of a fragment, an episode that stops before it terminates or reaches
        `max_steps`, is not comparable. A fragment needs the reward per step of a selected episode.

        Args:
            baseline_return: The return of an untrained policy. If no episode exceeds it, the
                lowest return is the baseline.
            max_steps: The task's episode limit.
        """
        has_rewards = ~np.isnan(self.returns)
        is_ranked = has_rewards & ~(self.is_unterminated & (self.lengths < max_steps))
        if not is_ranked.any():
            is_ranked = has_rewards
        best_return = self.returns[is_ranked].max()
        if baseline_return >= best_return:
            baseline_return = self.returns[is_ranked].min()
        tolerance = (1 - MIN_ADVANTAGE_FRACTION) * (best_return - baseline_return)
        is_good = is_ranked & (self.returns >= best_return - tolerance)
        reward_rates = self.returns / self.lengths
        return is_good | (~is_ranked & ~(reward_rates < reward_rates[is_good].min()))
