"""TRPO's policy step on a packed batch, in the TensorFlow graph (Schulman et al., 2015)."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import akro
import numpy as np
import tensorflow as tf

from asa_garage.learners.graphs import ModelWeights, flatten_tensors
from asa_garage.learners.settings import TRPOSettings
from asa_garage.numerics.rows import find_unique_rows

_MASKED_LOGIT = -100.0
_BACKTRACK_RATIO = 0.6


class DistributionFamily(Protocol):
    """Tensor functions of action distributions, with one row of parameters per observation."""

    def get_parameters(self, network: Any) -> Any:
        """Return the parameters, shape (U, P), from the outputs of a garage policy's `build`."""

    def compute_log_likelihood(self, parameters: Any, rows: Any, actions: Any) -> Any:
        """Return the log likelihood of `actions` (N, A) under `parameters[rows]`, shape (N,).

        It may omit an additive constant.
        """

    def compute_kl(self, old: Any, new: Any) -> Any:
        """Return KL(old || new) for each row, shape (U,)."""

    def compute_entropy(self, parameters: Any) -> Any:
        """Return the entropy of each row in nats, shape (U,)."""


class CategoricalFamily(DistributionFamily):
    """Categorical distributions, parameterized by log probabilities."""

    def get_parameters(self, network: Any) -> Any:
        return tf.math.log(network.dist.probs[:, 0] + 1e-12)

    def compute_log_likelihood(self, parameters: Any, rows: Any, actions: Any) -> Any:
        flat_indices = rows * parameters.shape[1] + tf.cast(actions[:, 0], tf.int32)
        return tf.gather(tf.reshape(parameters, [-1]), flat_indices)

    def compute_kl(self, old: Any, new: Any) -> Any:
        return tf.reduce_sum(tf.exp(old) * (old - new), axis=1)

    def compute_entropy(self, parameters: Any) -> Any:
        return -tf.reduce_sum(tf.exp(parameters) * parameters, axis=1)


class GaussianFamily(DistributionFamily):
    """Diagonal Gaussians, parameterized by the means and then the log standard deviations."""

    def get_parameters(self, network: Any) -> Any:
        return tf.concat([network.mean[:, 0], network.log_std[:, 0]], axis=1)

    def compute_log_likelihood(self, parameters: Any, rows: Any, actions: Any) -> Any:
        mean, log_std = tf.split(tf.gather(parameters, rows), 2, axis=1)
        return -tf.reduce_sum(log_std + tf.square((actions - mean) * tf.exp(-log_std)) / 2, axis=1)

    def compute_kl(self, old: Any, new: Any) -> Any:
        (mean_0, log_std_0), (mean_1, log_std_1) = tf.split(old, 2, 1), tf.split(new, 2, 1)
        ratio = (tf.exp(2 * log_std_0) + tf.square(mean_0 - mean_1)) * tf.exp(-2 * log_std_1)
        return tf.reduce_sum(log_std_1 - log_std_0 + (ratio - 1) / 2, axis=1)

    def compute_entropy(self, parameters: Any) -> Any:
        log_std = tf.split(parameters, 2, axis=1)[1]
        return tf.reduce_sum(log_std + math.log(2 * math.pi * math.e) / 2, axis=1)


