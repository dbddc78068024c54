"""A run's skill library. The run stores a copy, so it does not depend on the original files."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.runs.directory import RunDirectory
from asa_garage.skills.files import load_skills, make_names_unique
from asa_garage.skills.primitives import make_primitive_skills
from asa_garage.skills.skill import Skill
from asa_garage.storage.archive import to_canonical_json
from asa_garage.storage.atomic import stage_directory
from asa_garage.storage.files import read_skill_file
from asa_garage.tasks.task import Task


def attach_library(
    task: Task, paths: Sequence[str], skills: Sequence[Skill] = (), observe_text: bool = True
) -> Task:
    """Return `task` with `skills` and then the skills in `paths` appended to its library.

    A skill whose name is already in use gets a numeric suffix. `observe_text` is the run's
    `objective.observe_text`, which determines the spaces that the skills must match.

    Raises:
        AsaError: If a skill file is missing or corrupt, or does not match the task's spaces.
    """
    if not paths and not skills:
        return task
    with contextlib.closing(as_batch_env(task.env, task.success, observe_text)) as env:
        task_skills = list(task.skills or make_primitive_skills(env.action_space))
        library = make_names_unique([*task.library, *skills], task_skills)
        library += load_skills(paths, env, [*task_skills, *library])
    return replace(task, library=library)


def write_library(directory: RunDirectory, skills: Sequence[Skill]) -> None:
    """Write `skills` atomically as the run's library. With no skills, write nothing."""
    if skills:
        with stage_directory(directory.library_path) as staging:
            for index, skill in enumerate(skills):
                skill.save_with_code_references(staging / f"{index:03d}.skill")


def read_library(directory: RunDirectory, available: Sequence[Skill]) -> list[Skill]:
    """Return the run's library. Skills that are code are looked up by name in `available`."""
    return [Skill.load(path, available) for path in _list_library_files(directory)]


def has_same_library(directory: RunDirectory, skills: Sequence[Skill]) -> bool:
    """Return whether the run's library is exactly `skills`, in that order."""
    stored = [read_skill_file(path)["skill"] for path in _list_library_files(directory)]
    return to_canonical_json(stored) == to_canonical_json([skill.to_record() for skill in skills])


def _list_library_files(directory: RunDirectory) -> list[Path]:
    return sorted(directory.library_path.glob("*.skill"))
