"""The public training functions. Each ends by writing the run's report."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from asa_garage.report.notebook import show_notebook_progress
from asa_garage.runs.config import Config, merge_settings
from asa_garage.runs.run import Run, RunLike
from asa_garage.runs.training import configure_run, find_matching_run, resume_run, start_run
from asa_garage.skills.files import split_skills_and_paths
from asa_garage.skills.skill import Skill
from asa_garage.tasks.task import Task


def train(
    task: Task | str,
    out: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    skills: Iterable[Skill | Path | str] | Path | str = (),
    **options: Any,
) -> Run:
    """Train on a task, and return the finished run.

    For example: `train("maze-bot", seed=3, steps=10**6, settings={"top.entropy": 0.02})`.
    If `out` already holds a run with the same task and settings, it is finished or returned, with
    a warning.

    Args:
        task: A task, or a name that `load_task` accepts.
        out: The output directory. By default a new one under `data/local`.
        settings: Settings laid out as in `config.toml`. Keys may be dotted.
        skills: Skills, skill files or directories of those, to start with besides the task's own.
        **options: More settings, which override `settings`. `demonstrations` is a Minari data
            set, its directory, or episodes with `observations`, `actions` and any `rewards`.

    Raises:
        AsaError: If the task, a setting or a skill is invalid, or `out` holds anything else.
    """
    demonstrations = options.pop("demonstrations", "")
    is_path = isinstance(demonstrations, str | Path)
    skill_objects, skill_paths = split_skills_and_paths(skills)
    paths = {"demonstrations": demonstrations if is_path else "", "skills": skill_paths}
    path_settings = {key: value for key, value in paths.items() if value}
    overrides = merge_settings([settings or {}, options, path_settings])
    episodes = () if is_path or demonstrations is None else demonstrations
    task, config = configure_run(task, overrides, episodes, skill_objects)
    if out is not None and (existing_run := find_matching_run(out, task, config)):
        warnings.warn(f"{out} already holds this run, so it is not restarted.", stacklevel=2)
        return resume(existing_run)
    with show_notebook_progress(config):
        return train_from_config(task, config, out)


def train_from_config(task: Task, config: Config, out: Path | str | None = None) -> Run:
    """Train a new run from the result of `configure_run`, and return it.

    Raises:
        AsaError: If `out` is not empty, or the method cannot train on this task.
    """
    return _write_run_page(start_run(task, config, out))


def resume(
    run: RunLike,
    iterations: int | None = None,
    *,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    task: Task | str | None = None,
    skills: Sequence[Skill] = (),
    accept_changed_task: bool = False,
) -> Run:
    """Continue a run in place from its latest snapshot, and return it.

    Args:
        run: A `Run` or its directory.
        iterations: The new total number of iterations. It removes any step budget.
        steps: The new total budget of primitive steps. With neither total, the run keeps its own.
        settings: Settings that apply from here on. The run's summary records them.
        task: The task, if it was passed as an object or its file has moved.
        skills: Any added skills that are Python code.
        accept_changed_task: Continue even if the task has been edited.

    Raises:
        AsaError: If the run is locked or corrupt, is longer than the new total, or cannot change
            one of `settings`, or if the task has changed.
    """
    return _write_run_page(
        resume_run(
            run,
            iterations,
            steps=steps,
            settings=settings,
            task=task,
            skills=skills,
            accept_changed_task=accept_changed_task,
            monitor=show_notebook_progress,
        )
    )


def _write_run_page(run: Run) -> Run:
    """Write `report.html` and return `run`. Exporting the figures too would triple the time."""
    from asa_garage.report.run_page import build_run_page  # Loads Matplotlib.

    build_run_page(run).write(run.path)
    return run
