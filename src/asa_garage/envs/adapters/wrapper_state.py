"""What observation wrappers have learned, such as the statistics of `NormalizeObservation`.

A wrapper qualifies if it is measured to change observations and to keep state between episodes.
A curriculum is therefore not included. A *wrapper state* lists, innermost first, each such
wrapper's `class_name` and encoded `attributes`, by dotted path from that wrapper.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from asa_garage.envs.adapters.introspection import (
    AttributePath,
    find_components,
    find_paths,
    is_layer,
    resolve_path,
)
from asa_garage.envs.adapters.observations import copy_observation
from asa_garage.envs.adapters.serialization import NotSerializableError, decode_value, encode_value

WrapperState = list[dict[str, Any]]
_NUMERIC_TYPES = (float, np.floating, np.ndarray)


class StatefulWrapper(NamedTuple):
    """An observation wrapper, and the dotted paths from it to the attributes that it learns."""

    path: AttributePath
    class_name: str
    attribute_paths: list[str]


def find_stateful_wrappers(
    env: Any, carried_paths: set[str], unchanged_paths: set[str], run_episode: Callable[[], Any]
) -> list[StatefulWrapper]:
    """Return the wrappers of `env` that change observations and own carried attributes.

    Args:
        env: A temporary instance.
        carried_paths: The dotted paths of the attributes that persist across episodes.
        unchanged_paths: Those that probing never changed. A wrapper may update them rarely.
        run_episode: Resets and steps `env`.
    """
    layer_paths = find_paths(env, is_layer)
    prefixes = {"".join(f"{key}." for key in path) or ".": path for path in layer_paths}
    owned: dict[AttributePath, list[str]] = {}
    for dotted in [*sorted(carried_paths), *sorted(unchanged_paths)]:
        prefix = max((each for each in prefixes if dotted.startswith(each)), key=len, default=None)
        if prefix is not None and (dotted in carried_paths or prefixes[prefix] in owned):
            owned.setdefault(prefixes[prefix], []).append(dotted.removeprefix(prefix))
    inner_paths = {
        path: inner
        for path in owned
        if (
            inner := next((each for each in layer_paths if each != path == each[: len(path)]), None)
        )
    }
    if not inner_paths:
        return []
    outputs: dict[AttributePath, Any] = {}
    with contextlib.ExitStack() as stack:
        for path in layer_paths:
            if "step" not in vars(layer := resolve_path(env, path)):
                layer.step = _record_observation(layer.step, outputs, path)
                stack.callback(vars(layer).pop, "step")
        run_episode()
    wrappers = []
    for path in reversed(layer_paths):
        if path in inner_paths and {path, inner_paths[path]} <= outputs.keys():
            try:
                np.testing.assert_equal(outputs[path], outputs[inner_paths[path]])
            except (AssertionError, ValueError, TypeError):
                name = type(resolve_path(env, path)).__name__
                wrappers.append(StatefulWrapper(path, name, owned[path]))
    return wrappers


def find_frozen_wrappers(env: Any, state: WrapperState) -> list[StatefulWrapper]:
    """Return the observation wrappers of `env` that `state` names, though they do not learn now.

    Only their numeric attributes can be written, so a flag that freezes one stays set.
    """
    attributes = {stored["class_name"]: stored["attributes"] for stored in state}
    wrappers = []
    for path in reversed(find_paths(env, is_layer)):
        layer = resolve_path(env, path)
        name = type(layer).__name__
        if isinstance(layer, gymnasium.ObservationWrapper) and name in attributes:
            values = {key: resolve_path(layer, tuple(key.split("."))) for key in attributes[name]}
            keys = [key for key, value in values.items() if isinstance(value, _NUMERIC_TYPES)]
            wrappers.append(StatefulWrapper(path, name, keys))
    return wrappers


def read_wrapper_state(env: Any, wrappers: list[StatefulWrapper]) -> WrapperState:
    """Return the current state of `wrappers` in `env`, as arrays and JSON values."""
    state = []
    for wrapper in wrappers:
        layer, attributes = resolve_path(env, wrapper.path), {}
        for dotted in wrapper.attribute_paths:
            value = resolve_path(layer, tuple(dotted.split(".")))
            with contextlib.suppress(NotSerializableError):  # Probing has warned about it.
                attributes[dotted] = encode_value(value, _find_classes(layer))
        state.append({"class_name": wrapper.class_name, "attributes": attributes})
    return state


def write_wrapper_state(env: Any, wrappers: list[StatefulWrapper], state: WrapperState) -> None:
    """Load `state` into `env`. Only the attributes that `wrappers` lists can be written."""
    for wrapper, stored in zip(wrappers, state, strict=True):
        layer = resolve_path(env, wrapper.path)
        for dotted in stored["attributes"].keys() & set(wrapper.attribute_paths):
            *owner_path, name = dotted.split(".")
            encoded = stored["attributes"][dotted]
            try:
                value = decode_value(encoded, {})
            except KeyError:  # It holds an object. Finding the classes is too slow for every call.
                value = decode_value(encoded, _find_classes(layer))
            vars(resolve_path(layer, tuple(owner_path)))[name] = value


def _find_classes(layer: Any) -> dict[str, type]:
    components = [each for each in find_components(layer) if not is_layer(each)]
    return {type(each).__qualname__: type(each) for each in components}


def _record_observation(
    step: Callable[..., Any], outputs: dict[AttributePath, Any], path: AttributePath
) -> Callable[..., Any]:
    def record_step(*args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        observation = result.observation if hasattr(result, "observation") else result[0]
        outputs[path] = copy_observation(observation)
        return result

    return record_step
