"""ASA's events and added skills, which occur in both snapshots and `summary.json`.

A field is None where the event comes from an earlier format that did not record it.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

from asa_garage.storage.schemas.base import Record, make_tagged_union
from asa_garage.storage.schemas.common import ComparisonRecord


class CandidateStatistics(Record):
    """The statistics of a mined sequence of skills."""

    count: int
    f_score: float
    decisions_saved: float
    steps_covered: float
    mean_steps: float
    loops: float
    score: float


class NamedCandidate(CandidateStatistics):
    """A candidate whose skills are given by name."""

    sequence: list[str]
    members: list[list[str]]


class AddedSkill(Record):
    """A skill that was added to the top policy, and the sequence that it replaces."""

    name: str
    sequence: list[str]
    success_rate: float | None
    iteration: int


class BaseEvent(Record):
    """The fields of every event. `text` is for display only."""

    iteration: int
    total_steps: int | None
    kind: str
    text: str


class CandidatesEvent(BaseEvent):
    """The trigger selected candidates."""

    candidates: list[NamedCandidate]


class TrainingEvent(BaseEvent):
    """An attempt to train a skill ended."""

    name: str
    sequence: list[str]
    family: list[list[str]]
    success_rate: float | None
    primitive_steps: int
    comparison: ComparisonRecord | None
    reason: str | None


class SearchEvent(BaseEvent):
    """Solutions from a search or from demonstrations were cloned and tested."""

    primitive_steps: int
    passed: bool
    comparison: ComparisonRecord | None
    source: str | None
    solution_count: int | None
    prior_agent: str | None


class AdditionEvent(BaseEvent):
    """A skill was added to the top policy."""

    name: str
    sequence: list[str]
    success_rate: float | None


class EffectEvent(BaseEvent):
    """An effect was found. `name` is that of its skill."""

    name: str


class ProbationEvent(BaseEvent):
    """A probation ended. The lists of floats hold each branch's mean objective by iteration."""

    name: str
    with_skill: list[float]
    without_skill: list[float]
    reason: str
    tested_skills: list[str]
    usage: float | None


EVENT_SCHEMAS: dict[str, type[Record]] = {
    "found": CandidatesEvent,
    "trained": TrainingEvent,
    "failed": TrainingEvent,
    "searched": SearchEvent,
    "added": AdditionEvent,
    "effect": EffectEvent,
    "kept": ProbationEvent,
    "removed": ProbationEvent,
}
if TYPE_CHECKING:
    Event: TypeAlias = Any
else:
    Event = make_tagged_union("kind", EVENT_SCHEMAS)
