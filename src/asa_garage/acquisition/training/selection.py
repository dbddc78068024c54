"""The default skill trainer: run both trainers, select the better skill, and test it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from asa_garage.acquisition.acceptance import Comparison
from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.closed_loop.trainer import ClosedLoopTrainer
from asa_garage.acquisition.training.context import (
    SkillResult,
    SkillTrainingContext,
    TrainedCandidate,
)
from asa_garage.acquisition.training.open_loop.trainer import OpenLoopTrainer
from asa_garage.core.errors import RestoreError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.streams import make_episode_keys

#: The fraction of the budget for each arm of one acceptance test round, and the most rounds.
_TEST_FRACTION, _MAX_TEST_ROUNDS = 0.06, 3
#: The fraction of the remainder that is reserved for the open-loop trainer. It also gets whatever
#: the closed-loop trainer leaves.
_OPEN_LOOP_FRACTION = 0.15
#: The open-loop trainer costs about this many episodes, however small its budget is.
_MIN_OPEN_LOOP_EPISODES = 48


@dataclass(frozen=True)
class SelectingTrainer:
    """Runs the trainers that `settings.trainer` enables: closed loop, open loop, or both."""

    settings: SkillSettings

    def train(self, context: SkillTrainingContext, shortlist: Sequence[Candidate]) -> SkillResult:
        """Return the best skill if it passes the acceptance test, or if it was requested."""
        test_episodes = context.get_episode_count(_TEST_FRACTION)
        test_steps = int(2 * test_episodes * context.episode_steps)
        trained = self._train_candidates(context.reserve_steps(test_steps), shortlist)
        with_skill = [each for each in trained if each.result.skill]
        passed_over = [candidate for each in trained for candidate in each.result.passed_over]
        failure_notes = [each.result.note for each in trained if not each.result.skill]
        if not with_skill:
            return SkillResult(shortlist[0], None, None, "; ".join(failure_notes), passed_over)
        best = max(with_skill, key=lambda each: each.mean_difference)
        result = replace(best.result, passed_over=passed_over)
        if best.mean_difference > 0 or context.requested:
            result = replace(result, comparison=run_acceptance_test(context, best, test_episodes))
        measurement = result.comparison or best.comparison or "it does not raise the objective"
        note = f"{result.note}; {measurement}"
        if context.requested or (result.comparison and result.comparison.is_significant):
            return replace(result, note=note)
        advice = "That is no clear gain. A larger --steps or skill.budget trains it for longer"
        return replace(result, skill=None, note=f"{'; '.join([note, *failure_notes])}. {advice}")

    def _train_candidates(
        self, context: SkillTrainingContext, shortlist: Sequence[Candidate]
    ) -> list[TrainedCandidate]:
        env, mode, start_step = context.env, self.settings.trainer, context.env.steps_taken
        sequences = [candidate for candidate in shortlist if not candidate.members]
        reserved_steps = 0
        if sequences and mode == "contest":
            reserved_steps = int(_OPEN_LOOP_FRACTION * context.allowance)
        trained = []
        if mode != "shortcut":
            trainer = ClosedLoopTrainer(self.settings)
            trained.append(
                trainer.train_candidate(context.reserve_steps(reserved_steps), shortlist)
            )
        min_steps = _MIN_OPEN_LOOP_EPISODES * context.episode_steps
        if (reserved_steps and context.limit - env.steps_taken >= min_steps) or mode == "shortcut":
            steps_left = max(reserved_steps, start_step + context.allowance - env.steps_taken)
            try:
                trained.append(
                    OpenLoopTrainer(self.settings).train_candidate(
                        replace(context, allowance=steps_left), sequences or shortlist
                    )
                )
            except RestoreError as error:
                note = f"no short cut was searched for. {str(error).rstrip('.')}"
                trained.append(TrainedCandidate(SkillResult(shortlist[0], None, None, note)))
        return trained


def run_acceptance_test(
    context: SkillTrainingContext, trained: TrainedCandidate, episode_count: int
) -> Comparison:
    """Measure a trained skill on held-out episodes, since those that selected it are biased.

    Args:
        context: The attempt.
        trained: A candidate that has a skill. If it was significantly better in training, it gets
            further rounds while its mean difference is positive but not significant.
        episode_count: The paired episodes of one round.

    Returns:
        The comparison over all rounds.
    """
    policy, rule, skill = trained.policy, trained.substitution_rule, trained.result.get_skill()
    assert policy and rule
    was_significant = trained.comparison and trained.comparison.is_significant
    treatment, control = [], []
    for _ in range(_MAX_TEST_ROUNDS if was_significant else 1):
        keys = make_episode_keys(context.rng, episode_count)
        treatment.append(context.collect_with_skill(skill, rule, policy, keys))
        control.append(context.collect(context.env, policy, keys))
        comparison = Comparison.from_episodes(
            TransitionBatch.concatenate(treatment), TransitionBatch.concatenate(control)
        )
        if comparison.is_significant or comparison.mean_difference <= 0:
            break
    return comparison
