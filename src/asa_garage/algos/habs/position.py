"""Validate that `habs.position` selects coordinates, over which boxes can be defined."""

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError

_VALIDATION_TIMEOUT_STEPS = 1000
_COORDINATES_HINT = (
    "HABS needs coordinates: add them to the observation and list them in habs.position, or use "
    "`--method dqn`."
)


def check_position(position_indices: list[int], space: spaces.Space[object]) -> None:
    """Validate `position_indices` against the flattened observation `space`.

    Raises:
        AsaError: If an index is out of range, is repeated, or is part of a one-hot encoding.
    """
    is_one_hot = _get_one_hot_mask(space)
    has_duplicates = len(set(position_indices)) < len(position_indices)
    if max(position_indices) >= len(is_one_hot) or has_duplicates:
        raise AsaError(
            f"habs.position is {position_indices}, but an observation has {len(is_one_hot)} "
            "features. List the unique, zero-based indices of the position features."
        )
    if any(is_one_hot[index] for index in position_indices):
        raise AsaError(
            f"habs.position is {position_indices}, which is part of a one-hot encoding. "
            f"{_COORDINATES_HINT}"
        )


def _get_one_hot_mask(space: spaces.Space[object]) -> list[bool]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.values() if isinstance(space, spaces.Dict) else space.spaces
        return [flag for subspace in subspaces for flag in _get_one_hot_mask(subspace)]
    return [isinstance(space, spaces.Discrete | spaces.MultiDiscrete)] * spaces.flatdim(space)


class PositionValidator:
    """Checks in training that some feature in `position_indices` takes more than two values.

    Flags, constants and one-hot features take at most two.
    """

    def __init__(self, position_indices: list[int]) -> None:
        self._position_indices, self._step_count = position_indices, 0
        self._unique_values: list[set[float]] = [set() for _ in position_indices]

    def check_observations(self, observations: np.ndarray) -> bool:
        """Record raw `observations` (N, D). Return True once a feature has had three values.

        Raises:
            AsaError: If none has after 1,000 observations.
        """
        self._step_count += len(observations)
        for values, index in zip(self._unique_values, self._position_indices, strict=True):
            values.update(observations[:, index].tolist())
        is_valid = max(map(len, self._unique_values)) > 2
        if not is_valid and self._step_count >= _VALIDATION_TIMEOUT_STEPS:
            raise AsaError(
                f"habs.position is {self._position_indices}, and none of those features took more "
                f"than two values in {self._step_count:,} steps, as in a one-hot encoding. "
                f"{_COORDINATES_HINT}"
            )
        return is_valid
