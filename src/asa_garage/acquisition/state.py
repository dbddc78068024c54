"""The stored state of skill acquisition."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.search.reward_monitor import RewardMonitor
from asa_garage.data.transitions import TransitionBatch


@dataclass
class AcquisitionState:
    """A run's batch statistics, pending work, and the outcomes of its attempts to add skills."""

    #: The iteration about to start.
    iteration: int = 0
    #: The mean objective of each batch.
    mean_returns: list[float] = field(default_factory=list)
    #: Each batch's fraction of decisions by skill, concatenated, and each batch's skill count.
    skill_usage: list[float] = field(default_factory=list)
    skill_counts: list[int] = field(default_factory=list)
    #: The latest batch's mean primitive steps per episode and per decision, and its episode count.
    mean_episode_steps: float = 0.0
    mean_decision_steps: float = 0.0
    batch_episode_count: int = 0

    #: Whether a search precedes the next iteration.
    search_due: bool = False
    #: No search is scheduled until the run has taken this many primitive steps.
    next_search_step: int = 0
    reward_monitor: RewardMonitor = field(default_factory=RewardMonitor)
    #: The candidates that the trigger chose, to be tried at the start of the next iteration.
    shortlist: list[Candidate] = field(default_factory=list)
    #: The iterations left in which forced exploration fades out.
    fade_iterations_left: int = 0

    #: The iteration at which the latest attempt ended or added a skill.
    last_attempt_iteration: int = 0
    #: The primitive steps of all attempts that added no skill.
    wasted_steps: int = 0
    #: The primitive steps of the latest attempt if it failed, or 0.
    last_failure_steps: int = 0
    failed_sequences: list[list[int]] = field(default_factory=list)
    consecutive_failures: int = 0
    generated_name_count: int = 0
    #: The `name`, `sequence`, `success_rate` and `iteration` of each skill that is still added.
    skills_added: list[dict[str, Any]] = field(default_factory=list)
    #: The records that `EventLog` appends.
    events: list[dict[str, Any]] = field(default_factory=list)

    def record_batch(self, iteration: int, batch: TransitionBatch, usage: np.ndarray) -> None:
        """Record the batch of `iteration`, and `usage`, its fraction of decisions by skill."""
        self.iteration = iteration + 1
        self.mean_returns.append(float(batch.compute_objective_returns().mean()))
        self.skill_usage += usage.tolist()
        self.skill_counts.append(len(usage))
        self.batch_episode_count = len(batch.lengths)
        self.mean_episode_steps = float(batch.durations.sum() / self.batch_episode_count)
        self.mean_decision_steps = float(batch.durations.mean())

    def skip_iteration(self, iteration: int, skill_count: int) -> None:
        """Record an `iteration` in which none of the top policy's `skill_count` skills ran."""
        self.iteration = iteration + 1
        self.skill_usage += [0.0] * skill_count
        self.skill_counts.append(skill_count)

    def record_added_skill(
        self, name: str, sequence: list[str], success_rate: float | None
    ) -> None:
        """Record a new skill that replaces the skills named in `sequence`; clear the shortlist."""
        self.shortlist, self.last_attempt_iteration = [], self.iteration
        self.skills_added.append(
            {
                "name": name,
                "sequence": sequence,
                "success_rate": success_rate,
                "iteration": self.iteration,
            }
        )

    def end_attempt(
        self, failed_sequences: Iterable[Sequence[int]] = (), wasted_steps: int = 0
    ) -> None:
        """Record the end of an attempt. With no arguments, it succeeded.

        Args:
            failed_sequences: Sequences not to try again. With any, the attempt counts toward
                `consecutive_failures`.
            wasted_steps: The attempt's primitive steps, if it added nothing.
        """
        sequences = [list(sequence) for sequence in failed_sequences]
        self.last_attempt_iteration = self.iteration
        self.failed_sequences += sequences
        self.wasted_steps += wasted_steps
        self.last_failure_steps = wasted_steps
        self.consecutive_failures = self.consecutive_failures + 1 if sequences else 0

    def generate_skill_name(self, existing_names: Collection[str]) -> str:
        """Return the next `skill-N` that is neither in `existing_names` nor generated before."""
        while True:
            self.generated_name_count += 1
            if (name := f"skill-{self.generated_name_count}") not in existing_names:
                return name

    def get_state(self) -> dict[str, Any]:
        """Return the state as arrays and JSON values, which later updates leave unchanged."""
        return {
            "iteration": self.iteration,
            "mean_returns": np.array(self.mean_returns),
            "skill_usage": np.array(self.skill_usage, np.float32),
            "skill_counts": np.array(self.skill_counts, np.int32),
            "mean_episode_steps": self.mean_episode_steps,
            "mean_decision_steps": self.mean_decision_steps,
            "batch_episode_count": self.batch_episode_count,
            "search_due": self.search_due,
            "next_search_step": self.next_search_step,
            "reward_monitor": self.reward_monitor.get_state(),
            "shortlist": [candidate.get_state() for candidate in self.shortlist],
            "fade_iterations_left": self.fade_iterations_left,
            "last_attempt_iteration": self.last_attempt_iteration,
            "wasted_steps": self.wasted_steps,
            "last_failure_steps": self.last_failure_steps,
            "failed_sequences": list(self.failed_sequences),
            "consecutive_failures": self.consecutive_failures,
            "generated_name_count": self.generated_name_count,
            "skills_added": list(self.skills_added),
            "events": list(self.events),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Load a copy of what `get_state` stored."""
        self.iteration = state["iteration"]
        self.mean_returns = state["mean_returns"].tolist()
        self.skill_usage = state["skill_usage"].tolist()
        self.skill_counts = state["skill_counts"].tolist()
        self.mean_episode_steps = state["mean_episode_steps"]
        self.mean_decision_steps = state["mean_decision_steps"]
        self.batch_episode_count = state["batch_episode_count"]
        self.search_due = state["search_due"]
        self.next_search_step = state["next_search_step"]
        self.reward_monitor = RewardMonitor.from_state(state["reward_monitor"])
        self.shortlist = [Candidate.from_state(candidate) for candidate in state["shortlist"]]
        self.fade_iterations_left = state["fade_iterations_left"]
        self.last_attempt_iteration = state["last_attempt_iteration"]
        self.wasted_steps = state["wasted_steps"]
        self.last_failure_steps = state["last_failure_steps"]
        self.failed_sequences = copy.deepcopy(state["failed_sequences"])
        self.consecutive_failures = state["consecutive_failures"]
        self.generated_name_count = state["generated_name_count"]
        self.skills_added = copy.deepcopy(state["skills_added"])
        self.events = copy.deepcopy(state["events"])
