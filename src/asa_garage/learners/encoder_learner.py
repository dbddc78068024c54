"""The `Learner` adapter for TRPO on an `EncoderPolicy`."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from garage import EnvSpec
from scipy.special import softmax

from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.encoded_batch import EncodedBatch
from asa_garage.learners.encoder_graph import EncoderGraph
from asa_garage.learners.graphs import use_session
from asa_garage.learners.policy_learner import LossFunction, PolicyLearner

#: The length of the sequences into which one-step episodes are joined for a recurrent policy.
_JOINED_EPISODE_LENGTH = 32


class EncoderLearner(PolicyLearner):
    """Trains an `EncoderPolicy`. A batch's observations may be `LazyInputs`."""

    _cross_entropy_function: Any = None

    def _make_resized_policy(self, spec: EnvSpec) -> Any:
        return self.algo.policy.copy_with_spec(spec)

    def _find_output_indices(self) -> list[int]:
        names = list(self.algo.policy.network.weights)
        return [names.index("output/kernel"), names.index("output/bias")]

    def preferences(self, episodes: TransitionBatch) -> np.ndarray:
        encoded = EncodedBatch(self.algo.policy.network, episodes)
        return np.asarray(softmax(encoded.compute_outputs() + encoded.compute_logit_offsets(), 1))

    def _make_cross_entropy(self, episodes: TransitionBatch, targets: np.ndarray) -> LossFunction:
        network, count = self.algo.policy.network, len(episodes)
        if network.architecture.memory_size and episodes.lengths.max() == 1:
            # Isolated examples would fit only the initial state. Joined, they fit any history.
            starts = np.arange(0, count, _JOINED_EPISODE_LENGTH)
            episodes = replace(
                episodes,
                lengths=np.diff(starts, append=count),
                last_observations=episodes.last_observations[starts],
            )
        encoded = EncodedBatch(network, episodes)
        offsets = encoded.compute_logit_offsets()
        feeds = [
            (encoded, chunk, offsets[chunk.steps], targets[chunk.steps] / count)
            for chunk in encoded.make_chunks()
        ]
        evaluate = self._get_cross_entropy_function()

        def compute_cross_entropy(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
            losses, gradients = zip(*(evaluate(flat_weights, *feed) for feed in feeds), strict=True)
            return sum(losses), np.sum(gradients, axis=0)

        return compute_cross_entropy

    def _get_cross_entropy_function(self) -> Any:
        if self._cross_entropy_function is None:
            with use_session(self.session):
                graph = EncoderGraph(self.algo.policy)
                offsets = tf.compat.v1.placeholder(tf.float32, [None, None])
                targets = tf.compat.v1.placeholder(tf.float32, [None, None])
                probabilities = tf.nn.softmax(graph.outputs + offsets)
                loss = -tf.reduce_sum(targets * tf.math.log(probabilities + 1e-12))
                fetches = [loss, *tf.gradients(loss, graph.flat_weights)]
                self._cross_entropy_function = graph.make_function(fetches, [offsets, targets])
        return self._cross_entropy_function
