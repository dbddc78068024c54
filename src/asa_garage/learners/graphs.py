"""TensorFlow sessions, and access to the weights of garage policies."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import akro
import numpy as np
import tensorflow as tf
from garage import EnvSpec
from garage.tf.policies import CategoricalMLPPolicy, GaussianMLPPolicy

from asa_garage.hierarchy.encoder_policy import EncoderPolicy
from asa_garage.numerics.network import make_glorot_network, unpack_network

# garage builds its layers through an API that emits a deprecation warning on every call.
warnings.filterwarnings("ignore", message="`tf.layers")
tf.get_logger().setLevel("ERROR")


def make_session() -> Any:
    """Return a session with a new graph.

    It runs on one CPU thread, which is deterministic, and fastest for small networks.
    """
    config = tf.compat.v1.ConfigProto(
        device_count={"GPU": 0}, intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1
    )
    # Optimizing these small graphs takes longer than it saves.
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return tf.compat.v1.Session(graph=tf.Graph(), config=config)


@contextlib.contextmanager
def use_session(session: Any) -> Iterator[None]:
    """Make `session` and its graph the defaults within the context, without closing it on exit."""
    with session.graph.as_default(), session.as_default():
        yield


class ModelWeights:
    """Reads or writes all variables of a garage `model` in one call to the default session."""

    def __init__(self, model: Any) -> None:
        self.variables = model.get_params()
        session = tf.compat.v1.get_default_session()
        setters = [variable.initializer for variable in self.variables]
        self._get = session.make_callable(self.variables)
        self._set = session.make_callable(tf.group(setters), [op.inputs[1] for op in setters])
        sizes = [variable.shape.num_elements() for variable in self.variables]
        self._end_offsets = np.cumsum(sizes)

    def get(self) -> list[np.ndarray]:
        """Return a copy of each variable's value, in the order of `variables`."""
        return [np.array(value) for value in self._get()]

    def set(self, values: Sequence[np.ndarray]) -> None:
        """Assign one array to each variable, in the order of `variables`."""
        # Copy, because TensorFlow may retain the buffer that it is fed.
        self._set(*(np.array(value, np.float32) for value in values))

    def get_flat(self) -> np.ndarray:
        """Return all weights concatenated into one vector."""
        return np.concatenate([value.ravel() for value in self._get()])

    def set_flat(self, flat_weights: np.ndarray) -> None:
        """Assign all weights from a vector in the layout of `get_flat`."""
        chunks = zip(np.split(flat_weights, self._end_offsets[:-1]), self.variables, strict=True)
        self.set([chunk.reshape(variable.shape) for chunk, variable in chunks])


class EncoderWeights:
    """The accessors of `ModelWeights`, for an `EncoderPolicy`, whose weights are arrays."""

    def __init__(self, policy: EncoderPolicy) -> None:
        self.get, self.set = policy.get_weights, policy.set_weights
        self.get_flat, self.set_flat = policy.get_param_values, policy.set_param_values


def make_weight_accessor(policy: Any) -> Any:
    """Return the `EncoderWeights` or `ModelWeights` of `policy`."""
    return EncoderWeights(policy) if isinstance(policy, EncoderPolicy) else ModelWeights(policy)


def flatten_tensors(tensors: Sequence[Any]) -> Any:
    """Concatenate `tensors` into one rank-1 tensor."""
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)


def make_mlp_policy(spec: EnvSpec, hidden_sizes: Sequence[int], rng: np.random.Generator) -> Any:
    """Build a garage MLP policy in the default session, with outputs near zero.

    Args:
        spec: A discrete action space gives a categorical policy, and any other a Gaussian one.
        hidden_sizes: The hidden layer sizes.
        rng: Draws the initial weights.
    """
    is_discrete = isinstance(spec.action_space, akro.Discrete)
    policy_class = CategoricalMLPPolicy if is_discrete else GaussianMLPPolicy
    policy = policy_class(spec, hidden_sizes=hidden_sizes)
    sizes = [int(spec.observation_space.flat_dim), *hidden_sizes, int(spec.action_space.flat_dim)]
    weights = unpack_network(make_glorot_network(sizes, rng))
    weights[-2] *= 0.1
    ModelWeights(policy).set(weights if is_discrete else [*weights, np.zeros(sizes[-1])])
    return policy


def get_constructor_arguments(model: Any) -> dict[str, Any]:
    """Return the keyword arguments of a garage `model`, which stores each as `_<name>`."""
    names = inspect.signature(type(model)).parameters
    return {name: getattr(model, f"_{name}") for name in names if hasattr(model, f"_{name}")}
