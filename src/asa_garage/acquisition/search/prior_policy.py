"""The policy that orders a search, and is cloned online from the solutions that it finds."""

import numpy as np

from asa_garage.learners.cloning import BehaviorCloner, make_smoothed_targets
from asa_garage.numerics.fitting import predict
from asa_garage.numerics.network import pack_network, unpack_network
from asa_garage.policies.normalizer import Normalizer

#: The weight of a uniform distribution in the prior, so that no skill has probability 0.
_UNIFORM_MIXTURE_WEIGHT = 0.03
#: A clone that is confident everywhere never leaves a loop, and gives RL no exploration.
_LABEL_SMOOTHING = 0.03
#: The initial logit of an added output. It is negative, so that the current skills are preferred.
_NEW_OUTPUT_LOGIT = -2
#: Limits on the examples in the buffer, and on their normalized input values.
_MAX_EXAMPLES, _MAX_INPUT_VALUES = 30_000, 2**26
#: Minibatches for each new example, and in total for the first solution.
_MINIBATCHES_PER_EXAMPLE, _INITIAL_MINIBATCHES = 0.5, 500
#: Below this error rate on the new examples, their minibatches are reduced in proportion.
_FULL_TRAINING_ERROR_RATE = 0.4


class PriorPolicy:
    """A categorical MLP over skills, cloned from a ring buffer of recent solution steps.

    Args:
        network: The initial weights, which are copied.
        normalizer: The normalizer of that network's inputs.
        initial_skill_count: The number of leading outputs of `network` to keep.
        skill_count: The number of outputs of this policy.
        rng: The source of minibatch indices.

    Attributes:
        normalizer: The current normalizer, which adapts to the examples.
        capacity: The size of the buffer, in examples.
        window_size: How many of the latest examples are trained on, in addition to new ones.
        label_smoothing: The smoothing of the examples that are added next.
    """

    def __init__(
        self,
        network: np.ndarray,
        normalizer: Normalizer,
        initial_skill_count: int,
        skill_count: int,
        rng: np.random.Generator,
    ) -> None:
        *hidden_layers, kernel, bias = unpack_network(network)
        padding = (0, skill_count - initial_skill_count)
        output_layer = (
            np.pad(kernel[:, :initial_skill_count], ((0, 0), padding)),
            np.pad(bias[:initial_skill_count], padding, constant_values=_NEW_OUTPUT_LOGIT),
        )
        network = pack_network([*hidden_layers, *output_layer])
        self._cloner = BehaviorCloner(network, rng, is_categorical=True)
        self.normalizer, self.label_smoothing = normalizer, _LABEL_SMOOTHING
        self.capacity = min(_MAX_EXAMPLES, _MAX_INPUT_VALUES // normalizer.output_size)
        self.window_size = self.capacity
        self._observations = np.zeros((self.capacity, len(normalizer.shift)), np.float32)
        self._targets = np.zeros((self.capacity, skill_count), np.float32)
        self._added_count = 0

    @property
    def network(self) -> np.ndarray:
        """The current weights. This is not a copy."""
        return self._cloner.network

    def compute_surprisals(self, observations: np.ndarray) -> np.ndarray:
        """Return `log(p_max / p)` in nats, shape (N, skills), for raw observations (N, D)."""
        logits = predict(self.network, self.normalizer(observations))
        # SciPy's softmax would take longer than the network.
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        probabilities += _UNIFORM_MIXTURE_WEIGHT / probabilities.shape[1]
        return np.log(probabilities.max(axis=1, keepdims=True) / probabilities)

    def update(self, observations: np.ndarray, skill_indices: np.ndarray) -> None:
        """Add examples, and train briefly, in proportion to the error rate on them.

        Args:
            observations: Raw observations, shape (N, D). Only the last `capacity` are used.
            skill_indices: The skill that was selected at each, shape (N,).
        """
        observations, skill_indices = self._add_examples(observations, skill_indices)
        error_rate = np.mean(self.compute_surprisals(observations).argmin(axis=1) != skill_indices)
        steps_per_example = max(
            _MINIBATCHES_PER_EXAMPLE * min(1, error_rate / _FULL_TRAINING_ERROR_RATE),
            _INITIAL_MINIBATCHES / self._added_count,
        )
        self._train(len(skill_indices), int(len(skill_indices) * steps_per_example) + 1)

    def fit(self, observations: np.ndarray, skill_indices: np.ndarray) -> None:
        """Add examples as `update` does, and train for the cloner's full default schedule."""
        _, skill_indices = self._add_examples(observations, skill_indices)
        self._train(len(skill_indices), step_count=None)

    def _add_examples(
        self, observations: np.ndarray, skill_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Store the last `capacity` examples, adapt the normalizer to them, and return them."""
        observations, skill_indices = (
            observations[-self.capacity :],
            skill_indices[-self.capacity :],
        )
        slots = (self._added_count + np.arange(len(skill_indices))) % self.capacity
        self._observations[slots] = observations
        self._targets[slots] = make_smoothed_targets(
            skill_indices, self._targets.shape[1], self.label_smoothing
        )
        self._added_count += len(skill_indices)
        previous = self.normalizer
        self.normalizer = previous.adapt(previous(observations))
        if self.normalizer is not previous:
            factors = self.normalizer.compute_weight_factors(previous)
            unpack_network(self.network)[0][:] *= factors[:, None]
        return observations, skill_indices

    def _train(self, new_count: int, step_count: int | None) -> None:
        example_count = min(self._added_count, self.capacity, self.window_size + new_count)
        ages = self._cloner.sample_minibatches(example_count, step_count)
        # Only the sampled examples are normalized, which is far cheaper than the whole buffer.
        slots, indices = np.unique(
            (self._added_count - 1 - ages) % self.capacity, return_inverse=True
        )
        inputs = self.normalizer(self._observations[slots])
        self._cloner.fit(inputs, self._targets[slots], indices.reshape(ages.shape))
