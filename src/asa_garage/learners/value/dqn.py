"""Double DQN (van Hasselt et al., 2016): a leaky-ReLU network, RMSprop and prioritized replay."""

from typing import Any

import numpy as np

from asa_garage.learners.value.learner import ValueLearner, ValueTransitions
from asa_garage.learners.value.replay import (
    ACTION_COLUMN,
    DISCOUNT_COLUMN,
    FIRST_INPUT_COLUMN,
    REWARD_COLUMN,
    PrioritizedReplayBuffer,
    get_priority,
    sample_rows,
    set_priority,
)
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.numerics.action_values import find_best_action
from asa_garage.numerics.fitting import backpropagate, compute_activations
from asa_garage.numerics.jit import fma, jit
from asa_garage.numerics.network import LEAKY_RELU, make_glorot_network, unpack_network
from asa_garage.numerics.streams import split_key

#: Added to each absolute TD error, so that every transition has a nonzero replay probability.
PRIORITY_EPSILON = 1e-3


class DoubleDQN(ValueLearner):
    """Double DQN, with one minibatch update per `settings.update_every` new transitions.

    Args:
        input_size: The size of a normalized observation.
        action_count: The number of discrete actions.
        settings: The hyperparameters.
        rng: Draws the initial weights and the replay's random key.
    """

    radial = False

    def __init__(
        self, input_size: int, action_count: int, settings: ValueSettings, rng: np.random.Generator
    ) -> None:
        layer_sizes = [input_size, *settings.hidden_sizes, action_count]
        super().__init__(_make_initial_network(layer_sizes, rng), settings)
        self.target_network = self.network.copy()
        self.mean_squared_gradients = np.zeros_like(self.network)
        self.replay = PrioritizedReplayBuffer(settings.capacity, input_size)
        self.update_count = 0
        self._random_key = int(rng.integers(2**62))

    def _update_network(self, transitions: ValueTransitions) -> None:
        settings = self.settings
        self.replay.add(transitions)
        scheduled_count = int(self.replay.added_count / settings.update_every)
        while self.update_count < scheduled_count:
            next_sync = (self.update_count // settings.target_every + 1) * settings.target_every
            end_count = min(scheduled_count, next_sync)
            _run_updates(
                self.network,
                self.target_network,
                self.mean_squared_gradients,
                self.replay.rows,
                self.replay.sum_tree,
                split_key(self._random_key, self.update_count),
                end_count - self.update_count,
                settings.minibatch,
                settings.learning_rate,
                settings.priority_exponent,
                settings.importance_exponent,
            )
            self.update_count = end_count
            if end_count == next_sync:
                self.target_network[:] = self.network

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "schema": "double_dqn",
            "target_network": self.target_network.copy(),
            "mean_squared_gradients": self.mean_squared_gradients.copy(),
            "replay": self.replay.get_state(),
            "update_count": self.update_count,
            "random_key": self._random_key,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.target_network[:] = state["target_network"]
        self.mean_squared_gradients[:] = state["mean_squared_gradients"]
        self.replay.set_state(state["replay"])
        self.update_count, self._random_key = state["update_count"], state["random_key"]


def _make_initial_network(layer_sizes: list[int], rng: np.random.Generator) -> np.ndarray:
    network = make_glorot_network(layer_sizes, rng)
    weights = unpack_network(network)
    (first_kernel, first_bias), (last_kernel, last_bias) = weights[:2], weights[-2:]
    # With zero biases, every ReLU's breakpoint is at the origin. Distribute them over [-1, 1].
    first_kernel /= np.linalg.norm(first_kernel, axis=0)
    first_bias[:] = rng.uniform(-1, 1, len(first_bias))
    # Random initial values would be larger than the signal of a sparse reward.
    last_kernel[:], last_bias[:] = 0, 0
    return network


@jit
def compute_loss_gradient(
    network: np.ndarray,
    target_network: np.ndarray,
    rows: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Differentiate the mean weighted Huber loss of a minibatch.

    Args:
        network: The packed online network.
        target_network: The packed target network.
        rows: `PrioritizedReplayBuffer.rows`.
        indices: The minibatch's row indices, shape (B,).
        weights: The importance weights, shape (B,).

    Returns:
        The gradient in the layout of `network`, and the TD errors, shape (B,):
        Q(s, a) - r - d Q_target(s', argmax_b Q(s', b)).
    """
    batch_size, input_size = len(indices), int(network[1])
    inputs = np.empty((batch_size, input_size), np.float32)
    next_inputs = np.empty((batch_size, input_size), np.float32)
    for sample in range(batch_size):
        for column in range(input_size):
            source_column = FIRST_INPUT_COLUMN + column
            inputs[sample, column] = rows[indices[sample], source_column]
            next_inputs[sample, column] = rows[indices[sample], source_column + input_size]
    online_values = compute_activations(network, next_inputs, LEAKY_RELU)[-1]
    target_values = compute_activations(target_network, next_inputs, LEAKY_RELU)[-1]
    layers = compute_activations(network, inputs, LEAKY_RELU)
    outputs, errors = layers[-1], np.empty(batch_size)
    for sample in range(batch_size):
        row = rows[indices[sample]]
        action = int(row[ACTION_COLUMN])
        next_value = target_values[sample, find_best_action(online_values[sample], 0)]
        errors[sample] = (
            outputs[sample, action] - row[REWARD_COLUMN] - row[DISCOUNT_COLUMN] * next_value
        )
        # `outputs` is reused for the gradient of the loss with respect to the outputs.
        for column in range(outputs.shape[1]):
            outputs[sample, column] = 0
        outputs[sample, action] = weights[sample] * min(max(errors[sample], -1.0), 1.0) / batch_size
    return backpropagate(network, layers, outputs, LEAKY_RELU), errors


@jit
def apply_rmsprop(
    network: np.ndarray, gradient: np.ndarray, mean_squares: np.ndarray, learning_rate: float
) -> None:
    """Take one RMSprop step with decay 0.99, updating `network` and `mean_squares` in place."""
    f32 = np.float32
    for i in range(len(network)):
        # 1e-30 keeps the mean square of a zero gradient from decaying into slow subnormal numbers.
        decayed = f32(0.99) * mean_squares[i]
        mean_squares[i] = fma(f32(0.01) * gradient[i], gradient[i], decayed) + f32(1e-30)
        network[i] -= f32(learning_rate) * gradient[i] / (np.sqrt(mean_squares[i]) + f32(1e-6))


@jit
def compute_importance_weights(
    sum_tree: np.ndarray, indices: np.ndarray, exponent: float
) -> np.ndarray:
    """Return priority ** -exponent for each row in `indices`, scaled to a maximum of 1."""
    weights, min_priority = np.empty(len(indices)), np.inf
    for row in indices:
        min_priority = min(min_priority, get_priority(sum_tree, row))
    for sample in range(len(indices)):
        ratio = np.float32(min_priority / get_priority(sum_tree, indices[sample]))
        weights[sample] = ratio ** np.float32(exponent)
    return weights


@jit
def _run_updates(
    network: np.ndarray,
    target_network: np.ndarray,
    mean_squares: np.ndarray,
    rows: np.ndarray,
    sum_tree: np.ndarray,
    key: int,
    update_count: int,
    minibatch_size: int,
    learning_rate: float,
    priority_exponent: float,
    importance_exponent: float,
) -> None:
    for update in range(update_count):
        indices = sample_rows(sum_tree, minibatch_size, split_key(key, update))
        weights = compute_importance_weights(sum_tree, indices, importance_exponent)
        gradient, errors = compute_loss_gradient(network, target_network, rows, indices, weights)
        apply_rmsprop(network, gradient, mean_squares, learning_rate)
        for sample in range(minibatch_size):
            error = np.float32(abs(errors[sample]) + PRIORITY_EPSILON)
            priority = np.float64(error ** np.float32(priority_exponent))
            set_priority(sum_tree, indices[sample], priority)
