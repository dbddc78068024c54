"""Read and write snapshots, skill files and summaries as validated, current-format dictionaries."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asa_garage.core.errors import AsaError
from asa_garage.storage.archive import (
    FORMAT_VERSION,
    MALFORMED_DATA_ERRORS,
    read_versioned_archive,
    require_supported_version,
    to_stored_types,
    write_archive,
)
from asa_garage.storage.atomic import write_json
from asa_garage.storage.migrations.files import (
    migrate_skill_file,
    migrate_snapshot,
    migrate_summary,
)
from asa_garage.storage.schemas.base import Record, fill_defaults
from asa_garage.storage.schemas.demonstrations import DemonstrationsFile
from asa_garage.storage.schemas.files import SkillFile, Snapshot, Summary
from asa_garage.storage.text import read_text

MAX_SUMMARY_LENGTH = 10**8


def read_snapshot(path: Path) -> dict[str, Any]:
    """Return the content of a snapshot of any supported version, in the current format.

    Raises:
        AsaError: If the file is unreadable, corrupt or of a newer format version.
    """
    content, version = read_versioned_archive(path, "snapshot")
    with _wrap_read_errors(path, "snapshot"):
        content = migrate_snapshot(content, version)
        fill_defaults(content, Snapshot.model_validate(content))
    return content


def write_snapshot(path: Path, content: dict[str, Any]) -> None:
    """Write a snapshot atomically.

    Raises:
        AsaError: If `content` does not match `Snapshot`, or the file cannot be written.
    """
    _validate_for_writing(path, Snapshot, content)
    write_archive(path, "snapshot", content)


def read_skill_file(path: Path) -> dict[str, Any]:
    """Return the content of a skill file of any supported version, in the current format.

    Raises:
        AsaError: If the file is unreadable, corrupt or of a newer format version.
    """
    content, version = read_versioned_archive(path, "skill")
    with _wrap_read_errors(path, "skill"):
        content = migrate_skill_file(content, version)
        fill_defaults(content, SkillFile.model_validate(content))
    return content


def write_skill_file(path: Path, content: dict[str, Any]) -> None:
    """Write a skill file atomically.

    Raises:
        AsaError: If `content` does not match `SkillFile`, or the file cannot be written.
    """
    _validate_for_writing(path, SkillFile, content)
    write_archive(path, "skill", content)


def read_demonstrations_file(path: Path) -> dict[str, Any]:
    """Return the content of one file of a run's demonstrations.

    Raises:
        AsaError: If the file is unreadable, corrupt or of a newer format version.
    """
    content, _ = read_versioned_archive(path, "demonstrations")
    with _wrap_read_errors(path, "demonstrations file"):
        DemonstrationsFile.model_validate(content)
    return content


def write_demonstrations_file(path: Path, content: dict[str, Any]) -> None:
    """Write one file of a run's demonstrations atomically.

    Raises:
        AsaError: If `content` does not match `DemonstrationsFile`, or the file cannot be written.
    """
    _validate_for_writing(path, DemonstrationsFile, content)
    write_archive(path, "demonstrations", content)


def read_summary(path: Path) -> dict[str, Any]:
    """Return the content of a `summary.json` of any supported version, in the current format.

    Raises:
        AsaError: If the file is unreadable, corrupt or of a newer format version.
    """
    text = read_text(path, MAX_SUMMARY_LENGTH)
    with _wrap_read_errors(path, "summary", " `asa resume` writes it again."):
        content = json.loads(text)
        version = content.get("versions", {}).get("format", FORMAT_VERSION)
        require_supported_version(path, version)
        summary = migrate_summary(content, version)
        fill_defaults(summary, Summary.model_validate(summary))
    return summary


def write_summary(path: Path, content: dict[str, Any]) -> None:
    """Write a `summary.json` atomically.

    Raises:
        AsaError: If `content` does not match `Summary`, or the file cannot be written.
    """
    _validate_for_writing(path, Summary, content)
    write_json(path, content)


def _validate_for_writing(path: Path, schema: type[Record], content: dict[str, Any]) -> None:
    try:
        schema.model_validate(to_stored_types(content))
    except ValidationError as error:
        raise AsaError(
            f"Cannot write {path}: its content does not match format {FORMAT_VERSION} "
            f"({_format_first_error(error)})."
        ) from error


@contextlib.contextmanager
def _wrap_read_errors(path: Path, kind: str, suggestion: str = "") -> Iterator[None]:
    try:
        yield
    except MALFORMED_DATA_ERRORS as error:
        detail = f" ({_format_first_error(error)})" if isinstance(error, ValidationError) else ""
        raise AsaError(
            f"{path} is corrupt, or is not an asa-garage {kind}{detail}.{suggestion}"
        ) from error


def _format_first_error(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    # The keys come from the file, so they may be long or contain line breaks.
    location = ascii(".".join(map(str, first["loc"])))[1:-1][-200:]
    return f"{location}: {first['msg'].splitlines()[0][:200]}"
