"""Run an `EncoderNetwork` over a batch, and divide the batch into chunks of bounded memory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.constants import golden_ratio

from asa_garage.data.lazy_inputs import LazyInputs
from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.rows import find_unique_rows
from asa_garage.policies.encoder_network import EncoderNetwork

#: The bound on a chunk's input values, and on its transitions, which have activations too.
_MAX_CHUNK_VALUES, _MAX_CHUNK_STEPS = 2**23, 8192
#: The logit offset of a masked action, which unlike -inf keeps KL and entropy finite.
_MASKED_LOGIT = -1e4
#: Gradients flow back through at most this many steps. The state itself is never truncated.
_MAX_SEGMENT_LENGTH = 128


class Chunk(NamedTuple):
    """n transitions with U unique observations. With memory, they are B segments padded to T steps.

    Attributes:
        steps: The transitions' indices in the batch, shape (n,).
        observation_steps: A transition that has each unique observation, shape (U,).
        output_rows: Each transition's row among the U outputs, or the T * B with memory, (n,).
        memory_inputs: Empty without memory. Otherwise each step's row among the unique
            observations (T, B), its previous action (T * B, outputs), and the initial states.
    """

    steps: np.ndarray
    observation_steps: np.ndarray
    output_rows: np.ndarray
    memory_inputs: tuple[np.ndarray, ...]


class EncodedBatch:
    """What `network` computes on the N transitions and E episodes of a normalized `batch`.

    Attributes:
        inputs: The batch's observations, which may be `LazyInputs`.
        features: The encoders' outputs, shape (N, feature_size).
        last_features: The same for each episode's last observation, shape (E, feature_size).
        states: The recurrent state after each observation, shape (N, memory_size).
        last_states: The same after each episode's last observation, shape (E, memory_size).
    """

    def __init__(self, network: EncoderNetwork, batch: TransitionBatch) -> None:
        self._network, self._batch = network, batch
        self.inputs: Any = batch.observations
        architecture = network.architecture
        self._max_rows = max(1, min(_MAX_CHUNK_VALUES // architecture.input_size, _MAX_CHUNK_STEPS))
        stored = self.inputs.observations if isinstance(self.inputs, LazyInputs) else self.inputs
        unique_steps, rows = find_unique_rows(stored)
        #: For each transition, the first one with an equal observation.
        self._first_steps = unique_steps[rows]
        self.features = self._encode_rows(self.inputs, unique_steps)[rows]
        episodes = np.arange(len(batch.lengths))
        self.last_features = self._encode_rows(batch.last_observations, episodes)
        self.states = np.zeros((len(batch), architecture.memory_size), np.float32)
        self.last_states = self.states[batch.starts]
        if architecture.memory_size:
            self._run_memory()

    def _encode_rows(self, inputs: Any, rows: np.ndarray) -> np.ndarray:
        starts = range(0, len(rows), self._max_rows)
        return np.concatenate(
            [self._network.encode(inputs[rows[start : start + self._max_rows]]) for start in starts]
        )

    def _run_memory(self) -> None:
        network, batch = self._network, self._batch
        # The steps since the memory was last cleared.
        self._times = np.arange(len(batch)) - np.repeat(batch.starts, batch.lengths)
        self._times %= network.memory_period or len(batch)
        starts = np.flatnonzero(self._times == 0)
        lengths = np.diff(starts, append=len(batch))
        actions = network.encode_actions(batch.actions)
        self._previous_actions = np.roll(actions, 1, axis=0)
        self._previous_actions[starts] = 0
        projected = network.project_memory_inputs(self.features, self._previous_actions)
        self._previous_states = np.zeros_like(self.states)
        for time in range(lengths.max()):
            steps = starts[lengths > time] + time
            if time:
                self._previous_states[steps] = self.states[steps - 1]
            self.states[steps] = network.update_memory(
                self._previous_states[steps], projected[steps]
            )
        last_steps = batch.starts + batch.lengths - 1
        projected = network.project_memory_inputs(self.last_features, actions[last_steps])
        self.last_states = network.update_memory(self.states[last_steps], projected)

    def make_feature_batch(self) -> TransitionBatch:
        """Return the batch with the encoders' features as its observations."""
        return replace(
            self._batch, observations=self.features, last_observations=self.last_features
        )

    def make_state_batch(self) -> TransitionBatch:
        """Return the batch with the features and then the recurrent states as its observations."""
        return replace(
            self._batch,
            observations=np.hstack([self.features, self.states]),
            last_observations=np.hstack([self.last_features, self.last_states]),
        )

    def compute_logit_offsets(self) -> np.ndarray:
        """Return the log of the action masks, shape (N, actions), or else zeros of shape (N, 1)."""
        if self._batch.action_masks is None:
            return np.zeros((len(self._batch), 1), np.float32)
        masks = self._batch.action_masks.astype(np.float32)
        return np.log(masks, out=np.full_like(masks, _MASKED_LOGIT), where=masks > 0)

    def compute_outputs(self) -> np.ndarray:
        """Return the logits or means at each transition, shape (N, outputs)."""
        return np.asarray(self._network.compute_outputs(self.features, self.states))

    def make_chunks(
        self, fraction: float = 1.0, segment_length: int = _MAX_SEGMENT_LENGTH
    ) -> list[Chunk]:
        """Return chunks that hold an evenly spread `fraction` of the transitions.

        With memory, they hold that fraction of the segments of at most `segment_length` steps.
        """
        if self._network.architecture.memory_size:
            return list(self._make_segment_chunks(fraction, segment_length))
        steps = _select_evenly(len(self.features), fraction)
        unique_steps, rows = np.unique(self._first_steps[steps], return_inverse=True)
        chunks = []
        for start in range(0, len(unique_steps), self._max_rows):
            stop = start + self._max_rows
            inside = (start <= rows) & (rows < stop)
            chunks.append(Chunk(steps[inside], unique_steps[start:stop], rows[inside] - start, ()))
        return chunks

    def _make_segment_chunks(self, fraction: float, segment_length: int) -> Iterator[Chunk]:
        batch = self._batch
        starts = np.flatnonzero(self._times % min(segment_length, self._max_rows) == 0)
        selected = _select_evenly(len(starts), fraction)
        starts, lengths = starts[selected], np.diff(starts, append=len(batch))[selected]
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            # A segment that would be mostly padding starts the next chunk.
            length = lengths[order[0]]
            count = min(self._max_rows // length, np.sum(3 * lengths[order] > length))
            segments, order = order[:count], order[count:]
            offsets = np.arange(length)[:, None]
            steps = (starts[segments] + np.minimum(offsets, lengths[segments] - 1)).ravel()
            unique_steps, rows = np.unique(self._first_steps[steps], return_inverse=True)
            output_rows = np.flatnonzero(offsets < lengths[segments])
            memory_inputs = (
                rows.reshape(length, count),
                self._previous_actions[steps],
                self._previous_states[starts[segments]],
            )
            yield Chunk(steps[output_rows], unique_steps, output_rows, memory_inputs)


def _select_evenly(count: int, fraction: float) -> np.ndarray:
    """Return `fraction` of `count` indices, without a stride that could match an episode length."""
    return np.flatnonzero(np.arange(count) * golden_ratio % 1 < fraction)
