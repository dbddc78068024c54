"""Expand arms and seeds into jobs, and find the training prefixes that jobs share.

A job that resumes from a shared prefix gives the same result as one trained from scratch, so
sharing only saves time.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.experiments.arms import Arm, check_run_count
from asa_garage.report.sweep_directory import SweepEntry, get_result_settings
from asa_garage.runs.budget import UNLIMITED_ITERATIONS
from asa_garage.runs.config import Config, merge_settings, resolve_config
from asa_garage.runs.training import configure_run
from asa_garage.tasks.task import Task

#: These methods train the top policy identically until a trigger first fires.
_SHARED_PREFIX_METHODS = {"asa", "base", "macro", "ideal", "bad"}


@dataclass(frozen=True)
class Dependency:
    """The run that a job waits for, and what the job reuses from it."""

    parent: SweepEntry
    #: The number of initial iterations in which the job and its parent are identical.
    shared_iterations: int
    #: Whether both then train the same skill, so that the job can reuse the parent's.
    shares_skill: bool = False
    #: Whether the job trains from scratch, with the parent's exported skills as its library.
    provides_library: bool = False


@dataclass(eq=False)
class Job:
    """One run of a sweep, with its task and its resolved config."""

    entry: SweepEntry
    task: Task
    config: Config
    evaluation_episodes: int
    dependency: Dependency | None = None


def plan_jobs(task: Task | str, arms: Sequence[Arm], seeds: Sequence[int]) -> list[Job]:
    """Validate all settings, and return a job per seed and arm, grouped by seed. Writes nothing.

    Args:
        task: The task of every arm that does not set its own.
        arms: Arms with unique names.
        seeds: The seeds. Duplicates are ignored.

    Raises:
        AsaError: If `arms` or `seeds` is empty, an arm name repeats, there are more than
            `MAX_RUNS` runs, or a task or a setting is invalid.
    """
    if not arms or not seeds:
        raise AsaError(
            f"A sweep needs at least one arm and one seed, got {len(arms)} arms and "
            f"{len(seeds)} seeds."
        )
    name, count = Counter(arm.name for arm in arms).most_common(1)[0]
    if count > 1:
        raise AsaError(f"{count} arms have the same name {name!r}. Use unique names.")
    check_run_count(len(arms) * len(seeds))
    arm_configs = [configure_run(arm.task or task, arm.settings) for arm in arms]
    jobs = []
    for seed in dict.fromkeys(seeds):
        for arm, (arm_task, config) in zip(arms, arm_configs, strict=True):
            # The sweep parallelizes across runs, so each run samples in one process.
            overrides = {"task": config.task, "seed": seed, "workers": 1}
            job = Job(
                SweepEntry(arm.name, seed),
                arm_task,
                resolve_config(arm_task, merge_settings([arm.settings, overrides])),
                arm.evaluation_episodes,
            )
            if arm.library_from:
                parent = SweepEntry(arm.library_from, seed)
                job.dependency = Dependency(parent, 0, provides_library=True)
            jobs.append(job)
    # In descending order of time saved. A job keeps the first dependency that it is assigned.
    _assign_dependencies(jobs, get_result_settings, _make_duplicate_dependency)
    # A step budget affects a run from its first iteration, and its last iteration is unknown.
    unbudgeted_jobs = [job for job in jobs if not job.config.steps]
    _assign_dependencies(unbudgeted_jobs, _get_first_skill_settings, _make_skill_dependency)
    unbudgeted_jobs.sort(key=lambda job: -_count_pre_trigger_iterations(job.config))
    _assign_dependencies(unbudgeted_jobs, _get_pre_trigger_settings, _make_prefix_dependency)
    return jobs


def _assign_dependencies(
    jobs: Sequence[Job],
    get_group_key: Callable[[Config], dict[str, Any] | None],
    make_dependency: Callable[[Job, Config], Dependency],
) -> None:
    """Group independent jobs by key, and make the first job of each group the others' parent."""
    groups = defaultdict(list)
    for job in jobs:
        if job.dependency is None and (key := get_group_key(job.config)):
            groups[json.dumps(key)].append(job)
    for parent, *children in groups.values():
        for child in children:
            child.dependency = make_dependency(parent, child.config)


def _make_duplicate_dependency(parent: Job, config: Config) -> Dependency:
    return Dependency(parent.entry, UNLIMITED_ITERATIONS if config.steps else config.iterations)


def _make_skill_dependency(parent: Job, config: Config) -> Dependency:
    return Dependency(parent.entry, config.asa.trigger_at[0], shares_skill=True)


def _make_prefix_dependency(parent: Job, config: Config) -> Dependency:
    return Dependency(parent.entry, _count_pre_trigger_iterations(config))


def _get_first_skill_settings(config: Config) -> dict[str, Any] | None:
    """Return the settings that determine the skill, if the run trains one without probation."""
    asa = config.asa
    triggers_once = asa.trigger == "fixed" and len(asa.trigger_at) == 1
    if config.method != "asa" or asa.search or asa.probation or not triggers_once:
        return None
    if asa.trigger_at[0] >= config.iterations:
        return None
    ignored = {"integration": None, "forced_exploration": None, "fade_iterations": None}
    return merge_settings([get_result_settings(config), {"iterations": None, "asa": ignored}])


def _get_pre_trigger_settings(config: Config) -> dict[str, Any] | None:
    """Return the settings that determine training before the trigger, if that prefix is known."""
    if not _count_pre_trigger_iterations(config):
        return None
    ignored = dict.fromkeys(("method", "iterations", "skill"))
    return get_result_settings(config) | ignored | {"asa": config.asa.adaptive_scaling}


def _count_pre_trigger_iterations(config: Config) -> int:
    """Return the number of initial iterations that skill acquisition is known not to affect."""
    if config.method not in _SHARED_PREFIX_METHODS or config.asa.trigger not in ("fixed", "never"):
        return 0
    if config.asa.search or config.demonstrations:
        return 0
    trigger_iterations = config.asa.trigger_at if config.asa.trigger == "fixed" else ()
    return int(min(config.iterations, min(trigger_iterations, default=math.inf) - 1))
