"""Behavior cloning: supervised training of an MLP policy on recorded actions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asa_garage.numerics.fitting import CROSS_ENTROPY, SQUARED_ERROR, Adam
from asa_garage.numerics.network import get_layer_sizes, make_glorot_network

_MINIBATCH_SIZE = 64
#: By default, training makes this many passes over the examples, within these step counts.
_EPOCHS, _MIN_STEPS, _MAX_STEPS = 20, 500, 4000


@dataclass(frozen=True)
class LinearDecay:
    """A learning rate that falls linearly to `final_fraction * initial_rate` in each `fit`."""

    initial_rate: float
    final_fraction: float


_DEFAULT_SCHEDULE = LinearDecay(initial_rate=0.003, final_fraction=0.1)


class BehaviorCloner:
    """Fits a packed MLP to targets with Adam. The optimizer state persists between `fit` calls.

    Args:
        network: The initial weights, which are updated in place.
        rng: The source of minibatch indices.
        is_categorical: Whether the outputs are logits, trained by cross-entropy. Otherwise they
            are the means of a Gaussian, trained by squared error.
        schedule: The learning rate within one `fit` call.
    """

    def __init__(
        self,
        network: np.ndarray,
        rng: np.random.Generator,
        is_categorical: bool,
        schedule: LinearDecay = _DEFAULT_SCHEDULE,
    ) -> None:
        self._optimizer, self._rng = Adam.from_network(network), rng
        self._is_categorical, self._schedule = is_categorical, schedule

    @classmethod
    def from_layer_sizes(
        cls,
        layer_sizes: Sequence[int],
        rng: np.random.Generator,
        is_categorical: bool,
        schedule: LinearDecay = _DEFAULT_SCHEDULE,
    ) -> "BehaviorCloner":
        """Return a cloner of a new Glorot network with these input, hidden and output sizes."""
        return cls(make_glorot_network(layer_sizes, rng), rng, is_categorical, schedule)

    @property
    def network(self) -> np.ndarray:
        """The current weights, without log standard deviations. This is not a copy."""
        return self._optimizer.network

    def sample_minibatches(self, example_count: int, step_count: int | None = None) -> np.ndarray:
        """Sample example indices uniformly, with replacement.

        Args:
            example_count: The exclusive upper bound of the indices.
            step_count: The number of minibatches. By default, enough to fit that many examples.

        Returns:
            Indices of shape (step_count, 64).
        """
        if step_count is None:
            epoch_steps = _EPOCHS * example_count / _MINIBATCH_SIZE
            step_count = int(np.clip(epoch_steps, _MIN_STEPS, _MAX_STEPS))
        return self._rng.integers(example_count, size=(step_count, _MINIBATCH_SIZE))

    def fit(self, inputs: np.ndarray, targets: np.ndarray, minibatches: np.ndarray) -> None:
        """Take one Adam step for each minibatch.

        Args:
            inputs: Normalized network inputs, shape (N, inputs).
            targets: Class probabilities or Gaussian means, shape (N, outputs).
            minibatches: Indices into the N examples, shape (steps, minibatch size).
        """
        decay = np.linspace(1, self._schedule.final_fraction, len(minibatches))
        loss = CROSS_ENTROPY if self._is_categorical else SQUARED_ERROR
        self._optimizer.fit(inputs, targets, minibatches, self._schedule.initial_rate * decay, loss)

    def export_network(self, std: float = 1.0) -> np.ndarray:
        """Return a copy of the weights. A Gaussian policy gets `log(std)` for every output."""
        std_count = 0 if self._is_categorical else get_layer_sizes(self.network)[-1]
        return np.append(self.network, np.full(std_count, np.log(std), np.float32))


def make_smoothed_targets(
    labels: np.ndarray,
    class_count: int,
    smoothing: float,
    smoothed_class_count: int | None = None,
    dtype: type[np.floating] = np.float64,
) -> np.ndarray:
    """Return one-hot targets with label smoothing.

    Args:
        labels: Class indices, shape (N,).
        class_count: The number of classes.
        smoothing: The probability mass that is spread uniformly.
        smoothed_class_count: Only this many leading classes share that mass. By default, all do.
        dtype: The precision of the arithmetic.

    Returns:
        Probabilities of shape (N, class_count).
    """
    smoothed_class_count = smoothed_class_count or class_count
    targets = np.eye(class_count, dtype=dtype)[labels] * (1 - smoothing)
    targets[:, :smoothed_class_count] += smoothing / smoothed_class_count
    return targets
