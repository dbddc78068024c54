"""Load the agents of the flat methods and HiPPO from their states, without importing TensorFlow."""

from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.algos.hippo.policy import HiPPOWeights
from asa_garage.algos.hippo.settings import HiPPOSettings
from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.learners.value.learner import load_value_actor
from asa_garage.learners.value.normalizer_fitting import load_normalizer
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.numerics.network import pack_network
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.latent_actor import LatentActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy


def load_flat_agent(
    state: dict[str, Any], env: BatchEnv, objective: Objective, greedy: bool
) -> Agent:
    """Return the agent of a stored `Flat` method.

    Args:
        state: The result of `Flat.get_state`.
        env: The task's environment, with primitive actions.
        objective: The episode limit and the discount for evaluation.
        greedy: Whether to take the most likely action.

    Raises:
        ValueError: If the stored weights do not match the spaces of `env`.
    """
    normalizer = Normalizer.from_state(state["normalizer"], env.observation_size)
    action_scale = ActionScale.from_table(state["action_scale"])
    if architecture := state["learner"].get("architecture"):
        encoder_actor = EncoderActor.from_weights(architecture, state["learner"]["policy"], greedy)
        return _make_checked_agent(env, Policy(encoder_actor, normalizer, action_scale), objective)
    network = pack_network(state["learner"]["policy"])
    actor = LatentActor.from_flat_policy(network, _is_continuous(env), greedy)
    return _make_checked_agent(env, Policy(actor, normalizer, action_scale), objective)


def load_hippo_agent(
    state: dict[str, Any],
    env: BatchEnv,
    objective: Objective,
    settings: HiPPOSettings,
    greedy: bool,
) -> Agent:
    """Return the agent of a stored `HiPPO` method.

    Args:
        state: The result of `HiPPO.get_state`.
        env: The task's environment, with primitive actions.
        objective: The episode limit and the discount for evaluation.
        settings: The settings that the method was trained with.
        greedy: Whether to take the most likely latent and action.

    Raises:
        ValueError: If the stored weights do not match `settings` or the spaces of `env`.
    """
    normalizer = Normalizer.from_state(state["normalizer"], env.observation_size)
    action_scale = ActionScale.from_table(state["action_scale"])
    sizes = normalizer.output_size, spaces.flatdim(env.action_space)
    gaussian = _is_continuous(env)
    template = HiPPOWeights.initialize(*sizes, gaussian, settings, np.random.default_rng(0))
    weights = template.unflatten(state["optimizer"]["network"])
    actor = weights.make_actor(settings, gaussian, greedy)
    return _make_checked_agent(env, Policy(actor, normalizer, action_scale), objective)


def load_value_agent(
    state: dict[str, Any],
    env: BatchEnv,
    objective: Objective,
    settings: ValueSettings,
    radial: bool,
    greedy: bool,
) -> Agent:
    """Return the agent of a stored `FlatValueLearning` method.

    Args:
        state: The result of `FlatValueLearning.get_state`.
        env: The task's environment, with primitive actions.
        objective: The episode limit and the discount for evaluation.
        settings: The settings that the method was trained with.
        radial: True for advantage learning, and False for double DQN.
        greedy: Whether to disable exploration.

    Raises:
        ValueError: If the stored weights do not match the spaces of `env`.
    """
    normalizer = load_normalizer(state["normalizer"], env.observation_space)
    actor = load_value_actor(state["learner"], settings, radial, greedy)
    return _make_checked_agent(env, Policy(actor, normalizer), objective)


def _is_continuous(env: BatchEnv) -> bool:
    return not isinstance(env.action_space, spaces.Discrete)


def _make_checked_agent(env: BatchEnv, policy: Policy, objective: Objective) -> Agent:
    policy.check_sizes(env.observation_size, spaces.flatdim(env.action_space), _is_continuous(env))
    return Agent(PrimitiveEnv(env, objective), policy, (), objective.decision_discount)
