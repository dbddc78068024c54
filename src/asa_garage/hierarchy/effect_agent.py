"""The agent whose top policy selects among primitive actions and effect skills."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.space_labels import get_action_names, list_observation_fields
from asa_garage.policies.effect_hierarchy import (
    DECISION_COLUMN,
    OPTION_COLUMN,
    EffectHierarchyActor,
)
from asa_garage.policies.effects import Effect
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.effect_policy import EffectPolicy, ValueThreshold
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import Termination

REWARD_SKILL_NAME, EXPLORE_OPTION_NAME = "seek reward", "explore"
#: An exported skill has no top policy to select it again, so its timeout is this much longer.
_EXPORT_TIMEOUT_FACTOR = 4


@dataclass(eq=False)
class EffectAgent(Agent):
    """Acts one primitive step at a time, and reports decisions and usage by option.

    Attributes:
        option_names: The name of each option in use, by its index.
    """

    option_names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def from_actor(
        cls,
        actor: EffectHierarchyActor,
        env: BatchEnv,
        objective: Objective,
        skills: Sequence[Skill],
    ) -> "EffectAgent":
        """Return the agent of `actor` in the task's own `env`. `skills` may name its actions."""
        action_names = get_action_names(env, skills)
        effect_names = name_effects(actor.effects, env, skills)
        names = dict(enumerate([*action_names, REWARD_SKILL_NAME, *effect_names]))
        return cls(
            PrimitiveEnv(env, objective),
            make_effect_policy(actor),
            skill_names=(),
            decision_discount=objective.decision_discount,
            option_names=names | {actor.option_count - 1: EXPLORE_OPTION_NAME},
        )

    def to_decisions(self, batch: TransitionBatch) -> TransitionBatch:
        return merge_into_decisions(batch, step_discount=1.0)

    def get_option_names(self) -> dict[int, str]:
        return self.option_names


def make_effect_policy(actor: EffectHierarchyActor) -> Policy:
    """Return `actor` as a policy. Its network has an encoder of its own for raw observations."""
    return Policy(actor, Normalizer.identity(actor.network.encoder.observation_size))


def merge_into_decisions(batch: TransitionBatch, step_discount: float) -> TransitionBatch:
    """Merge the primitive steps of an `EffectHierarchyActor` into one step for each decision.

    Args:
        batch: The primitive steps, with the actor's complete action rows.
        step_discount: Discounts `batch.discounted_rewards` within a decision, and what follows it.

    Returns:
        The decisions, whose action is the option.
    """
    is_decision = batch.actions[:, DECISION_COLUMN] > 0
    starts = np.flatnonzero(is_decision)
    durations = np.diff(starts, append=len(batch))
    weights = step_discount ** (np.arange(len(batch)) - np.repeat(starts, durations))
    return TransitionBatch(
        observations=batch.observations[starts],
        actions=batch.actions[starts, OPTION_COLUMN, None],
        rewards=np.add.reduceat(batch.rewards, starts),
        durations=durations,
        discounted_rewards=np.add.reduceat(weights * batch.discounted_rewards, starts),
        discounts=step_discount**durations,
        lengths=batch.sum_by_episode(is_decision.astype(np.int64)),
        last_observations=batch.last_observations,
        terminated=batch.terminated,
        succeeded=batch.succeeded,
    )


def name_effects(effects: Sequence[Effect], env: BatchEnv, skills: Sequence[Skill]) -> list[str]:
    """Return a unique name for each effect, such as `pickup (image[3 6 0] +4)`."""
    action_names, fields = (
        get_action_names(env, skills),
        list_observation_fields(env.observation_space),
    )
    names = []
    for effect in effects:
        member = next(member for member in fields if effect.feature < member.columns.stop)
        label = member.format_label(effect.feature - member.columns.start)
        change = f"{effect.change:+d}"
        if not effect.is_categorical:
            change = "up" if effect.change > 0 else "down"
        name = f"{action_names[effect.actions[0]]} ({label} {change})"
        names.append(name.replace(",", " "))
    return names


def make_effect_skills(
    actor: EffectHierarchyActor, discount: float, env: BatchEnv, skills: Sequence[Skill]
) -> list[Skill]:
    """Return each effect's skill on its own, ready to save.

    A skill may start where its value is that of reaching its effect within `actor.timeout` steps.

    Args:
        actor: Holds the effects and their network.
        discount: The discount that the network was trained with.
        env: The task's own environment.
        skills: The task's skills, which may name its actions.
    """
    termination = Termination(_EXPORT_TIMEOUT_FACTOR * actor.timeout)
    effect_skills = []
    for index, name in enumerate(name_effects(actor.effects, env, skills)):
        network = actor.network.select_skill(1 + index)
        policy = EffectPolicy(network, actor.effects[index])
        initiation = ValueThreshold(network, discount**actor.timeout)
        effect_skills.append(Skill(name, policy, termination, initiation).made_for(env))
    return effect_skills
