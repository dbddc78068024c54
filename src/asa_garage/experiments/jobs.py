"""Execute one run of a sweep.

The request and the response contain all files, so workers need no shared file system.
"""

import contextlib
import shutil
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.training.context import SkillResult, SkillTrainingContext
from asa_garage.core.errors import AsaError
from asa_garage.experiments.plan import Job
from asa_garage.report.export import build_library
from asa_garage.report.sweep_directory import RESULT_FILE_NAME, SweepDirectory, get_result_settings
from asa_garage.runs.demonstrations import has_same_demonstrations, write_demonstrations
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.library import attach_library, has_same_library, write_library
from asa_garage.runs.run import Run, build_method
from asa_garage.runs.training import open_trainer, write_config
from asa_garage.skills.skill import Skill
from asa_garage.storage.atomic import write_json

#: File contents by relative POSIX path.
FileContents = dict[str, bytes]


@dataclass(frozen=True)
class CachedSkillTrainer:
    """A `SkillTrainer` that returns another run's result, and counts that run's steps for it."""

    #: The other run's `trained` or `failed` event.
    event: dict[str, Any]
    #: The skill's record, or None if its training failed.
    skill_record: dict[str, Any] | None

    def train(self, context: SkillTrainingContext, shortlist: Sequence[Candidate]) -> SkillResult:
        """Return the stored result, and add its primitive steps to the environment's count."""
        sequence = tuple(context.env.skill_names.index(name) for name in self.event["sequence"])
        context.env.steps_taken += self.event["primitive_steps"]
        return SkillResult(
            next(candidate for candidate in shortlist if candidate.sequence == sequence),
            Skill.from_record(self.skill_record) if self.skill_record else None,
            self.event["success_rate"],
            "its training is shared with another run of the sweep",
        )


@dataclass(frozen=True)
class JobRequest:
    """A job, with all the data that it needs from its parent run."""

    job: Job
    #: The parent's files that the job resumes from. Empty if it trains from scratch.
    parent_files: FileContents = field(default_factory=dict)
    #: Replaces the method's skill trainer, if the parent has already trained the same skill.
    cached_trainer: CachedSkillTrainer | None = None
    #: Where the job trains, if the worker can reach its parent. A stopped job resumes from there.
    working_path: Path | None = None


@dataclass(frozen=True)
class Failure:
    """The error message of a failed run, and details such as its traceback."""

    reason: str
    details: str = ""


def build_job_request(job: Job, sweep: SweepDirectory) -> JobRequest:
    """Return the request for `job`, with its parent's library or latest shared snapshot.

    The request has neither if the parent is unfinished or has no snapshot in the shared prefix.
    """
    request, dependency = JobRequest(job), job.dependency
    if dependency is None or sweep.read_result(dependency.parent) is None:
        return request
    parent = Run(sweep.get_run_path(dependency.parent))
    if dependency.provides_library:
        return JobRequest(replace(job, task=attach_library(job.task, [], build_library(parent))))
    shared_snapshots = [
        iteration for iteration in parent.snapshots if iteration <= dependency.shared_iterations
    ]
    if not shared_snapshots:
        return request
    directory = parent.directory
    paths = [directory.progress_path, directory.get_snapshot_path(shared_snapshots[-1])]
    events = parent.summary.get("events", [])
    attempts = [event for event in events if event["kind"] in ("trained", "failed")]
    if attempts and attempts[0]["iteration"] <= dependency.shared_iterations:
        paths += parent.path.glob("skills/**/*")
    if attempts and dependency.shares_skill:
        skill_records = directory.read_snapshot()["method"]["new_skills"]
        cached_trainer = CachedSkillTrainer(attempts[0], next(iter(skill_records), None))
        request = replace(request, cached_trainer=cached_trainer)
    return replace(request, parent_files=_read_files(parent.path, paths))


