"""Propose a skill for a sequence of skills that the top policy keeps repeating."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.integration import (
    IntegrationContext,
    Integrator,
    OutputUnitInitializer,
    add_logit_bias,
)
from asa_garage.acquisition.learner import HasOutputLayer
from asa_garage.acquisition.proposers.base import (
    AcceptedResult,
    AcquisitionContext,
    Proposer,
    RejectedResult,
)
from asa_garage.acquisition.proposers.miner import SequenceMiner
from asa_garage.acquisition.proposers.scores import Score
from asa_garage.acquisition.training.context import SkillResult, SkillTrainer, SkillTrainingContext
from asa_garage.acquisition.training.regions import restrict_tolerance
from asa_garage.acquisition.triggers import Situation, Trigger
from asa_garage.core.errors import AsaError, RestoreError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.streams import make_generator
from asa_garage.skills.skill import Skill


class SequenceProposer(Proposer[list[Candidate], SkillResult]):
    """Sequence mining. It registers its miner as a hook of the sampler.

    Args:
        context: The run.
        score: Ranks the mined sequences.
        trigger: Selects the candidates, and the iteration at which to try them.
        skill_trainer: Trains a skill for one candidate, and runs its acceptance test.
        integrator: Makes the top policy select the skill.

    Raises:
        AsaError: If `integrator` or forced exploration needs an output layer that the learner
            lacks, or `skill.features` has an index outside the observation.
    """

    def __init__(
        self,
        context: AcquisitionContext,
        score: Score,
        trigger: Trigger,
        skill_trainer: SkillTrainer,
        integrator: Integrator,
    ) -> None:
        super().__init__(context)
        top_level = context.top_level
        sets_output_layer = (
            isinstance(integrator, OutputUnitInitializer) or context.settings.forced_exploration
        )
        if sets_output_layer and not isinstance(top_level.learner, HasOutputLayer):
            raise AsaError(
                "The thesis's integration schemes and forced exploration need a learner with "
                "`output_layer` and `set_output_layer`. Add them, or use rehearsal."
            )
        # Reject an invalid feature index now, and not at the first attempt.
        restrict_tolerance(context.env.normalizer.scale, context.skill_settings.features)
        self.trigger, self.skill_trainer, self.integrator = trigger, skill_trainer, integrator
        #: The directory under which scheduled attempts write their subruns' logs.
        self.output_directory: Path | None = None
        self.miner = SequenceMiner(score, context.env)
        top_level.sampler.hooks.append(self.miner)
        top_level.skill_change_callbacks.append(self.miner.clear)

    def mine_family(self) -> Candidate | None:
        """Return the latest batch's shortest recurring sequences, pooled into one candidate."""
        return self.miner.mine_family(self._context.settings.min_length)

    def schedule_attempt(self, batch: TransitionBatch) -> None:
        context, state = self._context, self._context.state
        if not context.remaining_skill_count:
            return
        situation = Situation(
            iteration=state.iteration,
            returns=state.mean_returns,
            success_rate=float(batch.succeeded.mean()),
            quiet_for=state.iteration - state.last_attempt_iteration,
            failed={tuple(sequence) for sequence in state.failed_sequences},
            failures_in_a_row=state.consecutive_failures,
            candidates=self.miner.rank_candidates,
            family=self.mine_family,
            affordable=context.budget.can_afford_attempt(),
            progress=context.budget.progress,
        )
        if shortlist := self.trigger.shortlist(situation):
            state.shortlist = list(shortlist)
            context.events.log_shortlist(shortlist)

    @property
    def is_due(self) -> bool:
        return bool(self._context.state.shortlist)

    def propose(self) -> list[Candidate]:
        state = self._context.state
        shortlist, state.shortlist = state.shortlist, []
        return shortlist

    def train(self, proposal: list[Candidate]) -> SkillResult:
        return self.train_skill(proposal, self.output_directory, requested=False)

    def accept(
        self, proposal: list[Candidate], result: SkillResult
    ) -> AcceptedResult | RejectedResult:
        # A skill trainer runs its own acceptance test, and returns no skill if that fails.
        if result.skill is None:
            tried = (result.candidate, *result.passed_over)
            return RejectedResult([candidate.sequence for candidate in tried])
        # A shortcut for a single sequence gains little per use, and needs the full probation.
        return AcceptedResult(1, result.comparison if result.candidate.members else None)

    def integrate(self, result: SkillResult, batch_size: int) -> None:
        self.add_skill(
            result.get_skill(),
            result.candidate.sequence,
            result.success_rate,
            self.integrator,
            batch_size,
            result.candidate.members,
        )

    def train_skill(
        self, shortlist: Sequence[Candidate], directory: Path | None, requested: bool
    ) -> SkillResult:
        """Train a skill and log the result. `ASA.train_skill` documents the arguments."""
        context, state, top_level = self._context, self._context.state, self._context.top_level
        start_steps, budget = context.budget.steps_taken, context.budget.allocate_attempt(requested)
        name, returns = context.generate_skill_name(), state.mean_returns
        training_context = SkillTrainingContext(
            env=context.env.batch,
            actor=top_level.make_policy(),
            greedy_actor=top_level.make_policy(greedy=True),
            episode_steps=state.mean_episode_steps,
            batch_episodes=state.batch_episode_count,
            name=name,
            folder=directory and directory / "skills" / name,
            rng=make_generator(top_level.sampler.seed, "skill", state.iteration),
            allowance=budget.initial_steps,
            limit=start_steps + budget.max_steps,
            requested=requested,
            learned=returns[-1] - returns[0] if returns else 0.0,
            collect=top_level.sampler.collect,
        )
        try:
            result = self.skill_trainer.train(training_context, shortlist)
        except RestoreError as error:
            result = SkillResult(shortlist[0], None, None, str(error).rstrip("."))
        result = replace(result, primitive_steps=context.budget.steps_taken - start_steps)
        context.events.log_training(name, result)
        return result

    def add_skill(
        self,
        skill: Skill,
        sequence: Sequence[int],
        success_rate: float | None,
        integrator: Integrator | None,
        batch_size: int,
        family: Sequence[Sequence[int]],
    ) -> None:
        """Add `skill` to the top policy and log it. `ASA.add_skill` documents the arguments."""
        context, top_level, settings = (
            self._context,
            self._context.top_level,
            self._context.settings,
        )
        iteration = context.state.iteration
        batch = top_level.sample_batch(iteration, context.budget.get_decision_count(batch_size))
        batch = top_level.normalize_batch(batch)
        integration_context = IntegrationContext(
            sequence=tuple(sequence),
            success_rate=success_rate,
            episodes=batch,
            preferences=top_level.compute_preferences(batch),
            rng=make_generator(top_level.sampler.seed, "integration", iteration),
            first_skills=sorted({member[0] for member in family}),
        )
        top_level.set_skills([*context.env.skills, skill])
        (integrator or self.integrator).integrate(top_level.learner, integration_context)
        if family:
            top_level.stop_exploring()
        if settings.forced_exploration:
            add_logit_bias(top_level.learner, settings.forced_exploration)
            context.state.fade_iterations_left = settings.fade_iterations
        context.record_added_skill(skill.name, sequence, success_rate)
