"""Inference for small MLPs from their weights, outside TensorFlow.

A *packed network* is one float32 array. Its header is the layer count, the input size and each
layer's size. Each layer's kernel (inputs x outputs) and bias follow, in garage's order. A Gaussian
policy's log standard deviations follow the last bias.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from asa_garage.numerics.jit import fma, jit
from asa_garage.numerics.streams import sample_normal, sample_uniform

# Activation functions of the hidden layers.
TANH, LEAKY_RELU = 0, 1
LEAKY_RELU_SLOPE = np.float32(0.01)


def pack_network(weights: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate alternating kernels and biases, then any log standard deviations."""
    kernels = [array for array in weights if array.ndim == 2]
    header = [len(kernels), len(kernels[0]), *(kernel.shape[1] for kernel in kernels)]
    return np.concatenate([header, *(array.ravel() for array in weights)], dtype=np.float32)


def get_layer_sizes(network: np.ndarray) -> list[int]:
    """Return a packed network's input size, followed by each layer's output size."""
    return list(map(int, network[1 : int(network[0]) + 2].tolist()))


def unpack_network(network: np.ndarray) -> list[np.ndarray]:
    """Return the arrays that `pack_network` concatenated, as views into `network`."""
    weights, offset = [], int(network[0]) + 2
    for input_size, output_size in pairwise(get_layer_sizes(network)):
        kernel_end = offset + input_size * output_size
        weights.append(network[offset:kernel_end].reshape(input_size, output_size))
        offset = kernel_end + output_size
        weights.append(network[kernel_end:offset])
    return [*weights, network[offset:]] if offset < len(network) else weights


def has_log_stds(network: np.ndarray) -> bool:
    """Return True if a packed network ends with a Gaussian policy's log standard deviations."""
    return len(network) > _get_bias_end(get_layer_sizes(network))


def is_well_formed(network: np.ndarray, gaussian: bool) -> bool:
    """Return True if an untrusted array is safe for compiled code, which checks no bounds.

    Args:
        network: The array, which must be finite, float32 and as long as its header implies.
        gaussian: Whether it must end with log standard deviations.
    """
    if network.ndim != 1 or network.dtype != np.float32 or not np.isfinite(network).all():
        return False
    if len(network) < 3 or not 1 <= network[0] < len(network) - 2:
        return False
    sizes = get_layer_sizes(network)
    return min(sizes) > 0 and len(network) == _get_bias_end(sizes) + gaussian * sizes[-1]


def _get_bias_end(layer_sizes: Sequence[int]) -> int:
    """Return the offset just after the last bias."""
    weight_count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(layer_sizes))
    return 1 + len(layer_sizes) + weight_count


