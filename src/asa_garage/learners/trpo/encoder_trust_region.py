"""TRPO's policy step for an `EncoderPolicy`, accumulated over chunks of a batch."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.sparse.linalg import LinearOperator, cg

from asa_garage.hierarchy.encoder_policy import EncoderPolicy
from asa_garage.learners.encoded_batch import Chunk, EncodedBatch
from asa_garage.learners.encoder_graph import EncoderGraph
from asa_garage.learners.graphs import EncoderWeights
from asa_garage.learners.settings import TRPOSettings
from asa_garage.learners.trpo.trust_region import CategoricalFamily, GaussianFamily, search_line

#: The time of a Fisher-vector product is proportional to the steps that it is propagated through.
_FISHER_SEGMENT_LENGTH = 12


class EncoderTrustRegionOptimizer:
    """Solves the problem of `TrustRegionOptimizer`, with memory use independent of batch size.

    Args:
        policy: The policy to train. The first step builds the graph, in the default session.
        settings: The KL bounds, and the conjugate gradient and line search parameters.
    """

    def __init__(self, policy: EncoderPolicy, settings: TRPOSettings) -> None:
        self._settings, self.weights = settings, EncoderWeights(policy)
        self._policy, self._has_graph = policy, False

    def _build_graph(self) -> None:
        policy, self._has_graph = self._policy, True
        graph, placeholder = EncoderGraph(policy), tf.compat.v1.placeholder
        is_gaussian = policy.network.architecture.gaussian
        family = GaussianFamily() if is_gaussian else CategoricalFamily()
        offsets = placeholder(tf.float32, [None, None])
        actions = placeholder(tf.float32, [None, None])
        advantages, coefficients = placeholder(tf.float32, [None]), placeholder(tf.float32, [None])
        direction = placeholder(tf.float32, graph.flat_weights.shape)

        new = graph.outputs + tf.broadcast_to(offsets, tf.shape(graph.outputs))
        new = tf.ensure_shape(new if is_gaussian else tf.nn.log_softmax(new), graph.outputs.shape)
        old = tf.compat.v1.placeholder_with_default(tf.stop_gradient(new), new.shape)
        rows = tf.range(tf.shape(new)[0])
        ratios = tf.exp(
            family.compute_log_likelihood(new, rows, actions)
            - family.compute_log_likelihood(old, rows, actions)
        )
        entropies, divergences = family.compute_entropy(new), family.compute_kl(old, new)
        objective = tf.reduce_sum(ratios * advantages + coefficients * entropies)
        max_kl = tf.reduce_max(tf.maximum(divergences, family.compute_kl(new, old)))
        kl = tf.reduce_sum(divergences)
        (gradient,) = tf.gradients(objective, graph.flat_weights)
        (kl_gradient,) = tf.gradients(kl, graph.flat_weights)
        (product,) = tf.gradients(kl_gradient, graph.flat_weights, grad_ys=direction)

        columns = [offsets, actions, advantages, coefficients]
        fetches = [new, gradient, objective, tf.reduce_sum(entropies)]
        self._compute_gradient = graph.make_function(fetches, columns)
        self._multiply_by_fisher = graph.make_function(product, [offsets, direction])
        self._evaluate_step = graph.make_function([objective, kl, max_kl], [*columns, old])

    def step(
        self,
        encoded: EncodedBatch,
        actions: np.ndarray,
        advantages: np.ndarray,
        entropy_coefficients: np.ndarray,
        max_step_size: float,
        fisher_fraction: float,
    ) -> dict[str, float]:
        """Take one natural gradient step with a line search. A rejected step changes no weight.

        Args:
            encoded: The batch under the current weights, with any action masks.
            actions: Shape (N, A).
            advantages: Shape (N,).
            entropy_coefficients: Shape (N,).
            max_step_size: The maximum multiple of the natural gradient.
            fisher_fraction: The fraction of the batch on which the Fisher matrix is estimated.

        Returns:
            The metrics of `TrustRegionOptimizer.step`.
        """
        if not self._has_graph:
            self._build_graph()
        weights, count, offsets = (
            self.weights.get_flat(),
            len(actions),
            encoded.compute_logit_offsets(),
        )
        chunks, columns = (
            encoded.make_chunks(),
            (offsets, actions, advantages, entropy_coefficients),
        )
        feeds = [(encoded, chunk, *(each[chunk.steps] for each in columns)) for chunk in chunks]
        old_parameters, *sums = zip(
            *(self._compute_gradient(weights, *feed) for feed in feeds), strict=True
        )
        gradient, old_objective, entropy = (np.sum(values, axis=0) / count for values in sums)
        unique_count = sum(len(chunk.observation_steps) for chunk in chunks)
        if encoded.states.size or unique_count > fisher_fraction * count:
            chunks = encoded.make_chunks(fisher_fraction, _FISHER_SEGMENT_LENGTH)
        direction = self._solve_fisher_system(weights, gradient, encoded, chunks, offsets)

        def evaluate_step(step_size: float) -> tuple[float, float, float]:
            new_weights = weights + np.float32(step_size) * direction
            self.weights.set_flat(new_weights)
            pairs = zip(feeds, old_parameters, strict=True)
            results = np.array(
                [self._evaluate_step(new_weights, *feed, old) for feed, old in pairs]
            )
            return results[:, 0].sum() / count, results[:, 1].sum() / count, results[:, 2].max()

        curvature = float(direction @ gradient)
        metrics = search_line(
            evaluate_step, old_objective, curvature, max_step_size, self._settings
        )
        if metrics is None:
            self.weights.set_flat(weights)
        return {"KL": 0.0, "dLoss": 0.0, "Entropy": float(entropy)} | (metrics or {})

    def _solve_fisher_system(
        self,
        weights: np.ndarray,
        gradient: np.ndarray,
        encoded: EncodedBatch,
        chunks: list[Chunk],
        offsets: np.ndarray,
    ) -> np.ndarray:
        """Return x in (F + damping * I) x = gradient, with F estimated on `chunks`."""
        count = sum(len(chunk.steps) for chunk in chunks)

        def multiply(vector: np.ndarray) -> Any:
            products = (
                self._multiply_by_fisher(weights, encoded, chunk, offsets[chunk.steps], vector)
                for chunk in chunks
            )
            return sum(products) / count + self._settings.damping * vector

        matrix = LinearOperator((len(weights),) * 2, multiply, dtype=np.float32)
        return np.asarray(cg(matrix, gradient, atol=1e-6, maxiter=self._settings.cg_rounds)[0])
