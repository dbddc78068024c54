"""The acceptance test: paired complete episodes with and without a change, with no learning.

A skill that reproduces its sequence's effect can still fail in use: it ends in a slightly
different state, and its next use starts from there. Only complete episodes measure that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.rollout import Collector, collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.streams import split_keys
from asa_garage.policies.actors import Actor
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill

#: The standard errors by which a mean difference must exceed zero, here and in probation.
SIGNIFICANCE_THRESHOLD = 2
#: Maps the top policy's normalized inputs (N, D) and skill indices (N,) to the probability (N,)
#: that a new skill replaces each decision.
SubstitutionRule = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class SkillSubstitution:
    """A `SubstitutionRule` that replaces any of `skill_indices` with a fixed `probability`."""

    skill_indices: Sequence[int]
    probability: float = 1.0

    def __call__(self, inputs: np.ndarray, selected_indices: np.ndarray) -> np.ndarray:
        return self.probability * np.isin(selected_indices, self.skill_indices)


@dataclass(frozen=True, eq=False)
class SubstitutingActor:
    """Wraps `actor`, and replaces its decisions by `new_skill_index` as `rule` prescribes."""

    actor: Actor
    rule: SubstitutionRule
    new_skill_index: int

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        self.actor.begin(count)

    def act(self, lanes: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return skill indices of shape (N, 1), for normalized `observations` of shape (N, D)."""
        actions = self.actor.act(lanes, observations, keys)
        probabilities = self.rule(observations, actions[:, 0].astype(np.int64))
        is_replaced = split_keys(keys, self.new_skill_index) / 2**63 < probabilities
        actions[is_replaced] = self.new_skill_index
        return actions


def make_substituting_policy(
    policy: Policy, rule: SubstitutionRule, new_skill_index: int
) -> Policy:
    """Return `policy` with its decisions replaced by `new_skill_index` as `rule` prescribes."""
    return Policy(SubstitutingActor(policy.actor, rule, new_skill_index), policy.normalizer)


def collect_with_skill(
    skill: Skill,
    rule: SubstitutionRule,
    env: SkillEnv,
    policy: Policy,
    keys: np.ndarray,
    collector: Collector = collect,
) -> TransitionBatch:
    """Collect episodes in which a new skill replaces some of the top policy's decisions.

    Args:
        skill: The new skill, which gets the index `len(env.skills)`.
        rule: Which decisions it replaces.
        env: The environment with the current skills. Its skills are not changed.
        policy: The top policy over the current skills.
        keys: One random key for each episode, shape (E,).
        collector: Runs the episodes.

    Returns:
        E complete episodes.
    """
    extended_env = env.with_skills([*env.skills, skill])
    return collector(extended_env, make_substituting_policy(policy, rule, len(env.skills)), keys)


@dataclass(frozen=True)
class Comparison:
    """Statistics of paired episodes. A pair shares its key, so start-state variance cancels.

    Attributes:
        episode_count: The number of pairs.
        mean_difference: The mean objective of the treatment minus that of the control.
        standard_error: The standard error of `mean_difference`.
        mean_returns: The mean undiscounted return of the treatment, then of the control.
        mean_steps: The mean episode length in primitive steps, in the same order.
        truncated_at: The primitive steps at which the test truncated episodes, if it did so
            before the task's limit.
    """

    episode_count: int
    mean_difference: float
    standard_error: float
    mean_returns: tuple[float, float]
    mean_steps: tuple[float, float]
    truncated_at: int | None = None

    @classmethod
    def from_episodes(cls, treatment: TransitionBatch, control: TransitionBatch) -> "Comparison":
        """Compare two batches that were collected with the same episode keys, in the same order."""
        differences = compute_paired_differences(
            treatment.compute_objective_returns(), control.compute_objective_returns()
        )
        count = len(differences)
        return cls(
            count,
            float(differences.mean()),
            compute_standard_error(differences),
            (float(treatment.rewards.sum() / count), float(control.rewards.sum() / count)),
            (float(treatment.durations.sum() / count), float(control.durations.sum() / count)),
        )

    @property
    def is_significant(self) -> bool:
        """Whether the treatment is better by more than `SIGNIFICANCE_THRESHOLD` standard errors."""
        return self.mean_difference > SIGNIFICANCE_THRESHOLD * self.standard_error

    def to_record(self) -> dict[str, Any]:
        """Return the `comparison` entry of an event or of a skill file's `origin`."""
        return {
            "episodes": self.episode_count,
            "gain": self.mean_difference,
            "error": self.standard_error,
            "returns": list(self.mean_returns),
            "steps": list(self.mean_steps),
        } | ({"truncated_at": self.truncated_at} if self.truncated_at else {})

    def __str__(self) -> str:
        returns, steps = self.mean_returns, self.mean_steps
        limit = f", truncated at {self.truncated_at:,} steps," if self.truncated_at else ""
        return (
            f"over {self.episode_count} paired episodes{limit} the return is {returns[0]:.4g} in "
            f"{steps[0]:.1f} steps with it, and {returns[1]:.4g} in {steps[1]:.1f} without "
            f"(objective {self.mean_difference:+.3g}, standard error {self.standard_error:.2g})"
        )


@dataclass(frozen=True)
class AcceptanceResult:
    """The measurement of an acceptance test, and whether the change passed."""

    comparison: Comparison
    accepted: bool


def compute_paired_differences(treatment: np.ndarray, control: np.ndarray | float) -> np.ndarray:
    """Return `treatment - control`, with 0 where they differ only by rounding.

    Equal returns can differ in their last bits if they were summed in another order.
    """
    return np.where(np.isclose(treatment, control, rtol=1e-9, atol=0), 0.0, treatment - control)


def compute_standard_error(values: np.ndarray) -> float:
    """Return the standard error of the mean of `values`, or 0 if they differ only by rounding."""
    if np.allclose(values, values[:1], rtol=1e-9, atol=0):
        return 0.0
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))
