"""The frozen network that all effect skills share, evaluated outside TensorFlow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from asa_garage.numerics.jit import jit
from asa_garage.policies.sparse_encoder import SparseEncoder

LAYER_NORM_EPSILON = 1e-5
#: A skill samples actions in proportion to its imitation policy times Q to this power.
_VALUE_EXPONENT = 20


class EffectWeights(NamedTuple):
    """For I inputs, H and G hidden units, K skills, A actions and action embeddings of size E."""

    input_kernel: np.ndarray  # (I, H)
    input_bias: np.ndarray  # (H,)
    hidden_kernel: np.ndarray  # (H, G)
    hidden_bias: np.ndarray  # (G,)
    #: Each skill has a state value, E advantage outputs and E imitation outputs.
    head_kernel: np.ndarray  # (K, 1 + 2 E, G)
    head_bias: np.ndarray  # (K, 1 + 2 E)
    advantage_embedding: np.ndarray  # (E, A)
    imitation_embedding: np.ndarray  # (E, A)


@dataclass(frozen=True, eq=False)
class EffectNetwork:
    """Two layers with layer normalization and ReLU, then a dueling head for each of K skills.

    Q(s, k, a) is the discounted probability that skill k's effect follows action a. The imitation
    head predicts the actions that preceded that effect in the replay buffer. Each row is computed
    on its own, so results do not depend on how episodes are batched.
    """

    encoder: SparseEncoder
    weights: EffectWeights

    @property
    def action_count(self) -> int:
        """The number of actions A."""
        return int(self.weights.advantage_embedding.shape[1])

    @property
    def skill_count(self) -> int:
        """The number of skills K."""
        return len(self.weights.head_kernel)

    @cached_property
    def _inference_weights(self) -> tuple[np.ndarray, ...]:
        weights, embedding = self.weights, self.weights.advantage_embedding
        head_kernel = weights.head_kernel.reshape(-1, weights.head_kernel.shape[2]).T
        centered_embedding = embedding - embedding.mean(axis=1, keepdims=True)
        # The state value is one more advantage output, whose embedding is 1 for every action.
        q_embedding = np.vstack([np.ones(self.action_count), centered_embedding])
        arrays = (*weights[:4], head_kernel, weights.head_bias.ravel(), q_embedding, weights[-1])
        return tuple(np.ascontiguousarray(array, np.float32) for array in arrays)

    def __call__(
        self, observations: np.ndarray, action_masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate every skill.

        Args:
            observations: Raw, flat observations of shape (N, D).
            action_masks: The legal actions, shape (N, A). By default, all.

        Returns:
            The state values, shape (N, K), and the policy logits, shape (N, K, A), which are minus
            infinity for masked actions.
        """
        q_logits, imitation_logits = _forward(
            *self.encoder(observations), len(observations), *self._inference_weights
        )
        log_q = special.log_expit(q_logits)
        if action_masks is not None:
            log_q = np.where(action_masks[:, None], log_q, np.float32(-np.inf))
        return np.exp(log_q.max(axis=2)), imitation_logits + _VALUE_EXPONENT * log_q

    def select_skill(self, index: int) -> Self:
        """Return the network with only the head of skill `index`."""
        weights, rows = self.weights, slice(index, index + 1)
        heads = {"head_kernel": weights.head_kernel[rows], "head_bias": weights.head_bias[rows]}
        return replace(self, weights=weights._replace(**heads))

    def to_record(self) -> dict[str, Any]:
        """Return the network as arrays."""
        return {"encoder": self.encoder.to_record(), "weights": list(self.weights)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Invert `to_record`.

        Raises:
            ValueError: If the shapes do not match, since compiled code checks no bounds.
        """
        encoder = SparseEncoder.from_record(record["encoder"])
        weights = EffectWeights(*(array.astype(np.float32) for array in record["weights"]))
        first_size, second_size = weights.hidden_kernel.shape
        embedding_shape = weights.advantage_embedding.shape
        head_shape = len(weights.head_kernel), 1 + 2 * embedding_shape[0]
        expected = [(encoder.input_size, first_size), (first_size,), (first_size, second_size)]
        expected += [(second_size,), (*head_shape, second_size), head_shape, *2 * [embedding_shape]]
        actual = [array.shape for array in weights]
        if actual != expected or len(embedding_shape) != 2 or not min(map(np.size, weights)):
            raise ValueError(f"the effect network's weights have shapes {actual}")
        if not all(np.isfinite(array).all() for array in weights):
            raise ValueError("the effect network's weights are not finite")
        return cls(encoder, weights)


@jit
def multiply_sparse(
    indices: np.ndarray, values: np.ndarray, kernel: np.ndarray, row_count: int
) -> np.ndarray:
    """Return the product of `kernel` and the matrix with `values` at (row, column) `indices`."""
    product = np.zeros((row_count, kernel.shape[1]), np.float32)
    for entry in range(len(values)):
        output, weights, value = (
            product[indices[entry, 0]],
            kernel[indices[entry, 1]],
            values[entry],
        )
        for unit in range(len(output)):
            output[unit] += value * weights[unit]
    return product


@jit
def _accumulate_product(inputs: np.ndarray, kernel: np.ndarray, output: np.ndarray) -> None:
    for index in range(len(kernel)):
        value, weights = inputs[index], kernel[index]
        if value:
            for unit in range(len(output)):
                output[unit] += value * weights[unit]


@jit
def _activate(hidden: np.ndarray, bias: np.ndarray) -> None:
    """Add the bias, normalize and apply ReLU, in place."""
    total, squared_total = 0.0, 0.0
    for unit in range(len(hidden)):
        hidden[unit] += bias[unit]
        total += hidden[unit]
        squared_total += hidden[unit] * hidden[unit]
    mean = total / len(hidden)
    scale = 1 / np.sqrt(max(squared_total / len(hidden) - mean * mean, 0) + LAYER_NORM_EPSILON)
    for unit in range(len(hidden)):
        hidden[unit] = max((hidden[unit] - mean) * scale, 0)


@jit
def _forward(
    indices: np.ndarray,
    values: np.ndarray,
    row_count: int,
    input_kernel: np.ndarray,
    input_bias: np.ndarray,
    hidden_kernel: np.ndarray,
    hidden_bias: np.ndarray,
    head_kernel: np.ndarray,
    head_bias: np.ndarray,
    q_embedding: np.ndarray,
    imitation_embedding: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    first_layers = multiply_sparse(indices, values, input_kernel, row_count)
    head_size = len(q_embedding) + len(imitation_embedding)
    shape = row_count, len(head_bias) // head_size, q_embedding.shape[1]
    q_logits, imitation_logits = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for row in range(row_count):
        second_layer, heads = np.zeros(len(hidden_bias), np.float32), head_bias.copy()
        _activate(first_layers[row], input_bias)
        _accumulate_product(first_layers[row], hidden_kernel, second_layer)
        _activate(second_layer, hidden_bias)
        _accumulate_product(second_layer, head_kernel, heads)
        for skill in range(shape[1]):
            head = heads[skill * head_size :]
            _accumulate_product(head, q_embedding, q_logits[row, skill])
            imitation_outputs = head[len(q_embedding) :]
            _accumulate_product(
                imitation_outputs, imitation_embedding, imitation_logits[row, skill]
            )
    return q_logits, imitation_logits
