"""The TensorFlow graph of an `EncoderPolicy`, as a function of its flat weights and a chunk."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from asa_garage.hierarchy.encoder_policy import EncoderPolicy
from asa_garage.learners.encoded_batch import Chunk, EncodedBatch
from asa_garage.policies.encoder_network import EncoderNetwork

_TENSOR_FUNCTIONS = SimpleNamespace(
    concat=tf.concat,
    mean=tf.reduce_mean,
    reshape=tf.reshape,
    sqrt=tf.sqrt,
    tanh=tf.tanh,
    transpose=tf.transpose,
)


class _TensorNetwork(EncoderNetwork):
    @property
    def array_module(self) -> Any:
        return _TENSOR_FUNCTIONS

    def multiply(self, rows: Any, kernel: Any) -> Any:
        return tf.matmul(rows, kernel)

    def rectify(self, values: Any) -> Any:
        return tf.nn.relu(values)

    def convolve(self, images: Any, kernel: Any, stride: int) -> Any:
        return tf.nn.conv2d(images, kernel, stride, "SAME")


class EncoderGraph:
    """Builds the forward pass of `policy` in the default graph.

    Attributes:
        flat_weights: A placeholder for `policy.get_param_values()`.
        outputs: For each of a chunk's n transitions, the logits, or the means and then the log
            standard deviations.
    """

    def __init__(self, policy: EncoderPolicy) -> None:
        placeholder, arrays = tf.compat.v1.placeholder, policy.network.weights
        architecture, sizes = policy.network.architecture, [x.size for x in arrays.values()]
        self.flat_weights = placeholder(tf.float32, [sum(sizes)])
        parts = zip(arrays.items(), tf.split(self.flat_weights, sizes), strict=True)
        weights = {name: tf.reshape(part, array.shape) for (name, array), part in parts}
        network = _TensorNetwork(architecture, weights)
        inputs = placeholder(tf.float32, [None, architecture.input_size])
        output_rows = placeholder(tf.int32, [None])
        self._placeholders = [self.flat_weights, inputs, output_rows]
        features, states = network.encode(inputs), None
        if architecture.memory_size:
            features, states = self._build_memory(network, features)
        self.outputs = tf.gather(network.compute_outputs(features, states), output_rows)
        if architecture.gaussian:
            log_stds = tf.zeros_like(self.outputs) + weights["log_std"]
            self.outputs = tf.concat([self.outputs, log_stds], axis=1)

    def _build_memory(self, network: EncoderNetwork, unique_features: Any) -> tuple[Any, Any]:
        """Return the features and the recurrent states of all T * B steps."""
        placeholder, size = tf.compat.v1.placeholder, network.architecture.memory_size
        rows = placeholder(tf.int32, [None, None])
        previous_actions = placeholder(tf.float32, [None, network.weights["output/bias"].shape[0]])
        initial_states = placeholder(tf.float32, [None, size])
        self._placeholders += [rows, previous_actions, initial_states]
        features = tf.gather(unique_features, tf.reshape(rows, [-1]))
        projected = network.project_memory_inputs(features, previous_actions)
        sequences = tf.reshape(projected, [tf.shape(rows)[0], -1, 2 * size])
        states = tf.scan(network.update_memory, sequences, initial_states, parallel_iterations=1)
        return features, tf.reshape(states, [-1, size])

    def make_function(self, fetches: Any, placeholders: Sequence[Any] = ()) -> Callable[..., Any]:
        """Return `function(flat_weights, batch, chunk, *values)`, which evaluates `fetches`.

        Args:
            fetches: Tensors that depend on `outputs`.
            placeholders: Their other inputs, which `values` feed.
        """
        session = tf.compat.v1.get_default_session()
        run = session.make_callable(fetches, [*self._placeholders, *placeholders])

        def evaluate(weights: np.ndarray, batch: EncodedBatch, chunk: Chunk, *values: Any) -> Any:
            inputs = batch.inputs[chunk.observation_steps]
            return run(weights, inputs, chunk.output_rows, *chunk.memory_inputs, *values)

        return evaluate