class TrustRegionOptimizer:
    """Maximizes mean(ratio * advantage + coefficient * entropy), subject to a mean KL bound.

    The network runs once per unique observation, weighted by its frequency. That is exact, and
    many times faster when observations repeat.

    Args:
        policy: A feedforward garage policy in the default session.
        settings: The KL bounds, and the conjugate gradient and line search parameters.
        is_masked: Whether each observation is followed by a non-negative weight for each discrete
            action, which multiplies its probability. A weight of 0 masks the action.
    """

    def __init__(self, policy: Any, settings: TRPOSettings, is_masked: bool = False) -> None:
        self._mask_size = int(policy.action_space.n) if is_masked else 0
        self._policy, self._settings, self.weights = policy, settings, ModelWeights(policy)
        is_discrete = isinstance(policy.action_space, akro.Discrete)
        self._family = family = CategoricalFamily() if is_discrete else GaussianFamily()
        placeholder, size = tf.compat.v1.placeholder, int(policy.observation_space.flat_dim)
        size += self._mask_size
        observations = placeholder(tf.float32, [None, size])
        fisher_observations = placeholder(tf.float32, [None, size])
        frequencies = placeholder(tf.float32, [None])
        fisher_frequencies = placeholder(tf.float32, [None])
        advantages = placeholder(tf.float32, [None])
        rows = placeholder(tf.int32, [None])
        actions = placeholder(tf.float32, [None, None])
        entropy_weights = placeholder(tf.float32, [None])

        new = self._build_parameters(observations)
        old = tf.compat.v1.placeholder_with_default(tf.stop_gradient(new), new.shape)
        ratios = tf.exp(
            family.compute_log_likelihood(new, rows, actions)
            - family.compute_log_likelihood(old, rows, actions)
        )
        entropies, divergences = family.compute_entropy(new), family.compute_kl(old, new)
        entropy = tf.reduce_sum(frequencies * entropies)
        objective = tf.reduce_mean(ratios * advantages) + tf.reduce_sum(entropy_weights * entropies)
        # KL(old || new) stays small when a rare action becomes likely, so bound both directions.
        max_kl = tf.reduce_max(tf.maximum(divergences, family.compute_kl(new, old)))
        mean_kl = tf.reduce_sum(frequencies * divergences)
        gradient = flatten_tensors(tf.gradients(objective, self.weights.variables))

        inputs = [observations, frequencies, rows, actions, advantages, entropy_weights]
        session = tf.compat.v1.get_default_session()
        solution = self._build_conjugate_gradient(gradient, fisher_observations, fisher_frequencies)
        self._compute_direction = session.make_callable(
            [*solution, new, objective, entropy, flatten_tensors(self.weights.variables)],
            [*inputs, fisher_observations, fisher_frequencies],
        )
        self._evaluate_step = session.make_callable([objective, mean_kl, max_kl], [*inputs, old])

    def _build_parameters(self, observations: Any) -> Any:
        name = tf.compat.v1.get_default_graph().unique_name("packed")
        if not self._mask_size:
            return self._family.get_parameters(self._policy.build(observations[:, None], name=name))
        inputs, masks = observations[:, : -self._mask_size], observations[:, -self._mask_size :]
        logits = self._family.get_parameters(self._policy.build(inputs[:, None], name=name))
        # A finite logarithm keeps the KL divergence and the entropy of masked actions at 0.
        return tf.nn.log_softmax(logits + tf.where(masks > 0, tf.math.log(masks), _MASKED_LOGIT))

    def _build_conjugate_gradient(
        self, gradient: Any, observations: Any, frequencies: Any
    ) -> tuple[Any, Any]:
        """Return tensors for x in (F + damping * I) x = gradient, and its curvature x.gradient."""
        variables = self.weights.variables
        sizes = [variable.shape.num_elements() for variable in variables]
        # The tape records the forward pass and the first backward pass once for all iterations.
        with tf.GradientTape(persistent=True) as outer_tape:
            with tf.GradientTape() as inner_tape:
                new = self._build_parameters(observations)
                divergences = self._family.compute_kl(tf.stop_gradient(new), new)
                kl = tf.reduce_sum(frequencies * divergences)
            kl_gradients = inner_tape.gradient(kl, variables)

        def run_iteration(x: Any, residual: Any, direction: Any, squared_norm: Any) -> Any:
            chunks = zip(tf.split(direction, sizes), variables, strict=True)
            vectors = [tf.reshape(chunk, variable.shape) for chunk, variable in chunks]
            product = flatten_tensors(
                outer_tape.gradient(kl_gradients, variables, output_gradients=vectors)
            )
            product += self._settings.damping * direction
            step_size = tf.math.divide_no_nan(squared_norm, tf.reduce_sum(direction * product))
            residual -= step_size * product
            next_norm = tf.reduce_sum(residual * residual)
            next_direction = residual + tf.math.divide_no_nan(next_norm, squared_norm) * direction
            return x + step_size * direction, residual, next_direction, next_norm

        initial = tf.zeros_like(gradient), gradient, gradient, tf.reduce_sum(gradient * gradient)
        x = tf.while_loop(
            lambda x, residual, direction, squared_norm: squared_norm > 1e-12,
            run_iteration,
            initial,
            maximum_iterations=self._settings.cg_rounds,
        )[0]
        return x, tf.reduce_sum(x * gradient)

    def step(
        self,
        observations: np.ndarray,
        actions: np.ndarray,
        advantages: np.ndarray,
        entropy_coefficients: float | np.ndarray,
        max_step_size: float = np.inf,
        fisher_fraction: float | None = None,
    ) -> dict[str, float]:
        """Take one natural gradient step with a line search. A rejected step changes no weight.

        Args:
            observations: Normalized observations, shape (N, D).
            actions: Shape (N, A). A discrete action is one column that holds its index.
            advantages: Shape (N,).
            entropy_coefficients: A scalar, or shape (N,).
            max_step_size: The maximum multiple of the natural gradient.
            fisher_fraction: Overrides `settings.fisher_share`.

        Returns:
            The mean "KL" divergence, the objective's increase "dLoss", and the mean "Entropy"
            before the step.
        """
        fisher_fraction = fisher_fraction or self._settings.fisher_share
        first_indices, rows = find_unique_rows(observations)
        unique, frequencies = observations[first_indices], np.bincount(rows) / len(rows)
        coefficients = np.broadcast_to(entropy_coefficients, len(rows))
        entropy_weights = np.bincount(rows, coefficients) / len(rows)
        inputs = unique, frequencies, rows, actions, advantages, entropy_weights
        if len(unique) > fisher_fraction * len(rows):
            counts = np.bincount(rows[:: round(1 / fisher_fraction)])
            fisher_inputs = unique[np.flatnonzero(counts)], counts[counts > 0] / counts.sum()
        else:
            fisher_inputs = unique, frequencies
        direction, curvature, old_parameters, old_objective, entropy, old_weights = (
            self._compute_direction(*inputs, *fisher_inputs)
        )

        def evaluate_step(step_size: float) -> Any:
            self.weights.set_flat(old_weights + np.float32(step_size) * direction)
            return self._evaluate_step(*inputs, old_parameters)

        metrics = search_line(
            evaluate_step, old_objective, curvature, max_step_size, self._settings
        )
        if metrics is None:
            self.weights.set_flat(old_weights)
        return {"KL": 0.0, "dLoss": 0.0, "Entropy": float(entropy)} | (metrics or {})


