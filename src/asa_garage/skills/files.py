"""Skill files, and libraries of them in directories."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv
from asa_garage.skills.skill import Skill
from asa_garage.storage.archive import MALFORMED_DATA_ERRORS

#: The limits of `load_skills` on the number of files and on their total size.
MAX_SKILL_FILES, MAX_LIBRARY_BYTES = 256, 512 * 2**20


def write_skill(path: Path, skill: Skill, env: BatchEnv, origin: dict[str, Any]) -> None:
    """Write `skill` to `path`, with the spaces of `env` and with `origin` (see `Skill.origin`).

    Raises:
        AsaError: If the file cannot be written.
    """
    replace(skill.made_for(env), origin=origin).save_with_code_references(path)


def read_skill(
    path: Path, env: BatchEnv | None = None, available: Iterable[Skill] = ()
) -> tuple[Skill, dict[str, Any]]:
    """Read a skill file, and return the skill and its origin.

    Args:
        path: The file.
        env: An environment whose spaces the skill must fit.
        available: The skills in which those that are Python code are looked up by name.

    Raises:
        AsaError: If the file cannot be loaded, or the skill does not fit `env`.
    """
    skill = Skill.load(path, available)
    try:
        if env is not None:
            skill.bind(env)
    except AsaError as error:
        raise AsaError(f"{path}: {error}") from error
    except MALFORMED_DATA_ERRORS as error:
        raise AsaError(f"{path} is corrupt, or is not an asa-garage skill.") from error
    return skill, dict(skill.origin or {})


def load_skills(
    paths: Iterable[Path | str], env: BatchEnv | None = None, available: Iterable[Skill] = ()
) -> list[Skill]:
    """Load a library, and make its names unique among themselves and `available`.

    Args:
        paths: Skill files, and directories of `.skill` files. Each file is loaded once.
        env: An environment whose spaces the skills must fit.
        available: The skills in which those that are Python code are looked up by name.

    Raises:
        AsaError: If the library exceeds the limits, or `read_skill` fails on a file.
    """
    files = list(
        {file.resolve(): file for path in paths for file in list_skill_files(Path(path))}.values()
    )
    total_bytes = sum(file.stat().st_size for file in files)
    if len(files) > MAX_SKILL_FILES or total_bytes > MAX_LIBRARY_BYTES:
        raise AsaError(
            f"A library has at most {MAX_SKILL_FILES} skill files and {MAX_LIBRARY_BYTES >> 20} "
            f"MiB, got {len(files)} files and {total_bytes >> 20} MiB. Pass fewer files."
        )
    available = list(available)
    return make_names_unique([read_skill(file, env, available)[0] for file in files], available)


def make_names_unique(skills: Iterable[Skill], existing: Iterable[Skill]) -> list[Skill]:
    """Return `skills`, adding `-2`, `-3`... to a name that an earlier or `existing` skill has."""
    renamed, used_names = [], {skill.name for skill in existing}
    for skill in skills:
        names = (f"{skill.name}-{number}" if number > 1 else skill.name for number in count(1))
        renamed.append(replace(skill, name=next(name for name in names if name not in used_names)))
        used_names.add(renamed[-1].name)
    return renamed


def split_skills_and_paths(
    sources: Iterable[Skill | Path | str] | Skill | Path | str,
) -> tuple[list[Skill], list[Path | str]]:
    """Partition one or more `sources` into the `Skill` objects and the paths."""
    items = [sources] if isinstance(sources, Skill | Path | str) else list(sources)
    skills = [item for item in items if isinstance(item, Skill)]
    return skills, [item for item in items if not isinstance(item, Skill)]


def list_skill_files(path: Path) -> list[Path]:
    """Return the file `path`, or the sorted `.skill` files directly in the directory `path`.

    Raises:
        AsaError: If there are none.
    """
    candidates = sorted(path.glob("*.skill")) if path.is_dir() else [path]
    if not (files := [file for file in candidates if file.is_file()]):
        raise AsaError(
            f"{path} is not a skill file, or a directory with any. Write some with `asa skills RUN "
            "--export DIRECTORY`."
        )
    return files
