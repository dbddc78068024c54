"""The input vector of a `NeuralPolicy`, shared by its kernel and by the code that trains it.

For an observation of D values, the first D inputs are `(observation - shift) / scale`. A
self-stopping network also gets these *progress features*:

    D inputs    (observation - start observation) / scale
    16 inputs   a thermometer code of the step: input i is 1 if step > i, and otherwise -1
    1 input     2 step / max_steps - 1
"""

import numpy as np

from asa_garage.numerics.jit import jit

#: The length of the thermometer code, with which a network can count its first steps exactly.
THERMOMETER_STEPS = 16


def get_input_size(observation_size: int, self_stopping: bool) -> int:
    """Return the number of network inputs, which include progress features if `self_stopping`."""
    return 2 * observation_size + THERMOMETER_STEPS + 1 if self_stopping else observation_size


@jit
def fill_progress_features(
    observation: np.ndarray,
    start_observation: np.ndarray,
    step: int,
    max_steps: int,
    scale: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill `features`, shape (D + 17,), for a skill that has taken `step` of its `max_steps`."""
    size = len(observation)
    for index in range(size):
        features[index] = (observation[index] - start_observation[index]) / scale[index]
    for index in range(THERMOMETER_STEPS):
        features[size + index] = 1 if step > index else -1
    features[-1] = 2 * step / max_steps - 1


@jit
def make_batch_inputs(
    observations: np.ndarray,
    start_observations: np.ndarray,
    steps: np.ndarray,
    max_steps: int,
    shift: np.ndarray,
    scale: np.ndarray,
    input_size: int,
) -> np.ndarray:
    """Compute the inputs that the kernel would give the network.

    Args:
        observations: Raw, shape (N, D).
        start_observations: Each row's observation at the skill's start, shape (N, D).
        steps: Each row's steps since that start, shape (N,).
        max_steps: The skill's timeout.
        shift: The normalizer's shift, shape (D,).
        scale: The normalizer's scale, shape (D,).
        input_size: The result of `get_input_size`.

    Returns:
        float32 inputs, shape (N, input_size).
    """
    size = observations.shape[1]
    inputs = np.empty((len(observations), input_size), np.float32)
    for row in range(len(observations)):
        observation = observations[row]
        for index in range(size):
            inputs[row, index] = (observation[index] - shift[index]) / scale[index]
        if input_size > size:
            features = inputs[row, size:]
            fill_progress_features(
                observation, start_observations[row], steps[row], max_steps, scale, features
            )
    return inputs
