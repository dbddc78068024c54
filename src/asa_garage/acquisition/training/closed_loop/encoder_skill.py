"""Closed-loop skills with the top policy's encoders and memory, for discrete actions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from garage import EnvSpec
from gymnasium import spaces

from asa_garage.acquisition.training.context import SkillTrainingContext
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.encoder_policy import EncoderPolicy
from asa_garage.hierarchy.garage_batches import make_env_spec
from asa_garage.learners.encoder_learner import EncoderLearner
from asa_garage.learners.graphs import make_session, use_session
from asa_garage.learners.settings import TRPOSettings
from asa_garage.learners.trpo.trpo import TRPO
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.encoder_network import EncoderNetwork
from asa_garage.policies.policy import Policy
from asa_garage.skills.agent_policy import AgentPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import Termination

#: The probability that cloning spreads over all actions, so that TRPO can still explore.
_LABEL_SMOOTHING = 0.1


def can_share_encoders(context: SkillTrainingContext) -> bool:
    """Return whether the top policy has encoders or memory, and primitive actions are discrete."""
    is_discrete = isinstance(context.env.env.action_space, spaces.Discrete)
    return is_discrete and isinstance(context.actor.actor, EncoderActor)


def clone_encoder_skill(
    context: SkillTrainingContext,
    steps: TransitionBatch,
    max_steps: int,
    hidden_sizes: Sequence[int],
) -> Skill:
    """Return a skill of up to `max_steps` steps that imitates the primitive `steps`.

    Its encoders start from the top policy's weights. Its memory is empty at the start of each use.
    """
    top_actor, action_count = context.actor.actor, spaces.flatdim(context.env.env.action_space)
    assert isinstance(top_actor, EncoderActor)
    architecture = replace(top_actor.network.architecture, hidden_sizes=tuple(hidden_sizes))
    weights = architecture.make_weights(action_count, context.rng)
    top_weights = top_actor.network.weights
    weights |= {name: top_weights[name] for name in weights if name.startswith(("text", "image"))}
    network = EncoderNetwork(architecture, weights, memory_period=max_steps)
    learner = _make_learner(context, network, TRPOSettings())
    try:
        batch = steps.normalize(context.actor.normalizer)
        one_hot = np.eye(action_count)[batch.skill_indices]
        targets = (1 - _LABEL_SMOOTHING) * one_hot + _LABEL_SMOOTHING / action_count
        learner.fit_preferences(batch, targets)
        network = learner.algo.policy.network
    finally:
        learner.close()
    policy = Policy(EncoderActor(network), context.actor.normalizer)
    agent_policy: AgentPolicy[Skill] = AgentPolicy(
        policy, (), context.env.observation_size, max_steps
    )
    return Skill(context.name, agent_policy, Termination(max_steps))


def make_encoder_skill_learner(
    context: SkillTrainingContext, skill: Skill, settings: TRPOSettings
) -> EncoderLearner:
    """Return TRPO for the network of `skill`, a result of `clone_encoder_skill`."""
    return _make_learner(context, skill.policy.policy.actor.network, settings)


def replace_encoder_network(
    skill: Skill, network: EncoderNetwork, inverse_temperature: float
) -> Skill:
    """Return `skill` with `network`, whose logits are multiplied by `inverse_temperature`."""
    weights = {
        name: array * inverse_temperature if name.startswith("output") else array
        for name, array in network.weights.items()
    }
    actor = EncoderActor(EncoderNetwork(network.architecture, weights))
    return skill.replace_policy(policy=replace(skill.policy.policy, actor=actor))


def _make_learner(
    context: SkillTrainingContext, network: EncoderNetwork, settings: TRPOSettings
) -> EncoderLearner:
    env, seed = context.env, int(context.rng.integers(2**31))
    spec = make_env_spec(env.env, context.actor.normalizer)
    assert env.max_steps is not None
    max_length = min(env.primitive_limit, env.max_steps * network.memory_period)
    spec = EnvSpec(spec.observation_space, spec.action_space, max_length)
    with use_session(make_session()):
        algo = TRPO(spec, EncoderPolicy.from_network(spec, network), seed=seed, settings=settings)
        return EncoderLearner(algo, owns_session=True)
