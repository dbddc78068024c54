"""Find the time limits that an environment declares and enforces itself."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.envs.adapters.atari import is_atari_layer, read_step_count, read_step_limit
from asa_garage.envs.adapters.introspection import AttributePath, find_paths, is_layer, resolve_path

#: The limit of a Gymnasium id that has none of its own.
DEFAULT_MAX_STEPS = 1000
#: The attribute of an Atari environment that holds its emulator, which has the limit.
_EMULATOR_ATTRIBUTE = "ale"
_LIMIT_ATTRIBUTES = (
    _EMULATOR_ATTRIBUTE,
    "_max_episode_steps",
    "max_episode_steps",
    "_max_episode_length",
    "max_episode_length",
    "max_steps",
)
_COUNTER_ATTRIBUTES = ("_elapsed_steps", "_step_cnt", "elapsed_steps", "step_count")


@dataclass
class TimeLimitInfo:
    """The location of one layer's time limit and step counter, valid for every instance."""

    layer_path: AttributePath
    limit_attribute: str
    counter_attribute: str | None
    #: Whether only the time limit reads the counter, so that resetting it has no other effect.
    is_resettable: bool
    #: This layer's steps per step of the outermost layer.
    action_repeat: int = 1

    def get_limit(self, env: Any) -> float:
        """Return the current episode's limit in steps of `env`, or infinity if it has none."""
        limit = _read_limit(resolve_path(env, self.layer_path), self.limit_attribute)
        return math.ceil(limit / self.action_repeat) if limit else math.inf

    def get_counter(self, env: Any) -> Any:
        """Return the value of the layer's step counter in `env`, or None if it has none."""
        layer = resolve_path(env, self.layer_path)
        if self.limit_attribute == _EMULATOR_ATTRIBUTE:
            return read_step_count(layer)
        return getattr(layer, self.counter_attribute or "", None)

    def reset_counter(self, env: Any) -> None:
        """Set the layer's step counter in `env` to 0, if it is resettable."""
        if self.is_resettable and self.counter_attribute:
            setattr(resolve_path(env, self.layer_path), self.counter_attribute, 0)


def find_time_limits(env: Any) -> list[TimeLimitInfo]:
    """Return the time limit of each layer of `env` that declares one, outermost first."""
    time_limits = []
    for path in find_paths(env, is_layer):
        layer = resolve_path(env, path)
        if limit := next((name for name in _LIMIT_ATTRIBUTES if _read_limit(layer, name)), None):
            counter = next((name for name in _COUNTER_ATTRIBUTES if name in vars(layer)), None)
            time_limits.append(TimeLimitInfo(path, limit, counter, _has_resettable_counter(layer)))
    return time_limits


def _read_limit(layer: Any, attribute: str) -> int | None:
    if attribute == _EMULATOR_ATTRIBUTE:
        return read_step_limit(layer) if is_atari_layer(layer) else None
    limit = getattr(layer, "__dict__", {}).get(attribute, getattr(type(layer), attribute, None))
    if isinstance(limit, int | float | np.integer) and 1 <= limit < math.inf:
        return int(limit)
    return None


def _has_resettable_counter(layer: Any) -> bool:
    class_names = {cls.__name__ for cls in type(layer).__mro__}
    is_garage_class = type(layer).__module__.startswith("garage.")
    return is_garage_class or bool(class_names & {"TimeLimit", "FromGarage"})
