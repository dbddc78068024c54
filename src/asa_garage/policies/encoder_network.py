"""The forward pass of an `Architecture`, written once for NumPy and for TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asa_garage.policies.architecture import Architecture, InputBlock

_NORMALIZATION_EPSILON = 1e-4


@dataclass(frozen=True, eq=False)
class EncoderNetwork:
    """Computes in NumPy. A subclass for TensorFlow overrides the first four members.

    Attributes:
        architecture: The layers.
        weights: Their weights, by name.
        memory_period: If positive, the memory is cleared after every such number of steps, as it
            is between the uses of a skill that is trained in complete episodes. It is not stored.
    """

    architecture: Architecture
    weights: Mapping[str, Any]
    memory_period: int = 0

    @property
    def array_module(self) -> Any:
        """The namespace of the elementwise and shape functions."""
        return np

    def multiply(self, rows: Any, kernel: Any) -> Any:
        """Return `rows @ kernel`. Each row's rounding is independent of the other rows."""
        return np.matmul(rows[:, None], kernel)[:, 0]

    def rectify(self, values: Any) -> Any:
        """Apply ReLU."""
        return np.maximum(values, 0)

    def convolve(self, images: Any, kernel: Any, stride: int) -> Any:
        """Convolve `images` (N, H, W, C) with `kernel` (K, K, C, O), as "SAME" padding does."""
        size = len(kernel)
        totals = [max(size - (side % stride or stride), 0) for side in images.shape[1:3]]
        if any(totals):
            padding = [(total // 2, total - total // 2) for total in totals]
            images = np.pad(images, [(0, 0), *padding, (0, 0)])
        windows = sliding_window_view(images, (size, size), axis=(1, 2))[:, ::stride, ::stride]
        count, height, width = windows.shape[:3]
        patches = windows.transpose(0, 1, 2, 4, 5, 3).reshape(count, height * width, -1)
        return (patches @ kernel.reshape(-1, kernel.shape[-1])).reshape(count, height, width, -1)

    def encode(self, inputs: Any) -> Any:
        """Map normalized `inputs` (N, input_size) to features (N, feature_size)."""
        architecture, xp, embedding = self.architecture, self.array_module, None
        features = [inputs[:, part] for part in architecture.get_vector_slices()]
        if texts := architecture.get_blocks("text"):
            counts = xp.concat([inputs[:, block.start : block.stop] for block in texts], axis=1)
            embedding = self._standardize(self._apply_dense("text", counts))
            features.append(embedding)
        for index, block in enumerate(architecture.get_blocks("image")):
            features.append(self._encode_image(f"image{index}", block, inputs, embedding))
        return xp.concat(features, axis=1)

    def _encode_image(self, name: str, block: InputBlock, inputs: Any, embedding: Any) -> Any:
        xp, (frames, height, width, channels) = self.array_module, block.shape
        images = inputs[:, block.start : block.stop]
        if frames > 1:
            images = xp.transpose(xp.reshape(images, (-1, *block.shape)), (0, 2, 3, 1, 4))
        images = xp.reshape(images, (-1, height, width, frames * channels))
        for depth, layer in enumerate(block.plan_convolutions()):
            images = self.convolve(images, self.weights[f"{name}/{depth}/kernel"], layer.stride)
            images = images + self.weights[f"{name}/{depth}/bias"]
            if depth == 0 and embedding is not None:
                # The text scales and shifts each channel (FiLM), so it can select objects.
                film = self._apply_dense(f"{name}/film", embedding)[:, None, None]
                count = layer.channel_count
                images = images * (1 + film[..., :count]) + film[..., count:] / 4
            images = self.rectify(images)
        return self._standardize(xp.reshape(images, (-1, block.get_output_size())))

    def _standardize(self, rows: Any) -> Any:
        """Apply layer normalization with no parameters, so that a sparse input has unit scale."""
        xp = self.array_module
        centered = rows - xp.mean(rows, axis=1, keepdims=True)
        variance = xp.mean(centered * centered, axis=1, keepdims=True)
        return centered / xp.sqrt(variance + _NORMALIZATION_EPSILON)

    def project_memory_inputs(self, features: Any, previous_actions: Any) -> Any:
        """Return the inputs of `update_memory`, shape (N, 2 * memory_size).

        Args:
            features: The result of `encode`.
            previous_actions: The result of `encode_actions`, or zeros at an episode's start.
        """
        action_terms = self.multiply(previous_actions, self.weights["memory/action_kernel"])
        return self._apply_dense("memory", features) + action_terms

    def update_memory(self, states: Any, projected_inputs: Any) -> Any:
        """Return the next `states` (N, memory_size) of a GRU that has no reset gate."""
        xp, size = self.array_module, self.architecture.memory_size
        sums = projected_inputs + self.multiply(states, self.weights["memory/recurrent_kernel"])
        gates = (1 + xp.tanh(sums[:, size:] / 2)) / 2
        return states + gates * (xp.tanh(sums[:, :size]) - states)

    def compute_outputs(self, features: Any, states: Any = None) -> Any:
        """Return the logits or means, shape (N, outputs), given any updated recurrent `states`."""
        xp = self.array_module
        hidden = features if states is None else xp.concat([features, states], axis=1)
        for depth in range(len(self.architecture.hidden_sizes)):
            hidden = xp.tanh(self._apply_dense(f"hidden{depth}", hidden))
        return self._apply_dense("output", hidden)

    def encode_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return action rows (N, A) as inputs of the memory, shape (N, outputs)."""
        if self.architecture.gaussian:
            return np.tanh(actions)
        return (actions[:, :1] == np.arange(len(self.weights["output/bias"]))).astype(np.float32)

    def _apply_dense(self, name: str, rows: Any) -> Any:
        return self.multiply(rows, self.weights[f"{name}/kernel"]) + self.weights[f"{name}/bias"]
