"""The top-level content of snapshots, skill files and `summary.json`."""

from typing import Any

from asa_garage.storage.schemas.base import Array, FreeForm, Record, SparseRecord
from asa_garage.storage.schemas.common import ComparisonRecord, SpaceSizes
from asa_garage.storage.schemas.effects import EffectSummary
from asa_garage.storage.schemas.events import AddedSkill, Event
from asa_garage.storage.schemas.methods import MethodState
from asa_garage.storage.schemas.skills import SkillRecord
from asa_garage.storage.schemas.task import TaskRecord


class SettingChange(Record):
    """The two values of a changed setting."""

    old: Any
    new: Any


class ConfigChange(SparseRecord):
    """The settings that changed, by dotted name, and whether an edited task was accepted."""

    settings: dict[str, SettingChange] | None = None
    accepted_changed_task: bool = False


class RunChange(ConfigChange):
    """A change that applies to a run from `iteration` on."""

    iteration: int
    skill_trained_with: ConfigChange | None = None


class Snapshot(Record):
    """A run after `iteration` iterations. `objective` holds settings, which `Objective` checks.

    The lengths that a launcher passes to the trainer may be floats, as in `steps=1e6`.
    """

    iteration: int
    total_iterations: int | float
    batch_size: int | float | None
    total_primitive_steps: int
    step_budget: int | float
    truncated_iteration: int | None
    milestones: list[int]
    changes: list[RunChange]
    has_mlp_top_policy: bool
    objective: FreeForm | None
    task: TaskRecord | None
    method: MethodState


class SpaceMember(SparseRecord):
    """One member of a space, as text. A `Box` also has its `bounds`, of shape (2, size)."""

    form: str
    bounds: Array | None = None


class SpaceStructure(Record):
    """The members of both spaces, in flattened order."""

    observation: list[SpaceMember]
    action: list[SpaceMember]


class SkillOrigin(SparseRecord, extra="allow"):
    """The sequence that a skill replaces, its cost, and the tests that it passed."""

    sequence: list[str]
    success_rate: float | None
    primitive_steps: int
    family: list[list[str]] | None = None
    comparison: ComparisonRecord | None = None
    iteration: int | None = None
    probation: str | None = None
    searched: bool = False


class SkillFile(Record):
    """A skill, with the spaces that it was made for, if they are known."""

    skill: SkillRecord
    spaces: SpaceSizes | None
    origin: SkillOrigin
    structure: SpaceStructure | None = None
    trained_with: ConfigChange | None = None


class Summary(SparseRecord, extra="allow"):
    """The result of a finished run. A user's method may add keys."""

    iterations: int
    total_primitive_steps: int
    step_budget: int | float = 0
    changes: list[RunChange] | None = None
    skills_added: list[AddedSkill] | None = None
    events: list[Event] | None = None
    effects: EffectSummary | None = None
    why_no_skill: str | None = None
    memory_hint: str | None = None
    on_probation: list[str] | None = None
    solved: bool | None = None
    versions: dict[str, str | int] | None = None
    numerics: dict[str, str | int | None] | None = None
