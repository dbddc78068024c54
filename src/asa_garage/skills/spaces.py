"""Describe the spaces that a skill was made for, and compare them with an environment's."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError, TaskWarning
from asa_garage.envs.adapters.observations import OffsetBox
from asa_garage.envs.adapters.text import TextBox
from asa_garage.envs.batch import BatchEnv, EnumeratedActionSpace

#: Follows the name of a text member in a stored `form`.
TEXT_FORM = ": hashed text"
_MISMATCH_ADVICE = "Use it with a task that has the same spaces."


def make_size_mismatch_error(skill_name: str, env: BatchEnv) -> AsaError:
    """Return the error for a skill whose arrays do not match the spaces of `env`."""
    return AsaError(
        f"Skill {skill_name!r} does not fit this task's {env.observation_size} observation values "
        f"and actions {env.action_space}. Use it in a task with the spaces that it was trained on."
    )


def describe_spaces(env: BatchEnv) -> dict[str, Any]:
    """Return the sizes of the spaces of `env` as text, which is stored and compared verbatim."""
    space = env.action_space
    if isinstance(space, spaces.Discrete):
        actions = f"{space.n} discrete actions"
    else:
        actions = f"{env.action_size} continuous action values"
    return {"observations": f"{env.observation_size} observation values", "actions": actions}


def check_spaces(stored: dict[str, Any], env: BatchEnv, subject: str) -> None:
    """Check a stored result of `describe_spaces` against `env`.

    Raises:
        AsaError: If they differ. The message starts with `subject`, such as "The snapshot".
    """
    if stored != (actual := describe_spaces(env)):
        raise AsaError(
            f"{subject} is for {' and '.join(stored.values())}, but the task has "
            f"{' and '.join(actual.values())}. Use it with the task that it came from."
        )


def describe_structure(env: BatchEnv) -> dict[str, list[dict[str, Any]]]:
    """Return the members of the `observation` and `action` spaces, in flattening order.

    Each member has a `form`, text that is stored and compared verbatim. A `Box` also has `bounds`.
    """
    return {
        "observation": list(_describe_members(env.observation_space, "observation")),
        "action": list(_describe_members(env.action_space, "action")),
    }


def _describe_members(space: spaces.Space[Any], path: str) -> Iterator[dict[str, Any]]:
    space = space.native_space if isinstance(space, EnumeratedActionSpace) else space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, subspace in subspaces:
            yield from _describe_members(subspace, f"{path}[{key!r}]")
    elif isinstance(space, TextBox):
        yield {"form": path + TEXT_FORM}
    elif isinstance(space, spaces.Box):
        number_type = "real" if space.low.dtype.kind == "f" else "whole"
        form = f"{path}: a Box of {number_type} numbers with shape {space.shape}"
        if isinstance(space, OffsetBox):
            form += f", measured from {space.origin.ravel().tolist()}"
        yield {"form": form, "bounds": np.array([space.low.ravel(), space.high.ravel()], float)}
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        start = f", start={np.asarray(space.start).tolist()}" if np.any(space.start) else ""
        yield {"form": f"{path}: {type(space).__name__}({counts}{start})"}
    else:
        yield {"form": f"{path}: {type(space).__name__} with shape {space.shape}"}


def check_structure(stored: dict[str, Any], env: BatchEnv, subject: str) -> None:
    """Check a stored result of `describe_structure` against `env`.

    Observation bounds that only widen or only narrow get a `TaskWarning`, because sizes of one task
    differ in that way.

    Raises:
        AsaError: For any other difference. The message starts with `subject`.
    """
    for role, members in describe_structure(env).items():
        expected, actual = ([member["form"] for member in side] for side in (stored[role], members))
        if expected != actual:
            raise AsaError(
                f"{subject} is for {_format_difference(expected, actual)}, but the task has "
                f"{_format_difference(actual, expected)}. {_MISMATCH_ADVICE}"
            )
        for stored_member, member in zip(stored[role], members, strict=True):
            if "bounds" in member:
                _check_bounds(stored_member["bounds"], member, role == "observation", subject)


def _format_difference(forms: list[str], other_forms: list[str]) -> str:
    """Join the `forms` that are not in `other_forms`, or all of them if there are none."""
    return "; ".join([form for form in forms if form not in other_forms] or forms)


def _check_bounds(
    expected: np.ndarray, member: dict[str, Any], allow_nested: bool, subject: str
) -> None:
    actual = member["bounds"]
    differs = ~np.isclose(expected, actual, rtol=1e-5, atol=0)
    if not differs.any():
        return
    index = int(differs.any(axis=0).argmax())
    difference = (
        f"{subject} is for {member['form'].rpartition(': ')[0]} value {index} from "
        f"{expected[0, index]:g} to {expected[1, index]:g}, but the task has it from "
        f"{actual[0, index]:g} to {actual[1, index]:g}."
    )
    is_wider = np.array([actual[0] < expected[0], actual[1] > expected[1]])[differs]
    if not allow_nested or is_wider.any() != is_wider.all():
        raise AsaError(f"{difference} {_MISMATCH_ADVICE}")
    warnings.warn(f"{difference} Assuming another size of the task.", TaskWarning, stacklevel=1)
