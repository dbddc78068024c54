"""The interface between the acquisition pipeline and a source of new skills."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from asa_garage.acquisition.acceptance import Comparison
from asa_garage.acquisition.events import EventLog
from asa_garage.acquisition.run_budget import RunBudget
from asa_garage.acquisition.settings import ASASettings, SkillSettings
from asa_garage.acquisition.state import AcquisitionState
from asa_garage.acquisition.top_level import TopLevel
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.policies.normalizer import Normalizer

ProposalT = TypeVar("ProposalT")
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class AcquisitionContext:
    """The objects of one run that the pipeline and all proposers share."""

    env: HierarchizedEnv
    top_level: TopLevel
    state: AcquisitionState
    events: EventLog
    budget: RunBudget
    settings: ASASettings
    skill_settings: SkillSettings
    #: The maximum number of skills that proposers add: `settings.max_skills`, or 0 under `Never`.
    max_skills: int

    @property
    def remaining_skill_count(self) -> int:
        """The number of skills that may still be added."""
        return max(0, self.max_skills - len(self.state.skills_added))

    def generate_skill_name(self) -> str:
        """Return a name that no skill or earlier attempt of this run has."""
        return self.state.generate_skill_name(self.env.batch.skill_names)

    def record_added_skill(
        self, name: str, sequence: Sequence[int] = (), success_rate: float | None = None
    ) -> None:
        """Record and log a skill that the top policy has been given.

        Args:
            name: The skill's name.
            sequence: The indices of the skills that it replaces, if any.
            success_rate: How often it has the effect of `sequence`, if that was measured.
        """
        sequence_names = [self.env.batch.skill_names[index] for index in sequence]
        self.state.record_added_skill(name, sequence_names, success_rate)
        self.events.log_addition(name, sequence_names, success_rate)


@dataclass(frozen=True)
class AcceptedResult:
    """A training result that is to be integrated."""

    #: The skills that `integrate` will append, which share one probation. 0 if it only changes
    #: the top policy.
    skill_count: int
    #: Evidence from the acceptance test that may shorten the probation.
    comparison: Comparison | None = None
    #: The normalizer that the result needs. The control branch gets it too.
    normalizer: Normalizer | None = None


@dataclass(frozen=True)
class RejectedResult:
    """A training result that is discarded."""

    #: Sequences of skill indices that are not to be tried again.
    failed_sequences: Sequence[Sequence[int]] = ()


class Proposer(ABC, Generic[ProposalT, ResultT]):
    """A source of new skills, with the way to train, accept and integrate them.

    While `is_due`, the pipeline calls `propose`, `train`, `accept` and, if accepted, `integrate`,
    all before the next batch. No snapshot falls between them, so `ProposalT` and `ResultT` are
    never stored.
    """

    def __init__(self, context: AcquisitionContext) -> None:
        self._context = context

    def observe_batch(self, batch: TransitionBatch, normalized_batch: TransitionBatch) -> None:
        """Receive each batch of the top policy, raw and normalized, during probation too."""

    def schedule_attempt(self, batch: TransitionBatch) -> None:
        """Update `is_due` after a raw batch.

        It is not called during probation, nor if a proposer of higher priority is due.
        """

    @property
    @abstractmethod
    def is_due(self) -> bool:
        """Whether an attempt precedes the next iteration. Resuming must preserve it."""

    @abstractmethod
    def propose(self) -> ProposalT:
        """Return what to train skills for."""

    @abstractmethod
    def train(self, proposal: ProposalT) -> ResultT:
        """Train skills for `proposal`, without changing the top policy."""

    @abstractmethod
    def accept(self, proposal: ProposalT, result: ResultT) -> AcceptedResult | RejectedResult:
        """Decide whether to integrate `result`."""

    @abstractmethod
    def integrate(self, result: ResultT, batch_size: int) -> None:
        """Add the accepted skills, and make the top policy select them.

        Args:
            result: What `train` returned.
            batch_size: The maximum decisions of any batch that integration samples.
        """
