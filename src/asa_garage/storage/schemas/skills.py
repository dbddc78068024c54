"""Skill records, and the policy records within a complete agent.

A schema checks keys and types. Array shapes are checked when the skill is bound to an environment.
"""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from asa_garage.storage.schemas.base import Array, FreeForm, Record, make_tagged_union
from asa_garage.storage.schemas.common import ArchitectureRecord, NormalizerState
from asa_garage.storage.schemas.effects import (
    EffectActorRecord,
    EffectNetworkRecord,
    EffectRecord,
    ValueThresholdRecord,
)

#: A count of steps or decisions. The upper bound is the value that stands for "unlimited".
Count: TypeAlias = Annotated[int, Field(ge=0, le=2**40)]


class FramesRecord(Record):
    """M abstract states as boxes, each with its own normalization. Every array is (M, D)."""

    lows: Array
    highs: Array
    origins: Array
    scales: Array


class CoarseViewRecord(Record):
    """Abstract states, and the `centers` (M, D) that replace an observation's position."""

    frames: FramesRecord
    centers: Array


class NetworkActorRecord(Record):
    """An MLP that outputs logits, or Gaussian means."""

    kind: Literal["network"]
    network: Array
    gaussian: bool
    greedy: bool


class ValueActorRecord(Record):
    """An epsilon-greedy policy on action values."""

    kind: Literal["values"]
    network: Array
    radial: bool
    exploration: float
    view: CoarseViewRecord | None
    greedy: bool


class LatentActorRecord(Record):
    """A `manager` network that periodically selects one of the networks in the rows of `skills`."""

    kind: Literal["latent"]
    manager: Array
    skills: Array
    min_period: int
    max_period: int
    gaussian: bool
    greedy: bool


class EncoderActorRecord(Record):
    """A network with encoders or memory."""

    kind: Literal["encoder"]
    architecture: ArchitectureRecord
    weights: list[Array]
    greedy: bool


class PolicyRecord(Record):
    """A top-level policy."""

    actor: (
        NetworkActorRecord
        | ValueActorRecord
        | LatentActorRecord
        | EffectActorRecord
        | EncoderActorRecord
    ) = Field(discriminator="kind")
    normalizer: NormalizerState
    action_scale: Array | None = None


class CategoricalHeadRecord(Record):
    """Logits over the rows of `action_set`, or with None over the discrete actions."""

    kind: Literal["categorical"]
    action_set: Array | None


class GaussianHeadRecord(Record):
    """Gaussian means. `scale` maps them to actions; without it, `rescale` maps them to bounds."""

    kind: Literal["gaussian"]
    rescale: bool
    scale: Array | None = None


class ActionValueHeadRecord(Record):
    """Epsilon-greedy selection on the values of a radial-basis or leaky-ReLU network."""

    kind: Literal["action_values"]
    radial: bool
    exploration: float


class EndRegionsRecord(Record):
    """Boxes with `centers` (M, D) and the half-widths `tolerance` (D,)."""

    kind: str
    centers: Array
    tolerance: Array


ConditionRecord: Any = make_tagged_union("kind", {"end_regions": EndRegionsRecord})
InitiationRecord: Any = make_tagged_union("kind", {"value_threshold": ValueThresholdRecord})


class TerminationRecord(Record):
    """The criteria that end a skill. `max_steps` is None only for a sequence."""

    max_steps: int | None
    condition: ConditionRecord
    last_action: Count | None
    max_abs_input: float | None
    stall_timeout: Count


class WrapperRecord(Record):
    """The encoded attributes that an observation wrapper has learned, by dotted path."""

    class_name: str
    attributes: FreeForm


class CodeSkillRecord(Record):
    """A skill that is Python code, which is looked up by name."""

    name: str
    kind: str


class DataSkillRecord(Record):
    """The keys of every skill that is data. An `initiation` of None means everywhere."""

    name: str
    kind: str
    termination: TerminationRecord
    initiation: InitiationRecord
    wrapper_state: list[WrapperRecord] | None = None


class ActionsSkillRecord(DataSkillRecord):
    """Native actions, taken in order."""

    actions: Array


class SequenceSkillRecord(DataSkillRecord):
    """Skills that run in order."""

    skills: list["SkillRecord"]


class NeuralSkillRecord(DataSkillRecord):
    """A packed network, with either a `normalizer` or `frames`."""

    network: Array
    normalizer: NormalizerState | None
    frames: FramesRecord | None
    head: CategoricalHeadRecord | GaussianHeadRecord | ActionValueHeadRecord = Field(
        discriminator="kind"
    )
    greedy: bool
    action_repeat: Count
    self_stopping: bool


class EffectSkillRecord(DataSkillRecord):
    """A network with one head, and the effect that ends the skill."""

    network: EffectNetworkRecord
    effect: EffectRecord


class AgentSkillRecord(DataSkillRecord):
    """A policy that selects among `skills`, or selects primitive actions if there are none."""

    policy: PolicyRecord
    skills: list["SkillRecord"]
    observation_size: Count
    max_decisions: Annotated[Count, Field(ge=1)]


#: The record of any skill. A kind that a user registered is not validated.
SkillRecord: Any = make_tagged_union(
    "kind",
    {
        "code": CodeSkillRecord,
        "random": DataSkillRecord,
        "actions": ActionsSkillRecord,
        "sequence": SequenceSkillRecord,
        "neural": NeuralSkillRecord,
        "effect": EffectSkillRecord,
        "agent": AgentSkillRecord,
    },
)
