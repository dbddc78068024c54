"""Run garage's TensorFlow policies: from their weights if they are MLPs, or else in a session."""

from typing import Any

import numpy as np

from asa_garage.numerics.network import pack_network, sample_categories
from asa_garage.numerics.streams import sample_normal

#: The attributes in which a recurrent policy keeps its state, with a row for each episode.
_RECURRENT_STATE_NAMES = ("_prev_actions", "_prev_hiddens", "_prev_cells")


def is_plain_mlp(policy: Any) -> bool:
    """Return whether the garage `policy` computes exactly what `numerics.network` does."""
    import tensorflow as tf
    from garage.tf.policies import CategoricalMLPPolicy, GaussianMLPPolicy

    if type(policy) is CategoricalMLPPolicy:
        has_default_head = policy._output_nonlinearity is tf.nn.softmax
    elif type(policy) is GaussianMLPPolicy:
        has_default_head = (
            policy._output_nonlinearity is None
            and policy._learn_std
            and not (policy._adaptive_std or policy._std_share_network or policy._max_std)
            and policy._std_parameterization == "exp"
        )
    else:
        return False
    uses_tanh = policy._hidden_nonlinearity is tf.nn.tanh
    return has_default_head and uses_tanh and not policy._layer_normalization


def is_recurrent(policy: Any) -> bool:
    """Return whether the garage `policy` has a hidden state."""
    return hasattr(policy, "_prev_hiddens")


def extract_network(policy: Any) -> np.ndarray:
    """Return a plain MLP policy's packed weights. Its session must be the default one."""
    return pack_network(policy.flat_to_params(policy.get_param_values()))


def get_initial_state(policy: Any, session: Any, count: int) -> dict[str, np.ndarray]:
    """Return the state of `count` new episodes, which is empty unless `policy` is recurrent."""
    if is_recurrent(policy):
        with session.as_default():
            policy.reset(np.ones(count, bool))
    attributes = vars(policy)
    return {name: attributes[name].copy() for name in _RECURRENT_STATE_NAMES if name in attributes}


def query_policy(
    policy: Any,
    session: Any,
    greedy: bool,
    observations: Any,
    state: dict[str, np.ndarray] | None,
    keys: np.ndarray,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sample a garage policy's distribution with keyed randomness.

    Args:
        policy: The garage policy.
        session: Its TensorFlow session.
        greedy: Whether to take the mode instead of a sample.
        observations: N observations as the policy takes them.
        state: The recurrent state, or None at the start of N episodes.
        keys: A random key for each row, shape (N,).

    Returns:
        The N actions, and the recurrent state after them.
    """
    state = get_initial_state(policy, session, len(keys)) if state is None else state
    vars(policy).update(state)
    actions, info = policy.get_actions(observations)
    if "prob" in info:
        logits = np.log(np.reshape(info["prob"], (len(keys), -1)) + np.float32(1e-30))
        actions = sample_categories(logits, keys, greedy)[:, 0].astype(np.int64)
    elif "log_std" in info:
        actions, log_std = (np.reshape(info[name], (len(keys), -1)) for name in ("mean", "log_std"))
        if not greedy:
            axes = range(actions.shape[1])
            noise = [[sample_normal(key, axis) for axis in axes] for key in keys]
            actions = actions + np.exp(log_std) * noise
    state = {name: vars(policy)[name] for name in state}
    if state:
        state["_prev_actions"] = policy.action_space.flatten_n(actions)
    return actions, state
