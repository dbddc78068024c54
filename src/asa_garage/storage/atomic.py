"""Atomic writes: a killed process or a full disk leaves the previous file or directory intact."""

import contextlib
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asa_garage.core.errors import AsaError


@contextlib.contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` from the block as an `AsaError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise AsaError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_bytes(path: Path, data: bytes) -> None:
    """Write `data` to a temporary file, sync it to disk, and rename it to `path`.

    Raises:
        AsaError: If the file cannot be written.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    with wrap_write_errors(path):
        try:
            with temporary_path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        except OSError:
            temporary_path.unlink(missing_ok=True)
            raise


def write_json(path: Path, value: Any) -> None:
    """Write `value` atomically as indented JSON.

    Raises:
        AsaError: If the file cannot be written.
        ValueError: If `value` contains NaN or an infinity.
    """
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


@contextlib.contextmanager
def stage_directory(path: Path) -> Iterator[Path]:
    """Yield a hidden staging directory, and move its contents to `path` if the block succeeds.

    Args:
        path: A directory that does not exist or is empty.

    Raises:
        AsaError: If the directory cannot be created or moved.
    """
    # An existing directory may be a mount point or a shell's working directory, so it is kept.
    existed = path.is_dir()
    staging = (path if existed else path.parent) / f".{path.name}.{time.time_ns()}.partial"
    try:
        with wrap_write_errors(path):
            staging.mkdir(parents=True)
        yield staging
        with wrap_write_errors(path):
            if not existed:
                staging.rename(path)
                return
            for entry in sorted(staging.iterdir(), key=Path.is_file):
                entry.rename(path / entry.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def get_backup_path(path: Path) -> Path:
    """Return the first unused path of the form `<stem>-replaced-<N><suffix>` beside `path`."""
    paths = (path.with_stem(f"{path.stem}-replaced-{number}") for number in itertools.count(1))
    return next(backup_path for backup_path in paths if not backup_path.exists())
