"""Action values from a leaky-ReLU or radial-basis network, and epsilon-greedy selection.

Both are packed networks (see `network.py`). A radial-basis network has two layers. Its first kernel
holds one center in each column, and its first bias each center's precision, 1 / (2 width^2).
"""

import numpy as np

from asa_garage.numerics.jit import fma, jit
from asa_garage.numerics.network import LEAKY_RELU, forward
from asa_garage.numerics.streams import sample_uniform

#: A feature under e^-8 of the largest is set to zero, which avoids most of the exponentials.
FEATURE_CUTOFF = 8.0
#: The layer count, then the numbers of inputs, centers and actions.
_RADIAL_HEADER_SIZE = 4


@jit
def compute_radial_features(network: np.ndarray, inputs: np.ndarray, features: np.ndarray) -> None:
    """Fill `features` (centers,) with exp(-precision |inputs - center|^2), normalized to sum 1."""
    center_count = len(features)
    for index in range(center_count):
        features[index] = 0
    for axis in range(len(inputs)):
        centers, value = network[_RADIAL_HEADER_SIZE + axis * center_count :], inputs[axis]
        for index in range(center_count):
            features[index] = fma(value - centers[index], value - centers[index], features[index])
    precisions = network[_RADIAL_HEADER_SIZE + len(inputs) * center_count :]
    min_distance = np.float32(np.inf)
    for index in range(center_count):
        features[index] *= precisions[index]
        if features[index] < min_distance:
            min_distance = features[index]
    total = np.float32(0)
    for index in range(center_count):
        if features[index] - min_distance < FEATURE_CUTOFF:
            features[index] = np.exp(min_distance - features[index])
            total += features[index]
        else:
            features[index] = 0
    for index in range(center_count):
        features[index] /= total


@jit
def get_radial_output_layer(network: np.ndarray) -> np.ndarray:
    """Return a radial-basis network's second kernel and bias, as one flat view."""
    return network[_RADIAL_HEADER_SIZE + (int(network[1]) + 1) * int(network[2]) :]


@jit
def compute_action_values(
    network: np.ndarray, radial: bool, inputs: np.ndarray, scratch: np.ndarray
) -> np.ndarray:
    """Compute the action values for one input vector.

    Args:
        network: A packed network.
        radial: True for a radial-basis network, and False for a leaky-ReLU MLP.
        inputs: float32, shape (input size,).
        scratch: A float32 buffer of `get_scratch_size(network)` values. If `radial`, it starts
            with the radial features afterwards.

    Returns:
        The values, shape (actions,), as a view into `scratch`.
    """
    if not radial:
        return forward(network, inputs, scratch, LEAKY_RELU)
    center_count, action_count = int(network[2]), int(network[3])
    compute_radial_features(network, inputs, scratch[:center_count])
    layer = get_radial_output_layer(network)
    values = scratch[center_count : center_count + action_count]
    for action in range(action_count):
        values[action] = layer[center_count * action_count + action]
    for center in range(center_count):
        if scratch[center] > 0:
            for action in range(action_count):
                values[action] += scratch[center] * layer[center * action_count + action]
    return values


@jit
def find_best_action(values: np.ndarray, first: int) -> int:
    """Return the argmax of `values`. Ties go to the first found in a cyclic scan from `first`."""
    best = first
    for offset in range(1, len(values)):
        action = (first + offset) % len(values)
        if values[action] > values[best]:
            best = action
    return best


@jit
def select_epsilon_greedy(
    network: np.ndarray,
    radial: bool,
    inputs: np.ndarray,
    exploration: float,
    key: int,
    scratch: np.ndarray,
) -> int:
    """Return a random action with probability `exploration`, and otherwise a greedy one.

    `key` also breaks ties. The other arguments are those of `compute_action_values`.
    """
    random_action = int(sample_uniform(key, 0) * network[int(network[0]) + 1])
    if sample_uniform(key, 1) < exploration:
        return random_action
    return find_best_action(compute_action_values(network, radial, inputs, scratch), random_action)


@jit
def select_epsilon_greedy_batch(
    network: np.ndarray,
    radial: bool,
    inputs: np.ndarray,
    exploration: float,
    keys: np.ndarray,
    scratch: np.ndarray,
) -> np.ndarray:
    """Apply `select_epsilon_greedy` to `inputs` (N, D) with `keys` (N,). Return rows (N, 1)."""
    actions = np.empty((len(keys), 1), np.float32)
    for row in range(len(keys)):
        actions[row, 0] = select_epsilon_greedy(
            network, radial, inputs[row], exploration, keys[row], scratch
        )
    return actions


@jit
def compute_batch_action_values(
    network: np.ndarray, radial: bool, inputs: np.ndarray, scratch: np.ndarray
) -> np.ndarray:
    """Apply `compute_action_values` to `inputs` (N, D). Return the values, shape (N, actions)."""
    values = np.empty((len(inputs), int(network[int(network[0]) + 1])), np.float32)
    for row in range(len(inputs)):
        row_values = compute_action_values(network, radial, inputs[row], scratch)
        for action, value in enumerate(row_values):
            values[row, action] = value
    return values
