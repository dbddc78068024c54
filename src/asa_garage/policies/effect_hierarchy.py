"""A top policy over primitive actions and effect skills, run one primitive step at a time.

All lanes take one primitive step together whichever skills they are running, so the shared network
and the environment are always called on a full batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from asa_garage.numerics.jit import jit
from asa_garage.numerics.network import (
    forward,
    get_layer_sizes,
    get_scratch_size,
    is_well_formed,
    sample_categories,
    sample_category,
)
from asa_garage.numerics.streams import split_keys
from asa_garage.policies.effect_network import EffectNetwork
from asa_garage.policies.effects import Effect, EffectDetector

#: An action row has the primitive action, the running option, and whether that was just selected.
#: In training, the top policy's inputs and its prior follow.
OPTION_COLUMN, DECISION_COLUMN, TOP_INPUT_COLUMN = 1, 2, 3
#: The top policy sees each skill's value, whether its effect has occurred, and its feature.
INPUTS_PER_SLOT = 3

# The top policy's logits are relative to a prior, in which a skill's weight is its value.
_PRIMITIVE_WEIGHT = 0.1
_EXPLORE_WEIGHT = 0.2
_REPEATED_EFFECT_FACTOR = 0.05
#: The reward skill may be the entire policy, so the others get the first turn.
_REWARD_SKILL_FACTOR = 0.15
#: Random actions favor those with no known effect.
_KNOWN_ACTION_WEIGHT = 0.3
_MIN_VALUE = 1e-6
_NO_OPTION = -1


@dataclass(eq=False)
class EffectHierarchyActor:
    """Takes raw observations. An *option* is one of the top policy's A + S + 1 outputs.

    Those are the A primitive actions, then S slots for skills, then one that takes random actions
    until an effect occurs. Slot 0 is the skill that seeks reward, and slot k that of effect k - 1.

    Attributes:
        network: The skills, with one head for each slot in use.
        effects: The effects of those skills.
        top_network: The top policy, as a packed MLP.
        timeout: The primitive steps after which a skill ends.
        exploration: The probability of a random action within a skill, or None outside training.
        greedy: Whether both levels take their most probable action.
    """

    network: EffectNetwork
    effects: Sequence[Effect]
    top_network: np.ndarray
    timeout: int
    exploration: float | None = None
    greedy: bool = False

    def __post_init__(self) -> None:
        self.action_count = self.network.action_count
        self.input_size, *_, self.option_count = get_layer_sizes(self.top_network)
        self.detector = EffectDetector(self.effects, self.action_count)
        is_known = self.detector.is_cause.any(axis=1)
        self._random_logits = np.log(np.where(is_known, _KNOWN_ACTION_WEIGHT, 1), dtype=np.float32)

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        self._options = np.full(count, _NO_OPTION)
        self._elapsed, self._last_actions = np.zeros((2, count), np.int64)
        self._last_features = np.full((count, len(self.effects)), np.nan, np.float32)
        self._has_occurred = np.zeros((count, len(self.effects)), bool)

    def restart(self, lanes: np.ndarray) -> None:
        """Start new episodes on `lanes`."""
        self._options[lanes], self._has_occurred[lanes] = _NO_OPTION, False
        self._last_features[lanes] = np.nan

    def act(
        self,
        lanes: np.ndarray,
        observations: np.ndarray,
        keys: np.ndarray,
        action_masks: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return one action row for each of `lanes`, given its observation and random key."""
        features = observations[:, self.detector.features]
        options = self._end_options(lanes, features)
        is_decision = options == _NO_OPTION
        values, skill_logits = self.network(observations, action_masks)
        inputs, prior = self._make_top_inputs(
            values, self._has_occurred[lanes], features, action_masks
        )
        scratch = np.empty(get_scratch_size(self.top_network), np.float32)
        option_keys = split_keys(keys, 0)
        _select_options(self.top_network, inputs, prior, option_keys, self.greedy, scratch, options)
        actions = self._select_actions(options, skill_logits, keys, action_masks)

        self._options[lanes], self._last_actions[lanes] = options, actions
        self._elapsed[lanes] = np.where(is_decision, 1, self._elapsed[lanes] + 1)
        self._last_features[lanes] = features
        columns = [actions, options, is_decision]
        columns += [] if self.exploration is None else [inputs, prior]
        return np.column_stack(columns).astype(np.float32)

    def _end_options(self, lanes: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Record the last step's effects, and return the options that continue after it."""
        changes = features - self._last_features[lanes]
        occurred = self.detector.detect(changes, self._last_actions[lanes])
        self._has_occurred[lanes] |= occurred
        options = self._options[lanes]
        is_own_effect = options[:, None] == self.action_count + 1 + np.arange(len(self.effects))
        is_exploring = options[:, None] == self.option_count - 1
        has_ended = (occurred & (is_own_effect | is_exploring)).any(axis=1)
        has_ended |= (options < self.action_count) | (self._elapsed[lanes] >= self.timeout)
        return np.where(has_ended, _NO_OPTION, options)

    def _make_top_inputs(
        self,
        values: np.ndarray,
        has_occurred: np.ndarray,
        features: np.ndarray,
        action_masks: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the top policy's inputs, and the prior weight of each option."""
        (row_count, skill_count), action_count = values.shape, self.action_count
        inputs = np.zeros((row_count, self.input_size), np.float32)
        slots = inputs.reshape(row_count, INPUTS_PER_SLOT, -1)
        slots[:, 0, :skill_count] = 2 * values
        slots[:, 1, 1:skill_count] = has_occurred
        scaled_features = self.network.encoder.scale_features(features, self.detector.features)
        slots[:, 2, 1:skill_count] = scaled_features / 2

        prior = np.zeros((row_count, self.option_count), np.float32)
        prior[:, :action_count] = 1 if action_masks is None else action_masks
        prior *= _PRIMITIVE_WEIGHT / prior.sum(axis=1, keepdims=True)
        skill_weights = prior[:, action_count : action_count + skill_count]
        skill_weights[:] = values + _MIN_VALUE
        skill_weights[:, 0] *= _REWARD_SKILL_FACTOR
        skill_weights[:, 1:] *= np.where(has_occurred, _REPEATED_EFFECT_FACTOR, 1)
        prior[:, -1] = _EXPLORE_WEIGHT
        return inputs, prior

    def _select_actions(
        self,
        options: np.ndarray,
        skill_logits: np.ndarray,
        keys: np.ndarray,
        action_masks: np.ndarray | None,
    ) -> np.ndarray:
        slots = np.clip(options - self.action_count, 0, skill_logits.shape[1] - 1)
        logits = skill_logits[np.arange(len(options)), slots]
        actions = sample_categories(logits, split_keys(keys, 1), self.greedy)[:, 0]
        is_random = options == self.option_count - 1
        is_random |= split_keys(keys, 2) < (self.exploration or 0) * 2**63
        if is_random.any():
            logits = np.tile(self._random_logits, (len(options), 1))
            if action_masks is not None:
                logits[action_masks == 0] = -np.inf
            random_actions = sample_categories(logits, split_keys(keys, 3), False)[:, 0]
            actions = np.where(is_random, random_actions, actions)
        return np.where(options < self.action_count, options, actions.astype(np.int64))

    def to_record(self) -> dict[str, Any]:
        """Return the actor as it acts outside training, as arrays and JSON values."""
        return {
            "network": self.network.to_record(),
            "effects": [effect.to_record() for effect in self.effects],
            "top_network": self.top_network,
            "timeout": self.timeout,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], greedy: bool = False) -> Self:
        """Invert `to_record`.

        Raises:
            ValueError: If the parts have mismatched sizes.
        """
        network, top_network = EffectNetwork.from_record(record["network"]), record["top_network"]
        effects = [Effect.from_record(effect) for effect in record["effects"]]
        if not is_well_formed(top_network, gaussian=False):
            raise ValueError("the top policy's weights are corrupt")
        input_size, *_, option_count = get_layer_sizes(top_network)
        slot_count = option_count - network.action_count - 1
        if not (
            input_size == INPUTS_PER_SLOT * slot_count
            and len(effects) + 1 == network.skill_count <= slot_count
            and all(effect.feature < network.encoder.observation_size for effect in effects)
        ):
            raise ValueError("the top policy, the skills and the effects have mismatched sizes")
        return cls(network, effects, top_network, record["timeout"], greedy=greedy)


@jit
def _select_options(
    network: np.ndarray,
    inputs: np.ndarray,
    prior: np.ndarray,
    keys: np.ndarray,
    greedy: bool,
    scratch: np.ndarray,
    options: np.ndarray,
) -> None:
    """Replace each `_NO_OPTION` in `options` by a sample from the top policy."""
    for row in range(len(options)):
        if options[row] == _NO_OPTION:
            logits = forward(network, inputs[row], scratch)
            for option in range(len(logits)):
                logits[option] += np.log(prior[row, option])
            options[row] = sample_category(logits, keys[row], greedy)
