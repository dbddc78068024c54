"""Decide whether to keep new skills, by comparison with a control branch trained without them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from asa_garage.acquisition.acceptance import (
    SIGNIFICANCE_THRESHOLD,
    Comparison,
    compute_paired_differences,
    compute_standard_error,
)

_MIN_ITERATIONS = 4


@dataclass(frozen=True)
class ProbationResult:
    """Whether to keep the skills on probation."""

    keep: bool
    #: The evidence, as a clause with no full stop.
    reason: str


class Probation(Protocol):
    """The part of ASA that keeps or removes skills after they have been added."""

    @property
    def iterations(self) -> int:
        """The maximum number of iterations for which both branches train."""

    def judge(
        self, treatment: Sequence[np.ndarray], control: Sequence[np.ndarray], usage: float, /
    ) -> ProbationResult:
        """Return whether to keep the new skills.

        Args:
            treatment: For each iteration with the skills, its episodes' objective returns.
            control: The same for the control branch, which draws the same episode keys.
            usage: The skills' fraction of the last batch's decisions.
        """


@dataclass(frozen=True)
class ControlBranchTest:
    """Keeps skills that make at least `min_usage` of decisions, and improve the objective.

    The improvement must exceed two standard errors over the second half of the iterations.
    """

    iterations: int
    min_usage: float = 0.02

    def judge(
        self, treatment: Sequence[np.ndarray], control: Sequence[np.ndarray], usage: float
    ) -> ProbationResult:
        """Return whether to keep the new skills. The arguments are those of `Probation.judge`."""
        # Both branches draw the same episode keys, so pairing removes the start states' variance.
        pairs = list(zip(treatment, control, strict=True))[len(treatment) // 2 :]
        with_skill = np.concatenate([treated[: len(untreated)] for treated, untreated in pairs])
        without = np.concatenate([untreated[: len(treated)] for treated, untreated in pairs])
        differences = compute_paired_differences(with_skill, without)
        error = compute_standard_error(differences)
        if 2 * len(differences) < sum(len(treated) for treated, _ in pairs):
            # Few of the control's long episodes fit in a batch, so pairing would discard most data.
            with_skill = np.concatenate([treated for treated, _ in pairs])
            differences = compute_paired_differences(with_skill, float(without.mean()))
            error = float(
                np.hypot(compute_standard_error(with_skill), compute_standard_error(without))
            )
        reason = (
            f"the objective is {with_skill.mean():.4g} with it and {without.mean():.4g} without "
            f"(standard error {error:.2g}), and it makes {usage:.0%} of decisions"
        )
        is_significant = differences.mean() > SIGNIFICANCE_THRESHOLD * error
        return ProbationResult(bool(is_significant and usage >= self.min_usage), reason)


def compute_probation_length(max_iterations: int, comparison: Comparison | None) -> int:
    """Return the iterations of a probation, which strong evidence shortens to save steps.

    Args:
        max_iterations: The length if `comparison` is None or not significant.
        comparison: The result of the acceptance test.
    """
    if comparison is None or not comparison.is_significant:
        return max_iterations
    ratio = SIGNIFICANCE_THRESHOLD * comparison.standard_error / comparison.mean_difference
    return min(max_iterations, max(_MIN_ITERATIONS, round(2 * max_iterations * ratio**2)))


@dataclass(frozen=True)
class ProbationState:
    """A probation in progress: the completed control branch, and the returns so far."""

    #: Each iteration's episode returns without the new skills, and so far with them.
    control_returns: list[np.ndarray]
    treatment_returns: list[np.ndarray]
    #: The learner at the end of the control branch, which is restored if the skills are removed.
    control_learner_state: dict[str, Any]
    #: The primitive steps of the attempt and of the control branch.
    primitive_steps: int
    #: The number of skills on probation, which are the last ones of the environment.
    skill_count: int

    @property
    def is_complete(self) -> bool:
        """Whether the skills have had as many iterations as the control branch."""
        return len(self.treatment_returns) >= len(self.control_returns)

    def add_returns(self, returns: np.ndarray) -> Self:
        """Return a copy with the episode returns of one more iteration with the skills."""
        return replace(self, treatment_returns=[*self.treatment_returns, returns])

    def get_state(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {
            "control_returns": self.control_returns,
            "treatment_returns": self.treatment_returns,
            "control_learner_state": self.control_learner_state,
            "primitive_steps": self.primitive_steps,
            "skill_count": self.skill_count,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the probation that `get_state` stored."""
        return cls(
            control_returns=state["control_returns"],
            treatment_returns=state["treatment_returns"],
            control_learner_state=state["control_learner_state"],
            primitive_steps=state["primitive_steps"],
            skill_count=state["skill_count"],
        )
