"""The bounds of a `Box` action space, as float32 action rows represent them."""

from typing import Any

import numpy as np
from gymnasium import spaces

#: A floating-point bound of this magnitude, or the limit of its dtype, stands for infinity.
_INFINITE_FLOAT_BOUND = 1e30
_INFINITE_INTEGER_BOUND = 2.0**62
_FLOAT16_MAX = float(np.finfo(np.float16).max)
#: float32 represents the half-integers below this magnitude exactly.
_MAX_EXACT_INTEGER = 2**23
#: float32 has under 1,000 values in a range whose width is this fraction of its magnitude.
_MIN_RELATIVE_WIDTH = 2.0**-14


def has_integer_actions(space: spaces.Box) -> bool:
    """Return whether the dtype of `space` is an integer or Boolean one."""
    return space.low.dtype.kind != "f"


def get_action_origin(space: spaces.Box) -> np.ndarray | None:
    """Return the action that a row of zeros encodes, or None if that is zero.

    It is nonzero only in a dimension so far from zero that float32 cannot resolve its range.
    """
    if space.low.itemsize < 4 or space.dtype == np.float32:
        return None
    origin = np.minimum(np.maximum(space.low, 0), space.high)
    if not origin.any():
        return None
    magnitude = np.abs(origin, dtype=float)
    if has_integer_actions(space):
        needs_origin = magnitude >= _MAX_EXACT_INTEGER
    else:
        is_narrow = space.high / 2 - space.low / 2 < _MIN_RELATIVE_WIDTH / 2 * magnitude
        needs_origin = is_narrow | (magnitude >= _INFINITE_FLOAT_BOUND)
    return np.where(needs_origin, origin, 0) if needs_origin.any() else None


def get_row_limits(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest action row, as float64 of shape (A,). They may be infinite."""
    low, high = space.low, space.high
    if (origin := get_action_origin(space)) is not None:
        low, high = low - origin, high - origin
    return low.astype(float).ravel(), high.astype(float).ravel()


def get_bounded_dimensions(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return which dimensions have a lower bound, and which an upper bound, each of shape (A,)."""
    low, high = get_row_limits(space)
    infinity = _INFINITE_INTEGER_BOUND
    if not has_integer_actions(space):
        infinity = min(_INFINITE_FLOAT_BOUND, float(np.finfo(space.low.dtype.name).max))
    return (
        space.bounded_below.ravel() & (low > -infinity),
        space.bounded_above.ravel() & (high < infinity),
    )


def get_action_bounds(space: spaces.Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the finite range of action rows in which to explore a `Box`, each of shape (A,).

    An infinite bound becomes -1 or 1, or 2 beyond the opposite bound if that is further out. The
    dtype is float32 for a float32 space, and otherwise float64.
    """
    assert isinstance(space, spaces.Box)
    minimum, maximum = get_row_limits(space)
    has_low, has_high = get_bounded_dimensions(space)
    low, high = np.where(has_low, minimum, -np.inf), np.where(has_high, maximum, np.inf)
    resolution = max(_MIN_RELATIVE_WIDTH, 2.0 ** (-4 * space.low.itemsize))
    margin = np.maximum(2, resolution * np.abs(np.where(has_low, low, np.where(has_high, high, 0))))
    low = np.where(has_low, low, np.minimum(-1, high - margin))
    high = np.where(has_high, high, np.maximum(1, low + margin))
    dtype = np.float32 if space.dtype == np.float32 else np.float64
    return low.clip(minimum, maximum).astype(dtype), high.clip(minimum, maximum).astype(dtype)


def decode_box_actions(space: spaces.Box, rows: np.ndarray) -> np.ndarray:
    """Return `rows` as actions within `space`, shape (n, *space.shape). Fractions are truncated."""
    values, low, high = rows.reshape(-1, *space.shape), space.low, space.high
    if (origin := get_action_origin(space)) is not None:
        low, high = low - origin, high - origin
    actions = np.clip(values, low, high)
    if has_integer_actions(space) and low.itemsize == 8:
        # float64 rounds a 64-bit bound, possibly to a value that overflows in the cast.
        largest = np.nextafter(float(np.iinfo(low.dtype.name).max), 0)
        actions = np.clip(np.minimum(actions, largest).astype(low.dtype), low, high)
    elif low.dtype == np.float16:  # A larger value would overflow to infinity.
        actions = np.clip(actions, -_FLOAT16_MAX, _FLOAT16_MAX)
    actions = actions.astype(space.dtype)
    return actions if origin is None else actions + origin
