"""Fit packed networks (see `network.py`) with Adam, without a TensorFlow graph.

Critics and cloned skills take many small gradient steps, for which the overhead of a TensorFlow
call would exceed the arithmetic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.numerics.jit import fma, jit
from asa_garage.numerics.network import LEAKY_RELU_SLOPE, TANH, apply_activation

# Loss functions: half the squared error, and the cross-entropy of a softmax.
SQUARED_ERROR, CROSS_ENTROPY = 0, 1
#: The rows that `predict` evaluates at a time, so that the activations stay in the CPU cache.
_PREDICTION_BLOCK_SIZE = 512
#: With this many all-zero input columns, it is faster to fit a copy of the network without them.
_MIN_UNUSED_INPUTS = 256


@jit
def _get_layer(network: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the kernel and bias of layer `index`."""
    offset = int(network[0]) + 2
    for previous in range(index):
        offset += (int(network[previous + 1]) + 1) * int(network[previous + 2])
    input_size, output_size = int(network[index + 1]), int(network[index + 2])
    end = offset + input_size * output_size
    return network[offset:end].reshape(input_size, output_size), network[end : end + output_size]


@jit
def compute_activations(
    network: np.ndarray, inputs: np.ndarray, activation: int
) -> list[np.ndarray]:
    """Run the forward pass on a batch, and keep every layer's outputs.

    Args:
        network: A packed network.
        inputs: float32, shape (N, input size).
        activation: `TANH` or `LEAKY_RELU`, for the hidden layers.

    Returns:
        `inputs`, followed by an array of shape (N, layer size) for each layer.
    """
    layer_count = int(network[0])
    activations = [inputs]
    for index in range(layer_count):
        kernel, bias = _get_layer(network, index)
        outputs = np.dot(activations[-1], kernel)
        for row in range(len(outputs)):
            for column in range(len(bias)):
                outputs[row, column] += bias[column]
        if index < layer_count - 1:
            apply_activation(outputs.reshape(-1), activation)
        activations.append(outputs)
    return activations


