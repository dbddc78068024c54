"""Find and digest the weights in other libraries' objects, without importing those libraries."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from asa_garage.numerics.dependencies import compute_digest


def is_torch_module(value: Any) -> bool:
    """Return True if `value` is a `torch.nn.Module`."""
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def list_torch_modules(value: Any) -> list[Any]:
    """Return `value` if it is a PyTorch module, or else the modules among its attributes."""
    if is_torch_module(value):
        return [value]
    if isinstance(value, type | ModuleType):
        return []
    return list(filter(is_torch_module, getattr(value, "__dict__", {}).values()))


def compute_weights_digest(value: Any) -> str | None:
    """Return a digest of the weights that `value` holds, or None if it holds none.

    It reads tensors and variables of PyTorch, TensorFlow and JAX, PyTorch modules and the objects
    that hold them, Keras models, and Stable-Baselines3's `VecNormalize`.
    """
    digests = [_digest_array(array) for array in _list_weights(value)]
    return compute_digest(",".join(digests)) if digests else None


def _list_weights(value: Any) -> list[Any]:
    if modules := list_torch_modules(value):
        tensors = [each for module in modules for each in (*module.parameters(), *module.buffers())]
        return tensors + _list_weights(vars(value).get("_vec_normalize_env"))
    packages = {str(cls.__module__).partition(".")[0] for cls in type(value).__mro__}
    if "stable_baselines3" in packages and (statistics := vars(value).get("obs_rms")):
        members = statistics.values() if isinstance(statistics, Mapping) else [statistics]
        return [array for member in members for array in (member.mean, member.var)]
    if packages & {"keras", "tf_keras"} and hasattr(value, "get_weights"):
        return value.get_weights() if _is_eager_tensorflow() else []
    if "tensorflow" in packages:
        return [value] if hasattr(value, "numpy") and _is_eager_tensorflow() else []
    is_array = packages & {"torch", "jax", "jaxlib", "keras"} and hasattr(type(value), "__array__")
    return [value] if is_array else []


def _is_eager_tensorflow() -> bool:
    """Return False if TensorFlow is in graph mode, where reading a variable needs its session."""
    return "tensorflow" not in sys.modules or sys.modules["tensorflow"].executing_eagerly()


def _digest_array(array: Any) -> str:
    if hasattr(array, "detach"):
        if sys.modules["torch"].nn.parameter.is_lazy(array):
            return ""
        array = (array.dequantize() if array.is_quantized else array).detach().cpu().to_dense()
        # NumPy has no bfloat16.
        array = (array.float() if array.is_floating_point() else array).numpy()
    elif str(getattr(array, "dtype", "")).startswith("key<"):
        array = sys.modules["jax"].random.key_data(array)
    values = np.asarray(array)
    return f"{values.shape}{'' if values.dtype.hasobject else compute_digest(values.tobytes())}"
