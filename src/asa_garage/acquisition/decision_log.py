"""The part of a batch that sequence mining needs, small enough to store in every snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.jit import jit
from asa_garage.numerics.rows import find_unique_rows

#: Below this success rate, good episodes are selected by return and not by success.
_MIN_SUCCESS_RATE = 0.25


@dataclass(frozen=True, eq=False)
class DecisionLog:
    """The N decisions of E episodes, with observations reduced to integer ids.

    Raises:
        ValueError: If the arrays' shapes or dtypes are inconsistent.
    """

    skill_indices: np.ndarray  # (N,)
    durations: np.ndarray  # (N,), in primitive steps
    rewards: np.ndarray  # (N,)
    #: The observations before and after each decision. Equal observations have equal ids.
    observation_ids: np.ndarray  # (N,)
    next_observation_ids: np.ndarray  # (N,)
    episode_lengths: np.ndarray  # (E,)
    good_episode_mask: np.ndarray  # (E,)

    def __post_init__(self) -> None:
        # The arrays may come from a file, and compiled code does no bounds checking.
        shapes = {
            self.skill_indices.shape,
            self.durations.shape,
            self.rewards.shape,
            self.observation_ids.shape,
            self.next_observation_ids.shape,
        }
        if shapes != {(self.episode_lengths.sum(dtype=float),)} or (self.episode_lengths < 1).any():
            raise ValueError(
                "episode_lengths must be positive and sum to the decision count, got a sum of "
                f"{self.episode_lengths.sum()} and decision arrays of shapes {sorted(shapes)}"
            )
        dtypes = [self.skill_indices.dtype, self.durations.dtype, self.episode_lengths.dtype]
        if any(dtype.kind != "i" for dtype in dtypes):
            raise ValueError(
                "skill_indices, durations and episode_lengths must be integers, got "
                f"{', '.join(map(str, dtypes))}"
            )

    @classmethod
    def from_batch(cls, batch: TransitionBatch) -> Self:
        """Return the log of a batch of top-level decisions."""
        _, row_ids = find_unique_rows(np.concatenate([batch.observations, batch.last_observations]))
        observation_ids = row_ids[: len(batch)].astype(np.int32)
        next_observation_ids = np.roll(observation_ids, -1)
        next_observation_ids[np.cumsum(batch.lengths) - 1] = row_ids[len(batch) :]
        return cls(
            batch.skill_indices.astype(np.int32),
            batch.durations.astype(np.int32),
            batch.rewards.astype(np.float32),
            observation_ids,
            next_observation_ids,
            batch.lengths,
            get_good_episode_mask(batch),
        )

    def select_good_episodes(self) -> "DecisionLog":
        """Return the log of only the episodes in `good_episode_mask`."""
        decision_mask = np.repeat(self.good_episode_mask, self.episode_lengths)
        lengths = self.episode_lengths[self.good_episode_mask]
        return DecisionLog(
            self.skill_indices[decision_mask],
            self.durations[decision_mask],
            self.rewards[decision_mask],
            self.observation_ids[decision_mask],
            self.next_observation_ids[decision_mask],
            lengths,
            np.ones(len(lengths), bool),
        )

    def get_state(self) -> dict[str, Any]:
        """Return the arrays under their stored keys."""
        return {
            "skill_indices": self.skill_indices,
            "durations": self.durations,
            "rewards": self.rewards,
            "observation_ids": self.observation_ids,
            "next_observation_ids": self.next_observation_ids,
            "episode_lengths": self.episode_lengths,
            "good_episode_mask": self.good_episode_mask,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the log that `get_state` stored."""
        return cls(
            state["skill_indices"],
            state["durations"],
            state["rewards"],
            state["observation_ids"],
            state["next_observation_ids"],
            state["episode_lengths"],
            state["good_episode_mask"],
        )


def get_good_episode_mask(batch: TransitionBatch) -> np.ndarray:
    """Return the mask of successes or, while those are rare, of the better half by return."""
    if batch.succeeded.mean() >= _MIN_SUCCESS_RATE:
        return batch.succeeded
    returns = batch.compute_objective_returns()
    return returns >= np.median(returns)


def find_occurrences(
    sequence: Sequence[int], skill_indices: np.ndarray, episode_lengths: np.ndarray, disjoint: bool
) -> np.ndarray:
    """Return the index of the first decision of each occurrence of `sequence` within an episode.

    Args:
        sequence: The skill indices to find. Not empty.
        skill_indices: The decisions of all episodes, concatenated, shape (N,).
        episode_lengths: The decisions in each episode, shape (E,).
        disjoint: Whether to skip an occurrence that overlaps the previous one.
    """
    return _find_occurrences(
        np.array(sequence), skill_indices.astype(np.int64), episode_lengths, disjoint
    )


@jit
def _find_occurrences(
    sequence: np.ndarray, skill_indices: np.ndarray, episode_lengths: np.ndarray, disjoint: bool
) -> np.ndarray:
    starts, count, end = np.empty(len(skill_indices), np.int64), 0, 0
    for length in episode_lengths:
        index, end = end, end + length
        while index + len(sequence) <= end:
            matched = 0
            while matched < len(sequence) and skill_indices[index + matched] == sequence[matched]:
                matched += 1
            if matched == len(sequence):
                starts[count] = index
                count += 1
            index += matched if disjoint and matched == len(sequence) else 1
    return starts[:count].copy()
