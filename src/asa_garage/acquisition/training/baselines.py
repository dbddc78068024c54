"""Skill trainers of the baseline methods, which learn nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.training.context import SkillResult, SkillTrainingContext
from asa_garage.acquisition.training.rollouts import CheckpointedRollouts
from asa_garage.acquisition.training.validation import make_skill_executor
from asa_garage.skills.skill import Skill

#: Limits on the measurement of a predefined skill's success rate.
_MAX_EPISODES, _MAX_OCCURRENCES = 24, 24


class MacroTrainer:
    """The `macro` baseline."""

    def train(self, context: SkillTrainingContext, shortlist: Sequence[Candidate]) -> SkillResult:
        """Return the best candidate's sequence itself, as one skill."""
        candidate = shortlist[0]
        return SkillResult(
            candidate, context.make_macro(candidate), None, "it replays the sequence"
        )


@dataclass(frozen=True)
class PredefinedSkillTrainer:
    """The `ideal` and `bad` baselines: `skill` is tried on the first `max_candidates`."""

    skill: Skill
    max_candidates: int = 20

    def train(self, context: SkillTrainingContext, shortlist: Sequence[Candidate]) -> SkillResult:
        """Return `skill`, for the candidate whose end region it reaches most often.

        Raises:
            RestoreError: If the environment cannot restore states.
        """
        context.env.verify_restore()
        rollouts = context.collect_rollouts(min(context.batch_episodes, _MAX_EPISODES))
        rates = [
            self._measure_success_rate(context, rollouts, candidate)
            for candidate in shortlist[: self.max_candidates]
        ]
        best = int(np.argmax(np.round(rates, 1)))
        note = f"it is predefined, and reaches the sequence's end {rates[best]:.0%} of the time"
        return SkillResult(shortlist[best], self.skill, rates[best], note)

    def _measure_success_rate(
        self, context: SkillTrainingContext, rollouts: CheckpointedRollouts, candidate: Candidate
    ) -> float:
        occurrences = rollouts.find_occurrences(candidate.sequence)[:_MAX_OCCURRENCES]
        if not len(occurrences):
            return 0.0
        recordings = context.record_sequence(candidate, occurrences)
        validator = context.make_validator(rollouts, occurrences, recordings)
        executor = make_skill_executor(self.skill, context.rng)
        succeeded, _ = validator.validate(occurrences, executor, context.rng)
        return float(succeeded.mean())
