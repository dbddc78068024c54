"""What a snapshot records of its task."""

from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic import Field

from asa_garage.storage.schemas.base import Array, FreeForm, OpenRecord, Record, make_tagged_union
from asa_garage.storage.schemas.common import SpaceSizes


class InstanceState(Record):
    """The attributes of one environment instance that have changed, encoded and keyed by path."""

    rebound: FreeForm
    edited: FreeForm
    models: list[Any]


class RestorerState(Record):
    """How simulator states are restored, and the primitive step at which to verify that next."""

    strategy: str
    next_check_step: int


class AdaptedEnvState(OpenRecord):
    """The state of an adapted environment that persists across episodes."""

    instances: dict[str, InstanceState]
    observation_origin: Array | None
    #: Whether the task or the environment declares success.
    reports_success: bool
    #: The flags of `SuccessEvidence`, and whether success is inferred from rewards.
    success_evidence: int = 0
    infers_success: bool = False
    restorer: RestorerState | None


if TYPE_CHECKING:
    CarriedState: TypeAlias = Any
else:
    CarriedState = make_tagged_union("schema", {"adapted_env": AdaptedEnvState})


class TaskRecord(Record):
    """A task's fingerprint, and the carried state of its environment.

    For each part of the task, `traits` holds digests by attribute path and optionally an array of
    `episodes`. It is None if the snapshot comes from format 1.
    """

    spaces: SpaceSizes
    skills: list[str]
    traits: dict[str, dict[str, str | Array]] | None
    carried: CarriedState
    #: The step budget that limited calibration, or 0.
    initial_step_budget: int = 0
    #: Digests of the models in library and added skills, by skill name.
    added_skill_weights: dict[str, str] = Field(default_factory=dict)
