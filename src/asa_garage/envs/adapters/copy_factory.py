"""A factory for an environment that the user provided as a single instance."""

import copy
from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.introspection import is_space, resolve_path
from asa_garage.envs.adapters.pickling import Packer
from asa_garage.envs.adapters.snapshots import SnapshotLayout, Snapshotter


class CopyFactory:
    """A callable that returns copies of `env`, including changes made after its construction.

    `deepcopy` rebuilds many environments from their constructor arguments. So the attributes that
    differ between `env` and a deep copy are written into each copy.

    Raises:
        AsaError: If `env` cannot be copied.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        #: Attributes that `deepcopy` rebuilds and that cannot be pickled. Changes to them are lost.
        self.rebuilt_attributes: list[str] = []
        try:
            env_copy = copy.deepcopy(env)
            self._record_differences(env_copy)
            for unused_copy in (env_copy, self()):
                if hasattr(unused_copy, "close"):
                    unused_copy.close()
        except Exception as error:
            raise AsaError(
                f"The {type(env).__name__} instance cannot be copied ({error}). "
                "Pass a function that returns a new instance on each call."
            ) from error

    def __call__(self) -> Any:
        env_copy = copy.deepcopy(self._env)
        Snapshotter(self._layout, env_copy, {}).load_snapshot(self._differences)
        return env_copy

    def _record_differences(self, env_copy: Any) -> None:
        env = self._env
        layout = self._layout = SnapshotLayout(env, pickle_code_by_name=False)
        anchors = [resolve_path(env, path) for path in layout.anchor_paths]
        copy_anchors = [resolve_path(env_copy, path) for path in layout.anchor_paths]
        layout.tables = []
        for path, excluded in zip(layout.layer_paths, layout.excluded_attributes, strict=True):
            original, copied = vars(resolve_path(env, path)), vars(resolve_path(env_copy, path))
            excluded |= copied.keys() - original.keys()
            for name, value in original.items():
                if is_space(value):
                    excluded.discard(name)
                if name in excluded:
                    continue
                packed = Packer().try_pack(value, anchors)
                if packed is None and value is not copied.get(name):
                    self.rebuilt_attributes.append(name)
                if packed is None or (
                    name in copied and packed == Packer().try_pack(copied[name], copy_anchors)
                ):
                    excluded.add(name)
        self._differences = Snapshotter(layout, env, {}).take_snapshot()
