"""Check a task before training, and report how to fix each problem."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError, RestoreError, TaskWarning, UserCodeError
from asa_garage.envs.adapters.adapter import AdaptedEnv, as_batch_env
from asa_garage.envs.adapters.observations import find_non_numeric_members
from asa_garage.envs.adapters.restorer import RESTORE_STRATEGIES
from asa_garage.envs.batch import FIRST_LANE, BatchEnv, sample_random_actions
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.numerics.streams import make_episode_keys, make_generator
from asa_garage.policies.encoder_selection import describe_encoders
from asa_garage.skills.dispatch import run_controllers
from asa_garage.skills.execution import Execution
from asa_garage.skills.skill import Skill
from asa_garage.tasks.task import Task

Level = Literal["ok", "note", "problem"]
Messages = Iterator[tuple[Level, str]]
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
#: The primitive steps of each random rollout.
_ROLLOUT_STEPS = 30
#: The number of start states from which each skill is run.
_START_STATE_COUNT = 12


@dataclass(frozen=True)
class CheckResult:
    """One line of `asa check`."""

    #: What was checked, such as "seeding" or "skill forward".
    subject: str
    #: A "problem" prevents training or invalidates it. A "note" may be intended.
    level: Level
    message: str


def check_task(task: Task) -> list[CheckResult]:
    """Check a task's spaces, episode limit, seeding, state restore, skills and success flag.

    Args:
        task: The task to check. Its environment is built and stepped.

    Returns:
        The results in the order above. An exception in a check is reported as a "problem".
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TaskWarning)  # They are reported as notes.
        return _run_checks(task)


def _run_checks(task: Task) -> list[CheckResult]:
    try:
        env = as_batch_env(task.env, task.success)
    except (AsaError, UserCodeError) as error:
        return [CheckResult("environment", "problem", _format_error(error))]
    skills = [*task.skills, *task.spare_skills.values()]
    checks: list[tuple[str, Callable[[], Messages]]] = [
        ("spaces", partial(_check_spaces, env)),
        ("episodes", partial(_check_episode_limit, env, task)),
        ("seeding", partial(_check_seeding, env, task)),
        ("restore", partial(_check_restore, env)),
        *((f"skill {skill.name}", partial(_check_skill, env, skill)) for skill in skills),
        ("success", partial(_check_success, env)),
    ]
    results = []
    with closing(env):
        for subject, check in checks:
            try:
                for level, message in check():
                    results.append(CheckResult(subject, level, message))
            except Exception as error:  # A user's batched environment may raise anything.
                results.append(CheckResult(subject, "problem", _format_error(error)))
    return results + [CheckResult("environment", "note", note) for note in env.notes]


def _format_error(error: Exception) -> str:
    """Return the message of `error`, with the innermost traceback line outside this package."""
    if isinstance(error, AsaError):
        return str(error)
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    if not isinstance(error, UserCodeError):
        error = UserCodeError("The environment", error)
    external = [
        frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE_DIRECTORY)
    ]
    location = f" See {external[-1].filename}, line {external[-1].lineno}." if external else ""
    return f"{str(error).rstrip('.')}.{location}"


def _check_spaces(env: BatchEnv) -> Messages:
    native_space = (
        env.native_observation_space if isinstance(env, AdaptedEnv) else env.observation_space
    )
    yield "ok", f"{env.observation_size} observation values, and actions {env.action_space}."
    if encoders := describe_encoders(env.observation_space):
        yield "ok", f"The top policy has {' and '.join(encoders)}."
    constant_texts = env.profile.constant_texts if isinstance(env, AdaptedEnv) else {}
    constant_members = [
        "observation" + "".join(f"[{key!r}]" for key in path) for path in constant_texts
    ]
    for member in find_non_numeric_members(native_space):
        if member in constant_members:
            yield (
                "note",
                f"Policies do not observe {member}, as its text never varied in probing.",
            )
            continue
        yield (
            "note",
            f"Policies do not observe {member}. If it matters, encode it as numbers with a "
            "gymnasium.ObservationWrapper.",
        )
    if env.observation_origin is not None:
        yield (
            "note",
            f"In probing, values {np.flatnonzero(env.observation_origin).tolist()} varied too "
            "little, relative to their magnitude, for float32. Policies and compiled skills "
            "observe them minus their initial value.",
        )
    bounds = spaces.flatten_space(env.observation_space)
    assert isinstance(bounds, spaces.Box)
    env.reset(FIRST_LANE, _make_keys(1))
    observations = _roll_out_random_actions(env, FIRST_LANE, _ROLLOUT_STEPS)[:, :-2]
    out_of_bounds = (observations < bounds.low - 1e-5) | (observations > bounds.high + 1e-5)
    if not np.isfinite(observations).all():
        yield "problem", "An observation contains NaN or infinity. Make observations finite."
    elif out_of_bounds.any():
        step, index = np.argwhere(out_of_bounds)[0]
        yield (
            "note",
            f"Observation value {index} is out of bounds: {observations[step, index]:.6g} is not "
            f"in [{bounds.low[index]:.6g}, {bounds.high[index]:.6g}]. Widen `observation_space`.",
        )


