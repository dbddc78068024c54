"""`Normalizer`: map raw, flat observations to a network's inputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asa_garage.numerics.jit import jit

#: The inputs of a categorical feature: 0 sets none, 1 to 11 one each, and any other value the last.
CATEGORY_COUNT = 12
#: The scale of a feature that has never varied. It hides the feature from a network, while a
#: change still gives a nonzero input.
CONSTANT_FEATURE_SCALE = np.float32(2**40)
#: A feature is rescaled once the magnitude of its input exceeds this.
_MAX_ABS_INPUT = 4


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Computes `(observation - shift) / scale`. Categorical features follow the others, one-hot.

    Attributes:
        shift: Float32 of shape (D,).
        scale: Float32 of shape (D,).
        categorical: A mask of shape (D,), or None if no feature is categorical.
    """

    shift: np.ndarray
    scale: np.ndarray
    categorical: np.ndarray | None = None

    @classmethod
    def identity(cls, size: int) -> "Normalizer":
        """Return the normalizer that leaves `size` features unchanged."""
        return cls(np.zeros(size, np.float32), np.ones(size, np.float32))

    @property
    def numeric_indices(self) -> np.ndarray:
        """The indices of the features that are not categorical, which are the first inputs."""
        if self.categorical is None:
            return np.arange(len(self.shift))
        return np.flatnonzero(~self.categorical)

    @property
    def output_size(self) -> int:
        """The number of network inputs."""
        return CATEGORY_COUNT * len(self.shift) - (CATEGORY_COUNT - 1) * len(self.numeric_indices)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Map `observations` of shape (N, D) to inputs of shape (N, output_size)."""
        if self.categorical is None:
            inputs = observations - self.shift
            inputs /= self.scale  # In place, as a batch of images is large.
            return inputs
        return _encode(observations, self.shift, self.scale, self.categorical)

    def invert(self, inputs: np.ndarray) -> np.ndarray:
        """Return the observations, shape (N, D), that give `inputs`, up to rounding."""
        if self.categorical is None:
            return inputs * self.scale + self.shift
        numeric = self.numeric_indices
        observations = np.empty((len(inputs), len(self.shift)), np.float32)
        observations[:, numeric] = (
            inputs[:, : len(numeric)] * self.scale[numeric] + self.shift[numeric]
        )
        one_hot = inputs[:, len(numeric) :].reshape(len(inputs), -1, CATEGORY_COUNT)
        categories = np.arange(1, CATEGORY_COUNT + 1, dtype=np.float32)
        observations[:, self.categorical] = one_hot @ categories
        return observations

    def adapt(self, inputs: np.ndarray) -> "Normalizer":
        """Rescale the features that first vary, or exceed their range, in normalized `inputs`.

        Returns:
            A new normalizer, or this object if no feature needs rescaling.
        """
        numeric = self.numeric_indices
        numeric_inputs = inputs[:, : len(numeric)]
        magnitudes = np.maximum(numeric_inputs.max(axis=0), -numeric_inputs.min(axis=0))
        is_constant = self.scale[numeric] == CONSTANT_FEATURE_SCALE
        exceeded = np.flatnonzero(magnitudes > np.where(is_constant, 0, _MAX_ABS_INPUT))
        if not len(exceeded):
            return self
        scale = self.scale.copy()
        scale[numeric[exceeded]] *= magnitudes[exceeded] / 2
        return replace(self, scale=scale)

    def compute_weight_factors(self, old: "Normalizer") -> np.ndarray:
        """Return the factor for each input's weights that keeps a network on `old` unchanged."""
        ratios = (self.scale / old.scale)[self.numeric_indices]
        return np.pad(ratios, (0, self.output_size - len(ratios)), constant_values=1)

    def get_state(self) -> dict[str, Any]:
        """Return the normalizer as arrays."""
        return {"shift": self.shift, "scale": self.scale, "categorical": self.categorical}

    @classmethod
    def from_state(cls, state: dict[str, Any], size: int) -> "Normalizer":
        """Invert `get_state`, for observations of `size` features.

        Raises:
            ValueError: If an array has another shape. Compiled code checks no bounds.
        """
        arrays = [state[key].astype(np.float32) for key in ("shift", "scale")]
        if state["categorical"] is not None:
            arrays.append(state["categorical"].astype(bool))
        if (shapes := {array.shape for array in arrays}) != {(size,)}:
            raise ValueError(f"the normalizer's arrays have shapes {shapes}, expected {(size,)}")
        return cls(*arrays)


@jit
def _encode(
    observations: np.ndarray, shift: np.ndarray, scale: np.ndarray, categorical: np.ndarray
) -> np.ndarray:
    numeric_count = len(categorical) - categorical.sum()
    input_size = numeric_count + CATEGORY_COUNT * categorical.sum()
    inputs = np.zeros((len(observations), input_size), np.float32)
    for row in range(len(observations)):
        column, offset = 0, numeric_count
        for index in range(len(categorical)):
            value = observations[row, index]
            if not categorical[index]:
                inputs[row, column] = (value - shift[index]) / scale[index]
                column += 1
                continue
            if 1 <= value < CATEGORY_COUNT:
                inputs[row, offset + int(value) - 1] = 1
            else:
                inputs[row, offset + CATEGORY_COUNT - 1] = value / CATEGORY_COUNT
            offset += CATEGORY_COUNT
    return inputs
