"""Human-readable labels for an environment's actions and observation fields."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import EnumMeta
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.adapters.introspection import find_layers
from asa_garage.envs.batch import BatchEnv, decode_actions
from asa_garage.skills.open_loop_policies import FixedActions
from asa_garage.skills.skill import Skill


@dataclass(frozen=True)
class ObservationField:
    """A leaf of the observation space, and its columns in a flat observation."""

    name: str
    space: spaces.Space[Any]
    columns: slice

    def get_values(self, observations: np.ndarray) -> np.ndarray:
        """Extract the field from flat `observations` of shape (n, observation_size).

        Returns:
            An array of shape (n, field size). A one-hot `Discrete` field is decoded to (n, 1).
        """
        values = observations[:, self.columns]
        if isinstance(self.space, spaces.Discrete):
            return values.argmax(axis=1)[:, None] + int(self.space.start)
        return values

    def format_label(self, column: int) -> str:
        """Return the label of a column of `get_values`, such as `image[2,3,0]`."""
        if isinstance(self.space, spaces.Discrete) or self.columns.stop - self.columns.start == 1:
            return self.name
        shape = self.space.shape if isinstance(self.space, spaces.Box) else None
        index = np.unravel_index(column, shape) if shape else [column]
        return f"{self.name}[{','.join(map(str, index))}]"


def list_observation_fields(space: spaces.Space[Any]) -> list[ObservationField]:
    """Return the leaves of `space`, in the order in which Gymnasium flattens them."""
    fields, start = [], 0
    for name, leaf in _iterate_leaves(space, ""):
        end = start + spaces.flatdim(leaf)
        fields.append(ObservationField(name or "observation", leaf, slice(start, end)))
        start = end
    return fields


def _iterate_leaves(space: spaces.Space[Any], path: str) -> Iterator[tuple[str, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for key, subspace in space.items():
            yield from _iterate_leaves(subspace, f"{path}.{key}" if path else str(key))
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space.spaces):
            yield from _iterate_leaves(subspace, f"{path or 'observation'}[{index}]")
    else:
        yield path, space


def get_action_names(env: BatchEnv, skills: Sequence[Skill]) -> list[str]:
    """Return a name for each discrete action of `env`, or an empty list for other action spaces.

    The environment's native names take precedence. Otherwise an action is named after the first
    of `skills` that consists of only that action, or else `action N`.
    """
    space = env.action_space
    if not isinstance(space, spaces.Discrete):
        return []
    skill_names = {
        format_action(skill.policy.actions[0]): skill.name
        for skill in reversed(skills)
        if isinstance(skill.policy, FixedActions) and len(skill.policy.actions) == 1
    }
    labels = map(format_action, decode_actions(space, np.arange(space.n)[:, None]))
    native_names = _find_native_action_names(env, int(space.n))
    return native_names or [skill_names.get(label, f"action {label}") for label in labels]


def _find_native_action_names(env: BatchEnv, action_count: int) -> list[str]:
    """Return MiniGrid-style or Atari-style action names, unless a wrapper remaps the actions."""
    if not isinstance(env, AdaptedEnv):
        return list(env.action_names)
    with contextlib.closing(env.make_instance()) as instance:
        for layer in find_layers(instance.env):
            if hasattr(type(layer), "reverse_action"):
                break
            names: list[Any] = []
            if isinstance(action_enum := vars(layer).get("actions"), EnumMeta):
                names = list(action_enum.__members__)
            elif hasattr(type(layer), "get_action_meanings"):
                names = layer.get_action_meanings()
            if len(names) == action_count:
                return [str(name).lower() for name in names]
    return []


def format_action(action: Any) -> str:
    """Format a scalar or array action to two decimals, such as `2` or `(1, -0.25)`."""
    # Adding 0 converts -0.0 to 0.0.
    values = [f"{round(float(value), 2) + 0:g}" for value in np.ravel(action)]
    return values[0] if len(values) == 1 else f"({', '.join(values)})"