def _check_episode_limit(env: BatchEnv, task: Task) -> Messages:
    skill_env = SkillEnv(env, task.skills or [Skill.random("random", 1)], task.resolve_objective())
    limits = {
        "primitive steps": skill_env.primitive_limit,
        "decisions": skill_env.objective.max_decisions or UNLIMITED,
    }
    finite_limits = [f"{limit} {unit}" for unit, limit in limits.items() if limit != UNLIMITED]
    yield "ok", f"At most {' and '.join(finite_limits)}."
    if isinstance(env, AdaptedEnv) and (step := env.profile.undeclared_time_limit):
        yield "ok", f"The environment truncated two probe episodes itself, at step {step}."


def _check_seeding(env: BatchEnv, task: Task) -> Messages:
    # Two new environments, on different lanes, represent a run and its repetition.
    with (
        closing(as_batch_env(task.env, task.success)) as first_env,
        closing(as_batch_env(task.env, task.success)) as second_env,
    ):
        last_lane = np.array([second_env.lane_count - 1])
        for key in _make_keys(3)[:, None]:
            first_env.reset(FIRST_LANE, key)
            expected = _roll_out_random_actions(first_env, FIRST_LANE, _ROLLOUT_STEPS)
            second_env.reset(last_lane, key)
            actual = _roll_out_random_actions(second_env, last_lane, _ROLLOUT_STEPS)
            if not np.array_equal(actual, expected, equal_nan=True):
                raise AsaError(_describe_divergence(expected, actual))
    if isinstance(env, AdaptedEnv) and env.carries_state:
        yield "ok", "The seed, the actions and earlier episodes determine an episode."
        storage = "which is stored with the run unless there are several workers"
        if env.profile.has_unstored_state:
            storage = "and not all of it can be stored with the run"
        yield (
            "note",
            f"The environment keeps state between episodes. Each instance has its own, {storage}.",
        )
    else:
        yield "ok", "The seed and the actions determine an episode."
    if isinstance(env, AdaptedEnv) and env.profile.is_exclusive:
        yield "note", "Only one instance can be open, so episodes will run one at a time."
    elif isinstance(env, AdaptedEnv) and env.lane_count == 1:
        yield (
            "note",
            "Instances share state, so episodes will run one at a time. Keep all state in the "
            "instance to sample faster.",
        )


def _describe_divergence(expected: np.ndarray, actual: np.ndarray) -> str:
    """Describe where two unequal results of `_roll_out_random_actions` first differ."""
    step = next(
        index
        for index, rows in enumerate(zip(expected, actual, strict=False))
        if not np.array_equal(*rows, equal_nan=True)
    )
    when = f"step {step}, after equal actions" if step else "the first observation"
    return (
        f"With one seed, two new instances differ from {when}, so runs are not reproducible. "
        "Possible causes are a generator other than `self.np_random`, a `reset` that ignores "
        "`seed`, iteration over a set of objects, and a clock."
    )


