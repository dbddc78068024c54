"""The acquisition pipeline: propose, train, accept, integrate, and then probation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asa_garage.acquisition.integration import add_logit_bias
from asa_garage.acquisition.probation import Probation, ProbationState, compute_probation_length
from asa_garage.acquisition.proposers.base import (
    AcceptedResult,
    AcquisitionContext,
    Proposer,
    RejectedResult,
)
from asa_garage.data.transitions import TransitionBatch


class AcquisitionPipeline:
    """Runs at most one attempt before each batch, and keeps or removes the skills that it adds.

    Args:
        context: The run.
        proposers: The sources of skills, highest priority first.
        probation: The test of added skills, or None to keep them all.
    """

    def __init__(
        self,
        context: AcquisitionContext,
        proposers: Sequence[Proposer[Any, Any]],
        probation: Probation | None,
    ) -> None:
        self._context, self._probation = context, probation
        self.proposers = list(proposers)
        #: The probation in progress. No attempt is scheduled until it ends.
        self.probation_state: ProbationState | None = None

    @property
    def due_proposer(self) -> Proposer[Any, Any] | None:
        """The proposer whose attempt precedes the next batch, if any."""
        return next((proposer for proposer in self.proposers if proposer.is_due), None)

    @property
    def is_busy(self) -> bool:
        """Whether the next iteration is needed for an attempt or a probation."""
        return self.due_proposer is not None or self.probation_state is not None

    def run_due_attempt(self, batch_size: int) -> None:
        """Run the attempt that is due, if any. `batch_size` is the maximum decisions per batch."""
        context, proposer = self._context, self.due_proposer
        if proposer is None:
            return
        start_steps = context.budget.steps_taken

        proposal = proposer.propose()
        result = proposer.train(proposal)
        decision = proposer.accept(proposal, result)
        if isinstance(decision, RejectedResult):
            wasted_steps = context.budget.steps_taken - start_steps
            context.state.end_attempt(decision.failed_sequences, wasted_steps)
            return

        if decision.normalizer is not None:
            context.top_level.set_normalizer(decision.normalizer)
        # The control branch starts from the policy as it is before integration.
        self.probation_state = self._start_probation(decision, batch_size, start_steps)
        proposer.integrate(result, batch_size)
        if self.probation_state is None:
            context.state.end_attempt()

    def process_batch(
        self,
        iteration: int,
        batch: TransitionBatch,
        normalized_batch: TransitionBatch,
        usage: np.ndarray,
        may_schedule: bool = True,
    ) -> None:
        """Record a batch, then advance the probation or schedule the next attempt.

        Args:
            iteration: The iteration whose update has just used the batch.
            batch: The batch, with raw observations.
            normalized_batch: The batch as the learner received it.
            usage: Its fraction of decisions by skill, shape (skills,).
            may_schedule: Whether an attempt may become due.
        """
        self._context.state.record_batch(iteration, batch, usage)
        for proposer in self.proposers:
            proposer.observe_batch(batch, normalized_batch)
        self._fade_forced_exploration()
        if self.probation_state:
            self.probation_state = self.probation_state.add_returns(
                batch.compute_objective_returns()
            )
            if self.probation_state.is_complete:
                self._end_probation(self.probation_state, usage)
            return
        self._context.top_level.adapt_normalizer(normalized_batch)
        for proposer in self.proposers if may_schedule else ():
            proposer.schedule_attempt(batch)
            if proposer.is_due:
                break

    def _start_probation(
        self, decision: AcceptedResult, batch_size: int, start_steps: int
    ) -> ProbationState | None:
        """Train the control branch, then restore the learner and the sampler.

        `start_steps` is the run's step count when the attempt began. Return None if no
        probation applies.
        """
        if not (self._probation and decision.skill_count):
            return None
        top_level, budget = self._context.top_level, self._context.budget
        learner, sampler = top_level.learner, top_level.sampler
        first_iteration = self._context.state.iteration
        length = compute_probation_length(self._probation.iterations, decision.comparison)
        decision_count = budget.get_decision_count(batch_size)
        learner_state, sampler_state = learner.get_state(), sampler.get_state()
        control_returns = []
        for iteration in range(first_iteration, first_iteration + length):
            batch = top_level.sample_batch(iteration, decision_count)
            learner.update(iteration, top_level.normalize_batch(batch))
            control_returns.append(batch.compute_objective_returns())
        probation_state = ProbationState(
            control_returns=control_returns,
            treatment_returns=[],
            control_learner_state=learner.get_state(),
            primitive_steps=budget.steps_taken - start_steps,
            skill_count=decision.skill_count,
        )
        learner.set_state(learner_state)
        sampler.set_state(sampler_state)
        return probation_state

    def _end_probation(self, probation_state: ProbationState, usage: np.ndarray) -> None:
        """Keep the new skills, or remove them and continue from the control branch."""
        context, state = self._context, self._context.state
        self.probation_state = None
        if not self._probation:  # The run was resumed with probation disabled.
            return
        names, count = context.env.batch.skill_names, probation_state.skill_count
        new_skill_usage = float(usage[-count:].sum())
        result = self._probation.judge(
            probation_state.treatment_returns, probation_state.control_returns, new_skill_usage
        )
        context.events.log_probation(names[-count:], result, probation_state, new_skill_usage)
        if result.keep:
            state.end_attempt()
            return
        context.top_level.set_skills(context.env.skills[:-count])
        context.top_level.learner.set_state(probation_state.control_learner_state)
        state.fade_iterations_left = 0
        removed = [state.skills_added.pop() for _ in range(count)]
        sequences = [[names.index(name) for name in skill["sequence"]] for skill in removed]
        state.end_attempt(sequences, probation_state.primitive_steps)

    def _fade_forced_exploration(self) -> None:
        state, settings = self._context.state, self._context.settings
        if state.fade_iterations_left:
            bias = -settings.forced_exploration / settings.fade_iterations
            add_logit_bias(self._context.top_level.learner, bias)
            state.fade_iterations_left -= 1

    def get_state(self) -> dict[str, Any]:
        """Return the acquisition state and the probation in progress, as arrays and JSON."""
        return {
            "acquisition": self._context.state.get_state(),
            "probation": self.probation_state and self.probation_state.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` stored."""
        self._context.state.set_state(state["acquisition"])
        self.probation_state = state["probation"] and ProbationState.from_state(state["probation"])
