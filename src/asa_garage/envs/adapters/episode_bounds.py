"""Find an upper bound on episode length, so that no caller truncates an episode early."""

import math
from itertools import pairwise

from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.probe_episodes import (
    open_instances,
    run_probe_episode,
    sample_probe_actions,
)
from asa_garage.envs.adapters.profile import EnvProfile
from asa_garage.envs.adapters.time_limits import TimeLimitInfo, find_time_limits
from asa_garage.envs.batch import TRUNCATED

_PROBE_STEPS, _ACTION_REPEAT_PROBE_STEPS, MAX_SEARCH_STEPS = 250, 20, 2000
#: The resets over which to sample a limit that may vary between episodes.
_RESET_COUNT = 24
#: The bound on a limit that may vary, as a multiple of its largest observed value.
SAFETY_FACTOR = 10


def probe_time_limits(instance: EnvInstance) -> None:
    """Set `time_limits`, `undeclared_time_limit` and `episode_bound` in `instance.profile`.

    `carries_state` must already be set. This resets and steps `instance`.
    """
    profile, env = instance.profile, instance.env
    instance.reset(3)
    time_limits = profile.time_limits = find_time_limits(env)
    _measure_action_repeats(instance)
    observed_limits: list[set[float]] = [set() for _ in time_limits]

    def record_limits() -> float:
        limits = [time_limit.get_limit(env) for time_limit in time_limits]
        for observed, limit in zip(observed_limits, limits, strict=True):
            observed.add(limit)
        return min(limits, default=math.inf)

    are_resettable = all(time_limit.is_resettable for time_limit in time_limits)
    for key in range(2 if are_resettable else _RESET_COUNT):
        instance.reset(key)
        declared_limit = record_limits()
    max_steps = int(declared_limit) + 1 if declared_limit < _PROBE_STEPS else _PROBE_STEPS
    truncated = _is_probe_truncated(instance, 3, max_steps)
    length = instance.episode_steps
    record_limits()
    bounds = [
        _compute_bound(profile, time_limit, observed)
        for time_limit, observed in zip(time_limits, observed_limits, strict=True)
    ]
    # A limit that the episode exceeded counts only if there is no other.
    valid_bounds = [bound for bound in bounds if bound >= length] or ([] if truncated else bounds)
    is_undeclared = truncated and all(length != limit.get_limit(env) for limit in time_limits)
    if (
        is_undeclared
        and _is_probe_truncated(instance, 4, length)
        and instance.episode_steps == length
    ):
        profile.undeclared_time_limit = length
    episode_bound = min(valid_bounds, default=math.inf)
    if episode_bound == math.inf and truncated:
        episode_bound = SAFETY_FACTOR * (profile.undeclared_time_limit or max(length, _PROBE_STEPS))
    profile.episode_bound = int(episode_bound) if episode_bound < math.inf else None


def search_for_episode_bound(profile: EnvProfile) -> int | None:
    """Estimate a bound from one long random episode, or return None if it is not truncated.

    This costs up to `MAX_SEARCH_STEPS`, so it is a fallback for tasks with no other limit.
    """
    with open_instances(profile, 1) as (instance,):
        truncated = _is_probe_truncated(instance, 3, MAX_SEARCH_STEPS)
        return SAFETY_FACTOR * instance.episode_steps if truncated else None


def _is_probe_truncated(instance: EnvInstance, key: int, max_steps: int) -> bool:
    return bool(run_probe_episode(instance, key, max_steps)[-1].status & TRUNCATED)


def _compute_bound(profile: EnvProfile, time_limit: TimeLimitInfo, observed: set[float]) -> float:
    is_fixed = len(observed) == 1 and (time_limit.is_resettable or not profile.carries_state)
    return max(observed) * (1 if is_fixed else SAFETY_FACTOR)


def _measure_action_repeats(instance: EnvInstance) -> None:
    time_limits = instance.profile.time_limits
    counter_histories = [[time_limit.get_counter(instance.env)] for time_limit in time_limits]
    step_count = _ACTION_REPEAT_PROBE_STEPS if time_limits else 0
    for action in sample_probe_actions(instance.profile, 3, step_count):
        _, status = instance.step(action)
        if status:
            break
        for counts, time_limit in zip(counter_histories, time_limits, strict=True):
            counts.append(time_limit.get_counter(instance.env))
    for counts, time_limit in zip(counter_histories, time_limits, strict=True):
        if all(isinstance(count, int) for count in counts):
            increments = {later - earlier for earlier, later in pairwise(counts)}
            time_limit.action_repeat = max(increments.pop(), 1) if len(increments) == 1 else 1
