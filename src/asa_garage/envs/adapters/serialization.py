"""Encode an environment's attributes as JSON values and arrays, and decode them.

Decoding imports nothing and calls no constructor. It creates objects only of the given classes.
"""

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

_SEQUENCE_TYPES = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_MAPPING_TYPES = {cls.__name__: cls for cls in (dict, OrderedDict, Counter)}
_DEFAULT_FACTORIES = {cls.__name__: cls for cls in (int, float, list, set, dict)}
#: Arrays up to this size are encoded as lists, because each array is a file in the archive.
_MAX_INLINE_ARRAY_SIZE = 64


class NotSerializableError(Exception):
    """A value cannot be encoded as JSON values and arrays."""


def encode_value(value: Any, classes: Mapping[str, type]) -> Any:
    """Encode `value` recursively.

    Args:
        value: A scalar, an array, a standard container, or an object of one of `classes`.
        classes: The allowed enums, named tuples and Python classes, by qualified name.

    Returns:
        A JSON scalar, or a dict with the keys `kind` and `values`.

    Raises:
        NotSerializableError: If `value` contains any other type.
    """

    def encode_all(members: Any) -> list[Any]:
        return [encode_value(member, classes) for member in members]

    cls, name = type(value), type(value).__qualname__
    if value is None or cls in (bool, int, float, str):
        return value
    if (cls is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        values = value.ravel().tolist() if value.size <= _MAX_INLINE_ARRAY_SIZE else value.copy()
        shape = list(value.shape) if cls is np.ndarray else None
        return {"kind": "array", "dtype": value.dtype.str, "shape": shape, "values": values}
    if cls in _SEQUENCE_TYPES.values():
        members = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return {"kind": name, "values": encode_all(members)}
    if cls is deque:
        return {"kind": name, "values": encode_all(value), "maxlen": value.maxlen}
    if cls in _MAPPING_TYPES.values():
        return {"kind": name, "values": encode_all(value.items())}
    if cls is defaultdict and value.default_factory in _DEFAULT_FACTORIES.values():
        default = value.default_factory.__name__
        return {"kind": name, "values": encode_all(value.items()), "default": default}
    if classes.get(name) is cls:
        if isinstance(value, enum.Enum):
            return {"kind": "member", "class": name, "values": value.name}
        if isinstance(value, tuple):
            return {"kind": "record", "class": name, "values": encode_all(value)}
        if cls.__new__ is object.__new__ and hasattr(value, "__dict__"):
            return {"kind": "object", "class": name, "values": encode_all(vars(value).items())}
    raise NotSerializableError(name)


def decode_value(data: Any, classes: Mapping[str, Any]) -> Any:
    """Invert `encode_value`. `classes` must contain every class that `data` names."""
    if not isinstance(data, dict):
        return data
    kind, values = data["kind"], data["values"]
    if kind == "array":
        array = np.array(values, data["dtype"])
        return array[0] if data["shape"] is None else array.reshape(data["shape"])
    if kind == "member":
        return classes[data["class"]][values]
    members = [decode_value(member, classes) for member in values]
    if kind == "deque":
        return deque(members, data["maxlen"])
    if kind == "defaultdict":
        return defaultdict(_DEFAULT_FACTORIES[data["default"]], members)
    if kind == "record":
        return tuple.__new__(classes[data["class"]], members)
    if kind == "object":
        instance = object.__new__(classes[data["class"]])
        vars(instance).update(members)
        return instance
    if kind in _SEQUENCE_TYPES:
        return _SEQUENCE_TYPES[kind](members)
    return _MAPPING_TYPES[kind](dict(members))
