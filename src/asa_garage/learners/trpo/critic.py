"""A state-value critic whose inputs include the elapsed time of the episode."""

from typing import Any

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.settings import TRPOSettings
from asa_garage.numerics.fitting import SQUARED_ERROR, Adam, predict
from asa_garage.numerics.jit import jit
from asa_garage.numerics.network import (
    get_layer_sizes,
    is_well_formed,
    make_glorot_network,
    unpack_network,
)
from asa_garage.numerics.returns import compute_lambda_returns

_MINIBATCH_SIZE = 128
#: The decay per fit of the moving averages of the returns' mean and standard deviation.
_RETURN_STATISTICS_DECAY = 0.8


class Critic:
    """An MLP that predicts returns, standardized by their running mean and standard deviation.

    Args:
        observation_size: The size of a normalized observation.
        max_length: The episode length limit in transitions, which scales the time input.
        settings: Only `gae_lambda` and the `critic_` fields apply.
        rng: Draws the initial weights.
    """

    def __init__(
        self,
        observation_size: int,
        max_length: int,
        settings: TRPOSettings,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._max_length = settings, max_length
        layer_sizes = [observation_size + 2, *settings.critic_sizes, 1]
        self._optimizer = Adam.from_network(make_glorot_network(layer_sizes, rng))
        unpack_network(self._optimizer.network)[-2][:] = 0
        self._return_mean, self._return_std = 0.0, 1.0

    def estimate_advantages(
        self, batch: TransitionBatch, rng: np.random.Generator, settings: TRPOSettings | None = None
    ) -> tuple[np.ndarray, float]:
        """Estimate advantages with the current weights, then fit the critic to `batch`.

        Truncated episodes bootstrap from their last observation. Terminated episodes do not.

        Args:
            batch: N normalized transitions.
            rng: Draws the minibatches.
            settings: Overrides the critic's settings for this batch.

        Returns:
            The advantages, shape (N,), and the explained variance of the returns.
        """
        settings = settings or self._settings
        inputs = _append_time_features(
            batch.observations,
            batch.last_observations,
            batch.discounts,
            batch.lengths,
            self._max_length,
        )
        for _ in range(0 if self._optimizer.steps else settings.critic_warmup):
            self._fit_returns(inputs, batch, rng, settings)
        returns, values = self._fit_returns(inputs, batch, rng, settings)
        advantages = returns - values
        return advantages, float(1 - advantages.var() / (returns.var() + 1e-12))

    def _fit_returns(
        self,
        inputs: np.ndarray,
        batch: TransitionBatch,
        rng: np.random.Generator,
        settings: TRPOSettings,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit the lambda returns. Return them and the values predicted before the fit."""
        outputs = predict(self._optimizer.network, inputs)[:, 0].astype(float)
        values, last_values = np.split(self._return_mean + self._return_std * outputs, [len(batch)])
        returns = compute_lambda_returns(
            batch.discounted_rewards,
            batch.discounts,
            values,
            last_values * ~batch.terminated,
            batch.lengths,
            settings.gae_lambda,
        )
        self._update_return_statistics(returns)
        minibatches = rng.integers(len(batch), size=(settings.critic_steps, _MINIBATCH_SIZE))
        targets = (returns[:, None] - self._return_mean) / self._return_std
        self._optimizer.fit(inputs, targets, minibatches, settings.critic_rate, SQUARED_ERROR)
        return returns, values

    def _update_return_statistics(self, returns: np.ndarray) -> None:
        """Update the running statistics, and rescale the output layer to preserve predictions."""
        decay = _RETURN_STATISTICS_DECAY if self._optimizer.steps else 0.0
        mean = decay * self._return_mean + (1 - decay) * float(returns.mean())
        std = decay * self._return_std + (1 - decay) * (float(returns.std()) + 1e-6)
        if self._optimizer.steps:
            kernel, bias = unpack_network(self._optimizer.network)[-2:]
            kernel *= self._return_std / std
            bias[:] = (self._return_std * bias + self._return_mean - mean) / std
        self._return_mean, self._return_std = mean, std

    def rescale_inputs(self, factors: np.ndarray) -> None:
        """Multiply the first-layer weights by `factors`, shape (observation_size,)."""
        unpack_network(self._optimizer.network)[0][: len(factors)] *= factors[:, None]

    def get_state(self) -> dict[str, Any]:
        """Return the weights, the optimizer state and the return statistics."""
        return {
            "optimizer": self._optimizer.get_state(),
            "return_mean": self._return_mean,
            "return_std": self._return_std,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`.

        Raises:
            ValueError: If the stored network is corrupt or has a different input size.
        """
        optimizer = Adam.from_state(state["optimizer"])
        input_size, network = get_layer_sizes(self._optimizer.network)[0], optimizer.network
        if not is_well_formed(network, gaussian=False) or get_layer_sizes(network)[0] != input_size:
            raise ValueError(f"critic weights are corrupt or do not have {input_size} inputs")
        self._optimizer = optimizer
        self._return_mean, self._return_std = state["return_mean"], state["return_std"]


@jit
def _append_time_features(
    observations: np.ndarray,
    last_observations: np.ndarray,
    discounts: np.ndarray,
    lengths: np.ndarray,
    max_length: int,
) -> np.ndarray:
    """Return the critic's inputs, shape (N + E, D + 2): `observations`, then `last_observations`.

    The two extra columns encode the elapsed transitions and the cumulative discount.
    """
    step_count, size = observations.shape
    inputs = np.empty((step_count + len(lengths), size + 2), np.float32)
    step = 0
    for episode, length in enumerate(lengths):
        discount = 1.0
        for time in range(length + 1):
            is_last = time == length
            row = step_count + episode if is_last else step
            for column in range(size):
                inputs[row, column] = (
                    last_observations[episode, column] if is_last else observations[step, column]
                )
            inputs[row, size], inputs[row, size + 1] = 2 * time / max_length, 4 * (1 - discount)
            if not is_last:
                discount *= discounts[step]
                step += 1
    return inputs
