"""TRPO's exploration terms: an annealed entropy bonus and a count-based novelty bonus."""

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.returns import compute_lambda_returns
from asa_garage.numerics.rows import find_unique_rows

#: The fraction of the entropy bonus that truncated episodes keep after the schedule has ended.
_MIN_TRUNCATED_ENTROPY_WEIGHT = 0.4
_SHORT_HORIZON_DISCOUNT = 0.9


def compute_entropy_weights(batch: TransitionBatch, remaining_fraction: float) -> np.ndarray:
    """Return the fraction of the initial entropy bonus for each transition, shape (N,).

    Args:
        batch: N transitions.
        remaining_fraction: The part of the annealing schedule that is left, from 1 to 0.
    """
    truncated_weight = max(remaining_fraction, _MIN_TRUNCATED_ENTROPY_WEIGHT)
    weights = np.where(batch.terminated, remaining_fraction, truncated_weight)
    return np.repeat(weights, batch.lengths)


def compute_novelty_advantages(batch: TransitionBatch) -> np.ndarray:
    """Return advantages, shape (N,), for reaching observations that are rare in `batch`.

    They are nonzero only in truncated episodes. Those all have the same return, so the task's
    reward does not rank them, and a random walk may never reach their goal. The advantages are
    standardized, then multiplied by the fraction of episodes that terminated. They are zero if all
    observations are unique.
    """
    is_truncated = np.repeat(~batch.terminated, batch.lengths)
    advantages = np.zeros(len(batch))
    if is_truncated.all() or not is_truncated.any():
        return advantages
    observation_ids = find_unique_rows(batch.observations[is_truncated])[1]
    visit_counts, lengths = np.bincount(observation_ids), batch.lengths[~batch.terminated]
    bonuses = np.roll(visit_counts[observation_ids] ** -0.5, -1)
    bonuses -= bonuses.mean()
    bonuses[np.cumsum(lengths) - 1] = 0
    returns = compute_short_horizon_returns(bonuses, lengths)
    returns -= (np.bincount(observation_ids, returns) / visit_counts)[observation_ids]
    advantages[is_truncated] = batch.terminated.mean() * returns / (returns.std() + 1e-8)
    return advantages


def compute_short_horizon_returns(rewards: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the reward-to-go of `rewards` (N,) at discount 0.9, in episodes of `lengths` (E,)."""
    zeros, discounts = np.zeros(len(rewards)), np.full(len(rewards), _SHORT_HORIZON_DISCOUNT)
    return compute_lambda_returns(rewards, discounts, zeros, zeros[: len(lengths)], lengths, 1.0)
