"""Propose skills for the parts of solved episodes that the existing skills cannot express."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar

import numpy as np

from asa_garage.acquisition.proposers.base import (
    AcceptedResult,
    AcquisitionContext,
    Proposer,
    RejectedResult,
)
from asa_garage.acquisition.search.cloning_result import CloningResult
from asa_garage.acquisition.search.demonstrations import (
    Demonstrations,
    encode_demonstrations,
    read_demonstrations,
)
from asa_garage.acquisition.search.solutions import Solution
from asa_garage.acquisition.search.stage import SearchStage
from asa_garage.data.demonstrations import EncodedDemonstrations
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import UNLIMITED
from asa_garage.numerics.streams import make_episode_keys, make_generator

#: The baseline that demonstrations are ranked against has 1 to this many episodes, as fit in this
#: fraction of the step budget.
_MAX_BASELINE_EPISODES, _BASELINE_BUDGET_FRACTION = 8, 0.02


@dataclass(frozen=True)
class SolutionProposal:
    """Solved episodes, and the stage that clones and tests them."""

    stage: SearchStage
    solutions: Sequence[Solution]
    #: How they were obtained, for the event's text.
    description: str
    #: The run's primitive steps before they were obtained.
    start_steps: int
    #: The name of the library agent that initialized the search, if any.
    prior_agent: str | None = None


class SolutionProposer(Proposer[SolutionProposal, CloningResult | None]):
    """Clones solutions into new skills and a new top policy. Subclasses supply the solutions."""

    #: The `source` of its `searched` events.
    source: ClassVar[str]

    def train(self, proposal: SolutionProposal) -> CloningResult | None:
        context = self._context
        if not proposal.solutions:
            return None
        return proposal.stage.train_candidate(
            proposal.solutions, context.remaining_skill_count, context.generate_skill_name
        )

    def accept(
        self, proposal: SolutionProposal, result: CloningResult | None
    ) -> AcceptedResult | RejectedResult:
        context, state = self._context, self._context.state
        acceptance = proposal.stage.run_acceptance_test(result) if result else None
        steps_taken = context.budget.steps_taken
        context.events.log_search(
            proposal.description,
            acceptance,
            source=self.source,
            solution_count=len(proposal.solutions),
            prior_agent=proposal.prior_agent,
            primitive_steps=steps_taken - proposal.start_steps,
        )
        state.search_due, state.reward_monitor.has_library = False, False
        state.next_search_step = UNLIMITED if proposal.stage.is_futile else 2 * steps_taken
        if not (result and acceptance and acceptance.accepted):
            return RejectedResult()
        # The top policy is replaced, so earlier failures no longer delay the trigger.
        state.end_attempt()
        return AcceptedResult(len(result.skills), acceptance.comparison, result.normalizer)

    def integrate(self, result: CloningResult | None, batch_size: int) -> None:
        assert result is not None
        context = self._context
        if result.skills:
            context.top_level.set_skills([*context.env.skills, *result.skills])
        context.top_level.load_clone(result)
        for skill in result.skills:
            context.record_added_skill(skill.name)

    def _make_stage(self) -> SearchStage:
        context, env, sampler = self._context, self._context.env, self._context.top_level.sampler
        starting_count = len(env.starting_skills)
        return SearchStage(
            env.batch,
            context.top_level.make_policy(),
            env.calibration.half_ranges,
            range(starting_count - len(env.library), starting_count),
            context.skill_settings.closed_loop_hidden_sizes,
            context.budget.last_attempt_step,
            make_generator(sampler.seed, "search", context.state.iteration),
            sampler,
        )


class SearchProposer(SolutionProposer):
    """Searches from saved states while reward is absent, or when learning is stuck."""

    source = "search"

    def observe_batch(self, batch: TransitionBatch, normalized_batch: TransitionBatch) -> None:
        context = self._context
        context.state.reward_monitor.record_batch(
            normalized_batch, context.env.batch.reports_success, context.budget.step_budget
        )

    def schedule_attempt(self, batch: TransitionBatch) -> None:
        state, budget = self._context.state, self._context.budget
        monitor = state.reward_monitor
        is_allowed = self._context.settings.search and budget.steps_taken >= state.next_search_step
        is_stuck = budget.can_afford_attempt() and monitor.is_stuck(
            state.mean_returns, state.last_attempt_iteration, budget.progress
        )
        state.search_due = is_allowed and (monitor.is_reward_absent or is_stuck)

    @property
    def is_due(self) -> bool:
        return self._context.state.search_due

    def propose(self) -> SolutionProposal:
        monitor, budget = self._context.state.reward_monitor, self._context.budget
        start_steps, stage = budget.steps_taken, self._make_stage()
        search_budget = (
            budget.allocate_search() if monitor.is_reward_absent else budget.allocate_attempt()
        )
        agent = stage.load_library_prior(monitor.mostly_succeeds) if monitor.has_library else None
        solutions, outcome = stage.find_solutions(monitor.make_goal(), search_budget)
        prior = f" with {agent} as the first guide" if agent else ""
        description = f"Searched{prior}, as {monitor.search_reason}: {outcome}"
        return SolutionProposal(stage, solutions, description, start_steps, agent)


class DemonstrationProposer(SolutionProposer):
    """Proposes the user's demonstrations, once, before the first iteration.

    Args:
        context: The run.
        demonstrations: What `read_demonstrations` reads, or None if the run has none. They are
            read lazily, so that a stored run opens without them.
    """

    source = "demonstrations"

    def __init__(self, context: AcquisitionContext, demonstrations: Demonstrations | None) -> None:
        super().__init__(context)
        self._demonstrations = demonstrations
        self._solutions: list[Solution] = []

    def load_solutions(self) -> list[Solution]:
        """Return the demonstrations as solutions, reading them on the first call.

        Raises:
            AsaError: If they are unreadable, or do not fit the environment.
        """
        if self._demonstrations is not None and not self._solutions:
            env = self._context.env.batch
            self._demonstrations = encode_demonstrations(self._demonstrations, env.env)
            self._solutions = read_demonstrations(self._demonstrations, env)
        return self._solutions

    @property
    def is_due(self) -> bool:
        return self._demonstrations is not None and self._context.state.iteration == 0

    def propose(self) -> SolutionProposal:
        start_steps, stage = self._context.budget.steps_taken, self._make_stage()
        solutions = self.load_solutions()
        description = f"Read {len(solutions)} demonstrations"
        env, episodes = self._context.env.batch, self._demonstrations
        assert isinstance(episodes, EncodedDemonstrations)
        if episodes.has_different_returns:
            is_good = episodes.select_good_episodes(self._measure_baseline(), env.primitive_limit)
            solutions = list(compress(solutions, is_good))
            if not is_good.all():
                description += f", and omitted {np.sum(~is_good)} of them for a low return"
        return SolutionProposal(stage, solutions, description, start_steps)

    def _measure_baseline(self) -> float:
        """Return the untrained top policy's mean return."""
        context, env = self._context, self._context.env.batch
        episode_count = _MAX_BASELINE_EPISODES
        if step_budget := context.budget.step_budget:
            affordable_count = int(_BASELINE_BUDGET_FRACTION * step_budget / env.primitive_limit)
            episode_count = min(max(affordable_count, 1), episode_count)
        rng = make_generator(context.top_level.sampler.seed, "demonstrations")
        keys = make_episode_keys(rng, episode_count)
        batch = collect(env, context.top_level.make_policy(), keys, keep_observations=False)
        return float(batch.sum_by_episode(batch.rewards).mean())
