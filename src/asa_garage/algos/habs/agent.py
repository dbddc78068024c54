"""Build the parts of a HABS agent, and load one from a state, without importing TensorFlow."""

from dataclasses import replace
from typing import Any

import numpy as np

from asa_garage.algos.habs.abstraction import Abstraction
from asa_garage.algos.habs.construction import ConstructedAbstraction
from asa_garage.algos.habs.settings import HABSSettings
from asa_garage.algos.habs.variants import Variant
from asa_garage.algos.habs.views import ObservationLayout, make_top_view
from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.learners.value.learner import load_value_actor
from asa_garage.learners.value.normalizer_fitting import UNKNOWN_SCALE, load_normalizer
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.heads import ActionValueHead
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import Termination


def should_construct_states(settings: HABSSettings) -> bool:
    """Return True if abstract states are constructed in training, instead of read from `boxes`."""
    return settings.construct_states or not settings.boxes


def make_abstraction(settings: HABSSettings, normalizer: Normalizer) -> Abstraction:
    """Return the fixed boxes of `settings`, or an empty abstraction sized by `normalizer`.

    Raises:
        AsaError: If `settings.boxes` is used and is invalid.
    """
    if not should_construct_states(settings):
        return Abstraction.from_boxes(settings.boxes, len(settings.position))
    spans = 2 * normalizer.scale[settings.position].astype(float)
    # A coordinate that has been constant so far gets the largest span of the others.
    has_span = spans < UNKNOWN_SCALE
    spans = np.where(has_span, spans, spans[has_span].max() if has_span.any() else 2.0)
    return ConstructedAbstraction(spans, settings.subpolicies, settings.construction)


def make_termination(variant: Variant, settings: HABSSettings) -> Termination:
    """Return the subpolicies' timeouts. Their frames also end them on leaving an abstract state."""
    return Termination(settings.timeout, stall_timeout=settings.patience * variant.detects_stalls)


def load_habs_agent(
    state: dict[str, Any],
    env: BatchEnv,
    objective: Objective,
    variant: Variant,
    settings: HABSSettings,
    greedy: bool = False,
) -> Agent:
    """Return the agent of a stored `HABS` method, with one skill per subpolicy.

    Args:
        state: The result of `HABS.get_state`.
        env: The task's environment, with primitive actions.
        objective: The episode limit and the discount for evaluation.
        variant: The variant that the method was trained with.
        settings: The settings that the method was trained with.
        greedy: Whether to disable exploration at both levels.

    Raises:
        AsaError: If no abstract state has been constructed yet.
        ValueError: If the stored weights do not match the spaces of `env`.
    """
    normalizer = load_normalizer(state["normalizer"], env.observation_space)
    layout = ObservationLayout(settings.position, normalizer)
    abstraction = make_abstraction(settings, normalizer)
    abstraction.set_state(state["abstraction"])
    if not len(abstraction.lows):
        raise AsaError("HABS has no abstract states yet. Train it for at least one iteration.")

    frames, termination = variant.frames(layout, abstraction), make_termination(variant, settings)
    radial = settings.learner == "advantage"
    exploring_skills, greedy_skills = [], []
    for index, learner_state in enumerate(state["subpolicy_learners"]):
        actor = load_value_actor(learner_state, settings.sub, radial, greedy=False)
        subpolicy = NeuralPolicy(actor.network, frames, ActionValueHead(radial))
        skill = Skill(f"subpolicy-{index}", subpolicy, termination)
        greedy_skills.append(skill)
        exploring_head = ActionValueHead(radial, actor.exploration)
        exploring_skills.append(skill.replace_policy(head=exploring_head))

    top_actor = load_value_actor(state["top_learner"], settings.top, radial, greedy)
    top_actor = replace(top_actor, view=make_top_view(layout, abstraction))
    # The view needs raw positions to find the abstract state, and normalizes them afterwards.
    top_policy = Policy(top_actor, Normalizer.identity(env.observation_size))
    top_policy.check_sizes(env.observation_size, len(greedy_skills), continuous=False)
    limits = {"max_steps": objective.max_steps or env.max_steps, "max_decisions": 0}
    skills = greedy_skills if greedy else exploring_skills
    skill_env = SkillEnv(env, skills, objective.model_copy(update=limits))
    return Agent(
        skill_env, top_policy, skill_env.skill_names, objective.decision_discount, greedy_skills
    )
