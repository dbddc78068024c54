"""What a task is made of, and how it behaves in a few short episodes.

Episodes alone would miss an edit that matters only late, or only on success. Code alone would miss
an edit to a library or a data file.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import UserCodeError
from asa_garage.envs.action_bounds import get_action_origin, get_bounded_dimensions
from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.adapters.introspection import find_layers, is_layer, is_metadata
from asa_garage.envs.adapters.randomness import GENERATOR_TYPES, redirect_global_rngs
from asa_garage.envs.batch import FIRST_LANE, BatchEnv, sample_random_actions
from asa_garage.envs.kernel import KernelEnv
from asa_garage.numerics.dependencies import Dependencies, compute_digest, is_user_file
from asa_garage.numerics.streams import make_episode_keys, make_generator
from asa_garage.numerics.weights import compute_weights_digest, is_torch_module
from asa_garage.skills.dispatch import run_controllers
from asa_garage.skills.execution import Execution
from asa_garage.skills.skill import Skill

#: Subjects and paths are keys of stored data, so they must not be renamed.
ENVIRONMENT = "the environment"
_EPISODE_COUNT, _EPISODE_STEPS, _TOTAL_SKILL_STEPS = 4, 30, 60
_MAX_TIMESTAMP_AGE_SECONDS = 3600
_WEIGHTS_SUFFIX = "#weights"
_IGNORED_NAMES = re.compile(r"_?render.*|close|__file__|__name__|_abc_impl")

#: For each subject, such as a skill: digests by path, and perhaps an array named `episodes`.
Traits = dict[str, dict[str, Any]]


class TaskDependencies(Dependencies):
    """The user's code and values that `roots` reach, without what cannot affect an episode."""

    def __init__(self, roots: dict[str, Any]) -> None:
        #: A PyTorch module's mode is not a trait, because skills run it in evaluation mode.
        self._mode_paths: set[str] = set()
        super().__init__(roots, is_user_file)
        self.digests = {
            path: digest for path, digest in self.digests.items() if path not in self._mode_paths
        }

    def _visit_object(self, path: str, value: Any) -> str:
        if digest := compute_weights_digest(value):
            self.digests[path + _WEIGHTS_SUFFIX] = digest
        if is_torch_module(value):
            self._mode_paths.add(f"{path}.training")
        return super()._visit_object(path, value)

    def should_skip(self, path: str, value: Any) -> bool:
        name = path.rpartition(".")[2]
        is_file_path = isinstance(value, str) and value.startswith(os.sep)
        return (
            is_file_path
            or _is_recent_timestamp(value)
            or bool(_IGNORED_NAMES.fullmatch(name))
            or is_metadata(name, value)
        )

    def describe_opaque(self, path: str, value: Any) -> str:
        if hasattr(value, "py_func"):  # Compiled by Numba.
            self.enqueue(path, [("function", value.py_func)])
        is_internal = str(getattr(value, "__module__", "")).startswith("asa_garage.")
        return "" if is_internal else super().describe_opaque(path, value)


def find_roots(env: BatchEnv, skills: Sequence[Skill]) -> dict[str, dict[str, Any]]:
    """Return, for each subject of the task, the values from which all its parts are reachable."""
    roots: dict[str, dict[str, Any]] = {
        _format_subject(skill): {
            "policy": skill.policy,
            "termination": skill.termination,
            "initiation": skill.initiation,
        }
        for skill in skills
    }
    if not isinstance(env, AdaptedEnv):
        roots[ENVIRONMENT] = {"class": type(env), "max_steps": env.max_steps}
        if isinstance(env, KernelEnv):
            roots[ENVIRONMENT] |= {"kernels": env.kernels, "world": env.compiled.world}
        return roots
    start_time = time.monotonic()
    with contextlib.closing(env.make_instance()) as instance:
        layers, end_time = find_layers(instance.env), time.monotonic()
    env_roots = roots[ENVIRONMENT] = {}
    for layer in layers:
        name = type(layer).__name__
        while name in env_roots:
            name += "'"
        env_roots[name] = type(layer)
        env_roots |= {
            f"{name}'s.{key}": value
            for key, value in vars(layer).items()
            if not is_layer(value)
            and not (isinstance(value, float) and start_time <= value <= end_time)
        }
    success = env.profile.success
    return roots | {"`success`": {"is_given": success is not None, "function": success}}


def compute_skill_weights(skills: Iterable[Skill]) -> dict[str, str]:
    """Return, by name, a digest of the weights of each skill that runs another library's model."""
    weights = {}
    for skill in skills:
        if skill.list_code_skills():
            digests = TaskDependencies({"skill": skill}).digests
            values = sorted(
                {each for path, each in digests.items() if path.endswith(_WEIGHTS_SUFFIX)}
            )
            if values:
                weights[skill.name] = compute_digest(",".join(values))
    return weights


