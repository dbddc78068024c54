"""The `Learner` adapter for algorithms that train a garage policy."""

import copy
from collections.abc import Callable
from typing import Any, Self

import cloudpickle
import numpy as np
import scipy.optimize
import tensorflow as tf
from garage import EnvSpec

from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.hierarchical_policy import make_garage_actor
from asa_garage.learners.graphs import (
    flatten_tensors,
    get_constructor_arguments,
    make_session,
    make_weight_accessor,
    use_session,
)
from asa_garage.numerics.network import pack_network, unpack_network
from asa_garage.numerics.rows import find_unique_rows
from asa_garage.policies.actors import Actor, NetworkActor
from asa_garage.policies.garage_policies import is_plain_mlp, is_recurrent

_MAX_LBFGS_ITERATIONS = 80
#: The L2 penalty on weight changes in `fit_preferences`. It preserves the policy in states that
#: are not in the batch.
_PROXIMAL_PENALTY = 1e-4
#: Maps flat weights to a loss and its gradient.
LossFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]


class PolicyLearner:
    """Implements `Learner` and all its optional capabilities. Batches must be normalized.

    Construct it with the algorithm's session as the default session.

    Args:
        algo: An object with `policy`, `update`, `copy_with_policy`, `get_state` and `set_state`,
            as `TRPO` has. The "policy" entry of its state is the list of weight arrays.
        owns_session: Whether `close` closes the session.
    """

    def __init__(self, algo: Any, owns_session: bool = False) -> None:
        self.algo, self._owns_session = algo, owns_session
        self.session = tf.compat.v1.get_default_session()
        self._weights = make_weight_accessor(algo.policy)
        self._preference_functions: tuple[Any, Any] | None = None

    def actor(self, greedy: bool = False) -> Actor:
        """Return the policy's inference backend. An MLP's is a frozen copy outside TensorFlow."""
        policy = self.algo.policy
        if is_plain_mlp(policy):
            weights = self._weights.get()
            is_gaussian = len(weights) % 2 == 1
            return NetworkActor(pack_network(weights), gaussian=is_gaussian, greedy=greedy)
        with use_session(self.session):
            return make_garage_actor(policy, greedy)

    def update(self, iteration: int, episodes: TransitionBatch) -> dict[str, float]:
        """Run one update of the algorithm on `episodes`, and return its metrics."""
        with use_session(self.session):
            return dict(self.algo.update(iteration, episodes))

    def resized(self, spec: EnvSpec) -> Self:
        """Return a copy, in a new session, for the actions of `spec`. New weights are zero."""
        state = self.get_state()
        with use_session(make_session()):
            policy = self._make_resized_policy(spec)
            learner = type(self)(self.algo.copy_with_policy(policy), owns_session=True)
        shapes = [array.shape for array in learner._weights.get()]
        weights = [
            _resize_array(array, shape)
            for array, shape in zip(state["policy"], shapes, strict=True)
        ]
        learner.set_state(state | {"policy": weights})
        return learner

    def _make_resized_policy(self, spec: EnvSpec) -> Any:
        policy = self.algo.policy
        return type(policy)(**(get_constructor_arguments(policy) | {"env_spec": spec}))

    def _find_output_indices(self) -> list[int]:
        """Return the indices of the output layer's kernel and bias among the variables."""
        names = [variable.name for variable in self._weights.variables]
        indices = [index for index, name in enumerate(names) if "output" in name.split("/")[-2]]
        if len(indices) != 2:
            raise AsaError(
                "The top policy must have one dense layer named `output`, so that ASA can add "
                f"actions to it. Its variables are {names}."
            )
        return indices

    def output_layer(self) -> np.ndarray:
        """Return the output kernel with the bias as its last row, shape (hidden + 1, actions).

        Raises:
            AsaError: If the policy has no dense layer named `output`.
        """
        weights = self._weights.get()
        return np.vstack([weights[index] for index in self._find_output_indices()])

    def set_output_layer(self, layer: np.ndarray) -> None:
        """Assign the output kernel and bias from an array in the layout of `output_layer`."""
        weights, (kernel_index, bias_index) = self._weights.get(), self._find_output_indices()
        weights[kernel_index], weights[bias_index] = layer[:-1], layer[-1]
        self._weights.set(weights)

    @property
    def is_mlp(self) -> bool:
        """Whether `actor` returns a `NetworkActor`."""
        return is_plain_mlp(self.algo.policy)

    def set_network(self, network: np.ndarray) -> None:
        """Assign all policy weights from a packed MLP with the same layer sizes."""
        self._weights.set(unpack_network(network))

    def stop_exploring(self) -> None:
        """End the algorithm's entropy schedule, if it has one."""
        if hasattr(self.algo, "stop_exploring"):
            self.algo.stop_exploring()

    def rescale_inputs(self, factors: np.ndarray) -> None:
        """Multiply the first-layer weights of policy and critic by `factors`, shape (inputs,)."""
        kernel, *other_weights = self._weights.get()
        self._weights.set([kernel * factors[:, None], *other_weights])
        if hasattr(self.algo, "rescale_critic"):
            self.algo.rescale_critic(factors)

    def preferences(self, episodes: TransitionBatch) -> np.ndarray:
        """Return the action probabilities at each transition, shape (N, actions)."""
        inputs, rows = self._make_policy_inputs(episodes)
        compute_probabilities, _ = self._get_preference_functions()
        return np.asarray(compute_probabilities(inputs)[rows])

    def fit_preferences(self, episodes: TransitionBatch, targets: np.ndarray) -> None:
        """Minimize the cross-entropy to the probabilities `targets` (N, actions), by L-BFGS."""
        initial_weights = self._weights.get_flat()
        compute_cross_entropy = self._make_cross_entropy(episodes, targets)

        def compute_loss(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
            cross_entropy, gradient = compute_cross_entropy(flat_weights)
            delta = flat_weights - initial_weights
            return (
                cross_entropy + _PROXIMAL_PENALTY * delta @ delta / 2,
                gradient + _PROXIMAL_PENALTY * delta,
            )

        options = {"maxiter": _MAX_LBFGS_ITERATIONS}
        result = scipy.optimize.minimize(
            compute_loss, initial_weights, jac=True, method="L-BFGS-B", options=options
        )
        self._weights.set_flat(result.x)

    def _make_cross_entropy(self, episodes: TransitionBatch, targets: np.ndarray) -> LossFunction:
        inputs, rows = self._make_policy_inputs(episodes)
        target_sums = np.zeros((inputs.shape[0] * inputs.shape[1], targets.shape[1]), np.float32)
        np.add.at(target_sums, rows, targets / len(rows))
        _, evaluate = self._get_preference_functions()

        def compute_cross_entropy(flat_weights: np.ndarray) -> Any:
            self._weights.set_flat(flat_weights)
            return evaluate(inputs, target_sums)

        return compute_cross_entropy

    def _make_policy_inputs(self, batch: TransitionBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return inputs (batch, time, features), and each transition's row in the flat output."""
        policy = self.algo.policy
        if not is_recurrent(policy):
            first_indices, rows = find_unique_rows(batch.observations)
            return batch.observations[first_indices, None], rows
        features = batch.observations
        if policy.state_info_keys:
            features = np.hstack([features, batch.encode_previous_actions(policy.action_space.n)])
        max_length = batch.lengths.max()
        rows = np.flatnonzero(np.arange(max_length) < batch.lengths[:, None])
        inputs = np.zeros((len(batch.lengths), max_length, features.shape[1]), np.float32)
        inputs.reshape(-1, features.shape[1])[rows] = features
        return inputs, rows

    def _get_preference_functions(self) -> tuple[Any, Any]:
        """Return cached callables for the probabilities, and the cross-entropy and its gradient."""
        if self._preference_functions is None:
            policy, action_count = self.algo.policy, self.algo.policy.action_space.n
            with use_session(self.session):
                inputs = tf.compat.v1.placeholder(
                    tf.float32, [None, None, int(np.prod(policy.input_dim))]
                )
                target_sums = tf.compat.v1.placeholder(tf.float32, [None, action_count])
                probabilities = tf.reshape(
                    policy.build(inputs, name="preferences").dist.probs, [-1, action_count]
                )
                loss = -tf.reduce_sum(target_sums * tf.math.log(probabilities + 1e-12))
                gradient = flatten_tensors(tf.gradients(loss, self._weights.variables))
            self._preference_functions = (
                self.session.make_callable(probabilities, [inputs]),
                self.session.make_callable([loss, gradient], [inputs, target_sums]),
            )
        return self._preference_functions

    def connect(self, sampler: Any) -> None:
        """Make this learner's garage policy the top policy of `sampler`."""
        sampler.policy.set_top(self.algo.policy, self.session)

    def get_state(self) -> dict[str, Any]:
        """Return the algorithm's state, as arrays and JSON values."""
        with use_session(self.session):
            return dict(self.algo.get_state())

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`.

        Raises:
            AsaError: If the stored weights have different shapes from the policy's.
        """
        stored_shapes = [array.shape for array in state["policy"]]
        actual_shapes = [array.shape for array in self._weights.get()]
        if stored_shapes != actual_shapes:
            raise AsaError(
                f"Policy weight shapes {actual_shapes} do not match the snapshot's "
                f"{stored_shapes}. Use the same hidden_sizes and env_spec."
            )
        with use_session(self.session):
            self.algo.set_state(state)

    def close(self) -> None:
        """Close the session, if this learner owns it."""
        if self._owns_session:
            self.session.close()

    def __reduce__(self) -> tuple[Any, ...]:
        algo = copy.copy(self.algo.__getstate__()) | {"_sampler": None}
        with use_session(self.session):
            return _unpickle_learner, (type(self), type(self.algo), cloudpickle.dumps(algo))


def _unpickle_learner(
    learner_class: type[PolicyLearner], algo_class: type, pickled_state: bytes
) -> PolicyLearner:
    with use_session(make_session()):
        algo: Any = object.__new__(algo_class)
        algo.__setstate__(cloudpickle.loads(pickled_state))
        return learner_class(algo, owns_session=True)


def _resize_array(array: np.ndarray, shape: Any) -> np.ndarray:
    """Truncate or zero-pad the end of each axis of `array` to `shape`."""
    resized = np.zeros(shape, np.float32)
    overlap = tuple(slice(min(sizes)) for sizes in zip(array.shape, shape, strict=True))
    resized[overlap] = array[overlap]
    return resized
