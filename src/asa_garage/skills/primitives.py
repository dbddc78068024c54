"""Primitive actions as skills, for search and for a task that has no skills."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.action_bounds import decode_box_actions, get_action_bounds, has_integer_actions
from asa_garage.envs.batch import decode_actions, enumerate_discrete_actions
from asa_garage.skills.skill import Skill

_MAX_GRID_SIZE = 27


def make_basic_actions(space: spaces.Space[Any]) -> np.ndarray:
    """Return a finite set of actions of `space`, as float32 rows of shape (K, A).

    A discrete space gives all its actions. A continuous one gives the grid of each dimension's
    lower bound, midpoint and upper bound. If that has over 27 points, only one dimension at a time
    differs from its midpoint. Points that are the same action appear once.
    """
    if (actions := enumerate_discrete_actions(space)) is not None:
        return actions
    assert isinstance(space, spaces.Box)
    low, high = get_action_bounds(space)
    if 3 ** len(low) <= _MAX_GRID_SIZE:
        levels = np.array(list(itertools.product(range(3), repeat=len(low))))
    else:
        axes = np.eye(len(low))
        levels = 1 + np.concatenate([-axes, np.zeros((1, len(low))), axes])
    points = low + (high - low) * levels / 2
    rows = (np.trunc(points) + 0.0 if has_integer_actions(space) else points).astype(np.float32)
    _, first_indices = np.unique(
        decode_box_actions(space, rows).reshape(len(rows), -1), True, axis=0
    )
    return rows[np.sort(first_indices)]


def make_primitive_skills(space: spaces.Space[Any]) -> list[Skill]:
    """Return a one-step skill for each of `make_basic_actions(space)`."""
    actions = decode_actions(space, make_basic_actions(space))
    names = [" ".join(f"{value:g}" for value in np.ravel(action)) for action in actions]
    if len(set(names)) < len(names):  # Six significant digits are too few.
        names = [" ".join(map(str, np.ravel(action))) for action in actions]
    return [
        Skill.from_actions(f"action {name}", [action])
        for name, action in zip(names, actions, strict=True)
    ]
