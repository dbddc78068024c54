"""Train a skill that has a sequence's effect in fewer primitive steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.context import (
    SkillResult,
    SkillTrainingContext,
    TrainedCandidate,
)
from asa_garage.acquisition.training.open_loop.edits import Plan
from asa_garage.acquisition.training.open_loop.halving import SuccessiveHalving
from asa_garage.acquisition.training.open_loop.search import PlanSearch, make_plan_executor
from asa_garage.acquisition.training.rollouts import CheckpointedRollouts, Occurrences
from asa_garage.acquisition.training.skill_cloning import clone_self_stopping_skill
from asa_garage.acquisition.training.validation import record_steps
from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.batch import decode_actions
from asa_garage.numerics.streams import make_episode_keys
from asa_garage.skills.skill import Skill

#: Larger budgets have not found better plans.
_MAX_BUDGET = 540_000
#: Fractions of the budget: for episodes with saved states, and for recording the sequences.
_ROLLOUT_FRACTION, _RECORDING_FRACTION = 0.12, 0.04
#: Fractions of the budget: for one measurement on complete episodes, and for successive halving.
_MEASUREMENT_FRACTION, _HALVING_FRACTION = 0.02, 0.2
_MIN_OCCURRENCES, _MAX_OCCURRENCES = 8, 400
#: The candidates that get a short screening search, and those that are then searched further.
_SCREENED_COUNT, _FINALIST_COUNT = 10, 4
#: The fraction of the search that is spent on screening.
_SCREENING_FRACTION = 0.25
#: The rounds without improvement that end a screening search, and a finalist's search.
_SCREENING_IDLE_ROUNDS, _FINALIST_IDLE_ROUNDS = 6, 15
#: The approximate cost of one plan in successive halving, in episodes.
_EPISODES_PER_PLAN = 12
#: The least fraction of all primitive steps that a skill must be expected to save.
_MIN_SAVED_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class _CandidateSearch:
    candidate: Candidate
    occurrences: Occurrences
    search: PlanSearch

    @property
    def saved_fraction(self) -> float:
        """The fraction of all primitive steps, in the sequence or not, that the plans save."""
        return self.candidate.steps_covered * self.search.saved_fraction


@dataclass(frozen=True)
class OpenLoopTrainer:
    """Searches for shorter plans, and selects among them on complete episodes."""

    settings: SkillSettings

    def train_candidate(
        self, context: SkillTrainingContext, shortlist: Sequence[Candidate]
    ) -> TrainedCandidate:
        """Train a skill for the sequence in `shortlist` on which the most steps can be saved.

        Returns:
            A fixed list of actions, or a clone of several. It is a failure if no sequence is
            frequent enough, or if too few steps are saved.

        Raises:
            RestoreError: If the environment cannot restore states.
        """
        env, budget = context.env, min(context.allowance, _MAX_BUDGET)
        context = replace(context, allowance=budget, limit=env.steps_taken + budget)
        env.verify_restore()
        rollouts = context.collect_rollouts(context.get_episode_count(_ROLLOUT_FRACTION, 120))
        # If the objective counts primitive steps, only a search shows what a candidate can save.
        should_screen = env.objective.clock == "step"
        max_count = _SCREENED_COUNT if should_screen else 1
        searches = self._start_searches(context, rollouts, shortlist, max_count)
        if not searches:
            note = "no single sequence is frequent enough"
            return TrainedCandidate(SkillResult(shortlist[0], None, None, note))

        finalists = self._select_finalists(searches, budget)
        if should_screen and not context.requested:
            best = finalists[0]
            finalists = [each for each in finalists if each.saved_fraction >= _MIN_SAVED_FRACTION]
            if not finalists:
                note = (
                    f"the best short cut saves only {best.search.saved_fraction:.0%} of its steps"
                )
                tried = [each.candidate for each in searches]
                return TrainedCandidate(SkillResult(best.candidate, None, None, note, tried))

        keys = make_episode_keys(context.rng, context.get_episode_count(_MEASUREMENT_FRACTION, 60))
        halving = SuccessiveHalving(env, context.actor, rollouts.normalized_batch, keys)
        results = [self._make_state_dependent_skill(context, finalists[0])]
        results += self._select_shared_plan(context, finalists, halving)
        improvements = [
            halving.measure_improvement(result.get_skill(), result.candidate.sequence)
            for result in results
        ]
        result = results[int(np.argmax(improvements))]
        rule = halving.make_substitution_rule(result.candidate.sequence)
        return TrainedCandidate(result, context.actor, rule, max(improvements))

    def _start_searches(
        self,
        context: SkillTrainingContext,
        rollouts: CheckpointedRollouts,
        shortlist: Sequence[Candidate],
        max_count: int,
    ) -> list[_CandidateSearch]:
        """Start a search for each of the first `max_count` candidates that occur often enough."""
        settings, env, searches = self.settings, context.env, list[_CandidateSearch]()
        step_limit = env.steps_taken + (0.5 - _ROLLOUT_FRACTION) * context.allowance
        # An adapted environment restores a state by replay, at least the first time.
        replay_steps = context.episode_steps / 2 * isinstance(env.env, AdaptedEnv)
        recording_steps = _RECORDING_FRACTION * context.allowance / max_count
        for candidate in shortlist:
            if len(searches) == max_count or env.steps_taken > step_limit:
                break
            count = recording_steps / (candidate.mean_steps + replay_steps)
            occurrences = rollouts.find_good_occurrences(
                candidate.sequence, int(np.clip(count, _MIN_OCCURRENCES, _MAX_OCCURRENCES))
            )
            if len(occurrences) < _MIN_OCCURRENCES:
                continue
            recordings = context.record_sequence(candidate, occurrences)
            validator = context.make_validator(
                rollouts, occurrences, recordings, settings.epsilon, settings.features
            )
            validator = replace(
                validator, continuation_steps=settings.sequel_steps, step_limit=context.limit
            )
            feature_scales = context.actor.normalizer.scale
            search = PlanSearch(validator, occurrences, recordings, feature_scales, context.rng)
            if settings.search_share:
                search.try_systematic_edits()
            searches.append(_CandidateSearch(candidate, occurrences, search))
        return searches

    def _select_finalists(
        self, searches: list[_CandidateSearch], budget: int
    ) -> list[_CandidateSearch]:
        """Screen all searches, and continue the best in two stages. Return those, best first."""
        ranked = self._run_searches(searches, _SCREENING_FRACTION * budget, _SCREENING_IDLE_ROUNDS)
        finalists, stage_budget = ranked[:_FINALIST_COUNT], (1 - _SCREENING_FRACTION) / 2 * budget
        if finalists[0].saved_fraction > 0 or len(searches) == 1:
            for count in (_FINALIST_COUNT, _FINALIST_COUNT // 2):
                finalists = self._run_searches(
                    finalists[:count], stage_budget, _FINALIST_IDLE_ROUNDS
                )
        return finalists

    def _run_searches(
        self, searches: list[_CandidateSearch], budget: float, max_idle_rounds: int
    ) -> list[_CandidateSearch]:
        """Divide `search_share * budget` steps among `searches`, and return them best first."""
        steps = int(self.settings.search_share * budget / len(searches))
        for each in searches:
            each.search.improve_plans(steps, max_idle_rounds)
        return sorted(searches, key=lambda each: -each.saved_fraction)

    def _select_shared_plan(
        self,
        context: SkillTrainingContext,
        finalists: list[_CandidateSearch],
        halving: SuccessiveHalving,
    ) -> list[SkillResult]:
        """Return the best plan for use from every start state, in a list of length 0 or 1."""
        if not self.settings.entrants:
            return []
        plan_steps = _EPISODES_PER_PLAN * context.episode_steps
        max_plans = min(self.settings.entrants, _HALVING_FRACTION * context.allowance / plan_steps)
        results = [
            _make_fixed_skill(context, finalist, plan)
            for finalist in finalists
            for plan in finalist.search.list_shared_plans(max(1, int(max_plans) // len(finalists)))
        ]
        entries = [(result.get_skill(), result.candidate.sequence) for result in results]
        return [results[halving.select_best(entries)]] if results else []

    def _make_state_dependent_skill(
        self, context: SkillTrainingContext, finalist: _CandidateSearch
    ) -> SkillResult:
        """Clone the plans of all start states into one skill, unless they are all the same."""
        plans, env, settings = finalist.search.assign_plans(), context.env, self.settings
        if len(set(plans)) == 1:
            return _make_fixed_skill(context, finalist, plans[0])
        executor = make_plan_executor(finalist.search.action_set, plans)
        skill = clone_self_stopping_skill(
            context.name,
            record_steps(env, finalist.occurrences, executor, context.rng),
            env.env.action_space,
            settings.hidden_sizes,
            settings.clone_steps,
            context.rng,
        )
        note = f"it imitates {len(set(plans))} short cuts, and selects one by the observation"
        return SkillResult(finalist.candidate, skill, None, note)


def _make_fixed_skill(
    context: SkillTrainingContext, finalist: _CandidateSearch, plan: Plan
) -> SkillResult:
    actions = decode_actions(context.env.env.action_space, finalist.search.action_set[list(plan)])
    note = (
        f"it is a fixed list of {len(plan)} action{'s' * (len(plan) > 1)}, where the sequence "
        f"takes {finalist.candidate.mean_steps:.1f} steps"
    )
    return SkillResult(finalist.candidate, Skill.from_actions(context.name, actions), None, note)
