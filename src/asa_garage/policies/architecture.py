"""The shape of a policy network with encoders or memory, and its initial weights."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

TEXT_EMBEDDING_SIZE = 32
MEMORY_SIZE = 64
#: A larger image is first divided into patches, about `_PATCHES_PER_SIDE` along its longer side.
_MAX_UNPATCHED_SIDE, _PATCHES_PER_SIDE = 32, 24
#: Convolutions halve an image until its longer side is at most this.
_MAX_OUTPUT_SIDE = 8
_CHANNEL_COUNT = 16
#: The update gates' biases span this range, so that units start with many time scales.
_GATE_BIAS_RANGE = (-3.0, 5.0)
_OUTPUT_GAIN = 0.1


class Convolution(NamedTuple):
    """A square convolution, zero-padded so that it divides each side by `stride`, rounding up."""

    kernel_size: int
    stride: int
    channel_count: int


@dataclass(frozen=True)
class InputBlock:
    """Consecutive network inputs that one encoder reads.

    Attributes:
        kind: An "image", which may be a grid of one-hot categories, or the features of a "text".
        start: The index of the first input.
        shape: (frames, height, width, channels) for an image, and (features,) for a text.
    """

    kind: Literal["image", "text"]
    start: int
    shape: tuple[int, ...]

    @property
    def stop(self) -> int:
        """The index after the last input."""
        return self.start + math.prod(self.shape)

    def plan_convolutions(self) -> list[Convolution]:
        """Return an image's layers. The first embeds each patch, or each cell of a small grid."""
        side = max(self.shape[1:3])
        patch = math.ceil(side / _PATCHES_PER_SIDE) if side > _MAX_UNPATCHED_SIDE else 1
        layers = [Convolution(patch, patch, _CHANNEL_COUNT * (1 if patch > 1 else 2))]
        side = math.ceil(side / patch)
        while side > _MAX_OUTPUT_SIDE or len(layers) == 1:
            layers.append(Convolution(3, 2 if side > _MAX_OUTPUT_SIDE else 1, _CHANNEL_COUNT))
            side = math.ceil(side / layers[-1].stride)
        return layers

    def get_output_size(self) -> int:
        """Return the number of features that an image's convolutions give."""
        stride = math.prod(layer.stride for layer in self.plan_convolutions())
        return math.prod(math.ceil(side / stride) for side in self.shape[1:3]) * _CHANNEL_COUNT


