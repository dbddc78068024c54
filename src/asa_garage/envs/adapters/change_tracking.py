"""Track state that persists across episodes, such as a curriculum level or running statistics.

Probing cannot identify those attributes: a level may advance only after a hundred successes. So
every attribute that has changed since construction is stored, and the next reset overwrites those
that belonged to a single episode.
"""

import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from asa_garage.envs.adapters.introspection import (
    find_components,
    find_layers,
    find_paths,
    has_attributes,
    is_layer,
    is_metadata,
    resolve_path,
)
from asa_garage.envs.adapters.mujoco_state import ModelSerializer, is_mujoco_model
from asa_garage.envs.adapters.pickling import Packer
from asa_garage.envs.adapters.randomness import GENERATOR_TYPES
from asa_garage.envs.adapters.serialization import NotSerializableError, decode_value, encode_value
from asa_garage.envs.adapters.snapshots import find_anchor_paths

_MAX_DEPTH_BELOW_LAYER = 4


@dataclass
class TrackingRules:
    """Which attributes to store, by dotted path, as determined by probing."""

    #: Never stored: each reset overwrites them, and they are large or not serializable.
    episodic_paths: set[str] = field(default_factory=set)
    #: Changed by the first reset. They are stored even if they have since reverted.
    first_reset_paths: set[str] = field(default_factory=set)
    #: The classes that a new instance can reach, and whose objects can therefore be decoded.
    class_names: set[str] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class AttributeInfo:
    """An attribute's value, with the checksum and size of its pickle (None and 0 if it fails)."""

    value: Any
    checksum: int | None
    byte_count: int


class ChangeTracker:
    """Tracks the attributes and MuJoCo models of one environment instance.

    Args:
        env: A newly constructed environment. Its current state is the baseline.
        rules: Which attributes to store.
    """

    def __init__(self, env: Any, rules: TrackingRules) -> None:
        self._env, self._rules = env, rules
        #: The layers and nested objects whose attributes are tracked individually.
        self._initial_owners: dict[str, Any] | None = None
        self._initial_owners = dict(self._iterate_owners())
        # Ids, not values: an extra reference to a table would defeat its `TableMonitor`.
        self._baseline = {
            path: (id(info.value), info.checksum)
            for path, info in self.inspect_attributes().items()
        }
        self._baseline_models = [model.read_bytes() for model in self._find_models()]

    def inspect_attributes(self) -> dict[str, AttributeInfo]:
        """Return every tracked attribute, by dotted path."""
        anchors = [resolve_path(self._env, path) for path in find_anchor_paths(self._env)]
        owners = dict(self._iterate_owners())
        excluded_ids = {id(component) for component in [*anchors, *owners.values()]}
        attributes = {}
        for prefix, owner in owners.items():
            for name, value in vars(owner).items():
                path = f"{prefix}.{name}"
                if not (
                    id(value) in excluded_ids
                    or is_metadata(name, value)
                    or isinstance(value, GENERATOR_TYPES)
                    or path in self._rules.episodic_paths
                ):
                    attributes[path] = _inspect_value(value, anchors)
        return attributes

    def find_changed_attributes(self) -> dict[str, AttributeInfo]:
        """Return the attributes that differ from the baseline or that the first reset changes."""
        return {
            path: info
            for path, info in self.inspect_attributes().items()
            if path not in self._baseline
            or path in self._rules.first_reset_paths
            or info.checksum != self._baseline[path][1]
        }

    def serialize_changes(self) -> tuple[dict[str, Any], list[str]]:
        """Encode all changes since construction as JSON values and arrays.

        Returns:
            The changes, and the paths of changed attributes that can be pickled but not encoded.
            The changes have the keys `rebound` (attributes assigned a new object), `edited`
            (objects mutated in place) and `models` (one byte diff per MuJoCo model).
        """
        rebound: dict[str, Any] = {}
        edited: dict[str, Any] = {}
        unserializable_paths = []
        classes = {
            name: cls
            for name, cls in find_serializable_classes(self._env).items()
            if name in self._rules.class_names
        }
        for path, info in self.find_changed_attributes().items():
            try:
                encoded = encode_value(info.value, classes)
            except (NotSerializableError, RecursionError):
                if info.checksum is not None:
                    unserializable_paths.append(path)
                continue
            is_same_object = path in self._baseline and self._baseline[path][0] == id(info.value)
            (edited if is_same_object else rebound)[path] = encoded
        models = [
            _diff_bytes(baseline, model.read_bytes())
            for model, baseline in zip(self._find_models(), self._baseline_models, strict=False)
        ]
        return {"rebound": rebound, "edited": edited, "models": models}, unserializable_paths

    def apply_changes(self, changes: dict[str, Any]) -> None:
        """Load changes from `serialize_changes`. Reset first, so that lazy attributes exist."""
        owners, classes = dict(self._iterate_owners()), find_serializable_classes(self._env)
        for in_place, entries in ((False, changes["rebound"]), (True, changes["edited"])):
            for path, encoded in entries.items():
                prefix, _, name = path.rpartition(".")
                if prefix in owners:
                    attributes, value = vars(owners[prefix]), decode_value(encoded, classes)
                    if not (in_place and _try_update_in_place(attributes.get(name), value)):
                        attributes[name] = value
        models = zip(self._find_models(), self._baseline_models, changes["models"], strict=False)
        for model, baseline, (size, indices, values) in models:
            if size == len(baseline) == len(model.read_bytes()):
                patched = np.frombuffer(baseline, np.uint8).copy()
                patched[decode_value(indices, {})] = decode_value(values, {})
                model.write_bytes(patched.tobytes())

    def _find_models(self) -> list[ModelSerializer]:
        paths = find_paths(self._env, is_mujoco_model)
        return [ModelSerializer(resolve_path(self._env, path)) for path in paths]

    def _iterate_owners(self) -> Iterator[tuple[str, Any]]:
        """Yield the dotted path and the object of each layer and tracked nested object."""
        queue = [
            (".".join(map(str, path)), resolve_path(self._env, path), 0)
            for path in find_paths(self._env, is_layer)
        ]
        visited_ids = {id(layer) for _, layer, _ in queue}
        initial_owners = self._initial_owners
        for path, owner, depth in queue:
            yield path, owner
            for name, child in vars(owner).items() if depth < _MAX_DEPTH_BELOW_LAYER else ():
                child_path = f"{path}.{name}"
                # A replaced object is stored as one value: the original may be in use elsewhere.
                is_original = initial_owners is None or initial_owners.get(child_path) is child
                if is_original and id(child) not in visited_ids and _is_trackable(name, child):
                    visited_ids.add(id(child))
                    queue.append((child_path, child, depth + 1))


