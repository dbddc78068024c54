"""Read and write the state of a MuJoCo simulator, without importing MuJoCo."""

import functools
import sys
from typing import Any

import numpy as np

#: The estimated size of a `mujoco.MjData`, besides its buffer.
_DATA_OVERHEAD_BYTES = 2**19


def is_mujoco_data(value: Any) -> bool:
    """Return whether `value` is a `mujoco.MjData`."""
    return "mujoco" in sys.modules and isinstance(value, sys.modules["mujoco"].MjData)


def is_mujoco_model(value: Any) -> bool:
    """Return whether `value` is a `mujoco.MjModel`."""
    return "mujoco" in sys.modules and isinstance(value, sys.modules["mujoco"].MjModel)


def estimate_data_bytes(data: Any) -> int:
    """Estimate the memory that a `mujoco.MjData` occupies."""
    return int(data.nbuffer) + _DATA_OVERHEAD_BYTES


def copy_mujoco_data(destination: Any, source: Any) -> None:
    """Overwrite one `mujoco.MjData` with another."""
    sys.modules["mujoco"].mj_copyData(destination, destination.model, source)


class ModelSerializer:
    """Reads and writes the mutable fields of a `mujoco.MjModel`, such as randomized friction.

    Textures are excluded: they take megabytes, and the physics never reads them.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        arrays = [
            getattr(owner, name)
            for owner in (model, model.opt)
            for name in _list_fields(owner.__class__)
        ]
        self._arrays = [array for array in arrays if isinstance(array, np.ndarray) and array.size]
        self._option_names = [
            name
            for name in _list_fields(model.opt.__class__)
            if np.isscalar(getattr(model.opt, name))
        ]

    def read_bytes(self) -> bytes:
        """Return the scalar options and all arrays, concatenated."""
        options = np.array([getattr(self.model.opt, name) for name in self._option_names], float)
        return b"".join([options, *self._arrays])  # type: ignore[list-item]

    def write_bytes(self, saved: bytes) -> None:
        """Load a result of `read_bytes` into the model.

        Raises:
            ValueError: If `saved` comes from a model of another size.
        """
        current = self.read_bytes()
        if saved == current:
            return
        if len(saved) != len(current):
            raise ValueError(f"expected a model of {len(current)} bytes, got {len(saved)}")
        options = np.frombuffer(saved, float, len(self._option_names))
        for name, value in zip(self._option_names, options.tolist(), strict=True):
            setattr(self.model.opt, name, type(getattr(self.model.opt, name))(value))
        start = options.nbytes
        for array in self._arrays:
            end = start + array.nbytes
            if saved[start:end] != current[start:end]:
                array[...] = np.frombuffer(saved, array.dtype, array.size, start).reshape(
                    array.shape
                )
            start = end


@functools.cache
def _list_fields(cls: Any) -> list[str]:
    names = [name for name, member in vars(cls).items() if isinstance(member, property)]
    return sorted(name for name in names if not name.startswith(("_", "tex_data")))