@dataclass(frozen=True)
class Architecture:
    """Encoders, then an optional recurrent layer, then an MLP.

    Attributes:
        input_size: The number of normalized inputs.
        blocks: The inputs that have an encoder. The MLP reads the others directly.
        hidden_sizes: The MLP's hidden layer sizes.
        memory_size: The number of recurrent units, or 0 for none.
        gaussian: Whether the outputs are the means of continuous actions, instead of logits.
    """

    input_size: int
    blocks: tuple[InputBlock, ...]
    hidden_sizes: tuple[int, ...]
    memory_size: int
    gaussian: bool

    def get_blocks(self, kind: str) -> list[InputBlock]:
        """Return the blocks of one `kind`."""
        return [block for block in self.blocks if block.kind == kind]

    def get_vector_slices(self) -> list[slice]:
        """Return the nonempty ranges of inputs that belong to no block."""
        blocks = sorted(self.blocks, key=lambda block: block.start)
        starts = [0, *(block.stop for block in blocks)]
        stops = [*(block.start for block in blocks), self.input_size]
        return [slice(*bounds) for bounds in zip(starts, stops, strict=True) if np.diff(bounds) > 0]

    @property
    def feature_size(self) -> int:
        """The number of values that the encoders give for one observation."""
        return (
            sum(part.stop - part.start for part in self.get_vector_slices())
            + sum(block.get_output_size() for block in self.get_blocks("image"))
            + TEXT_EMBEDDING_SIZE * bool(self.get_blocks("text"))
        )

    def get_weight_shapes(self, output_size: int) -> dict[str, tuple[int, ...]]:
        """Return each weight's shape by name, in stored order, for `output_size` outputs."""
        shapes: dict[str, tuple[int, ...]] = {}

        def add_layer(name: str, *kernel_shape: int) -> None:
            shapes.update({f"{name}/kernel": kernel_shape, f"{name}/bias": kernel_shape[-1:]})

        if texts := self.get_blocks("text"):
            add_layer("text", sum(block.shape[0] for block in texts), TEXT_EMBEDDING_SIZE)
        for index, block in enumerate(self.get_blocks("image")):
            inputs, layers = block.shape[0] * block.shape[3], block.plan_convolutions()
            for depth, (size, _, outputs) in enumerate(layers):
                add_layer(f"image{index}/{depth}", size, size, inputs, outputs)
                inputs = outputs
            if texts:
                add_layer(f"image{index}/film", TEXT_EMBEDDING_SIZE, 2 * layers[0].channel_count)
        if units := self.memory_size:
            add_layer("memory", self.feature_size, 2 * units)
            shapes["memory/action_kernel"] = (output_size, 2 * units)
            shapes["memory/recurrent_kernel"] = (units, 2 * units)
        inputs = self.feature_size + self.memory_size
        for depth, outputs in enumerate(self.hidden_sizes):
            add_layer(f"hidden{depth}", inputs, outputs)
            inputs = outputs
        add_layer("output", inputs, output_size)
        return shapes | ({"log_std": (output_size,)} if self.gaussian else {})

    def make_weights(self, output_size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return float32 weights, drawn from `rng`, whose `output_size` outputs are near zero."""
        weights = {}
        for name, shape in self.get_weight_shapes(output_size).items():
            fan = math.prod(shape[:-1]) + (shape[-1] if len(shape) == 2 else 0)
            weights[name] = rng.uniform(-1, 1, shape) * np.sqrt(6 / fan) * (len(shape) > 1)
        weights["output/kernel"] *= _OUTPUT_GAIN
        if units := self.memory_size:
            # An orthogonal kernel preserves earlier inputs, so the policy can use them at once.
            weights["memory/recurrent_kernel"][:, :units] = np.linalg.qr(
                rng.normal(size=(units, units))
            )[0]
            weights["memory/recurrent_kernel"][:, units:] = 0
            weights["memory/action_kernel"][:] = 0
            weights["memory/bias"][units:] = np.linspace(*_GATE_BIAS_RANGE, units)
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def name_weights(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Return stored `arrays` by name.

        Raises:
            ValueError: If their shapes are not this architecture's, or a value is not finite.
        """
        expected = self.get_weight_shapes(arrays[-1].size)
        if (actual := [array.shape for array in arrays]) != list(expected.values()):
            raise ValueError(f"the weights have shapes {actual}, expected {[*expected.values()]}")
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("a weight is not finite")
        return {
            name: np.array(each, np.float32) for name, each in zip(expected, arrays, strict=True)
        }

    def to_record(self) -> dict[str, Any]:
        """Return the architecture as JSON values."""
        return {
            "input_size": self.input_size,
            "blocks": [
                {"kind": block.kind, "start": block.start, "shape": list(block.shape)}
                for block in self.blocks
            ],
            "hidden_sizes": list(self.hidden_sizes),
            "memory_size": self.memory_size,
            "gaussian": self.gaussian,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Architecture":
        """Invert `to_record`.

        Raises:
            ValueError: If a block's shape is invalid, or it lies outside the inputs.
        """
        size = record["input_size"]
        blocks = tuple(
            InputBlock(block["kind"], block["start"], tuple(block["shape"]))
            for block in record["blocks"]
        )
        for block in blocks:
            has_rank = len(block.shape) == (4 if block.kind == "image" else 1)
            if not (has_rank and min(block.shape) > 0 and 0 <= block.start < block.stop <= size):
                raise ValueError(f"{block} is invalid for an input size of {size}")
        hidden_sizes = tuple(record["hidden_sizes"])
        return cls(size, blocks, hidden_sizes, record["memory_size"], record["gaussian"])
