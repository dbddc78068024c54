"""Adapt other libraries' policies to `SkillPolicy`, importing only the library that is in use."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv
from asa_garage.policies.garage_policies import extract_network, is_plain_mlp, query_policy
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.batched_policy import BatchedPolicy, QueryResult
from asa_garage.skills.controller import Controller
from asa_garage.skills.heads import make_head
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.policy import SkillPolicy
from asa_garage.skills.policy_inputs import check_policy_space, observe_flat, stack_observations
from asa_garage.skills.policy_outputs import convert_to_actions
from asa_garage.skills.sb3_models import ModelInterface, query_model
from asa_garage.skills.scripted_policies import ScriptedPolicy
from asa_garage.skills.termination import Termination


def adapt_policy(policy: Any, greedy: bool) -> SkillPolicy:
    """Return a `SkillPolicy` that acts as `policy` does.

    Args:
        policy: A garage policy, a Stable-Baselines3 model, a PyTorch module or a batched function.
        greedy: Take the mode of each action distribution instead of sampling.

    Raises:
        AsaError: If `policy` is none of those, or is a model whose observations are unknown.
    """
    modules = [cls.__module__ for cls in type(policy).__mro__]
    if any(module.startswith("garage.tf") for module in modules):
        return _adapt_garage_policy(policy, greedy)
    if hasattr(policy, "skill_names") and hasattr(policy, "policy"):
        raise AsaError("policy is an asa-garage agent. Make it a skill with `run.as_skill(name)`.")
    is_module = "torch.nn.modules.module" in modules
    is_from_garage = any(module.startswith("garage.") for module in modules)
    if hasattr(policy, "get_action") and (is_from_garage or not is_module):
        return ScriptedPolicy(lambda observation: _call_get_action(policy, greedy, observation))
    if hasattr(policy, "predict"):
        interface = ModelInterface.from_model(policy)
        model_query = partial(query_model, policy, greedy, interface=interface)
        return BatchedPolicy(model_query, check_env=interface.check_env)
    if not callable(policy):
        raise AsaError(
            f"A {type(policy).__name__} is not a policy. Pass a garage policy, a "
            "Stable-Baselines3 model, a PyTorch module, or a function of a batch of observations."
        )
    stateful = _takes_state(policy.forward if is_module else policy)
    query = _query_module if is_module else _query_function
    return BatchedPolicy(partial(query, policy, stateful, greedy))


def _adapt_garage_policy(policy: Any, greedy: bool) -> SkillPolicy:
    """Copy a plain MLP's weights. Query any other policy through the default session."""
    import tensorflow as tf

    if not is_plain_mlp(policy):
        session = tf.compat.v1.get_default_session()
        # Only the task's fingerprint reads `weights`. It has no session to read the variables in.
        query = partial(_query_garage, policy, session, greedy, weights=policy.get_param_values())
        return BatchedPolicy(query, True, partial(_check_action_space, policy.action_space))
    action_count = getattr(policy.action_space, "n", None)
    head = make_head(None if action_count is None else np.arange(action_count)[:, None])
    normalizer = Normalizer(np.zeros(policy.input_dim), np.ones(policy.input_dim))
    return _GarageMLP(
        extract_network(policy), normalizer, head, greedy=greedy, action_space=policy.action_space
    )


@dataclass(frozen=True, eq=False)
class _GarageMLP(NeuralPolicy):
    """A copy of a garage MLP that was trained on `action_space`, and on unshifted observations."""

    action_space: Any = None

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        controllers = super().bind(name, env, termination)
        _check_action_space(self.action_space, name, env)
        if (origin := env.observation_origin) is None:
            return controllers
        normalizer = Normalizer(-origin, np.ones(len(origin)))
        return NeuralPolicy.bind(replace(self, normalizer=normalizer), name, env, termination)


def _check_action_space(action_space: Any, name: str, env: BatchEnv) -> None:
    check_policy_space(name, "action", action_space, env.action_space)


def _takes_state(function: Callable[..., Any]) -> bool:
    """Return True if the second positional parameter is required, or is `state` or `hidden`."""
    return any(
        parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and (parameter.default is parameter.empty or parameter.name in ("state", "hidden"))
        for parameter in list(inspect.signature(function).parameters.values())[1:2]
    )


def _call_get_action(policy: Any, greedy: bool, observation: Any) -> Any:
    """Call garage's `get_action`, whose second result describes the action distribution."""
    action, *rest = policy.get_action(observation)
    info = rest[0] if rest and isinstance(rest[0], dict) else {}
    if greedy and "prob" in info:
        return np.argmax(info["prob"])
    return info.get("mean", action) if greedy else action


def _query_garage(
    policy: Any,
    session: Any,
    greedy: bool,
    env: BatchEnv,
    lanes: np.ndarray,
    state: Any,
    keys: Any,
    *,
    weights: np.ndarray,
) -> QueryResult:
    observations = observe_flat(env, lanes).reshape(len(lanes), *env.observation_shape)
    attributes = vars(policy).copy()
    # `reset` writes into the user's recurrent state, so the policy gets a copy.
    vars(policy).update(
        (name, value.copy()) for name, value in attributes.items() if isinstance(value, np.ndarray)
    )
    try:
        actions, state = query_policy(policy, session, greedy, observations, state, keys)
    finally:
        vars(policy).update(attributes)
    return list(actions), state or None


def _query_module(
    module: Any, stateful: bool, greedy: bool, env: BatchEnv, lanes: Any, state: Any, keys: Any
) -> QueryResult:
    torch = sys.modules["torch"]
    weights = next((each for each in module.parameters() if each.is_floating_point()), None)
    is_double = weights is not None and weights.dtype == torch.float64
    observations = observe_flat(env, lanes, np.float64 if is_double else np.float32)
    inputs = torch.from_numpy(observations.reshape(len(lanes), *env.observation_shape))
    if weights is not None:
        inputs = inputs.to(weights)
    with torch.no_grad():
        outputs, state = module(inputs, state) if stateful else (module(inputs), None)
        return convert_to_actions(outputs, env, lanes, keys, greedy), state


def _query_function(
    function: Any, stateful: bool, greedy: bool, env: BatchEnv, lanes: Any, state: Any, keys: Any
) -> QueryResult:
    observations = stack_observations(env.observe_native(lanes))
    outputs, state = function(observations, state) if stateful else (function(observations), None)
    return convert_to_actions(outputs, env, lanes, keys, greedy), state
