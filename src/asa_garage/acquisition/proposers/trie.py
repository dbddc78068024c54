"""The path-trie of thesis section 4.3.1, which counts every sequence of skills up to a length."""

import numpy as np

from asa_garage.numerics.jit import jit
from asa_garage.numerics.streams import split_key

_PARENT, _SKILL, _LENGTH, _COUNT, _DISJOINT, _LAST_END = range(6)


class PathTrie:
    """Counts the sequences of up to `max_length` skills that occur within episodes.

    Sequences are stored reversed, so one traversal counts all that end at a decision. Nodes are
    rows of an array, and node 0 is the root. One hash table replaces the nodes' arrays of children,
    which would be mostly empty.
    """

    def __init__(self, max_length: int) -> None:
        self.max_length = max_length
        self._nodes = np.zeros((1024, 6), np.int32)
        self._table = np.zeros(2048, np.int32)
        self._node_count, self._decision_count = 1, 0
        self._recent_skills = np.zeros(0, np.int64)

    def insert(self, skill: int) -> None:
        """Algorithm 1: count the sequences that end with this decision of the current episode."""
        self._recent_skills = np.append(self._recent_skills, skill)[-self.max_length :]
        last = len(self._recent_skills) - 1
        self._count_sequences(self._recent_skills, np.arange(last + 1), start=last)

    def end_episode(self) -> None:
        """End the current episode, so that no sequence spans its boundary."""
        self._recent_skills = self._recent_skills[:0]

    def insert_episodes(self, skill_indices: np.ndarray, lengths: np.ndarray) -> None:
        """Count the sequences in `skill_indices`, shape (N,), of episodes with these `lengths`."""
        self.end_episode()
        episode_offsets = np.arange(len(skill_indices)) - np.repeat(
            np.cumsum(lengths) - lengths, lengths
        )
        self._count_sequences(skill_indices.astype(np.int64), episode_offsets, start=0)

    def _count_sequences(
        self, skill_indices: np.ndarray, episode_offsets: np.ndarray, start: int
    ) -> None:
        offset = self._decision_count - start
        while True:
            start, self._node_count = _insert_decisions(
                self._nodes,
                self._table,
                self._node_count,
                skill_indices,
                episode_offsets,
                start,
                offset,
                self.max_length,
            )
            if start == len(skill_indices):
                break
            nodes = np.zeros((2 * len(self._nodes), 6), np.int32)
            nodes[: self._node_count] = self._nodes[: self._node_count]
            self._nodes, self._table = nodes, _rehash(nodes, self._node_count)
        self._decision_count = offset + len(skill_indices)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each node's sequence."""
        return self._nodes[: self._node_count, _LENGTH]

    @property
    def counts(self) -> np.ndarray:
        """C(delta): the occurrences of each node's sequence, overlapping ones included."""
        return self._nodes[: self._node_count, _COUNT]

    @property
    def disjoint_counts(self) -> np.ndarray:
        """The maximum number of non-overlapping occurrences of each node's sequence."""
        return self._nodes[: self._node_count, _DISJOINT]

    def get_sequence(self, node: int) -> tuple[int, ...]:
        """Return the skill indices of the sequence at `node`, in execution order."""
        skills = []
        while node:
            skills.append(int(self._nodes[node, _SKILL]))
            node = self._nodes[node, _PARENT]
        return tuple(skills)


@jit
def _find_slot(nodes: np.ndarray, table: np.ndarray, parent: int, skill: int) -> int:
    slot = split_key(parent, skill) & (len(table) - 1)
    while table[slot] and (
        nodes[table[slot], _PARENT] != parent or nodes[table[slot], _SKILL] != skill
    ):
        slot = (slot + 1) & (len(table) - 1)
    return slot


@jit
def _rehash(nodes: np.ndarray, node_count: int) -> np.ndarray:
    table = np.zeros(2 * len(nodes), np.int32)
    for node in range(1, node_count):
        table[_find_slot(nodes, table, int(nodes[node, _PARENT]), int(nodes[node, _SKILL]))] = node
    return table


@jit
def _insert_decisions(
    nodes: np.ndarray,
    table: np.ndarray,
    node_count: int,
    skill_indices: np.ndarray,
    episode_offsets: np.ndarray,
    start: int,
    offset: int,
    max_length: int,
) -> tuple[int, int]:
    """Insert from `start` until `nodes` might overflow. Return the next index and node count."""
    for index in range(start, len(skill_indices)):
        if node_count + max_length > len(nodes):
            return index, node_count
        node, end = 0, offset + index + 1
        for length in range(1, min(max_length, episode_offsets[index] + 1) + 1):
            skill = skill_indices[index + 1 - length]
            slot = _find_slot(nodes, table, node, skill)
            if not table[slot]:
                nodes[node_count, _PARENT], nodes[node_count, _SKILL] = node, skill
                nodes[node_count, _LENGTH] = length
                table[slot] = node_count
                node_count += 1
            node = table[slot]
            nodes[node, _COUNT] += 1
            if end - length >= nodes[node, _LAST_END]:
                nodes[node, _DISJOINT] += 1
                nodes[node, _LAST_END] = end
    return len(skill_indices), node_count
