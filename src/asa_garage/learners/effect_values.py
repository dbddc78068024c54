"""Off-policy learning of many goal-reaching skills in one network.

Each skill k is a general value function (Sutton et al., 2011) with the target

    y = achieved_k + continuation_k * max_a' Q_target(s', k, a'),

fitted by cross-entropy, so that small values keep their relative precision. A second head imitates
the actions that preceded the goal, as hindsight replay does (Andrychowicz et al., 2017).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asa_garage.learners.graphs import make_session, use_session
from asa_garage.policies.effect_network import LAYER_NORM_EPSILON, EffectWeights, multiply_sparse

#: Actions share an embedding of at most this size, so that heads do not grow with their number.
_MAX_EMBEDDING_SIZE = 24
#: The logit of a new skill's value. A pessimistic start keeps unreachable goals near zero.
_INITIAL_VALUE_LOGIT = -4.0
_IMITATION_WEIGHT = 0.3
_TARGET_RATE = 0.05
_SYNC_INTERVAL = 4
_WEIGHT_DECAY = 0.01
_MASKED_LOGIT = -1e4
_BETAS = 0.9, 0.999


class GoalMinibatch(NamedTuple):
    """N transitions, labeled for K skills. Inputs are sparse, as `SparseEncoder` gives them."""

    input_indices: np.ndarray
    input_values: np.ndarray
    next_input_indices: np.ndarray
    next_input_values: np.ndarray
    actions: np.ndarray  # (N,)
    action_masks: np.ndarray  # (N, A)
    next_action_masks: np.ndarray  # (N, A)
    achieved: np.ndarray  # (N, K)
    continuations: np.ndarray  # (N, K), the discount on the next value
    imitation_weights: np.ndarray  # (N, K)


def make_initial_weights(
    input_size: int, hidden_size: int, skill_count: int, action_count: int, rng: np.random.Generator
) -> EffectWeights:
    """Return weights whose skills all have a low value and a uniform policy."""
    embedding_size = min(action_count, _MAX_EMBEDDING_SIZE)
    second_size = hidden_size // 2
    head_bias = np.zeros((skill_count, 1 + 2 * embedding_size))
    head_bias[:, 0] = _INITIAL_VALUE_LOGIT
    embedding = np.linalg.qr(rng.normal(size=(action_count, embedding_size)))[0].T
    embedding *= np.sqrt(action_count / embedding_size)
    arrays = (
        rng.normal(0, 0.05, (input_size, hidden_size)),
        rng.normal(0, 0.05, hidden_size),
        rng.normal(0, hidden_size**-0.5, (hidden_size, second_size)),
        np.zeros(second_size),
        np.zeros((*head_bias.shape, second_size)),
        head_bias,
        embedding,
        embedding,
    )
    return EffectWeights(*(array.astype(np.float32, order="C") for array in arrays))


class EffectValueLearner:
    """Trains `EffectWeights` by AdamW, in a TensorFlow session of its own.

    Args:
        weights: The initial weights, with a head for each skill that there may ever be. A minibatch
            with labels for K skills trains the first K heads.
        learning_rate: AdamW's step size.
    """

    def __init__(self, weights: EffectWeights, learning_rate: float) -> None:
        self._session, self._update_count = make_session(), 0
        self._learning_rate = learning_rate
        self._shapes = 4 * [array.shape for array in weights]
        with use_session(self._session):
            # The online weights, the target weights and Adam's two moments.
            groups = [[tf.Variable(tf.zeros(array.shape)) for array in weights] for _ in range(4)]
            self._build_update(*groups)
        variables = [variable for group in groups for variable in group]
        initializers = [variable.initializer for variable in variables]
        self._read_weights = self._session.make_callable(groups[0])
        self._read_all = self._session.make_callable(variables)
        self._write_all = self._session.make_callable(
            initializers, [initializer.inputs[1] for initializer in initializers]
        )
        moments = [np.zeros_like(array) for array in 2 * list(weights)]
        self.set_state({"variables": [*weights, *weights, *moments], "update_count": 0})

    def _build_update(
        self, online: list[Any], target: list[Any], means: list[Any], variances: list[Any]
    ) -> None:
        placeholder = tf.compat.v1.placeholder
        sparse_inputs = [(tf.int64, [None, 2]), (tf.float32, [None])]
        signature = [*2 * sparse_inputs, (tf.int32, [None]), *5 * [(tf.float32, [None, None])]]
        batch = GoalMinibatch(*(placeholder(dtype, shape) for dtype, shape in signature))
        value_loss, imitation_loss = _compute_losses(online, target, batch)
        gradients = tf.gradients(value_loss + _IMITATION_WEIGHT * imitation_loss, online)
        beta_powers, rate = [placeholder(tf.float32, []) for _ in _BETAS], self._learning_rate
        # No weight may change while a gradient still reads it.
        with tf.control_dependencies(gradients):
            steps = [
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=mean.handle,
                    v=variance.handle,
                    beta1_power=beta_powers[0],
                    beta2_power=beta_powers[1],
                    lr=rate,
                    beta1=_BETAS[0],
                    beta2=_BETAS[1],
                    epsilon=1e-6,
                    grad=gradient,
                )
                for variable, mean, variance, gradient in zip(
                    online, means, variances, gradients, strict=True
                )
            ]
        self._step = self._session.make_callable(
            [value_loss, imitation_loss, steps], [*batch, *beta_powers]
        )
        # Weight decay and the target's moving average cost a pass over all weights, so they are
        # applied for `_SYNC_INTERVAL` updates at a time.
        target_rate = 1 - (1 - _TARGET_RATE) ** _SYNC_INTERVAL
        decay = rate * _WEIGHT_DECAY * _SYNC_INTERVAL
        synced = []
        for variable, target_variable in zip(online, target, strict=True):
            decayed = variable.assign_sub(decay * variable) if len(variable.shape) > 1 else variable
            synced.append(target_variable.assign_add(target_rate * (decayed - target_variable)).op)
        self._sync = self._session.make_callable(synced)

    def update(self, batch: GoalMinibatch) -> tuple[float, float]:
        """Take one gradient step, and return the value loss and the imitation loss before it."""
        self._update_count += 1
        beta_powers = [beta**self._update_count for beta in _BETAS]
        value_loss, imitation_loss, _ = self._step(*batch, *beta_powers)
        if self._update_count % _SYNC_INTERVAL == 0:
            self._sync()
        return float(value_loss), float(imitation_loss)

    def get_weights(self, skill_count: int) -> EffectWeights:
        """Return a copy of the online weights, with the first `skill_count` heads."""
        weights = EffectWeights(*map(np.array, self._read_weights()))
        return weights._replace(
            head_kernel=weights.head_kernel[:skill_count], head_bias=weights.head_bias[:skill_count]
        )

    def get_state(self) -> dict[str, Any]:
        """Return copies of the weights, the target weights and the optimizer's state."""
        variables = list(map(np.array, self._read_all()))
        return {"variables": variables, "update_count": self._update_count}

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` returned.

        Raises:
            ValueError: If the shapes differ from this learner's.
        """
        if [array.shape for array in state["variables"]] != self._shapes:
            raise ValueError("stored weight shapes do not match the effect network's")
        self._write_all(*map(np.array, state["variables"]))
        self._update_count = state["update_count"]

    def close(self) -> None:
        """Release the session."""
        self._session.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.get_state() | {"learning_rate": self._learning_rate}

    def __setstate__(self, state: dict[str, Any]) -> None:
        weights = EffectWeights(*state["variables"][: len(EffectWeights._fields)])
        EffectValueLearner.__init__(self, weights, state["learning_rate"])
        self.set_state(state)


def _compute_losses(
    online: Sequence[Any], target: Sequence[Any], batch: GoalMinibatch
) -> tuple[Any, Any]:
    """Return the value loss and the imitation loss: means over rows, and sums over skills."""
    row_count, skill_count = tf.unstack(tf.shape(batch.achieved))
    weights, target_weights = EffectWeights(*online), EffectWeights(*target)
    split = 1 + weights.advantage_embedding.shape[0]

    next_inputs = batch.next_input_indices, batch.next_input_values
    next_heads = _compute_heads(target_weights, *next_inputs, row_count, skill_count, split)
    next_advantages = tf.tensordot(
        next_heads[..., 1:], _center(target_weights.advantage_embedding), 1
    )
    next_advantages += _MASKED_LOGIT * (1 - batch.next_action_masks[:, None])
    next_values = tf.sigmoid(next_heads[..., 0] + tf.reduce_max(next_advantages, axis=2))
    targets = tf.stop_gradient(batch.achieved + batch.continuations * next_values)

    inputs = batch.input_indices, batch.input_values
    heads = _compute_heads(weights, *inputs, row_count, skill_count, 2 * split - 1)
    values, advantage_outputs, imitation_outputs = tf.split(heads, [1, split - 1, split - 1], 2)
    taken = tf.one_hot(batch.actions, weights.advantage_embedding.shape[1])
    taken_embeddings = tf.matmul(taken, _center(weights.advantage_embedding), transpose_b=True)
    q_logits = values[..., 0] + tf.reduce_sum(advantage_outputs * taken_embeddings[:, None], axis=2)
    value_losses = tf.nn.sigmoid_cross_entropy_with_logits(targets, q_logits)

    # Few (row, skill) pairs precede an occurrence, so only those are evaluated.
    pairs = tf.where(batch.imitation_weights > 0)
    logits = tf.gather_nd(imitation_outputs, pairs) @ weights.imitation_embedding
    logits += _MASKED_LOGIT * (1 - tf.gather(batch.action_masks, pairs[:, 0]))
    imitation_losses = tf.gather_nd(batch.imitation_weights, pairs) * (
        tf.nn.softmax_cross_entropy_with_logits(tf.gather(taken, pairs[:, 0]), logits)
    )
    size = tf.cast(row_count, tf.float32)
    return tf.reduce_sum(value_losses) / size, tf.reduce_sum(imitation_losses) / size


def _compute_heads(
    weights: EffectWeights, indices: Any, values: Any, row_count: Any, skill_count: Any, size: int
) -> Any:
    """Return the first `size` outputs of the first `skill_count` heads, as in `EffectNetwork`."""
    product = _multiply_sparse(indices, values, weights.input_kernel, row_count)
    hidden = _activate(product + weights.input_bias)
    hidden = _activate(hidden @ weights.hidden_kernel + weights.hidden_bias)
    _, head_size, hidden_size = weights.head_kernel.shape
    if size == head_size:
        # A slice of one row has a much cheaper gradient than a slice in three dimensions.
        weight_count = skill_count * size * hidden_size
        kernel = tf.slice(tf.reshape(weights.head_kernel, [1, -1]), [0, 0], [1, weight_count])
    else:
        kernel = weights.head_kernel[:skill_count, :size]
    heads = tf.matmul(hidden, tf.reshape(kernel, [-1, hidden_size]), transpose_b=True)
    return tf.reshape(heads, [-1, skill_count, size]) + weights.head_bias[:skill_count, :size]


def _multiply_sparse(indices: Any, values: Any, kernel: Any, row_count: Any) -> Any:
    """Call the compiled sparse product, which is several times as fast as TensorFlow's own."""

    def call(pairs: Any, dense: Any, output_count: Any) -> Any:
        arguments = [pairs, values, dense, output_count]
        return tf.numpy_function(multiply_sparse, arguments, tf.float32, stateful=False)

    @tf.custom_gradient
    def multiply(dense: Any) -> Any:
        product = tf.ensure_shape(call(indices, dense, row_count), [None, dense.shape[1]])
        return product, lambda gradient: call(tf.reverse(indices, [1]), gradient, dense.shape[0])

    return multiply(tf.convert_to_tensor(kernel))


def _activate(hidden: Any) -> Any:
    centered = _center(hidden)
    variance = tf.reduce_mean(tf.square(centered), axis=1, keepdims=True)
    return tf.nn.relu(centered * tf.math.rsqrt(variance + LAYER_NORM_EPSILON))


def _center(matrix: Any) -> Any:
    return matrix - tf.reduce_mean(matrix, axis=1, keepdims=True)
