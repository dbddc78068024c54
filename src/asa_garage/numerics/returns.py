"""Return estimators on packed episodes: N steps of E episodes, concatenated."""

import numpy as np

from asa_garage.numerics.jit import jit


@jit
def compute_lambda_returns(
    rewards: np.ndarray,
    discounts: np.ndarray,
    values: np.ndarray,
    last_values: np.ndarray,
    lengths: np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """Compute G_t = r_t + d_t ((1 - lambda) V_{t+1} + lambda G_{t+1}) for each step.

    G - V is the generalized advantage estimate of Schulman et al. (2016), here with a separate
    discount for each step.

    Args:
        rewards: r, shape (N,).
        discounts: d, shape (N,).
        values: V, shape (N,).
        last_values: Both V and G after each episode's last step, shape (E,). Zero if it terminated.
        lengths: The steps in each episode, shape (E,).
        gae_lambda: lambda, in [0, 1].

    Returns:
        G, shape (N,).
    """
    returns = np.empty(len(rewards))
    step = len(rewards)
    for episode in range(len(lengths) - 1, -1, -1):
        bootstrap = last_values[episode]
        for _ in range(lengths[episode]):
            step -= 1
            returns[step] = rewards[step] + discounts[step] * bootstrap
            bootstrap = (1 - gae_lambda) * values[step] + gae_lambda * returns[step]
    return returns


def compute_episode_returns(
    rewards: np.ndarray, discounts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Compute each episode's discounted return from its first step.

    Args:
        rewards: Shape (N,).
        discounts: The discount applied after each step, shape (N,).
        lengths: The steps in each episode, shape (E,).

    Returns:
        The returns, shape (E,).
    """
    zeros = np.zeros(len(rewards))
    returns = compute_lambda_returns(rewards, discounts, zeros, zeros[: len(lengths)], lengths, 1.0)
    return returns[np.cumsum(lengths) - lengths]