def predict(network: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return a tanh network's outputs (N, output size) for float32 `inputs` (N, input size)."""
    starts = range(0, len(inputs), _PREDICTION_BLOCK_SIZE)
    blocks = (inputs[start : start + _PREDICTION_BLOCK_SIZE] for start in starts)
    return np.concatenate([compute_activations(network, block, TANH)[-1] for block in blocks])


@jit
def _compute_output_gradient(outputs: np.ndarray, targets: np.ndarray, loss: int) -> np.ndarray:
    """Overwrite `outputs` with the mean loss's gradient with respect to them."""
    for row in range(len(outputs)):
        if loss == CROSS_ENTROPY:
            max_logit, total = outputs[row].max(), np.float32(0)
            for column in range(outputs.shape[1]):
                outputs[row, column] = np.exp(outputs[row, column] - max_logit)
                total += outputs[row, column]
        else:
            total = np.float32(1)
        for column in range(outputs.shape[1]):
            error = outputs[row, column] / total - targets[row, column]
            outputs[row, column] = error / np.float32(len(outputs))
    return outputs


@jit
def compute_gradient(
    network: np.ndarray, inputs: np.ndarray, targets: np.ndarray, loss: int
) -> np.ndarray:
    """Compute the gradient of a tanh network's mean loss with respect to its weights.

    Args:
        network: A packed network.
        inputs: float32, shape (N, input size).
        targets: float32, shape (N, output size).
        loss: `SQUARED_ERROR` or `CROSS_ENTROPY`.

    Returns:
        The gradient, in the layout of `network` with a zero header.
    """
    activations = compute_activations(network, inputs, TANH)
    output_gradient = _compute_output_gradient(activations[-1], targets, loss)
    return backpropagate(network, activations, output_gradient, TANH)


@jit
def backpropagate(
    network: np.ndarray, activations: list[np.ndarray], error: np.ndarray, activation: int
) -> np.ndarray:
    """Compute a loss's gradient with respect to the weights.

    Args:
        network: A packed network.
        activations: The result of `compute_activations`.
        error: The loss's gradient with respect to the outputs, shape (N, output size).
        activation: `TANH` or `LEAKY_RELU`, as in the forward pass.

    Returns:
        The gradient, in the layout of `network` with a zero header.
    """
    header_size = int(network[0]) + 2
    gradient = np.zeros_like(network)
    for offset in range(header_size):  # Numba takes seconds to compile a slice assignment.
        gradient[offset] = network[offset]
    for index in range(int(network[0]) - 1, -1, -1):
        kernel_gradient, bias_gradient = _get_layer(gradient, index)
        np.dot(activations[index].T, error, kernel_gradient)
        for row in range(len(error)):
            for column in range(len(bias_gradient)):
                bias_gradient[column] += error[row, column]
        if index:
            error = np.dot(error, _get_layer(network, index)[0].T)
            flat_error, hidden = error.reshape(-1), activations[index].reshape(-1)
            for offset in range(len(flat_error)):
                if activation == TANH:
                    flat_error[offset] *= np.float32(1) - hidden[offset] * hidden[offset]
                else:
                    flat_error[offset] *= np.float32(1) if hidden[offset] > 0 else LEAKY_RELU_SLOPE
    gradient[:header_size] = 0
    return gradient


@jit
def _apply_adam_update(
    network: np.ndarray, gradient: np.ndarray, moments: np.ndarray, learning_rate: float
) -> None:
    f = np.float32
    first, second = moments[0], moments[1]
    for i in range(len(network)):
        # 1e-30 keeps the moments of zero gradients from decaying into slow subnormal numbers.
        first[i] = fma(f(0.9), first[i], f(0.1) * gradient[i]) + f(1e-30)
        second[i] = fma(f(0.001) * gradient[i], gradient[i], f(0.999) * second[i]) + f(1e-30)
        network[i] -= f(learning_rate) * first[i] / (np.sqrt(second[i]) + f(1e-8))


@jit
def _fit_minibatches(
    network: np.ndarray,
    moments: np.ndarray,
    inputs: np.ndarray,
    targets: np.ndarray,
    batches: np.ndarray,
    learning_rates: np.ndarray,
    loss: int,
) -> None:
    for step in range(len(batches)):
        rows = batches[step]
        gradient = compute_gradient(network, inputs[rows], targets[rows], loss)
        _apply_adam_update(network, gradient, moments, learning_rates[step])


@dataclass
class Adam:
    """A packed network with its Adam optimizer state.

    Attributes:
        network: The weights, which are updated in place.
        moments: The first and second moment estimates, shape (2, len(network)).
        steps: The number of gradient steps taken.
    """

    network: np.ndarray
    moments: np.ndarray
    steps: int = 0

    @classmethod
    def from_network(cls, network: np.ndarray) -> "Adam":
        """Return an optimizer for `network` with zero moments."""
        return cls(network, np.zeros((2, len(network)), np.float32))

    def fit(
        self,
        inputs: np.ndarray,
        targets: np.ndarray,
        batches: np.ndarray,
        learning_rate: float | np.ndarray,
        loss: int,
    ) -> None:
        """Take one gradient step for each minibatch. The hidden layers use tanh.

        Args:
            inputs: Shape (N, input size).
            targets: Shape (N, output size).
            batches: Row indices, shape (steps, minibatch size).
            learning_rate: A scalar, or shape (steps,).
            loss: `SQUARED_ERROR` or `CROSS_ENTROPY`.
        """
        rates = self._correct_bias(learning_rate, len(batches))
        inputs, targets = (np.ascontiguousarray(data, np.float32) for data in (inputs, targets))
        used_columns = np.flatnonzero(inputs.any(axis=0))
        if 0 < len(used_columns) <= inputs.shape[1] - _MIN_UNUSED_INPUTS:
            self._fit_used_inputs(used_columns, inputs, targets, batches, rates, loss)
        else:
            _fit_minibatches(self.network, self.moments, inputs, targets, batches, rates, loss)
        self.steps += len(batches)

    def _fit_used_inputs(self, columns: np.ndarray, inputs: np.ndarray, *arguments: Any) -> None:
        """Fit without the weights of all-zero input columns, whose gradient is zero."""
        header_size, unit_count = int(self.network[0]) + 2, int(self.network[2])
        kernel_indices = (
            header_size + (columns[:, None] * unit_count + np.arange(unit_count)).ravel()
        )
        later_indices = np.arange(header_size + inputs.shape[1] * unit_count, len(self.network))
        indices = np.concatenate([np.arange(header_size), kernel_indices, later_indices])
        network, moments = self.network[indices], self.moments.take(indices, axis=1)
        network[1] = len(columns)
        _fit_minibatches(network, moments, inputs.take(columns, axis=1), *arguments)
        self.network[indices[header_size:]] = network[header_size:]
        self.moments[:, indices] = moments

    def apply_gradient(self, gradient: np.ndarray, learning_rate: float) -> None:
        """Take one descent step on `gradient`, which has the layout of `network`."""
        rate = self._correct_bias(learning_rate, 1)[0]
        _apply_adam_update(self.network, gradient, self.moments, rate)
        self.steps += 1

    def _correct_bias(self, learning_rate: float | np.ndarray, step_count: int) -> np.ndarray:
        """Return the next `step_count` learning rates, with Adam's bias correction folded in."""
        step_numbers = self.steps + 1 + np.arange(step_count)
        return learning_rate * np.sqrt(1 - 0.999**step_numbers) / (1 - 0.9**step_numbers)

    def get_state(self) -> dict[str, Any]:
        """Return copies of the weights and the optimizer state."""
        return {"network": self.network.copy(), "moments": self.moments.copy(), "steps": self.steps}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Adam":
        """Rebuild an optimizer from the result of `get_state`.

        Raises:
            ValueError: If the moments do not have twice the network's size.
        """
        network, moments = (state[key].astype(np.float32) for key in ("network", "moments"))
        return cls(network, moments.reshape(2, len(network)), int(state["steps"]))
