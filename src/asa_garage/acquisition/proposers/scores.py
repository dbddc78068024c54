"""Rank the sequences of a batch as candidates for a new skill."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

import numpy as np

from asa_garage.acquisition.candidate import Candidate, compute_null_count, measure_sequence
from asa_garage.acquisition.decision_log import DecisionLog
from asa_garage.acquisition.proposers.trie import PathTrie
from asa_garage.acquisition.settings import ASASettings

_MAX_CANDIDATES = 40


class Score(Protocol):
    """The part of ASA that ranks sequences."""

    def rank(self, log: DecisionLog, skill_count: int, /) -> list[Candidate]:
        """Return candidates, best first.

        Args:
            log: The decisions of one batch.
            skill_count: The number of skills that the top policy chooses from.
        """


@dataclass(frozen=True)
class _TrieScore:
    """A score over the sequences of `min_length` to `max_length` that occur `min_count` times."""

    min_length: int
    max_length: int
    min_count: int

    def _find_frequent_nodes(self, log: DecisionLog) -> tuple[PathTrie, np.ndarray]:
        trie = PathTrie(self.max_length)
        trie.insert_episodes(log.skill_indices, log.episode_lengths)
        return trie, np.flatnonzero(
            (trie.lengths >= self.min_length) & (trie.counts >= self.min_count)
        )


def _select_top_sequences(
    trie: PathTrie, nodes: np.ndarray, values: np.ndarray, max_count: int
) -> list[tuple[int, ...]]:
    order = np.argsort(-values, kind="stable")[:max_count]
    return [trie.get_sequence(node) for node in nodes[order]]


class FScore(_TrieScore):
    """Thesis eq. 4.4: a sequence's count divided by its expected count under a uniform policy."""

    def rank(self, log: DecisionLog, skill_count: int) -> list[Candidate]:
        """Return the candidates with the highest f-score, best first."""
        trie, nodes = self._find_frequent_nodes(log)
        null_counts = [
            compute_null_count(length, log.episode_lengths, skill_count)
            for length in range(self.max_length + 1)
        ]
        scores = trie.counts[nodes] / np.array(null_counts)[trie.lengths[nodes]]
        candidates = [
            measure_sequence(sequence, log, skill_count)
            for sequence in _select_top_sequences(trie, nodes, scores, _MAX_CANDIDATES)
        ]
        return [replace(candidate, score=candidate.f_score) for candidate in candidates]


@dataclass(frozen=True)
class Savings(_TrieScore):
    """Ranks by `compute_savings_score` in the good episodes.

    Sequences that are mostly loops, or that average over `max_steps` primitive steps, are skipped.
    """

    max_steps: int

    def rank(self, log: DecisionLog, skill_count: int) -> list[Candidate]:
        """Return the candidates with the highest savings, best first."""
        log = log.select_good_episodes()
        trie, nodes = self._find_frequent_nodes(log)
        decisions_saved = trie.disjoint_counts[nodes] * (trie.lengths[nodes] - 1)
        candidates = (
            measure_sequence(sequence, log, skill_count)
            for sequence in _select_top_sequences(
                trie, nodes, decisions_saved, 10 * _MAX_CANDIDATES
            )
        )
        eligible = (
            candidate
            for candidate in candidates
            if candidate.loops < 0.5 and candidate.mean_steps <= self.max_steps
        )
        scored = [
            replace(candidate, score=compute_savings_score(candidate))
            for candidate in islice(eligible, _MAX_CANDIDATES)
        ]
        return sorted(scored, key=lambda candidate: -candidate.score)


def compute_savings_score(candidate: Candidate) -> float:
    """Return the mean of the fractions of decisions and of primitive steps that a skill can save.

    For a sequence of m skills, (m - 1) / m of its steps count, since a shortcut can only come from
    the boundaries between skills.
    """
    boundary_fraction = 1 - 1 / len(candidate.sequence)
    return (candidate.decisions_saved + candidate.steps_covered * boundary_fraction) / 2


def make_score(settings: ASASettings) -> Score:
    """Return the built-in score that `settings.score` names."""
    limits = settings.min_length, settings.max_length, settings.min_count
    return FScore(*limits) if settings.score == "f-score" else Savings(*limits, settings.max_steps)
