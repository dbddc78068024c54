"""Traverse an environment's object graph to find its layers, generators and simulators.

A *layer* is an environment or a wrapper. A *component* is any object that the traversal reaches.
"""

from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

#: The attribute names, keys and indices that lead to a component, in any instance of a task.
AttributePath = tuple[Any, ...]

CODE_TYPES = (type, FunctionType, MethodType, ModuleType)
_METADATA_ATTRIBUTES = {"spec", "_spec", "_cached_spec", "metadata", "_metadata", "_saved_kwargs"}
#: The methods that `EnvInstance` replaces on an instance.
_REPLACED_METHODS = {"load_game", "stop_recording"}
_CONTAINER_TYPES = (dict, list, tuple)
_MAX_DEPTH_BELOW_LAYER = 3
_MAX_CONTAINER_LENGTH = 64


def is_layer(value: Any) -> bool:
    """Return whether `value` is an environment or a wrapper, of any library."""
    return hasattr(type(value), "step") and hasattr(type(value), "reset") and has_attributes(value)


def is_space(value: Any) -> bool:
    """Return whether `value` is a space, of any library."""
    return hasattr(type(value), "sample") and hasattr(type(value), "contains")


def is_metadata(name: str, value: Any) -> bool:
    """Return whether an attribute is not state: a spec, space, renderer or constructor argument."""
    return (
        name in _METADATA_ATTRIBUTES
        or (name in _REPLACED_METHODS and callable(value))
        or name.startswith("_ezpickle")
        or name.endswith("renderer")
        or is_space(value)
    )


def has_attributes(value: Any) -> bool:
    """Return whether `value` has a `__dict__` and is not a class, function or module."""
    return hasattr(value, "__dict__") and not isinstance(value, CODE_TYPES)


def find_components(env: Any) -> list[Any]:
    """Return `env` and all its components, in breadth-first order."""
    return [component for _, component in _traverse_components(env)]


def find_layers(env: Any) -> list[Any]:
    """Return `env` and all environments inside it, outermost first."""
    return list(filter(is_layer, find_components(env)))


def find_paths(env: Any, predicate: Callable[[Any], bool]) -> list[AttributePath]:
    """Return the paths of the components that satisfy `predicate`, in breadth-first order."""
    return [path for path, component in _traverse_components(env) if predicate(component)]


def resolve_path(env: Any, path: AttributePath) -> Any:
    """Return the component at `path`, or None if `env` currently has none there."""
    value = env
    try:
        for key in path:
            value = value[key] if isinstance(value, _CONTAINER_TYPES) else getattr(value, key)
    except (LookupError, AttributeError):
        return None
    return value


def _traverse_components(env: Any) -> Iterator[tuple[AttributePath, Any]]:
    queue: deque[tuple[AttributePath, Any, int]] = deque([((), env, 0)])
    visited_ids = {id(env)}
    while queue:
        path, component, depth = queue.popleft()
        yield path, component
        depth = 0 if is_layer(component) else depth
        if depth < _MAX_DEPTH_BELOW_LAYER:
            for key, child in _list_children(component):
                if id(child) not in visited_ids:
                    visited_ids.add(id(child))
                    queue.append(((*path, key), child, depth + 1))


def _list_children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, _CONTAINER_TYPES):
        if len(value) > _MAX_CONTAINER_LENGTH:
            return []
        return list(value.items() if isinstance(value, dict) else enumerate(value))
    return list(vars(value).items()) if has_attributes(value) else []
