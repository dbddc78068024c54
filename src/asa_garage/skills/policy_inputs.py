"""Match a user's policy to a task's spaces, and build the observations that it expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.observations import OffsetBox
from asa_garage.envs.adapters.text import TextBox
from asa_garage.envs.batch import BatchEnv, EnumeratedActionSpace


def observe_flat(env: BatchEnv, lanes: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    """Return flat observations of shape (N, D), to which no origin has been applied."""
    space, origin = env.observation_space, env.observation_origin
    if origin is None and dtype == np.float32:
        return env.observe(lanes)
    if isinstance(space, spaces.Box) and not isinstance(space, TextBox):
        return np.array(env.observe_native(lanes), dtype).reshape(len(lanes), -1)
    return (env.observe(lanes) + (0.0 if origin is None else origin)).astype(dtype)


def observe_in_space(env: BatchEnv, lanes: np.ndarray, space: Any) -> Any:
    """Return a batch of observations of `space`, which has passed `check_policy_space`."""
    if isinstance(space, spaces.Box) and space.shape == (env.observation_size,):
        return observe_flat(env, lanes, np.float64 if space.dtype == np.float64 else np.float32)
    return stack_observations(env.observe_native(lanes), space)


def stack_observations(observations: Sequence[Any], space: Any = None) -> Any:
    """Stack native observations as a vector environment does, keeping only the keys of `space`."""
    first = observations[0]
    if isinstance(first, dict):
        members = getattr(space, "spaces", None) or dict.fromkeys(first)
        return {
            key: stack_observations([item[key] for item in observations], member)
            for key, member in members.items()
        }
    if isinstance(first, tuple):
        return tuple(map(stack_observations, zip(*observations, strict=True)))
    return np.array(observations)


def check_policy_space(name: str, role: str, policy_space: Any, task_space: Any) -> None:
    """Check a space on which a policy was trained against the task's.

    The policy's observations may be flattened, have fewer keys, or have the channels first.

    Args:
        name: The skill's name.
        role: "observation" or "action".
        policy_space: A space of Gymnasium, gym or akro. None passes.
        task_space: The corresponding space of a `BatchEnv`.

    Raises:
        AsaError: With the first difference.
    """
    is_scalar = not getattr(policy_space, "shape", None)
    if isinstance(task_space, EnumeratedActionSpace) and not is_scalar:
        task_space = task_space.native_space
    if difference := _find_difference(policy_space, _remove_origin(task_space), role):
        raise AsaError(
            f"Skill {name!r} was trained on {difference}. Give the task the wrappers of that "
            f"training, or pass a function that converts the {role}s."
        )


def _remove_origin(space: Any) -> Any:
    """Return `space` with the bounds that it had before `get_numeric_subspace` shifted them."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _remove_origin(member)) for key, member in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_remove_origin, space))
    if isinstance(space, OffsetBox):
        return spaces.Box(space.low + space.origin, space.high + space.origin, dtype=np.float64)
    return space


def _find_difference(policy_space: Any, task_space: Any, path: str) -> str | None:
    mismatch = f"{path} {policy_space}, but the task has {task_space}"
    members = getattr(policy_space, "spaces", None)
    if isinstance(members, Mapping) and isinstance(task_space, spaces.Dict):
        for key, member in members.items():
            if key not in task_space.spaces:
                return f"{path}[{key!r}], but the task has only the keys {list(task_space)}"
            if difference := _find_difference(member, task_space[key], f"{path}[{key!r}]"):
                return difference
        return None
    if hasattr(policy_space, "low"):
        if path == "observation" and policy_space.shape == (spaces.flatdim(task_space),):
            task_space = spaces.flatten_space(task_space)
        if not isinstance(task_space, spaces.Box):
            return mismatch
        return _find_box_difference(policy_space, task_space, path)
    if hasattr(policy_space, "nvec") or hasattr(policy_space, "n"):
        is_equal = all(
            np.array_equal(getattr(policy_space, name, 0), getattr(task_space, name, 0))
            for name in ("n", "nvec", "shape")
        ) and np.all(getattr(policy_space, "start", 0) == getattr(task_space, "start", 0))
        return None if is_equal else mismatch
    return mismatch if isinstance(members, Mapping) else None


def _find_box_difference(policy_box: Any, task_box: spaces.Box, path: str) -> str | None:
    expected = np.array([policy_box.low, policy_box.high], np.float64)
    actual = np.array([task_box.low, task_box.high], np.float64)
    if expected.shape != actual.shape and actual.ndim == 4 and policy_box.dtype == np.uint8:
        actual = actual.transpose(0, 3, 1, 2)  # Stable-Baselines3's `predict` does the same.
    if expected.shape != actual.shape:
        return f"{path} shape {policy_box.shape}, but the task has {task_box.shape}"
    # Bounds beyond float32's range and infinite ones are equivalent.
    limit = np.finfo(np.float32).max
    expected, actual = (side.reshape(2, -1).clip(-limit, limit) for side in (expected, actual))
    differs = ~np.isclose(expected, actual, rtol=1e-5, atol=0).all(axis=0)
    if not differs.any():
        return None
    index = int(differs.argmax())
    expected, actual = (
        np.where(abs(side) == limit, np.copysign(np.inf, side), side) for side in (expected, actual)
    )
    return (
        f"{path} value {index} from {expected[0, index]:g} to {expected[1, index]:g}, but the task "
        f"has it from {actual[0, index]:g} to {actual[1, index]:g}"
    )
