"""Copy the state of an external environment from one instance into another.

Copying the environment object does not work: MuJoCo environments are rebuilt from their
constructor arguments, and lose their state. So each layer keeps its identity, and only its
attributes are replaced.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from asa_garage.envs.adapters.introspection import (
    AttributePath,
    find_paths,
    is_layer,
    is_metadata,
    resolve_path,
)
from asa_garage.envs.adapters.mujoco_state import (
    ModelSerializer,
    copy_mujoco_data,
    estimate_data_bytes,
    is_mujoco_data,
    is_mujoco_model,
)
from asa_garage.envs.adapters.pickling import PackedValue, Packer, unpack_value
from asa_garage.envs.adapters.randomness import find_generator_paths
from asa_garage.envs.adapters.tables import TableMonitor, try_pickle_table


class Snapshot(NamedTuple):
    """An in-memory copy of the state of one instance."""

    attributes: PackedValue
    #: For each large table, whether it had its initial value and is omitted from `attributes`.
    unchanged_tables: list[bool]
    mujoco_models: list[bytes]
    mujoco_data: list[Any]

    @property
    def unshared_byte_count(self) -> int:
        """The estimated size, without `shared_buffers`."""
        return len(self.attributes.pickled) + sum(map(estimate_data_bytes, self.mujoco_data))

    @property
    def shared_buffers(self) -> list[bytes]:
        """The large buffers, which snapshots share where they are equal."""
        return self.attributes.buffers + self.mujoco_models


def has_state_methods(value: Any) -> bool:
    """Return whether `value` is a layer that defines `get_state` and `set_state`."""
    cls = type(value)
    return is_layer(value) and hasattr(cls, "get_state") and hasattr(cls, "set_state")


def find_anchor_paths(env: Any) -> list[AttributePath]:
    """Return the paths of the components that keep their identity when a snapshot is loaded.

    These are layers, MuJoCo objects, and generators, which are reseeded after each load.
    """
    paths = find_paths(
        env, lambda value: is_layer(value) or is_mujoco_data(value) or is_mujoco_model(value)
    )
    return paths + find_generator_paths(env)


class SnapshotLayout:
    """The components and attributes that a snapshot contains, valid for every instance.

    Args:
        env: An instance that has run an episode.
        use_state_methods: Use `get_state` and `set_state` of the outermost layer that has them,
            for that layer and everything inside it.
        pickle_code_by_name: See `Packer`.
    """

    def __init__(
        self, env: Any, use_state_methods: bool = False, pickle_code_by_name: bool = True
    ) -> None:
        #: The path of the layer whose `get_state` and `set_state` are used, if any.
        self.delegate_path = find_paths(env, has_state_methods)[0] if use_state_methods else None
        self.anchor_paths, self.packer = find_anchor_paths(env), Packer(pickle_code_by_name)
        self.layer_paths = self._find_undelegated_paths(env, is_layer)
        self.data_paths = self._find_undelegated_paths(env, is_mujoco_data)
        self.model_paths = self._find_undelegated_paths(env, is_mujoco_model)
        layers = [vars(resolve_path(env, path)) for path in self.layer_paths]
        #: For each layer, the names of the attributes that are neither saved nor loaded.
        self.excluded_attributes = [
            {name for name, value in layer.items() if is_metadata(name, value)} for layer in layers
        ]
        #: The layer index, attribute name and pickled initial value of each large table.
        self.tables = [
            (index, name, pickled)
            for index, layer in enumerate(layers)
            for name, value in layer.items()
            if name not in self.excluded_attributes[index] and (pickled := try_pickle_table(value))
        ]

    @classmethod
    def from_picklable_attributes(cls, env: Any) -> "SnapshotLayout":
        """Build a layout that omits unpicklable attributes. A reset must follow each load."""
        layout = cls(env)
        anchors = [resolve_path(env, path) for path in layout.anchor_paths]
        for path, excluded in zip(layout.layer_paths, layout.excluded_attributes, strict=True):
            for name, value in vars(resolve_path(env, path)).items():
                if name not in excluded and Packer().try_pack(value, anchors) is None:
                    excluded.add(name)
        return layout

    @property
    def description(self) -> str:
        """How snapshots are taken, as a phrase for messages."""
        if self.delegate_path is not None:
            return "get_state and set_state"
        return "copying MuJoCo's data" if self.data_paths else "copying"

    def _find_undelegated_paths(
        self, env: Any, predicate: Callable[[Any], bool]
    ) -> list[AttributePath]:
        paths, prefix = find_paths(env, predicate), self.delegate_path
        return [path for path in paths if prefix is None or path[: len(prefix)] != prefix]


class Snapshotter:
    """Takes snapshots of one instance, and loads snapshots of any instance into it.

    Args:
        layout: What the snapshots contain.
        env: The instance.
        table_monitors: A cache, updated in place. All snapshotters of `env` must share it,
            because a table can have only one monitor.
    """

    def __init__(
        self, layout: SnapshotLayout, env: Any, table_monitors: dict[Any, TableMonitor]
    ) -> None:
        self._layout, self._env = layout, env
        self._layer_anchor_indices = [
            layout.anchor_paths.index(path) for path in layout.layer_paths
        ]
        self._model_serializers: dict[AttributePath, ModelSerializer] = {}
        self._tables = []
        for index, name, pickled in layout.tables:
            path = layout.layer_paths[index]
            key = path, name, pickled
            if key not in table_monitors:
                table_monitors[key] = TableMonitor(vars(resolve_path(env, path)), name, pickled)
            self._tables.append((index, name, table_monitors[key]))

    def take_snapshot(self) -> Snapshot:
        """Return a copy of the instance's current state. Pickling errors propagate."""
        layout, env = self._layout, self._env
        anchors = [resolve_path(env, path) for path in layout.anchor_paths]
        layers = [anchors[index].__dict__ for index in self._layer_anchor_indices]
        unchanged = [monitor.is_unchanged(layers[index]) for index, _, monitor in self._tables]
        attributes = [
            {name: value for name, value in layer.items() if name not in excluded}
            for layer, excluded in zip(layers, layout.excluded_attributes, strict=True)
        ]
        for (index, name, _), is_unchanged in zip(self._tables, unchanged, strict=True):
            if is_unchanged:
                del attributes[index][name]
        delegate_state = None
        if layout.delegate_path is not None:
            delegate_state = resolve_path(env, layout.delegate_path).get_state()
        return Snapshot(
            layout.packer.pack((attributes, delegate_state), anchors),
            unchanged,
            [
                layout.packer.deduplicate_buffer(path, self._get_serializer(path).read_bytes())
                for path in layout.model_paths
            ],
            # The complete MjData, because rewards often read positions derived in the last step.
            [copy.copy(resolve_path(env, path)) for path in layout.data_paths],
        )

    def load_snapshot(self, snapshot: Snapshot) -> None:
        """Overwrite the instance's state with `snapshot`, which must have the same layout."""
        layout, env = self._layout, self._env
        anchors = [resolve_path(env, path) for path in layout.anchor_paths]
        layers = [anchors[index].__dict__ for index in self._layer_anchor_indices]
        attributes, delegate_state = unpack_value(snapshot.attributes, anchors)
        for layer, excluded, values in zip(
            layers, layout.excluded_attributes, attributes, strict=True
        ):
            for name in layer.keys() - values.keys() - excluded:
                del layer[name]
            layer.update(values)
        for (index, _, monitor), was_unchanged in zip(
            self._tables, snapshot.unchanged_tables, strict=True
        ):
            if was_unchanged:
                monitor.restore_initial_value(layers[index])
        for path, model_bytes in zip(layout.model_paths, snapshot.mujoco_models, strict=True):
            self._get_serializer(path).write_bytes(model_bytes)
        for path, data in zip(layout.data_paths, snapshot.mujoco_data, strict=True):
            copy_mujoco_data(resolve_path(env, path), data)
        if layout.delegate_path is not None:
            resolve_path(env, layout.delegate_path).set_state(delegate_state)

    def _get_serializer(self, path: AttributePath) -> ModelSerializer:
        model, serializers = resolve_path(self._env, path), self._model_serializers
        if path not in serializers or serializers[path].model is not model:
            serializers[path] = ModelSerializer(model)
        return serializers[path]
