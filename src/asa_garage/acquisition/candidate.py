"""A sequence of skills that one new skill might replace, with its statistics in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from asa_garage.acquisition.decision_log import DecisionLog, find_occurrences


@dataclass(frozen=True)
class Candidate:
    """A sequence of skill indices, or a family of such sequences."""

    sequence: tuple[int, ...]
    #: Its occurrences, overlapping ones included.
    count: int
    #: Thesis eq. 4.4: `count` divided by the count expected of a uniform policy.
    f_score: float
    #: The fraction of all decisions that replacing it by one skill would save.
    decisions_saved: float
    #: The fraction of all primitive steps that its occurrences take.
    steps_covered: float
    #: The mean primitive steps of an occurrence.
    mean_steps: float
    #: The fraction of its occurrences that end at their first observation, with no positive reward.
    loops: float
    #: The value by which a `Score` ranks it.
    score: float = 0.0
    #: A family's sequences, of which `sequence` is the most frequent. Empty for a single sequence.
    members: tuple[tuple[int, ...], ...] = ()

    @property
    def first_skills(self) -> list[int]:
        """The sorted indices of the skills with which its sequences begin."""
        return sorted({member[0] for member in self.members or [self.sequence]})

    def to_record(self, skill_names: Sequence[str]) -> dict[str, Any]:
        """Return `get_state()` with skill names for indices, as `asa mine` and events give it."""
        return self.get_state() | {
            "sequence": [skill_names[index] for index in self.sequence],
            "members": [[skill_names[index] for index in member] for member in self.members],
        }

    def get_state(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {
            "sequence": list(self.sequence),
            "count": self.count,
            "f_score": self.f_score,
            "decisions_saved": self.decisions_saved,
            "steps_covered": self.steps_covered,
            "mean_steps": self.mean_steps,
            "loops": self.loops,
            "score": self.score,
            "members": [list(member) for member in self.members],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the candidate that `get_state` stored."""
        return cls(
            sequence=tuple(state["sequence"]),
            count=state["count"],
            f_score=state["f_score"],
            decisions_saved=state["decisions_saved"],
            steps_covered=state["steps_covered"],
            mean_steps=state["mean_steps"],
            loops=state["loops"],
            score=state["score"],
            members=tuple(map(tuple, state["members"])),
        )


def compute_null_count(length: int, episode_lengths: np.ndarray, skill_count: int) -> float:
    """Return C_H of thesis eq. 4.3 for a uniform null policy: windows * skill_count^-length.

    The thesis counts |tau| - |delta| + 1 windows in every episode. Here an episode shorter than
    the sequence has none, rather than a negative number.
    """
    return float(np.maximum(episode_lengths - length + 1, 0).sum()) / float(skill_count) ** length


def measure_sequence(sequence: Sequence[int], log: DecisionLog, skill_count: int) -> Candidate:
    """Return `sequence` as a candidate, with a `score` of 0.

    Args:
        sequence: Skill indices. If it never occurs, all its statistics are 0.
        log: The decisions in which to measure it.
        skill_count: The number of skills that the top policy chooses from.
    """
    length = len(sequence)
    count = len(find_occurrences(sequence, log.skill_indices, log.episode_lengths, disjoint=False))
    if not count:
        return Candidate(tuple(sequence), 0, 0.0, 0.0, 0.0, 0.0, 0.0)
    starts = find_occurrences(sequence, log.skill_indices, log.episode_lengths, disjoint=True)
    spans = starts[:, None] + np.arange(length)
    steps = log.durations[spans].sum()
    ends_at_start = log.observation_ids[starts] == log.next_observation_ids[spans[:, -1]]
    return Candidate(
        sequence=tuple(sequence),
        count=count,
        f_score=count / compute_null_count(length, log.episode_lengths, skill_count),
        decisions_saved=len(starts) * (length - 1) / len(log.skill_indices),
        steps_covered=float(steps / log.durations.sum()),
        mean_steps=float(steps / len(starts)),
        loops=float(np.mean(ends_at_start & (log.rewards[spans].sum(axis=1) <= 0))),
    )


def format_sequence(names: Sequence[str], family: Sequence[Sequence[str]] = ()) -> str:
    """Return skill names as `[a, b]`, followed by the number of other sequences in `family`."""
    suffix = f" and {len(family) - 1} more of its family" if len(family) > 1 else ""
    return f"[{', '.join(names)}]{suffix}"
