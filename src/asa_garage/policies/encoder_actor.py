"""`EncoderActor`: inference in NumPy for a policy with encoders or memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.numerics.network import sample_categories
from asa_garage.numerics.streams import sample_normal
from asa_garage.policies.architecture import Architecture
from asa_garage.policies.encoder_network import EncoderNetwork


@dataclass(eq=False)
class EncoderActor:
    """A frozen network. With memory, it holds each lane's recurrent state and previous action."""

    network: EncoderNetwork
    greedy: bool = False

    @classmethod
    def from_weights(
        cls, architecture_record: dict[str, Any], weights: list[np.ndarray], greedy: bool
    ) -> "EncoderActor":
        """Return the actor for a stored architecture and its weights.

        Raises:
            ValueError: If they are corrupt, or do not match.
        """
        architecture = Architecture.from_record(architecture_record)
        return cls(EncoderNetwork(architecture, architecture.name_weights(weights)), greedy)

    @property
    def output_size(self) -> int:
        """The number of discrete actions, or of values in a continuous one."""
        return len(self.network.weights["output/bias"])

    @property
    def reads_images(self) -> bool:
        """Whether the network has an image encoder, so that `collect` should store bytes."""
        return bool(self.network.architecture.get_blocks("image"))

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        self._states = np.zeros((count, self.network.architecture.memory_size), np.float32)
        self._previous_actions = np.zeros((count, self.output_size), np.float32)
        self._step_counts = np.zeros(count, np.int64)

    def restart(self, lanes: np.ndarray) -> None:
        """Clear the memory of `lanes`."""
        self._states[lanes], self._previous_actions[lanes], self._step_counts[lanes] = 0, 0, 0

    def act(
        self,
        lanes: np.ndarray,
        observations: np.ndarray,
        keys: np.ndarray,
        action_masks: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return one action row for each of `lanes`, given its observation and random key."""
        network, states = self.network, None
        if not len(lanes):
            size = self.output_size if network.architecture.gaussian else 1
            return np.zeros((0, size), np.float32)
        features = network.encode(observations)
        if network.architecture.memory_size:
            projected = network.project_memory_inputs(features, self._previous_actions[lanes])
            states = self._states[lanes] = network.update_memory(self._states[lanes], projected)
        actions = self._sample_actions(
            network.compute_outputs(features, states), keys, action_masks
        )
        if states is not None:
            self._previous_actions[lanes] = network.encode_actions(actions)
        if network.memory_period:
            self._step_counts[lanes] += 1
            self.restart(lanes[self._step_counts[lanes] == network.memory_period])
        return actions

    def _sample_actions(
        self, outputs: np.ndarray, keys: np.ndarray, action_masks: np.ndarray | None
    ) -> np.ndarray:
        if not self.network.architecture.gaussian:
            if action_masks is not None:
                with np.errstate(divide="ignore"):
                    outputs = outputs + np.log(action_masks, dtype=np.float32)
            return sample_categories(outputs, keys, self.greedy)
        if self.greedy:
            return outputs
        noise = [[sample_normal(key, axis) for axis in range(self.output_size)] for key in keys]
        return outputs + np.exp(self.network.weights["log_std"]) * np.array(noise, np.float32)
