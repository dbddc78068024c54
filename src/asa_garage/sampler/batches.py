"""Collect complete episodes until a batch is full."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.streams import make_episode_keys

_FIRST_REQUEST_SIZE = 4


class BatchFiller:
    """Requests episodes in groups, sized from the mean episode length so far.

    Which episodes a batch holds thus never depends on how many lanes or workers ran them.

    Args:
        max_episodes: The maximum number of episodes in a batch, if any.
    """

    def __init__(self, max_episodes: int | None = None) -> None:
        self._max_episodes = max_episodes
        self._mean_length: float | None = None

    @property
    def mean_length(self) -> float:
        """The mean episode length of the last batch, or 0 before the first."""
        return self._mean_length or 0.0

    def fill(
        self,
        run: Callable[[np.ndarray], TransitionBatch | None],
        size: int,
        rng: np.random.Generator,
    ) -> TransitionBatch:
        """Return at least `size` steps, unless `max_episodes` comes first.

        Args:
            run: Returns one episode for each key. After its first call, it may return None to
                end the batch early.
            size: The number of steps.
            rng: Draws the episodes' keys.
        """
        keys = make_episode_keys(rng, min(size, self._max_episodes or size))
        batches: list[TransitionBatch] = []
        step_count = episode_count = 0
        while step_count < size and episode_count < len(keys):
            request_size = _FIRST_REQUEST_SIZE
            if self._mean_length:
                request_size = math.ceil((size - step_count) / self._mean_length)
            if (batch := run(keys[episode_count : episode_count + request_size])) is None:
                break
            batches.append(batch)
            step_count += len(batches[-1])
            episode_count += len(batches[-1].lengths)
            self._mean_length = step_count / episode_count
        return TransitionBatch.concatenate(batches)

    def get_state(self) -> dict[str, Any]:
        """Return the mean episode length of the last batch."""
        return {"mean_length": self._mean_length}

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` returned."""
        self._mean_length = state["mean_length"]
