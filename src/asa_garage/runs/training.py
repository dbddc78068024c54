"""Start a run, or resume one."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asa_garage.core.errors import AsaError
from asa_garage.runs.changes import apply_overrides, diff_configs, make_change_record
from asa_garage.runs.config import (
    Config,
    merge_settings,
    read_settings,
    resolve_config,
    validate_config,
)
from asa_garage.runs.demonstrations import (
    UNNAMED_DEMONSTRATIONS,
    attach_demonstrations,
    has_same_demonstrations,
    restore_demonstrations,
    write_demonstrations,
)
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.library import attach_library, has_same_library, write_library
from asa_garage.runs.run import UNNAMED_TASK, Run, RunLike, build_method, open_run
from asa_garage.skills.skill import Skill
from asa_garage.storage.atomic import write_bytes
from asa_garage.storage.migrations.settings import find_implied_settings
from asa_garage.tasks.catalogue import canonicalize_task_name, load_task
from asa_garage.tasks.task import Task

if TYPE_CHECKING:
    from asa_garage.algos.base import Method
    from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
    from asa_garage.runs.trainer import Trainer

_DEFAULT_OUTPUT_ROOT = Path("data/local")


def configure_run(
    task: Task | str,
    settings: Mapping[str, Any],
    demonstrations: Iterable[Any] = (),
    skills: Sequence[Skill] = (),
) -> tuple[Task, Config]:
    """Load a task and resolve its settings, without loading TensorFlow or writing anything.

    Args:
        task: A task or its name.
        settings: The user's settings, laid out as in `config.toml`.
        demonstrations: A Minari data set, or episodes. They replace any in `settings` or `task`.
        skills: Skills for the library, before those that `settings["skills"]` names.

    Returns:
        The task with its demonstrations and library, and the config.

    Raises:
        AsaError: If the task cannot be loaded, or a setting, a skill or an episode is invalid.
    """
    if not isinstance(task, Task | str):
        raise AsaError(
            f"`task` must be one Task or the name of one, got {type(task).__name__}. To use an "
            "environment, pass `Task(env=lambda: ...)`. For several tasks, train on each in turn."
        )
    task_name = canonicalize_task_name(task) if isinstance(task, str) else UNNAMED_TASK
    overrides = merge_settings([settings, {"task": task_name}])
    if (path := validate_config(overrides).demonstrations) not in ("", UNNAMED_DEMONSTRATIONS):
        overrides["demonstrations"] = str(Path(path).expanduser().resolve())
    if isinstance(task, str):
        task = load_task(task_name)
    if not isinstance(demonstrations, tuple) or demonstrations:
        task = replace(task, demonstrations=demonstrations)
        overrides["demonstrations"] = UNNAMED_DEMONSTRATIONS
    config = resolve_config(task, overrides)
    task = attach_demonstrations(task, config)
    task = attach_library(task, config.skills, skills, config.objective.observe_text)
    return task, resolve_config(task, overrides)


def start_run(task: Task, config: Config, out: Path | str | None = None) -> Run:
    """Train a new run in the directory `out`, or by default in a new one, and return it.

    Raises:
        AsaError: If `out` is not empty, or the method cannot train on this task.
    """
    directory = RunDirectory(out if out is not None else get_default_output_directory(config))
    directory.require_empty()
    method, env = build_method(task, config)
    method.check_inputs()
    config = config.model_copy(update={"objective": env.batch.objective})
    with open_trainer(directory, config, method, env) as trainer:
        directory.require_empty()  # Again, now that the lock is held.
        write_config(directory, config)
        write_library(directory, task.library)
        write_demonstrations(directory, task)
        trainer.train(config.iterations, config.batch_size, steps=config.steps)
    return Run(directory.path, task)


def resume_run(
    run: RunLike,
    iterations: int | None = None,
    *,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    task: Task | str | None = None,
    skills: Sequence[Skill] = (),
    accept_changed_task: bool = False,
    monitor: Callable[[Config], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> Run:
    """Resume a run as `api.resume` does, but write no report.

    Training happens inside the context `monitor(config)`.
    """
    run = open_run(run, task, skills, accept_changed_task)
    totals = {"iterations": iterations, "steps": steps}
    length_overrides = {name: total for name, total in totals.items() if total is not None}
    with contextlib.ExitStack() as stack:
        stack.callback(run.directory.acquire_lock().release)
        run.directory.require_final_snapshot()
        config = apply_overrides(run.config, settings, length_overrides)
        if run.snapshots:
            _check_total_length(run, config)
        stack.enter_context(monitor(config))
        run_task = restore_demonstrations(run.directory, run.task, config)
        snapshot = run.directory.read_snapshot() if run.snapshots else None
        method, env = build_method(run_task, config, snapshot)
        with open_trainer(run.directory, config, method, env) as trainer:
            if run.snapshots:
                trainer.restore(run.path, accept_changed_task=run.accept_changed_task)
                change = make_change_record(run.config, config, run.accept_changed_task)
                trainer.record_change(change)
                write_config(run.directory, config)
                trainer.resume(config.iterations, config.batch_size, steps=config.steps)
            else:
                write_config(run.directory, config)
                trainer.train(config.iterations, config.batch_size, steps=config.steps)
    return run


def find_matching_run(out: Path | str, task: Task, config: Config) -> Run | None:
    """Return the run in `out` if it has this config and these inputs, or None if there is none.

    Raises:
        AsaError: If `out` holds a different run.
    """
    if not RunDirectory(out).config_path.exists():
        return None
    run = Run(out, task)
    resolved = config.model_copy(update={"objective": task.resolve_objective(config.objective)})
    # A limit that is None here was filled in from the environment when the run started.
    implied = _find_implied_settings(run.directory)
    implied_names = {f"{group}.{name}" for group, names in implied.items() for name in names}
    differing_names = [
        name
        for name, values in diff_configs(run.config, resolved).items()
        if values["new"] is not None and name not in {*implied_names, "demonstrations"}
    ]
    if not has_same_demonstrations(run.directory, run.config.demonstrations, task, config):
        differing_names.append("demonstrations")
    if not differing_names and not has_same_library(run.directory, task.library):
        differing_names = ["skills"]
    if differing_names:
        raise AsaError(
            f"{out} is not empty: it contains a run that differs in {', '.join(differing_names)}. "
            "Choose a new directory, or use `resume`."
        )
    return run


def _check_total_length(run: Run, config: Config) -> None:
    """Raise `AsaError` if `config` asks for fewer iterations or steps than the run has."""
    snapshot = run.directory.read_snapshot()
    iteration, steps_taken = snapshot["iteration"], snapshot["total_primitive_steps"]
    if not config.steps and config.iterations < iteration:
        raise AsaError(f"{run.path} already has {iteration} iterations. --iterations is the total.")
    if 0 < config.steps < steps_taken and config.steps != snapshot["step_budget"]:
        raise AsaError(f"{run.path} has already taken {steps_taken:,} steps. --steps is the total.")


@contextlib.contextmanager
def open_trainer(
    directory: RunDirectory, config: Config, method: "Method", env: "HierarchizedEnv"
) -> "Iterator[Trainer]":
    """Lock `directory` and yield a trainer that is set up. On exit, close `method` and `env`.

    Raises:
        AsaError: If the directory cannot be locked.
    """
    from garage.experiment import SnapshotConfig

    from asa_garage.runs.trainer import Trainer  # Loads TensorFlow.

    with contextlib.ExitStack() as stack:
        stack.callback(env.close)
        stack.callback(method.close)
        stack.callback(directory.acquire_lock().release)
        snapshot_config = SnapshotConfig(str(directory.path), "last", 1)
        with Trainer(snapshot_config, snapshots=config.snapshots) as trainer:
            trainer.setup(method, env)
            yield trainer


def write_config(directory: RunDirectory, config: Config) -> None:
    """Write the run's `config.toml` atomically. Settings that the run predates stay omitted."""
    implied = _find_implied_settings(directory) if directory.list_snapshots() else {}
    exclude = {group: set(values) for group, values in implied.items()}
    write_bytes(directory.config_path, config.to_toml(exclude).encode())


def _find_implied_settings(directory: RunDirectory) -> dict[str, dict[str, Any]]:
    path = directory.config_path
    return find_implied_settings(read_settings(path)) if path.exists() else {}


def get_default_output_directory(config: Config) -> Path:
    """Return the first unused path of the form `data/local/<task>-<method>-seed<seed>[-<N>]`."""
    source, _, name = config.task.rpartition(":")
    # After the colon is a Gymnasium id, or a function, whose file name is more descriptive.
    label = Path(source).stem if source and name.isidentifier() else name
    task_slug = re.sub(r"\W+", "-", label).strip("-")
    stem = f"{task_slug}-{config.method}-seed{config.seed}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := _DEFAULT_OUTPUT_ROOT / name).exists())