def search_line(
    evaluate_step: Callable[[float], tuple[float, float, float]],
    old_objective: float,
    curvature: float,
    max_step_size: float,
    settings: TRPOSettings,
) -> dict[str, float] | None:
    """Shrink a step along the natural gradient until it improves the objective within the bounds.

    Args:
        evaluate_step: Applies a step size, and returns the objective, mean KL and maximum KL.
        old_objective: The objective before the step.
        curvature: The dot product of the gradient and the natural gradient.
        max_step_size: The maximum multiple of the natural gradient.
        settings: The KL bounds and `backtracks`.

    Returns:
        The "KL" and "dLoss" of the last step evaluated, or None if no step is acceptable.
    """
    if not 1e-10 < curvature < np.inf:
        return None
    kl_bound, backtracks = settings.max_kl_step, settings.backtracks
    step_size = min(np.sqrt(2 * kl_bound / curvature), max_step_size)
    for _ in range(backtracks + 1):
        objective, mean_kl, max_kl = evaluate_step(step_size)
        kl_ratio = max(mean_kl / kl_bound, max_kl / (settings.max_state_kl or np.inf))
        is_accepted = objective > old_objective and kl_ratio <= 1
        if is_accepted or (not backtracks and np.isfinite(mean_kl)):
            return {"KL": float(mean_kl), "dLoss": float(objective - old_objective)}
        # KL is quadratic in the step size, so this factor gives a KL just below the bound.
        step_size *= (
            np.clip(0.9 / np.sqrt(kl_ratio), 0.3, 0.9) if kl_ratio > 1 else _BACKTRACK_RATIO
        )
    return None
