"""Measure effect skills on held-out episodes, from starts that no top policy chose."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import sample_categories
from asa_garage.policies.effects import EffectDetector
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.report.skill_descriptions import format_count
from asa_garage.report.skill_invocations import Invocation, record_invocations
from asa_garage.skills.effect_policy import EffectPolicy
from asa_garage.skills.skill import Skill

_RANDOM_STEPS, _STEPS_PER_SKILL = 3, 500
#: A skill enables another if this fraction of its successes end inside the other's initiation set,
#: among those that start outside it.
_MIN_ENABLING_FRACTION, _MIN_ENABLING_COUNT = 0.5, 3


@dataclass(eq=False)
class _CoverageActor:
    """Samples a skill that may start, favoring those that have run least. The last always may."""

    skills: Sequence[Skill]

    def __post_init__(self) -> None:
        self._counts = np.zeros(len(self.skills))

    def begin(self, count: int) -> None:
        pass

    def act(
        self,
        lanes: np.ndarray,
        observations: np.ndarray,
        keys: np.ndarray,
        action_masks: np.ndarray | None = None,
    ) -> np.ndarray:
        may_start = np.transpose([skill.initiation.contains(observations) for skill in self.skills])
        logits = np.where(may_start, -np.log1p(self._counts), -np.inf).astype(np.float32, order="C")
        actions = sample_categories(logits, keys, False)
        np.add.at(self._counts, actions[:, 0].astype(int), 1)
        return actions


def record_effect_invocations(
    skills: Sequence[Skill], env: BatchEnv, objective: Objective
) -> list[Invocation]:
    """Run evaluation episodes that mix a few random actions with any of `skills` that may start."""
    skills = [*skills, Skill.random("random actions", _RANDOM_STEPS)]
    skill_env = SkillEnv(env, skills, objective)
    policy = Policy(_CoverageActor(skills), Normalizer.identity(env.observation_size))
    agent = Agent(skill_env, policy, skill_env.skill_names, 1.0)
    return record_invocations(agent, _STEPS_PER_SKILL * len(skills))


def select_successes(
    skill: Skill[EffectPolicy], invocations: Sequence[Invocation], env: BatchEnv
) -> list[Invocation]:
    """Return the `invocations` of `skill` that ended with its effect."""
    detector = EffectDetector([skill.policy.effect], spaces.flatdim(env.action_space))
    return [
        call
        for call in invocations
        if call.skill_name == skill.name
        and detector.detect(
            (call.end_observation - call.penultimate_observation)[None, detector.features],
            call.actions[-1].astype(int),
        ).item()
    ]


def describe_success(success_count: int, start_count: int) -> str:
    """Return the card's `Success` row."""
    if not start_count:
        return "not measured: no held-out episode reached its initiation set"
    starts = format_count(start_count, "held-out start")
    return f"{success_count / start_count:.0%} of {starts} in its initiation set"


def find_enabling_skills(skill: Skill, successes: Sequence[Invocation]) -> list[str]:
    """Return the names of the skills whose `successes` usually bring `skill` within reach."""
    if not successes:
        return []
    could_start, can_start = (
        skill.initiation.contains(np.array(observations))
        for observations in zip(
            *((call.start_observation, call.end_observation) for call in successes), strict=True
        )
    )
    names = np.array([call.skill_name for call in successes])
    totals = Counter(names[~could_start].tolist())
    return [
        name
        for name, count in Counter(names[~could_start & can_start].tolist()).most_common()
        if name != skill.name
        and count >= max(_MIN_ENABLING_COUNT, _MIN_ENABLING_FRACTION * totals[name])
    ]