def run_job(request: JobRequest) -> FileContents | Failure:
    """Train and evaluate in a working directory. Return the run's files, or any error."""
    # No dowel output accepts log messages in a sweep. The run's summary has the same events.
    warnings.filterwarnings("ignore", ".*Log data of type LogMessage")
    try:
        with _open_working_directory(request) as working_path:
            parent_directory = RunDirectory(working_path / "parent")
            directory = RunDirectory(working_path / "run")
            write_files(parent_directory.path, request.parent_files)
            _train_and_evaluate(request, parent_directory, directory)
            return _read_files(directory.path, directory.path.rglob("[!.]*"))
    except Exception as error:
        reason = str(error) if isinstance(error, AsaError) else f"{type(error).__name__}: {error}"
        return Failure(reason, traceback.format_exc())


@contextlib.contextmanager
def _open_working_directory(request: JobRequest) -> Iterator[Path]:
    """Yield the job's directory. It is deleted on exit, unless the job is interrupted or killed."""
    path, job = request.working_path, request.job
    if path is None or not path.parent.is_dir():  # A node with no shared file system.
        with tempfile.TemporaryDirectory(prefix="asa-sweep-") as temporary_directory:
            yield Path(temporary_directory)
        return
    settings_path, settings = path / "settings.toml", job.config.to_toml().encode()
    has_same_settings = settings_path.exists() and settings_path.read_bytes() == settings
    if not (has_same_settings and _is_resumable(path / "run", job)):
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        settings_path.write_bytes(settings)
    try:
        yield path
    except Exception:
        shutil.rmtree(path, ignore_errors=True)
        raise
    shutil.rmtree(path, ignore_errors=True)


def _is_resumable(path: Path, job: Job) -> bool:
    """Return whether the run at `path` has a readable snapshot, and the job's task and inputs."""
    try:
        run = Run(path, job.task)
        if not (run.snapshots and has_same_library(run.directory, job.task.library)):
            return False
        run.require_same_task()
        return has_same_demonstrations(run.directory, "", job.task, job.config)
    except AsaError:
        return False


def _train_and_evaluate(
    request: JobRequest, parent_directory: RunDirectory, directory: RunDirectory
) -> None:
    start_time, job = time.process_time(), request.job
    config, dependency = job.config, job.dependency
    if dependency and dependency.provides_library and not job.task.library:
        raise AsaError(
            f"library_from requires the run {dependency.parent}, which has not finished. "
            "Include that arm in the sweep."
        )
    method: Any
    method, env = build_method(job.task, config)
    if request.cached_trainer:
        method.set_skill_trainer(request.cached_trainer)
    # Evaluate the live learner, because rebuilding it would cost as much as a short run.
    with open_trainer(directory, config, method, env) as trainer:
        write_config(directory, config.model_copy(update={"objective": env.batch.objective}))
        is_resumed = bool(directory.list_snapshots())
        if not is_resumed:
            write_library(directory, job.task.library)
            write_demonstrations(directory, job.task)
        if is_resumed or request.parent_files:
            source = directory if is_resumed else parent_directory
            # `sweep` has already checked the task against the finished runs.
            trainer.restore(source.path, accept_changed_task=True)
            trainer.resume(config.iterations, config.batch_size, steps=config.steps)
        else:
            trainer.train(config.iterations, config.batch_size, steps=config.steps)
        evaluation = method.make_agent().evaluate(job.evaluation_episodes, seed=0)
    result = {"evaluation": evaluation, "cpu_seconds": time.process_time() - start_time}
    result["evaluation_episodes"] = job.evaluation_episodes
    if dependency and dependency.provides_library:
        result["library_from"] = dependency.parent.arm
    result |= {"arm": job.entry.arm, "settings": get_result_settings(config)}
    write_json(directory.path / RESULT_FILE_NAME, result)


def _read_files(root: Path, paths: Iterable[Path]) -> FileContents:
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in paths if path.is_file()
    }


def write_files(root: Path, files: FileContents) -> None:
    """Write `files` under `root`, creating directories as needed."""
    for relative_path, content in files.items():
        (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (root / relative_path).write_bytes(content)
