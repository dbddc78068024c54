"""Export a run's learned skills and its agent as skill files."""

from pathlib import Path

from asa_garage.core.errors import AsaError, emit_task_warning
from asa_garage.report.sweep_directory import make_file_name
from asa_garage.runs.run import Run
from asa_garage.skills.files import make_names_unique
from asa_garage.skills.skill import Skill
from asa_garage.storage.atomic import wrap_write_errors


def build_library(run: Run) -> list[Skill]:
    """Return the run's learned skills, followed by its agent as a skill with a unique name."""
    learned_skills = run.skills
    return [*learned_skills, *make_names_unique([run.as_skill("agent")], learned_skills)]


def export_skills(run: Run, directory: Path) -> list[Path]:
    """Write each skill of `build_library(run)` to a file in `directory`, and return the paths.

    Emits a `TaskWarning` for a skill that calls Python code, which is stored by name only.

    Raises:
        AsaError: If one of the files exists, in which case none is written, or if writing fails.
    """
    skills_by_path = {}
    for skill in build_library(run):
        if code_skill_names := skill.list_code_skills():
            emit_task_warning(
                f"The file of {skill.name!r} only names the Python code that it runs: "
                f"{', '.join(code_skill_names)}. Loading it requires skills with those names."
            )
        skills_by_path[directory / f"{make_file_name(skill.name)}.skill"] = skill
    if existing_paths := [path for path in skills_by_path if path.exists()]:
        raise AsaError(
            f"{existing_paths[0]} exists, so nothing was written. Choose another directory."
        )
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    for path, skill in skills_by_path.items():
        skill.save_with_code_references(path)
    return list(skills_by_path)
