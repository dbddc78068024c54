"""Build a task with no skills from an environment in Gymnasium's registry."""

from contextlib import closing, suppress
from difflib import get_close_matches
from functools import partial
from typing import Any

import gymnasium

from asa_garage.core.errors import AsaError, emit_task_warning
from asa_garage.envs.adapters.atari import is_atari_layer, read_step_limit
from asa_garage.envs.adapters.episode_bounds import MAX_SEARCH_STEPS, SAFETY_FACTOR
from asa_garage.envs.adapters.time_limits import DEFAULT_MAX_STEPS, find_time_limits
from asa_garage.tasks.task import Task


class RegisteredEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Marks an environment that was loaded by id. Stored attribute paths include this layer."""


def require_registered(env_id: str, other_names: list[str], fallback_hint: str) -> None:
    """Check that `env_id` is in Gymnasium's registry.

    Args:
        env_id: The id to check.
        other_names: Names to suggest in addition to the registered ids.
        fallback_hint: The end of the error message if no name is similar.

    Raises:
        AsaError: If it is not registered. The message suggests the most similar name.
    """
    if env_id not in gymnasium.registry:
        available = {name.lower(): name for name in [*gymnasium.registry, *other_names]}
        matches = get_close_matches(env_id.lower(), available, n=1, cutoff=0.75)
        hint = f"Did you mean {available[matches[0]]!r}?" if matches else fallback_hint
        raise AsaError(f"Unknown task {env_id!r}. {hint}")


def make_registered_task(name: str) -> Task:
    """Return a task with no skills. Warn and set a time limit if the environment has none.

    Args:
        name: An id or `module:id`, as for `gymnasium.make`.

    Raises:
        AsaError: If the environment needs a package that is not installed.
    """
    make = partial(_make_env, name)
    with closing(make()) as env:
        env.reset(seed=0)  # Some environments set their time limit on reset.
        if time_limits := find_time_limits(env):
            is_emulator_limit = is_atari_layer(env.unwrapped) and len(time_limits) == 1
            return Task(
                make, max_steps=read_step_limit(env.unwrapped) if is_emulator_limit else None
            )
        if length := _find_truncation_step(env):
            return Task(make, max_steps=max(SAFETY_FACTOR * length, DEFAULT_MAX_STEPS))
    emit_task_warning(
        f"{name} states no time limit, so episodes are truncated at {DEFAULT_MAX_STEPS} steps "
        "unless `objective.max_steps` is set."
    )
    return Task(make, max_steps=DEFAULT_MAX_STEPS)


def _find_truncation_step(env: gymnasium.Env[Any, Any]) -> int | None:
    """Return the step at which random actions truncate the running episode, if they do."""
    env.action_space.seed(0)
    with suppress(Exception):  # A random action may be illegal. Probing reports any other error.
        for step in range(1, MAX_SEARCH_STEPS + 1):
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                return step if truncated else None
    return None


def _make_env(name: str) -> gymnasium.Env[Any, Any]:
    try:
        return RegisteredEnv(gymnasium.make(name))
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise AsaError(f"{name} needs a package that is missing: {error}") from error
