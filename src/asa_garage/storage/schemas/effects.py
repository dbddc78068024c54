"""Effects, the network of their skills, and the state of the branch that learns them."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from asa_garage.storage.schemas.base import Array, Record
from asa_garage.storage.schemas.learners import LearnerState

Index: TypeAlias = Annotated[int, Field(ge=0, lt=2**31)]


class EffectRecord(Record):
    """A change of one observation value, and the actions that cause it."""

    feature: Index
    change: Annotated[int, Field(gt=-(2**31), lt=2**31)]
    is_categorical: bool
    actions: Annotated[list[Index], Field(min_length=1)]


class SparseEncoderRecord(Record):
    """The encoding of each of D observation values. Every array is (D,)."""

    origins: Array
    units: Array
    is_categorical: Array


class EffectNetworkRecord(Record):
    """The network that effect skills share, with `weights` in the order of `EffectWeights`."""

    encoder: SparseEncoderRecord
    weights: list[Array]


class EffectHierarchyRecord(Record):
    """Effect skills, and the packed MLP that selects among them."""

    network: EffectNetworkRecord
    effects: list[EffectRecord]
    top_network: Array
    timeout: Index


class EffectActorRecord(EffectHierarchyRecord):
    """An `EffectHierarchyRecord` as the actor of an exported agent."""

    kind: Literal["effect_hierarchy"]
    greedy: bool


class ValueThresholdRecord(Record):
    """The observations at which a skill's value is at least `min_value`."""

    kind: str
    network: EffectNetworkRecord
    min_value: float


class ReplayBufferState(Record):
    """R rows. The first three arrays are the observations, as a compressed sparse row matrix."""

    values: Array
    columns: Array
    row_offsets: Array
    actions: Array
    rewards: Array
    has_successor: Array
    terminated: Array
    action_masks: Array


class EffectLearnerState(Record):
    """The weights, the target weights and Adam's two moments, in that order."""

    variables: list[Array]
    update_count: int


class EffectSkillTrainerState(Record):
    """The replay buffer, and whatever has been found and learned from it."""

    buffer: ReplayBufferState
    effects: list[EffectRecord]
    transition_count: int
    last_discovery_count: int
    encoder: SparseEncoderRecord | None
    learner: EffectLearnerState | None


class BranchAllocatorState(Record):
    """The latest objective returns of both branches, and the iterations that they were given."""

    effect_returns: Array
    control_returns: Array
    iteration_count: int
    trailing_count: int


class EffectSamplerState(Record):
    """The mean episode length of the branch's last batch."""

    mean_length: float | None


class EffectBranchState(Record):
    """The branch with effect skills. `actor` is the run's agent if it is `accepted`."""

    actor: EffectHierarchyRecord | None
    accepted: bool
    discount: float
    skill_trainer: EffectSkillTrainerState
    top_learner: LearnerState | None
    allocator: BranchAllocatorState
    sampler: EffectSamplerState
    max_abs_reward: float
    iterations_since_discovery: int


class EffectSummary(Record):
    """The effect skills, and each branch's mean objective and episodes: with them, then without."""

    skills: list[str]
    accepted: bool
    objective: list[float | None]
    episodes: list[int]
