"""Decide when to train a skill, and for which candidates."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from asa_garage.acquisition.candidate import Candidate

#: `Plateau` mines once in this many iterations.
_CHECK_INTERVAL = 5


@dataclass(frozen=True)
class Situation:
    """The input of a trigger. A trigger must keep no state, as snapshots store none for it."""

    #: The iteration about to start.
    iteration: int
    #: The mean objective of each batch so far, and the latest batch's success rate.
    returns: Sequence[float]
    success_rate: float
    #: The iterations since the last attempt ended.
    quiet_for: int
    #: The sequences whose attempts failed, and the number of consecutive failed attempts.
    failed: Collection[tuple[int, ...]]
    failures_in_a_row: int
    #: `candidates(0)` ranks the latest batch's sequences, and `candidates(1)` the one before.
    candidates: Callable[[int], list[Candidate]]
    #: The latest batch's sequences, pooled into one candidate.
    family: Callable[[], Candidate | None] = lambda: None
    #: Whether the budget of an attempt that starts now is sufficient.
    affordable: bool = True
    #: The fraction of the run's step budget that is used; 0 with no budget.
    progress: float = 0.0


class Trigger(Protocol):
    """The part of ASA that schedules attempts for mined sequences."""

    def shortlist(self, situation: Situation) -> list[Candidate]:
        """Return the candidates to try now, best first, or an empty list to wait."""


class Never:
    """Never fires. Under it, a search adds no skill either."""

    def shortlist(self, situation: Situation) -> list[Candidate]:
        """Return an empty list."""
        return []


@dataclass(frozen=True)
class AtIterations:
    """Fires at fixed iterations."""

    iterations: Collection[int]

    def shortlist(self, situation: Situation) -> list[Candidate]:
        """Return the latest candidates if `situation.iteration` is in `iterations`."""
        return situation.candidates(0) if situation.iteration in self.iterations else []


@dataclass(frozen=True)
class ScoreJump:
    """The thesis author's rule: fires when the best score is high, and has just increased."""

    min_score: float = 2.0
    factor: float = 1.5

    def shortlist(self, situation: Situation) -> list[Candidate]:
        """Return the latest candidates if their best score grew by `factor`, to `min_score`."""
        latest, previous = situation.candidates(0), situation.candidates(1)
        if not (latest and previous):
            return []
        threshold = max(self.min_score, self.factor * previous[0].score)
        return latest if latest[0].score >= threshold else []


@dataclass(frozen=True)
class Plateau:
    """Fires once learning has slowed.

    Every test is relative to the run's own progress, so none depends on the scale of the reward.
    Each failure doubles the wait.
    """

    window: int = 10
    #: Learning has slowed when a window adds less than this fraction of the total improvement.
    slowdown: float = 0.02
    #: Added to `slowdown` in proportion to the step budget used, so that it fires sooner.
    budget_slowdown: float = 0.1
    min_score: float = 0.05

    def shortlist(self, situation: Situation) -> list[Candidate]:
        """Return the sequences that scored `min_score` in both recent batches, then the family."""
        min_wait = _CHECK_INTERVAL * 2**situation.failures_in_a_row
        if situation.quiet_for < min_wait or not situation.affordable:
            return []
        slowdown = self.slowdown + self.budget_slowdown * situation.progress
        slowed = has_slowed(situation.returns, situation.success_rate, self.window, slowdown)
        if situation.quiet_for % _CHECK_INTERVAL or not slowed:
            return []
        stable = {
            candidate.sequence
            for candidate in situation.candidates(1)
            if candidate.score >= self.min_score
        }
        family = situation.family()
        pooled = [family] if family and family.score >= self.min_score else []
        return [
            candidate
            for candidate in situation.candidates(0)
            if candidate.score >= self.min_score
            and candidate.sequence in stable
            and candidate.sequence not in situation.failed
        ] + pooled


def has_slowed(returns: Sequence[float], success_rate: float, window: int, slowdown: float) -> bool:
    """Return whether the policy has improved, and the last `window` batches added little.

    Args:
        returns: The mean objective of each batch.
        success_rate: The latest batch's. From 0.9, no improvement beyond noise is required.
        window: The number of batches in each of the two means that are compared.
        slowdown: The maximum difference of those means, as a fraction of the total improvement.
    """
    if len(returns) < 2 * window:
        return False
    recent, earlier = np.array(returns[-window:]), np.array(returns[-2 * window : -window])
    improvement = recent.mean() - np.mean(returns[:3])
    noise = np.diff(np.concatenate([earlier, recent])).std()
    has_learned = improvement > 4 * noise or success_rate >= 0.9
    return bool(has_learned and recent.mean() - earlier.mean() <= slowdown * abs(improvement))


def has_stalled(returns: Sequence[float], window: int = 2 * Plateau.window) -> bool:
    """Return whether the last `window` returns exceed the previous ones by at most their noise."""
    if len(returns) < 2 * window:
        return False
    earlier, recent = np.reshape(returns[-2 * window :], (2, window))
    return bool(recent.mean() - earlier.mean() <= np.sqrt((recent.var() + earlier.var()) / window))
