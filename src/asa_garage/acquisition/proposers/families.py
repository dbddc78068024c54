"""Pool sequences into a family, which reveals a missing skill that no single sequence shows.

A hand that moves along one axis at a time takes `x+,y+` for one goal and `x-,z+` for another.
Each pair is rare, but together they cover all its decisions.
"""

from dataclasses import replace

import numpy as np

from asa_garage.acquisition.candidate import Candidate, measure_sequence
from asa_garage.acquisition.decision_log import DecisionLog, find_occurrences
from asa_garage.acquisition.proposers.scores import compute_savings_score
from asa_garage.acquisition.proposers.trie import PathTrie

#: The rarest sequences are excluded, up to this fraction of all occurrences.
_OUTLIER_FRACTION = 0.02


def mine_family(log: DecisionLog, skill_count: int, length: int) -> Candidate | None:
    """Pool the sequences that recur in the good episodes into one candidate.

    Args:
        log: The decisions of one batch.
        skill_count: The number of skills that the top policy chooses from.
        length: The number of skills in each sequence.

    Returns:
        The candidate, or None if no sequence occurs twice.
    """
    log, trie = log.select_good_episodes(), PathTrie(length)
    trie.insert_episodes(log.skill_indices, log.episode_lengths)
    nodes = np.flatnonzero((trie.lengths == length) & (trie.counts > 1))
    nodes = nodes[np.argsort(-trie.counts[nodes], kind="stable")]
    counts = trie.counts[nodes]
    is_frequent = np.cumsum(counts) - counts < (1 - _OUTLIER_FRACTION) * counts.sum()
    members = tuple(trie.get_sequence(node) for node in nodes[is_frequent])
    if not members:
        return None
    starts = np.concatenate(
        [
            find_occurrences(member, log.skill_indices, log.episode_lengths, disjoint=False)
            for member in members
        ]
    )
    spans = starts[:, None] + np.arange(length)
    covered = np.unique(spans)
    family = replace(
        measure_sequence(members[0], log, skill_count),
        count=len(starts),
        decisions_saved=len(covered) * (1 - 1 / length) / len(log.skill_indices),
        steps_covered=float(log.durations[covered].sum() / log.durations.sum()),
        mean_steps=float(log.durations[spans].sum() / len(starts)),
        members=members,
    )
    return replace(family, score=compute_savings_score(family))
