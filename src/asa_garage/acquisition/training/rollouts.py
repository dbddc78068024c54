"""Episodes with a saved simulator state before each decision, and the sequences that occur in them.

Ordinary sampling saves no states. Their cost is paid only here, when a skill is to be trained.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from asa_garage.acquisition.decision_log import find_occurrences, get_good_episode_mask
from asa_garage.envs.batch import SUCCEEDED, TERMINATED
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.policies.policy import Policy

#: The number of decisions after an occurrence that are kept as its continuation.
CONTINUATION_LENGTH = 12


@dataclass(frozen=True, eq=False)
class Occurrences:
    """N occurrences of one sequence, each with its start paired to its end (thesis eq. 4.5).

    Below, C is `CONTINUATION_LENGTH`. Indexing selects occurrences.

    Attributes:
        states: Handles of the simulator states at the starts, shape (N,).
        starts: Raw observations at the starts, shape (N, D).
        ends: Raw observations after the sequence and after each later decision, (N, 1 + C, D).
        status: The `TERMINATED` and `SUCCEEDED` flags at the same points, shape (N, 1 + C).
        continuation: The later skill indices, or -1 after the episode's end, shape (N, C).
        continuation_durations: Their primitive steps, shape (N, C).
        rewards: The total reward of the sequence, shape (N,).
        durations: Its primitive steps, shape (N,).
    """

    states: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    status: np.ndarray
    continuation: np.ndarray
    continuation_durations: np.ndarray
    rewards: np.ndarray
    durations: np.ndarray

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, index: Any) -> "Occurrences":
        return Occurrences(*(getattr(self, field.name)[index] for field in fields(self)))


class CheckpointedRollouts:
    """Collects one episode of `policy` in `env` for each of `keys`, and saves every state.

    Attributes:
        normalized_batch: The N decisions, with observations as the policy's network sees them.
        observations: The observation before each decision, in raw units, shape (N, D).
        next_observations: The observation after each decision, likewise.
    """

    def __init__(self, env: SkillEnv, policy: Policy, keys: np.ndarray) -> None:
        states_by_episode: dict[int, list[Any]] = defaultdict(list)

        def save_states(lanes: np.ndarray, episode_indices: np.ndarray) -> None:
            for episode, state in zip(episode_indices.tolist(), env.save(lanes), strict=True):
                states_by_episode[episode].append(state)

        batch = collect(env, policy, keys, callback=save_states).normalize(policy.normalizer)
        states = (state for episode in range(len(keys)) for state in states_by_episode[episode])
        self._states = np.fromiter(states, object, len(batch))
        self.normalized_batch = batch
        # The round trip differs from the raw values by rounding, and seeded results depend on it.
        self.observations = policy.normalizer.invert(batch.observations)
        self.next_observations = policy.normalizer.invert(batch.next_observations)

    def find_occurrences(self, sequence: Sequence[int]) -> Occurrences:
        """Return every occurrence of `sequence` that a time limit did not truncate."""
        batch = self.normalized_batch
        starts = find_occurrences(sequence, batch.skill_indices, batch.lengths, disjoint=False)
        return self._gather_occurrences(starts, len(sequence))

    def find_good_occurrences(self, sequence: Sequence[int], max_count: int) -> Occurrences:
        """Return the first `max_count` disjoint occurrences in `get_good_episode_mask` episodes."""
        batch = self.normalized_batch
        starts = find_occurrences(sequence, batch.skill_indices, batch.lengths, disjoint=True)
        is_good = np.repeat(get_good_episode_mask(batch), batch.lengths)[starts]
        return self._gather_occurrences(starts[is_good][: 2 * max_count], len(sequence))[:max_count]

    def _gather_occurrences(self, starts: np.ndarray, length: int) -> Occurrences:
        batch = self.normalized_batch
        last_steps = np.cumsum(batch.lengths) - 1
        episodes = np.searchsorted(last_steps, starts)[:, None]
        steps = starts[:, None] + length - 1 + np.arange(1 + CONTINUATION_LENGTH)
        # A truncated decision does not show where its skill ends.
        is_usable = steps <= (last_steps - ~batch.terminated)[episodes]
        steps = np.minimum(steps, last_steps[episodes])
        final_status = np.where(batch.terminated, TERMINATED | SUCCEEDED * batch.succeeded, 0)
        sequence_steps = starts[:, None] + np.arange(length)
        return Occurrences(
            states=self._states[starts],
            starts=self.observations[starts],
            ends=self.next_observations[steps],
            status=np.where(steps == last_steps[episodes], final_status[episodes], 0),
            continuation=np.where(is_usable, batch.skill_indices[steps], -1)[:, 1:],
            continuation_durations=batch.durations[steps[:, 1:]],
            rewards=batch.rewards[sequence_steps].sum(axis=1),
            durations=batch.durations[sequence_steps].sum(axis=1),
        )[is_usable[:, 0]]
