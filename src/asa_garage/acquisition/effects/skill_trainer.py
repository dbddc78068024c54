"""Find effects in all transitions so far, and train their skills at no cost in steps."""

from typing import Any

import numpy as np

from asa_garage.acquisition.effects.discovery import discover_effects
from asa_garage.acquisition.effects.relabeling import MINIBATCH_SIZE, sample_minibatches
from asa_garage.acquisition.effects.settings import EffectSettings
from asa_garage.data.replay_buffer import ReplayBuffer
from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.effect_values import EffectValueLearner, make_initial_weights
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.effect_network import EffectNetwork
from asa_garage.policies.effects import Effect
from asa_garage.policies.sparse_encoder import SparseEncoder

#: Until the first effect the buffer is small, so that a task with none pays little.
_INITIAL_CAPACITY, _INITIAL_MAX_VALUES = 20_000, 2**20
_MAX_VALUES_PER_ROW = 200
#: Discovery runs whenever the data has grown by this fraction, or by this many transitions.
_DISCOVERY_GROWTH, _MAX_DISCOVERY_INTERVAL = 0.1, 10_000
#: The encoder's origins are the medians of at most this many observations.
_MAX_ENCODER_ROWS = 2000


class EffectSkillTrainer:
    """Holds the replay buffer, the effects found in it and the network of their skills.

    Args:
        is_categorical: Whether each of the D observation values is a category, shape (D,).
        action_count: The number of discrete primitive actions.
        settings: The `effects.*` settings.
        seed: Keys the initial weights and the minibatches.
    """

    def __init__(
        self, is_categorical: np.ndarray, action_count: int, settings: EffectSettings, seed: int
    ) -> None:
        self._is_categorical, self._settings, self._seed = is_categorical, settings, seed
        self._buffer = ReplayBuffer(len(is_categorical), action_count, 0, 0)
        self.effects: list[Effect] = []
        #: The transitions added so far, in all and at the last discovery.
        self.transition_count = self._last_discovery_count = 0
        self._encoder: SparseEncoder | None = None
        self._learner: EffectValueLearner | None = None

    def add_transitions(self, batch: TransitionBatch) -> None:
        """Store a batch of primitive steps with raw observations, and update `effects`."""
        buffer, capacity = self._buffer, self._settings.replay_size
        buffer.capacity, buffer.max_values = capacity, _MAX_VALUES_PER_ROW * capacity
        if not self.effects:
            buffer.capacity = min(capacity, _INITIAL_CAPACITY)
            buffer.max_values = _INITIAL_MAX_VALUES
        buffer.add(batch)
        self.transition_count += len(batch)
        interval = min(_DISCOVERY_GROWTH * self.transition_count, _MAX_DISCOVERY_INTERVAL)
        if self.transition_count - self._last_discovery_count >= interval:
            self._last_discovery_count = self.transition_count
            self.effects = discover_effects(
                buffer, self.effects, self._is_categorical, self._settings
            )
        if self.effects:
            encoder = self._encoder or self._make_encoder()
            self._encoder = encoder.fit_new_features(batch.observations)

    def train(self, iteration: int, new_transition_count: int) -> dict[str, float]:
        """Replay transitions in proportion to the new ones, and return the mean losses."""
        assert self._encoder is not None
        settings, rng = self._settings, make_generator(self._seed, "effect skills", iteration)
        if self._learner is None:
            # The first update catches up with all that the buffer holds.
            self._learner, new_transition_count = self._make_learner(), len(self._buffer)
        replayed_count = settings.replay_ratio * min(new_transition_count, len(self._buffer))
        update_count = max(1, round(replayed_count / MINIBATCH_SIZE))
        minibatches = sample_minibatches(
            self._buffer, self.effects, self._encoder, settings.discount, update_count, rng
        )
        value_loss, imitation_loss = np.mean(list(map(self._learner.update, minibatches)), axis=0)
        return {"ValueLoss": value_loss, "ImitationLoss": imitation_loss, "Updates": update_count}

    def make_network(self) -> EffectNetwork:
        """Return the current skills, frozen. `train` must have been called."""
        assert self._encoder is not None and self._learner is not None
        return EffectNetwork(self._encoder, self._learner.get_weights(1 + len(self.effects)))

    def _make_encoder(self) -> SparseEncoder:
        rows = np.arange(0, len(self._buffer), 1 + len(self._buffer) // _MAX_ENCODER_ROWS)
        observations = self._buffer.get_observations(rows)
        return SparseEncoder.from_observations(observations, self._is_categorical)

    def _make_learner(self) -> EffectValueLearner:
        assert self._encoder is not None
        settings = self._settings
        sizes = self._encoder.input_size, settings.hidden_size, 1 + settings.max_effects
        rng = make_generator(self._seed, "effect skills")
        weights = make_initial_weights(*sizes, self._buffer.action_count, rng)
        return EffectValueLearner(weights, settings.learning_rate)

    def get_state(self) -> dict[str, Any]:
        """Return the buffer, the effects and the learner, as arrays and JSON values."""
        return {
            "buffer": self._buffer.get_state(),
            "effects": [effect.to_record() for effect in self.effects],
            "transition_count": self.transition_count,
            "last_discovery_count": self._last_discovery_count,
            "encoder": self._encoder and self._encoder.to_record(),
            "learner": self._learner and self._learner.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` returned."""
        self.close()
        self._buffer.set_state(state["buffer"])
        self.effects = [Effect.from_record(record) for record in state["effects"]]
        self.transition_count = state["transition_count"]
        self._last_discovery_count = state["last_discovery_count"]
        self._encoder = state["encoder"] and SparseEncoder.from_record(state["encoder"])
        self._learner = state["learner"] and self._make_learner()
        if self._learner:
            self._learner.set_state(state["learner"])

    def close(self) -> None:
        """Release the learner's session."""
        if self._learner:
            self._learner.close()