def make_glorot_network(layer_sizes: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Return a packed network with Glorot-uniform kernels and zero biases.

    Args:
        layer_sizes: The input size, followed by each layer's output size.
        rng: The source of the kernels' values.
    """
    weights = []
    for input_size, output_size in pairwise(layer_sizes):
        limit = np.sqrt(6 / (input_size + output_size))
        weights += [rng.uniform(-limit, limit, (input_size, output_size)), np.zeros(output_size)]
    return pack_network(weights)


def get_scratch_size(network: np.ndarray) -> int:
    """Return the length of the scratch buffer that `forward` needs for `network`."""
    return sum(get_layer_sizes(network)[1:])


@jit
def apply_tanh(values: np.ndarray) -> None:
    """Apply tanh in place to a flat float32 array, with an error under 1e-5.

    This is Lambert's continued fraction to nine terms, which vectorizes.
    """
    f = np.float32
    for index in range(len(values)):
        x = min(max(values[index], f(-6.29)), f(6.29))
        s = x * x
        numerator = fma(s, fma(s, fma(s, f(990) + s, f(135135)), f(4729725)), f(34459425))
        denominator = fma(
            s, fma(s, fma(s, fma(s, f(45), f(13860)), f(945945)), f(16216200)), f(34459425)
        )
        values[index] = x * numerator / denominator


@jit
def apply_activation(values: np.ndarray, activation: int) -> None:
    """Apply `activation`, `TANH` or `LEAKY_RELU`, in place to a flat float32 array."""
    if activation == TANH:
        apply_tanh(values)
    else:
        for index in range(len(values)):
            values[index] = max(values[index], LEAKY_RELU_SLOPE * values[index])


@jit
def _apply_dense_layer(inputs: np.ndarray, layer: np.ndarray, outputs: np.ndarray) -> None:
    # Unsigned indices avoid the negative-index check, which would prevent vectorization.
    u = np.uint64
    row_count, width = len(inputs), u(len(outputs))
    for j in range(width):
        outputs[j] = layer[u(row_count) * width + u(j)]
    # Unrolled over four rows, because the inner loop is too short to amortize its overhead.
    for i in range(0, row_count - 3, 4):
        a, b, c, d = inputs[i], inputs[i + 1], inputs[i + 2], inputs[i + 3]
        if not (a or b or c or d):  # Most one-hot inputs are zero.
            continue
        for j in range(width):
            offset = u(i) * width + u(j)
            first_pair = fma(a, layer[offset], b * layer[offset + width])
            second_pair = fma(c, layer[offset + u(2) * width], d * layer[offset + u(3) * width])
            outputs[j] += first_pair + second_pair
    for i in range(row_count - row_count % 4, row_count):
        a = inputs[i]
        for j in range(width):
            outputs[j] = fma(a, layer[u(i) * width + u(j)], outputs[j])


@jit
def forward(
    network: np.ndarray, inputs: np.ndarray, scratch: np.ndarray, activation: int = TANH
) -> np.ndarray:
    """Run the forward pass on one input vector.

    Args:
        network: A packed network.
        inputs: float32, shape (input size,).
        scratch: A float32 buffer of at least `get_scratch_size(network)` values.
        activation: `TANH` or `LEAKY_RELU`, for the hidden layers.

    Returns:
        The outputs, shape (output size,), as a view into `scratch`.
    """
    layer_count = int(network[0])
    offset, scratch_offset = layer_count + 2, 0
    for layer in range(layer_count):
        width = int(network[layer + 2])
        outputs = scratch[scratch_offset : scratch_offset + width]
        _apply_dense_layer(inputs, network[offset:], outputs)
        if layer < layer_count - 1:
            apply_activation(outputs, activation)
        offset += (len(inputs) + 1) * width
        scratch_offset += width
        inputs = outputs
    return inputs


@jit
def sample_category(logits: np.ndarray, key: int, greedy: bool) -> int:
    """Sample an index from softmax(`logits`), or take the argmax if `greedy`.

    Sampling overwrites `logits`, shape (K,).
    """
    best = int(np.argmax(logits))
    if greedy:
        return best
    max_logit, total = logits[best], np.float32(0)
    for index in range(len(logits)):
        total += np.exp(logits[index] - max_logit)
        logits[index] = total
    threshold = sample_uniform(key, 0) * total
    for index in range(len(logits)):
        if threshold < logits[index]:
            return index
    return best


@jit
def add_gaussian_noise(mean: np.ndarray, network: np.ndarray, key: int, greedy: bool) -> None:
    """Add noise to `mean` in place, unless `greedy`, with `network`'s log standard deviations."""
    if not greedy:
        for index in range(len(mean)):
            mean[index] += np.exp(network[index - len(mean)]) * sample_normal(key, index)


@jit
def sample_categories(logits: np.ndarray, keys: np.ndarray, greedy: bool) -> np.ndarray:
    """Apply `sample_category` to `logits` (N, K) with `keys` (N,). Return float32 rows (N, 1)."""
    actions = np.empty((len(keys), 1), np.float32)
    for row in range(len(keys)):
        actions[row, 0] = sample_category(logits[row], keys[row], greedy)
    return actions
