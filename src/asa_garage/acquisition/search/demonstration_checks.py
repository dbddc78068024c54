"""Check the values of a demonstration against a task's spaces, and encode them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.adapters.observations import flatten_observations, get_numeric_subspace
from asa_garage.envs.adapters.text import TextBox
from asa_garage.envs.batch import BatchEnv, encode_actions, make_action_validator

#: A value may pass a bound by this fraction of the bound's magnitude, as rounding can cause.
_ROUNDING_TOLERANCE = 1e-5


def encode_steps(observations: Any, actions: Any, env: BatchEnv) -> tuple[np.ndarray, np.ndarray]:
    """Return flat observations of shape (N, D) and action rows of shape (N, A).

    Args:
        observations: N or N + 1 native observations, as a list or with one stack for each member.
        actions: N >= 1 native actions.
        env: Provides the spaces.

    Raises:
        ValueError, TypeError, LookupError: If a value is not in its space.
    """
    space = getattr(env, "native_observation_space", env.observation_space)
    action_space, step_count = env.action_space, len(actions)
    if isinstance(action_space, spaces.Box):
        _check_box_values(action_space, actions, "action")
    rows = encode_actions(action_space, list(map(make_action_validator(action_space), actions)))
    observations = _unstack_observations(observations, space, step_count)
    _check_observations(space, observations, "observation")
    flat_observations = flatten_observations(space, observations)
    if not np.isfinite(flat_observations).all():
        raise ValueError("an observation is not finite")
    return flat_observations, rows


def _unstack_observations(observations: Any, space: spaces.Space[Any], count: int) -> Any:
    """Return the first `count` observations as a sequence."""
    if get_numeric_subspace(space) is None:
        return [None] * count
    if isinstance(observations, Mapping) and isinstance(space, spaces.Dict):
        stacks = [
            _unstack_observations(observations.get(key, ()), member, count)
            for key, member in space.items()
        ]
        return [dict(zip(space, values, strict=True)) for values in zip(*stacks, strict=True)]
    if isinstance(observations, tuple) and isinstance(space, spaces.Tuple):
        pairs = zip(observations, space, strict=True)
        return list(zip(*(_unstack_observations(*pair, count) for pair in pairs), strict=True))
    if len(observations) not in (count, count + 1):
        raise ValueError(f"it has {len(observations)} observations for {count} actions")
    return observations[:count]


def _check_observations(space: spaces.Space[Any], values: Any, path: str) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            if get_numeric_subspace(member) is not None:
                _check_observations(member, [value[key] for value in values], f"{path}[{key!r}]")
    elif isinstance(space, spaces.MultiBinary):
        _check_box_values(spaces.Box(0, 1, space.shape, np.int8), values, path)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        _check_box_values(
            spaces.Box(space.start, space.start + counts - 1, space.shape, np.int64), values, path
        )
    elif isinstance(space, spaces.Box) and not isinstance(space, TextBox):
        _check_box_values(space, values, path)


def _check_box_values(space: spaces.Box, values: Any, path: str) -> None:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{path} has dtype {array.dtype}, which is not a real number")
    # A flat vector is unambiguous. Any other shape may have its axes in another order.
    sizes = [size for size in array.shape[1:] if size != 1]
    if sizes not in ([size for size in space.shape if size != 1], [space.low.size]):
        raise ValueError(f"{path} has shape {array.shape[1:]}, but the task has {space.shape}")
    array = array.reshape(len(array), -1)
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    is_integer = space.low.dtype.kind != "f"
    tolerance = 0 if is_integer else _ROUNDING_TOLERANCE
    with np.errstate(invalid="ignore", over="ignore"):
        is_invalid = (array < low - tolerance * abs(low)) | (array > high + tolerance * abs(high))
        if is_integer and array.dtype.kind == "f":
            is_invalid |= array != array.round()
    if is_invalid.any():
        step, index = np.argwhere(is_invalid)[0]
        raise ValueError(
            f"{path} value {index} is {array[step, index]:g} at step {step}, but the task has "
            f"{'integers' if is_integer else 'values'} from {low[index]:g} to {high[index]:g}"
        )
