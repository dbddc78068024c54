"""Train and evaluate every arm on every seed, skipping the runs that have already finished."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from typing import Any

from asa_garage.experiments.arms import Arm
from asa_garage.experiments.compatibility import (
    inherit_implied_settings,
    require_same_libraries,
    require_same_settings,
    require_same_tasks,
)
from asa_garage.experiments.executors import Executor, open_executor
from asa_garage.experiments.jobs import Failure, FileContents, build_job_request, write_files
from asa_garage.experiments.plan import Job, plan_jobs
from asa_garage.report.sweep_directory import SweepDirectory, SweepEntry
from asa_garage.runs.directory import RunDirectory
from asa_garage.storage.atomic import get_backup_path, stage_directory, write_bytes
from asa_garage.tasks.task import Task

#: The number of times that a job is submitted before the loss of its worker counts as a failure.
MAX_ATTEMPTS = 3


class SweepObserver:
    """Receives a sweep's progress events. The base class ignores them."""

    def on_start(self, directory: SweepDirectory, finished_count: int, total_count: int) -> None:
        """Called before any job starts, with the numbers of finished and of requested runs."""

    def on_run_finished(self, directory: SweepDirectory, entry: SweepEntry) -> None:
        """Called after the run `entry` has been stored in `directory`."""

    def on_worker_lost(self, entry: SweepEntry) -> None:
        """Called when the run's worker has died and the run will be retried."""

    def on_run_failed(self, entry: SweepEntry, failure: Failure) -> None:
        """Called when the run has raised, or has lost its worker `MAX_ATTEMPTS` times."""


def sweep(
    task: Task | str,
    arms: Sequence[Arm],
    seeds: Sequence[int],
    out: Path | str,
    *,
    workers: int | None = None,
    address: str | None = None,
    observer: SweepObserver | None = None,
    shared_settings: Mapping[str, Any] | None = None,
    accept_changed_task: bool = False,
) -> dict[SweepEntry, Failure]:
    """Train and evaluate each arm on each seed, and store the runs in `out`.

    Args:
        task: The task, or its name, for every arm that does not set its own.
        arms: Arms with unique names.
        seeds: The seeds of every arm.
        out: A new or empty directory, or that of an earlier sweep, whose finished runs are reused.
        workers: The maximum number of concurrent runs, or None for one per CPU core.
        address: The address of a running Ray cluster, or None for this machine.
        observer: Receives progress events.
        shared_settings: The `settings` passed to `build_grid_arms`. If provided, every grid arm
            of the earlier sweep must have them too.
        accept_changed_task: Whether to reuse runs that were trained before the task was edited.

    Returns:
        The failure of each run that failed. A failure does not stop the other runs.

    Raises:
        AsaError: If a setting is invalid, `out` is locked or has other content, or its finished
            runs have different settings, libraries or tasks. No run is started in these cases.
    """
    directory = SweepDirectory(out)
    arms, shared_settings = inherit_implied_settings(directory, arms, shared_settings)
    jobs = plan_jobs(task, arms, seeds)
    observer = observer or SweepObserver()
    if not directory.list_entries():
        RunDirectory(out).require_empty()
    with contextlib.ExitStack() as stack:
        stack.callback(RunDirectory(out).acquire_lock().release)
        results = directory.read_results()
        require_same_settings(directory, results, jobs, shared_settings)
        require_same_libraries(directory, results, jobs)
        if not accept_changed_task:
            require_same_tasks(directory, results, jobs)
        pending_jobs = [job for job in jobs if not directory.read_result(job.entry)]
        directory.register_entries(job.entry for job in jobs)
        observer.on_start(directory, len(jobs) - len(pending_jobs), len(jobs))
        if not pending_jobs:
            return {}
        executor = stack.enter_context(open_executor(workers, address, len(pending_jobs)))
        return dispatch_jobs(pending_jobs, directory, executor, observer)


def dispatch_jobs(
    jobs: Sequence[Job], directory: SweepDirectory, executor: Executor, observer: SweepObserver
) -> dict[SweepEntry, Failure]:
    """Run `jobs` on `executor`, store their outputs in `directory`, and return the failures.

    A job starts after its parent has finished or failed. A job whose worker dies is requeued, for
    up to `MAX_ATTEMPTS` attempts in total.
    """
    queue, unfinished = list(jobs), {job.entry for job in jobs}
    running: dict[futures.Future[FileContents | Failure], Job] = {}
    lost_worker_counts: Counter[SweepEntry] = Counter()
    failures: dict[SweepEntry, Failure] = {}
    while unfinished:
        ready = [
            job for job in queue if not (job.dependency and job.dependency.parent in unfinished)
        ]
        for job in ready[: max(0, executor.capacity - len(running))]:
            queue.remove(job)
            working_path = directory.get_working_path(job.entry).resolve()
            request = replace(build_job_request(job, directory), working_path=working_path)
            running[executor.submit(request)] = job
        for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
            job = running.pop(future)
            if worker_error := future.exception():
                lost_worker_counts[job.entry] += 1
                if lost_worker_counts[job.entry] < MAX_ATTEMPTS:
                    observer.on_worker_lost(job.entry)
                    queue.insert(0, job)
                    continue
            unfinished.remove(job.entry)
            outcome = (
                Failure(f"Its worker died {MAX_ATTEMPTS} times.", str(worker_error))
                if worker_error
                else future.result()
            )
            if isinstance(outcome, Failure):
                failures[job.entry] = outcome
                _store_failure(directory, job.entry, outcome)
                observer.on_run_failed(job.entry, outcome)
            else:
                _store_run(directory, job.entry, outcome)
                observer.on_run_finished(directory, job.entry)
    return failures


def _store_run(directory: SweepDirectory, entry: SweepEntry, files: FileContents) -> None:
    """Write the run's directory atomically, and delete the error file of any earlier attempt."""
    path = directory.get_run_path(entry)
    if path.exists():  # It has no result file, so the user created or modified it: keep a backup.
        path.rename(get_backup_path(path))
    with stage_directory(path) as staging_path:
        write_files(staging_path, files)
    directory.get_error_path(entry).unlink(missing_ok=True)


def _store_failure(directory: SweepDirectory, entry: SweepEntry, failure: Failure) -> None:
    path = directory.get_error_path(entry)
    path.parent.mkdir(exist_ok=True)
    write_bytes(path, f"{failure.reason}\n\n{failure.details}".encode())
