"""Flatten, validate and copy the observations of an external environment."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.text import TextBox, encode_texts

_NUMERIC_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_ARRAY_SPACES = (spaces.Box, spaces.MultiBinary)
_COMPOSITE_SPACES = (spaces.Dict, spaces.Tuple)
_IMMUTABLE_TYPES = (int, float, str, np.generic)
#: A varying feature gets an origin if its float32 rounding error exceeds this much of its range.
_MAX_ROUNDING_FRACTION = 1e-3
#: A constant feature gets an origin if it is at least this large.
_MIN_OFFSET_MAGNITUDE = 2.0**20


class OffsetBox(spaces.Box):
    """A `Box` from whose values `flatten_observations` subtracts `origin` before rounding.

    Args:
        box: The native space.
        origin: The offset, with one element per element of `box`.
    """

    def __init__(self, box: spaces.Box, origin: np.ndarray) -> None:
        super().__init__(box.low, box.high, box.shape, box.dtype.type)
        self.origin = origin.reshape(box.shape)

    def shift_bounds(self) -> "OffsetBox":
        """Return a copy whose bounds are relative to `origin`."""
        low, high = self.low - self.origin, self.high - self.origin
        return OffsetBox(spaces.Box(low, high, self.shape, np.float64), self.origin)


def get_numeric_subspace(space: spaces.Space[Any]) -> spaces.Space[Any] | None:
    """Return `space` without its non-numeric members, or None if nothing remains.

    The bounds of the result are relative to any origin, as flattened observations are.
    """
    if isinstance(space, OffsetBox):
        return space.shift_bounds()
    if not isinstance(space, _COMPOSITE_SPACES):
        return space if isinstance(space, _NUMERIC_SPACES) else None
    subspaces = [(key, get_numeric_subspace(member)) for key, member in _list_members(space)]
    members = [(key, subspace) for key, subspace in subspaces if subspace is not None]
    return _rebuild_composite(space, members) if members else None


def find_non_numeric_members(space: spaces.Space[Any], name: str = "observation") -> list[str]:
    """Return the members that `get_numeric_subspace` omits, as subscripts of `name`."""
    if not isinstance(space, _COMPOSITE_SPACES):
        return [] if isinstance(space, _NUMERIC_SPACES) else [name]
    return [
        member_name
        for key, member in _list_members(space)
        for member_name in find_non_numeric_members(member, f"{name}[{key!r}]")
    ]


def flatten_observations(
    space: spaces.Space[Any], observations: Sequence[Any], dtype: type = np.float32
) -> np.ndarray:
    """Apply the equivalent of `spaces.flatten` to the numeric members of each observation.

    Args:
        space: The native observation space. An `OffsetBox` in it has its origin subtracted.
        observations: Native observations.
        dtype: The type to which array members are rounded.

    Returns:
        An array of shape (len(observations), observation_size).

    Raises:
        ValueError, TypeError, LookupError: If an observation does not match `space`.
    """
    count = len(observations)
    if type(space) is OffsetBox:
        exact = np.array(observations, np.float64).reshape(count, space.origin.size)
        return (exact - space.origin.ravel()).astype(dtype)
    if type(space) is TextBox:
        return encode_texts(observations)
    if isinstance(space, _ARRAY_SPACES):
        return np.array(observations, dtype).reshape(count, math.prod(space.shape))
    if isinstance(space, spaces.Discrete):
        return _encode_one_hot(np.array(observations).reshape(count) - space.start, int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        indices = (np.array(observations) - space.start).reshape(count, space.nvec.size)
        blocks = list(map(_encode_one_hot, indices.T, space.nvec.ravel()))
    elif isinstance(space, _COMPOSITE_SPACES):
        blocks = [
            flatten_observations(member, [observation[key] for observation in observations], dtype)
            for key, member in _list_members(space)
        ]
    else:
        return np.zeros((count, 0), np.float32)
    return np.concatenate(blocks, axis=1)


def flatten_and_validate(
    env_name: str, space: spaces.Space[Any], observations: Sequence[Any]
) -> np.ndarray:
    """Return `flatten_observations(space, observations)`, checked for errors.

    Raises:
        AsaError: If an observation does not match `space` or is not finite. It names `env_name`.
    """
    try:
        rows = flatten_observations(space, observations)
    except (ValueError, TypeError, LookupError) as error:
        raise AsaError(
            f"{env_name} returned an observation that does not fit its `observation_space` "
            f"({error}). Correct the observation or the space."
        ) from error
    if not isinstance(space, spaces.Discrete) and not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise AsaError(
            f"{env_name} returned {'NaN' if np.isnan(rows[row, column]) else 'infinity'} at index "
            f"{column} of an observation. Observations must be finite."
        )
    return rows


def estimate_origin(space: spaces.Space[Any], observations: Sequence[Any]) -> np.ndarray | None:
    """Choose an offset for the features that are too far from zero for float32.

    Returns:
        Shape (observation_size,): the first observed value of each such feature, and 0 for the
        others. None if no feature needs an offset.
    """
    exact = flatten_observations(space, observations, np.float64)
    value_range, magnitude = np.ptp(exact, axis=0), np.abs(exact[0])
    rounding_error = np.abs(exact - exact.astype(np.float32)).max(axis=0)
    needs_offset = np.where(
        value_range > 0,
        rounding_error > _MAX_ROUNDING_FRACTION * value_range,
        magnitude >= _MIN_OFFSET_MAGNITUDE,
    )
    needs_offset &= magnitude >= 1
    return get_origin(apply_origin(space, np.where(needs_offset, exact[0], 0)))


def apply_origin(space: spaces.Space[Any], origin: np.ndarray | None) -> spaces.Space[Any]:
    """Return `space` with `origin`, of shape (observation_size,), or with no origin if None.

    Only a `Box` whose dtype is wider than float32 becomes an `OffsetBox`.
    """
    if isinstance(space, _COMPOSITE_SPACES):
        members, start = [], 0
        for key, member in _list_members(space):
            end = start + _get_flat_size(member)
            member_origin = None if origin is None else origin[start:end]
            members.append((key, apply_origin(member, member_origin)))
            start = end
        if all(member is space[key] for key, member in members):
            return space
        return _rebuild_composite(space, members)
    if not isinstance(space, spaces.Box) or np.can_cast(space.dtype, np.float32):
        return space
    if origin is not None and origin.any():
        return OffsetBox(space, origin)
    if isinstance(space, OffsetBox):
        return spaces.Box(space.low, space.high, space.shape, space.dtype.type)
    return space


def get_origin(space: spaces.Space[Any]) -> np.ndarray | None:
    """Return the offset that flattening subtracts, shape (observation_size,), or None."""
    if not isinstance(space, _COMPOSITE_SPACES):
        return space.origin.ravel() if isinstance(space, OffsetBox) else None
    blocks = [(get_origin(member), _get_flat_size(member)) for _, member in _list_members(space)]
    if all(origin is None for origin, _ in blocks):
        return None
    return np.concatenate([np.zeros(size) if origin is None else origin for origin, size in blocks])


def copy_observation(observation: Any) -> Any:
    """Return a deep copy. This is much faster than `deepcopy` on arrays, dicts and tuples."""
    if isinstance(observation, np.ndarray):
        return observation.copy()
    if isinstance(observation, _IMMUTABLE_TYPES):
        return observation
    if type(observation) is dict:
        return {
            key: value if isinstance(value, _IMMUTABLE_TYPES) else copy_observation(value)
            for key, value in observation.items()
        }
    if type(observation) is tuple:
        return tuple(map(copy_observation, observation))
    return copy.deepcopy(observation)


def _get_flat_size(space: spaces.Space[Any]) -> int:
    numeric_space = get_numeric_subspace(space)
    return 0 if numeric_space is None else spaces.flatdim(numeric_space)


def _list_members(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, spaces.Space[Any]]]:
    return list(space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def _rebuild_composite(
    space: spaces.Dict | spaces.Tuple, members: list[tuple[Any, spaces.Space[Any]]]
) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict(members)
    return spaces.Tuple(member for _, member in members)


def _encode_one_hot(indices: np.ndarray, size: int) -> np.ndarray:
    columns = indices.astype(np.int64)
    # The unsigned view makes negative indices large, so one comparison checks both bounds.
    if len(columns) and columns.view(np.uint64).max() >= size:
        raise ValueError(f"a discrete value is outside its range of {size} values")
    rows = np.zeros((len(columns), size), np.float32)
    rows[np.arange(len(columns)), columns] = 1
    return rows