def compute_traits(
    env: BatchEnv, skills: Sequence[Skill], roots: dict[str, dict[str, Any]]
) -> Traits:
    """Return the digests of `roots`, and summaries of a few short episodes if `env` repeats."""
    dependencies = {subject: TaskDependencies(values) for subject, values in roots.items()}
    traits: Traits = {subject: reachable.digests for subject, reachable in dependencies.items()}
    if isinstance(env, AdaptedEnv) and not env.profile.is_replayable:
        return traits
    # Separate instances, so that these episodes advance no curriculum.
    probe = env.clone() if isinstance(env, AdaptedEnv) else env
    keys = make_episode_keys(make_generator(0, "fingerprint"), _EPISODE_COUNT)[:, None]
    code_skills = [skill for skill in skills if skill.is_code]
    # Actions that no skill takes may make a kernel raise. Any other error will recur in training.
    with contextlib.suppress(UserCodeError), redirect_global_rngs(np.random.default_rng(0)):
        rows = np.concatenate([_summarize_random_episode(probe, key) for key in keys])
        traits[ENVIRONMENT]["episodes"] = rows
        for skill in code_skills:
            subject = _format_subject(skill)
            values = dependencies[subject].visited.values()
            if not any(isinstance(value, GENERATOR_TYPES) for value in values):
                steps = max(_TOTAL_SKILL_STEPS // len(code_skills), 1)
                traits[subject]["episodes"] = _summarize_skill(probe, skill, keys[0], steps)
    if probe is not env:
        probe.close()
    return traits


def find_differences(first: Traits, second: Traits) -> set[tuple[str, str]]:
    """Return the (subject, path) pairs that both have, with different values."""
    return {
        (subject, path)
        for subject in first.keys() & second.keys()
        for path in first[subject].keys() & second[subject].keys()
        if not _are_equal(first[subject][path], second[subject][path])
    }


def _is_recent_timestamp(value: Any) -> bool:
    """Return whether `value` is a reading of the wall clock, such as a monitor's start time."""
    if isinstance(value, datetime):
        return abs(datetime.now(value.tzinfo) - value).total_seconds() < _MAX_TIMESTAMP_AGE_SECONDS
    return isinstance(value, int | float) and any(
        abs(int(time.time()) * unit - value) < _MAX_TIMESTAMP_AGE_SECONDS * unit
        for unit in (1, 10**3, 10**9)
    )


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return isinstance(first, str) and isinstance(second, str) and first == second
    if first.shape != second.shape:
        return False
    # Machines round differently. Each column has a tolerance at its own scale, however small.
    tolerances = 1e-6 * np.abs(first).max(axis=0)
    return bool(np.isclose(first, second, rtol=1e-3, atol=tolerances, equal_nan=True).all())


def _format_subject(skill: Skill) -> str:
    return f"skill {skill.name!r}"


def _summarize_random_episode(env: BatchEnv, key: np.ndarray) -> np.ndarray:
    """Return a row for each step: a projection of the observation, the reward and the status."""
    env.reset(FIRST_LANE, key)
    observations, outcomes = [env.observe(FIRST_LANE)[0]], [(0.0, 0)]
    rng = make_generator(int(key[0]))
    for action in _sample_fingerprint_actions(env.action_space, rng):
        rewards, status, *_ = env.step(FIRST_LANE, action[None])
        observations.append(env.observe(FIRST_LANE)[0])
        outcomes.append((rewards[0], status[0]))
        if status[0]:
            break
    else:
        outcomes[-1] = (rewards[0], env.truncate(FIRST_LANE)[0])
    return np.column_stack([_project_observations(np.array(observations)), outcomes])


def _sample_fingerprint_actions(space: spaces.Space[Any], rng: np.random.Generator) -> np.ndarray:
    """Return the action rows of a random episode. Stored fingerprints depend on this sampling."""
    if not isinstance(space, spaces.Box) or get_action_origin(space) is not None:
        return sample_random_actions(space, _EPISODE_STEPS, rng)
    is_bounded = np.logical_and(*get_bounded_dimensions(space))
    low = np.where(is_bounded, space.low.ravel().astype(float), -1)
    high = np.where(is_bounded, space.high.ravel().astype(float), 1)
    return rng.uniform(low, high, (_EPISODE_STEPS, len(low))).astype(np.float32)


def _summarize_skill(env: BatchEnv, skill: Skill, key: np.ndarray, steps: int) -> np.ndarray:
    env.reset(FIRST_LANE, key)
    execution = Execution(env, FIRST_LANE, np.array([steps]))
    run_controllers(skill.bind(env), execution, FIRST_LANE, key)
    projection = _project_observations(env.observe(FIRST_LANE))
    return np.column_stack([projection, execution.rewards, execution.durations])


def _project_observations(observations: np.ndarray) -> np.ndarray:
    return observations @ make_generator(0, "fingerprint").uniform(1, 2, observations.shape[1])
