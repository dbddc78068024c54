"""The states of the built-in methods."""

from typing import TYPE_CHECKING, Any, TypeAlias

from asa_garage.storage.schemas.acquisition import AcquisitionRecord, MinerState, ProbationRecord
from asa_garage.storage.schemas.base import Array, OpenRecord, Record, make_tagged_union
from asa_garage.storage.schemas.common import NormalizerState
from asa_garage.storage.schemas.effects import EffectBranchState
from asa_garage.storage.schemas.learners import AdamState, CriticState, LearnerState
from asa_garage.storage.schemas.skills import SkillRecord


class BatchFillerState(OpenRecord):
    """The previous batch's mean episode length, which sizes the next request for episodes."""

    mean_length: float | None


class SamplerState(BatchFillerState):
    """The state of `HierarchicalSampler`."""

    seed: int
    decisions: int


class ASAMethodState(OpenRecord):
    """The state of ASA. `new_skills` are those after the starting skills and the library."""

    skill_names: list[str]
    new_skills: list[SkillRecord]
    normalizer: NormalizerState
    steps_taken: int
    learner: LearnerState
    sampler: SamplerState
    miner: MinerState
    acquisition: AcquisitionRecord
    probation: ProbationRecord | None
    effects: EffectBranchState | None = None


class PrimitiveMethodState(OpenRecord):
    """The fields of every method that samples batches of primitive steps."""

    seed: int
    steps_taken: int
    normalizer: NormalizerState
    sampler: BatchFillerState
    #: None if actions are discrete, or if the policy's outputs are the actions themselves.
    action_scale: Array | None = None


class FlatState(PrimitiveMethodState):
    """The state of the flat policy-gradient baseline."""

    learner: LearnerState


class HiPPOState(PrimitiveMethodState):
    """The state of HiPPO. The optimizer's network holds the manager's and the skills' weights."""

    optimizer: AdamState
    critics: list[CriticState]


class NormalizerFitterState(Record):
    """The statistics from which an online method refits its normalizer."""

    observed_range: Array
    min_coverage: Array
    bounds_checked: bool
    reward_seen: bool
    frozen: bool


class OnlineMethodState(OpenRecord):
    """The fields of every method that learns step by step. None selects the declared bounds."""

    seed: int
    steps_taken: int
    consecutive_passes: int
    normalizer: NormalizerState | None
    normalizer_fitter: NormalizerFitterState | None


class FlatValueState(OnlineMethodState):
    """The state of the flat action-value baselines."""

    learner: LearnerState


class ClassifierState(Record):
    """HABS's assignment of transitions between abstract states to subpolicies."""

    prototypes: Array
    assignment_counts: Array


class ConstructedAbstractionState(Record):
    """The abstract states that HABS has constructed so far."""

    lows: Array
    highs: Array
    lattice_origin: list[float]
    visited_cells: list[list[float]]
    outcome_statistics: Array
    side_lengths: Array | None


class FixedAbstractionState(Record):
    """Empty, because fixed abstract states are in the run's settings."""


class HABSState(OnlineMethodState):
    """The state of HABS."""

    top_learner: LearnerState
    subpolicy_learners: list[LearnerState]
    classifier: ClassifierState
    abstraction: ConstructedAbstractionState | FixedAbstractionState


METHOD_SCHEMAS: dict[str, type[Record]] = {
    "asa": ASAMethodState,
    "flat": FlatState,
    "hippo": HiPPOState,
    "flat_value": FlatValueState,
    "habs": HABSState,
}
if TYPE_CHECKING:
    MethodState: TypeAlias = Any
else:
    MethodState = make_tagged_union("schema", METHOD_SCHEMAS)
