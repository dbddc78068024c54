"""Checks that new jobs are comparable with the finished runs in a sweep's directory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from asa_garage.core.errors import AsaError, TaskChangedError
from asa_garage.experiments.arms import Arm, parse_arm_name
from asa_garage.experiments.plan import Job
from asa_garage.report.sweep_directory import (
    SweepDirectory,
    SweepEntry,
    get_result_settings,
    make_file_name,
    parse_result_config,
)
from asa_garage.runs.changes import diff_settings
from asa_garage.runs.config import merge_settings, resolve_config
from asa_garage.runs.demonstrations import has_same_demonstrations
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.library import has_same_library
from asa_garage.runs.method_defaults import METHODS
from asa_garage.runs.run import Run
from asa_garage.storage.migrations.settings import find_implied_settings

#: The return value of `SweepDirectory.read_results`.
ResultsByEntry = Mapping[SweepEntry, dict[str, Any]]


def inherit_implied_settings(
    directory: SweepDirectory, arms: Sequence[Arm], shared_settings: Mapping[str, Any] | None
) -> tuple[list[Arm], Mapping[str, Any] | None]:
    """Default each setting that a finished run predates to the value that the run implies.

    New runs are then comparable with the finished ones. An explicit value takes precedence.

    Returns:
        `arms` and `shared_settings`, with those defaults.
    """
    implied = merge_settings(
        find_implied_settings(result["settings"])
        for entry in directory.list_entries()
        if (result := directory.read_result(entry))
    )
    if not any(implied.values()):
        return list(arms), shared_settings
    return (
        [replace(arm, settings=merge_settings([implied, arm.settings])) for arm in arms],
        None if shared_settings is None else merge_settings([implied, shared_settings]),
    )


def require_same_settings(
    directory: SweepDirectory,
    results: ResultsByEntry,
    jobs: Sequence[Job],
    shared_settings: Mapping[str, Any] | None,
) -> None:
    """Check that each finished run has the settings that this sweep would give its arm.

    Args:
        directory: The sweep's directory.
        results: Its finished runs.
        jobs: The planned jobs.
        shared_settings: The settings common to all grid arms. If provided, finished arms that are
            not in `jobs` are checked against them too.

    Raises:
        AsaError: If a finished run has different settings or a different task name.
    """
    # Keyed by file name, because an entry recovered without a manifest may have no other name.
    expected_configs = {make_file_name(job.entry.arm): job.config for job in jobs}
    tasks = {make_file_name(job.entry.arm): job.task for job in jobs}
    has_common_task = any(
        result["settings"]["task"] == config.task
        for result in results.values()
        for config in expected_configs.values()
    )
    for entry, result in results.items():
        name = make_file_name(entry.arm)
        if (
            name not in expected_configs
            and shared_settings is not None
            and (arm := parse_arm_name(entry.arm, shared_settings))
        ):
            settings = merge_settings([arm.settings, {"task": jobs[0].config.task}])
            expected_configs[name] = resolve_config(jobs[0].task, settings)
        if name in expected_configs:
            # A setting that the run predates may have a default for its task, preset or method.
            selection = expected_configs[name].model_dump(include={"task", "method", "preset"})
            defaults = resolve_config(tasks.get(name, jobs[0].task), selection)
            actual = get_result_settings(parse_result_config(result, defaults.model_dump()))
            expected = get_result_settings(expected_configs[name]) | {"seed": entry.seed}
            changed_keys = [*diff_settings(actual, expected)]
        else:
            changed_keys = [] if has_common_task else ["task"]
        if changed_keys:
            raise AsaError(
                f"{directory.get_run_path(entry)} was trained with other settings for "
                f"{', '.join(changed_keys)}. Use the same values, or a new directory."
            )


def require_same_libraries(
    directory: SweepDirectory, results: ResultsByEntry, jobs: Sequence[Job]
) -> None:
    """Check the content of skill libraries and demonstrations, of which settings store the paths.

    One finished run of each arm is compared with what `jobs` loaded from those paths.

    Raises:
        AsaError: If the skill files or the demonstrations have changed.
    """
    libraries = {(job.config.task, *job.config.skills): job.task.library for job in jobs}
    jobs_by_arm = {job.entry.arm: job for job in jobs}
    for entry in {entry.arm: entry for entry in results}.values():
        settings, path = results[entry]["settings"], directory.get_run_path(entry)
        job, run_directory = jobs_by_arm.get(entry.arm), RunDirectory(path)
        has_copy = run_directory.demonstrations_path.exists()
        if (
            job
            and has_copy
            and not has_same_demonstrations(run_directory, "", job.task, job.config)
        ):
            raise AsaError(
                f"The demonstrations have changed since {path} was trained. Use a new directory."
            )
        if "library_from" in results[entry]:
            continue
        library = libraries.get((settings["task"], *settings.get("skills", ())))
        if library is not None and not has_same_library(run_directory, library):
            raise AsaError(
                f"The skill files have changed since {path} was trained. Use a new directory, or "
                "restore them from that run's `library` directory."
            )


def require_same_tasks(
    directory: SweepDirectory, results: ResultsByEntry, jobs: Sequence[Job]
) -> None:
    """Check the tasks of `jobs` against the fingerprints of finished runs.

    For each task, one run is checked among the methods that use its skills, and one among the rest.

    Raises:
        AsaError: If a task has changed.
    """
    tasks_by_name = {job.config.task: job.task for job in jobs}
    tasks_by_arm = {job.entry.arm: job.task for job in jobs}
    representatives = {
        (result["settings"]["task"], METHODS[result["settings"]["method"]].uses_skills): entry
        for entry, result in results.items()
        if result["settings"]["task"] in tasks_by_name
    }
    for (task_name, _), entry in representatives.items():
        path = directory.get_run_path(entry)
        try:
            Run(path, tasks_by_arm.get(entry.arm, tasks_by_name[task_name])).require_same_task()
        except TaskChangedError as error:
            raise AsaError(
                f"The task has changed since {path} was trained. Use a new directory, or pool the "
                "runs anyway with `asa sweep --accept-changed-task`."
            ) from error