def find_serializable_classes(env: Any) -> dict[str, type]:
    """Return, by qualified name, the classes whose objects may be stored.

    These are the classes of the objects that `env` holds, and the classes in each layer's module
    globals that belong to that layer's package. Classes with `__del__` are excluded.
    """
    classes = {type(component) for component in find_components(env) if not is_layer(component)}
    for layer_class in {base for layer in find_layers(env) for base in type(layer).__mro__}:
        package = _get_package_name(layer_class)
        members = vars(layer_class).values()
        method = next((member for member in members if isinstance(member, FunctionType)), None)
        for value in method.__globals__.values() if method else ():
            if isinstance(value, type) and _get_package_name(value) == package:
                classes.add(value)
    sorted_classes = sorted(classes, key=_get_package_name)
    return {cls.__qualname__: cls for cls in sorted_classes if not hasattr(cls, "__del__")}


def _get_package_name(cls: type) -> str:
    return str(getattr(cls, "__module__", "")).partition(".")[0]  # SWIG types have no module.


def _diff_bytes(baseline: bytes, current: bytes) -> list[Any]:
    """Return the size of `baseline`, and the encoded indices and values of the changed bytes."""
    before = np.frombuffer(baseline, np.uint8)
    after = np.frombuffer(current, np.uint8) if len(current) == len(baseline) else before
    indices = np.flatnonzero(before != after)
    return [len(baseline), encode_value(indices, {}), encode_value(after[indices], {})]


def _is_trackable(name: str, value: Any) -> bool:
    is_python_object = has_attributes(value) and type(value).__new__ is object.__new__
    return is_python_object and not is_metadata(name, value)


def _inspect_value(value: Any, anchors: list[Any]) -> AttributeInfo:
    packed = Packer().try_pack(value, anchors)
    if packed is None:
        return AttributeInfo(value, None, 0)
    checksum = zlib.crc32(b"".join([packed.pickled, *packed.buffers]))
    return AttributeInfo(value, checksum, packed.byte_count)


def _try_update_in_place(target: Any, value: Any) -> bool:
    """Copy `value` into a container or array, preserving aliases. Return False if impossible."""
    if type(target) is not type(value):
        return False
    if isinstance(target, np.ndarray) and target.shape == value.shape and target.flags.writeable:
        target[...] = value
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(value)
    elif isinstance(target, dict | set):
        target.clear()
        target.update(value)
    else:
        return False
    return True
