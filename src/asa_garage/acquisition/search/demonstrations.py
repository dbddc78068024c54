"""Read demonstrations, and segment them into the current skills where possible."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from asa_garage.acquisition.search.demonstration_checks import encode_steps
from asa_garage.acquisition.search.minari_datasets import iterate_episodes, open_dataset
from asa_garage.acquisition.search.solutions import NO_SKILL, Solution
from asa_garage.core.errors import AsaError
from asa_garage.data.demonstrations import EncodedDemonstrations
from asa_garage.envs.batch import BatchEnv, encode_actions
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.skills.open_loop_policies import FixedActions

#: Limits on the steps and on the observation values of all episodes together.
MAX_STEPS, MAX_VALUES = 1_000_000, 2**28
#: A Minari data set or its directory, or episodes. An episode has, as keys or attributes,
#: `observations` and `actions`, and optionally `rewards` and `terminations`.
Demonstrations = str | Path | Iterable[Any] | EncodedDemonstrations


def encode_demonstrations(source: Demonstrations, env: BatchEnv) -> EncodedDemonstrations:
    """Validate `source` against the spaces of `env`, and encode it. No step is taken.

    Raises:
        AsaError: If `source` is unreadable, empty or too large, or does not match the spaces.
    """
    if isinstance(source, EncodedDemonstrations):
        return source
    episodes: Any = open_dataset(Path(source)) if isinstance(source, str | Path) else source
    if hasattr(episodes, "iterate_episodes"):
        episodes = iterate_episodes(episodes, env)
    if not isinstance(episodes, Iterable) or isinstance(episodes, Mapping):
        raise AsaError(
            "`demonstrations` must be a Minari data set, its directory or a list of episodes, got "
            f"{type(source).__name__}."
        )
    encoded_episodes, step_count = [], 0
    for number, episode in enumerate(episodes, 1):
        try:
            columns = episode if hasattr(episode, "keys") else vars(episode)
            step_count += len(columns["actions"])
            _check_step_count(step_count, env)
            if len(columns["actions"]):
                encoded_episodes.append(_encode_episode(columns, env))
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise AsaError(
                f"Demonstration {number} does not fit the task: {reason}. Give `observations` and "
                "`actions` in the task's spaces, recorded with the same wrappers."
            ) from error
    if not encoded_episodes:
        raise AsaError("`demonstrations` has 0 steps. Pass at least one nonempty episode.")
    observations, actions, returns, is_unterminated = zip(*encoded_episodes, strict=True)
    return EncodedDemonstrations(
        np.concatenate(observations),
        np.concatenate(actions),
        np.array(list(map(len, actions))),
        np.array(returns),
        np.array(is_unterminated),
        _get_origin(env),
    )


def read_demonstrations(source: Demonstrations, env: SkillEnv) -> list[Solution]:
    """Convert demonstrations to solutions. No environment step is taken.

    Args:
        source: What `encode_demonstrations` takes.
        env: The task, with the skills into which the actions are segmented.

    Returns:
        One solution for each episode that has at least one step.

    Raises:
        AsaError: If `source` is unreadable, empty or too large, or does not match the spaces.
    """
    episodes = encode_demonstrations(source, env.env)
    observations, actions = episodes.observations, episodes.actions
    step_count = int(episodes.lengths.sum())
    expected = (step_count, env.env.observation_size), (step_count, env.env.action_size)
    if (observations.shape, actions.shape) != expected:
        raise AsaError(
            f"The stored demonstrations have shapes {observations.shape} and {actions.shape}, but "
            f"the task needs {expected[0]} and {expected[1]}. Train again into a new directory."
        )
    if (shift := episodes.origin - _get_origin(env.env)).any():
        observations = (observations + shift).astype(np.float32)
    starts = np.cumsum(episodes.lengths)[:-1]
    pairs = zip(np.split(observations, starts), np.split(actions, starts), strict=True)
    return [segment_into_skills(*pair, env) for pair in pairs]


def _get_origin(env: BatchEnv) -> np.ndarray:
    origin = env.observation_origin
    return np.zeros(env.observation_size) if origin is None else origin


def _check_step_count(step_count: int, env: BatchEnv) -> None:
    max_steps = min(MAX_STEPS, MAX_VALUES // env.observation_size)
    if step_count > max_steps:
        raise AsaError(
            f"`demonstrations` has over {max_steps:,} steps, the limit. Pass fewer episodes."
        )


def _encode_episode(columns: Any, env: BatchEnv) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """Return the observations, the action rows, the return or NaN, and `is_unterminated`."""
    observations, actions = encode_steps(columns["observations"], columns["actions"], env)
    episode_return, terminations = np.nan, columns.get("terminations")
    if columns.get("rewards") is not None:
        rewards = np.asarray(columns["rewards"], np.float64)
        if rewards.size != len(actions) or not np.isfinite(rewards).all():
            raise ValueError(
                f"`rewards` must have {len(actions)} finite values, one for each action"
            )
        episode_return = float(rewards.sum())
    return observations, actions, episode_return, terminations is not None and not terminations[-1]


def segment_into_skills(observations: np.ndarray, actions: np.ndarray, env: SkillEnv) -> Solution:
    """Segment primitive steps into skills, by greedy longest match.

    Args:
        observations: The raw observation before each action, shape (N, D).
        actions: Action rows, shape (N, A), with N >= 1.
        env: Has the skills. Only those that are fixed lists of actions can be matched.

    Returns:
        A solution in which each unmatched action has the skill index `NO_SKILL`.
    """
    index_by_actions = index_fixed_action_skills(env)
    lengths = sorted({len(key) // actions[0].nbytes for key in index_by_actions}, reverse=True)
    starts, skill_indices, step = [], [], 0
    while step < len(actions):
        segments = (actions[step : step + length] for length in lengths)
        match = next((each for each in segments if each.tobytes() in index_by_actions), None)
        starts.append(step)
        skill_indices.append(NO_SKILL if match is None else index_by_actions[match.tobytes()])
        step += 1 if match is None else len(match)
    return Solution(
        observations[starts],
        np.array(skill_indices),
        actions[starts],
        len(actions),
        uses_multistep_skills=len(actions) > len(skill_indices),
    )


def index_fixed_action_skills(env: SkillEnv) -> dict[bytes, int]:
    """Map the bytes of each fixed-action skill's action rows to its index in `env.skills`."""
    return {
        encode_actions(env.env.action_space, list(skill.policy.actions)).tobytes(): skill_index
        for skill_index, skill in enumerate(env.skills)
        if isinstance(skill.policy, FixedActions)
    }