def _check_restore(env: BatchEnv) -> Messages:
    for _ in RESTORE_STRATEGIES:
        try:
            env.verify_restore()
        except RestoreError as error:
            yield "note", f"{error} Training continues without the parts that need restore."
            return
        try:
            _require_exact_restore(env)
            break
        except RestoreError as error:
            # An AdaptedEnv has fallen back to a slower strategy, which the next pass checks.
            if not isinstance(env, AdaptedEnv):
                yield "note", str(error)
                return
    if not isinstance(env, AdaptedEnv):
        yield "ok", "Exact in these tests, by its own `save` and `restore`."
        return
    strategy = env.restorer.strategy_description
    yield "ok", f"Exact in these tests, by {strategy}. Training keeps checking it."
    if not env.restorer.takes_snapshots:
        yield (
            "note",
            "Replay slows the training of skills. Give the environment `get_state()` and "
            "`set_state(state)` to avoid it.",
        )


def _require_exact_restore(env: BatchEnv) -> None:
    """Raise `AsaError` unless a saved state continues identically on the first and last lanes."""
    last_lane = np.array([env.lane_count - 1])
    for key in _make_keys(3)[:, None]:
        _reset_to_random_state(env, key, 5)
        observations, states = env.observe(FIRST_LANE), env.save(FIRST_LANE)
        rollouts = []
        for lane in (FIRST_LANE, last_lane):
            env.reset(lane, key + 1)
            env.restore(lane, states, key)
            rollouts.append(_roll_out_random_actions(env, lane, _ROLLOUT_STEPS))
        first, second = rollouts
        if not (np.array_equal(first, second) and np.array_equal(first[0, :-2], observations[0])):
            raise AsaError(
                "A restored state differs from the saved one. Make `save` and `restore` cover "
                "all mutable state, and derive any noise from the keys."
            )


def _check_skill(env: BatchEnv, skill: Skill) -> Messages:
    controllers, durations, has_effect = skill.bind(env), [], False
    for index, key in enumerate(_make_keys(_START_STATE_COUNT)[:, None]):
        _reset_to_random_state(env, key, 2 * index)
        start_observation = env.observe(FIRST_LANE)
        execution = Execution(env, FIRST_LANE, np.array([env.max_steps or UNLIMITED]))
        run_controllers(controllers, execution, FIRST_LANE, key)
        durations.append(int(execution.durations[0]))
        has_effect |= bool(execution.rewards[0]) or not np.array_equal(
            env.observe(FIRST_LANE), start_observation
        )
    low, high = min(durations), max(durations)
    span = f"{low} to {high}" if low < high else f"{low}"
    yield "ok", f"Took {span} primitive step{'s' * (high > 1)} from {_START_STATE_COUNT} starts."
    if not has_effect:
        yield "note", "It never changed the observation or earned a reward from these starts."
    if skill.termination.stop and low == skill.termination.max_steps:
        yield (
            "note",
            "It always ran to `max_steps` from these starts, which random actions reached. That "
            "is expected if it must follow another skill. Otherwise check its stop rule.",
        )


def _check_success(env: BatchEnv) -> Messages:
    if env.success_evidence.is_inferred:
        yield (
            "note",
            "Inferred: an episode succeeds if it terminates with a positive reward. If that is "
            "wrong, give the Task a `success` function.",
        )
    elif env.reports_success:
        yield "ok", "Reported."
    else:
        yield (
            "note",
            "Not reported so far, so there may be no success rate. Give the Task a `success` "
            'function, or put "is_success" in `info`.',
        )


def _make_keys(count: int) -> np.ndarray:
    return make_episode_keys(make_generator(0, "check"), count)


def _reset_to_random_state(env: BatchEnv, key: np.ndarray, steps: int) -> None:
    """Reset the first lane and take `steps` random actions. Reset again if the episode ends."""
    env.reset(FIRST_LANE, key)
    if _roll_out_random_actions(env, FIRST_LANE, steps)[-1, -1]:
        env.reset(FIRST_LANE, key)


def _roll_out_random_actions(env: BatchEnv, lane: np.ndarray, steps: int) -> np.ndarray:
    """Take up to `steps` seeded random actions, and return rows of (observation, reward, status).

    The first row holds the observation before any action.
    """
    rows = [[*env.observe(lane)[0], 0, 0]]
    for action in sample_random_actions(env.action_space, steps, make_generator(steps, "check")):
        rewards, status, *_ = env.step(lane, action[None])
        rows.append([*env.observe(lane)[0], rewards[0], status[0]])
        if status[0]:
            break
    return np.array(rows, float)
