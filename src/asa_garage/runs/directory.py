"""`RunDirectory`: the paths, snapshots and write lock of one run."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import filelock

from asa_garage.core.errors import AsaError
from asa_garage.runs.progress import read_rows_before
from asa_garage.storage import files
from asa_garage.storage.atomic import wrap_write_errors

_SNAPSHOT_NAME_PATTERN = re.compile(r"(\d+)\.snapshot")
#: How many alternatives the error for a missing snapshot lists.
_SUGGESTED_SNAPSHOT_COUNT = 6


class RunDirectory:
    """The files of a run. Snapshot N holds the state after N iterations, where iteration N starts.

    Args:
        path: The directory, which need not exist yet.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.config_path = self.path / "config.toml"
        self.progress_path = self.path / "progress.csv"
        self.summary_path = self.path / "summary.json"
        self.library_path = self.path / "library"
        self.demonstrations_path = self.path / "demonstrations"
        self._snapshots_path = self.path / "snapshots"

    def require_empty(self) -> None:
        """Raise `AsaError` unless the directory is absent or empty."""
        if self.path.exists() and not self.path.is_dir():
            raise AsaError(f"{self.path} is a file. Choose a new or empty output directory.")
        # A run that was killed before it wrote its settings leaves only these.
        ignored_paths = {self.path / ".lock", *self.path.glob(".*.partial")}
        if self.path.exists() and set(self.path.iterdir()) - ignored_paths:
            raise AsaError(
                f"{self.path} is not empty. Choose a new directory, or use `asa resume`."
            )

    def acquire_lock(self) -> filelock.BaseFileLock:
        """Create the directory, and return its write lock, which is reentrant within a process.

        Raises:
            AsaError: If another process holds the lock, or the directory is not writable.
        """
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock((self.path / ".lock").resolve(), timeout=0, is_singleton=True)
            lock.acquire()
        except filelock.Timeout:
            raise AsaError(
                f"Another process is writing to {self.path}. Wait for it, or stop it first."
            ) from None
        except OSError as error:
            raise AsaError(f"Cannot write to {self.path}: {error.strerror}.") from error
        return lock

    def list_snapshots(self) -> list[int]:
        """Return the iterations that have a snapshot, in ascending order."""
        paths = self._snapshots_path.glob("*")
        matches = (_SNAPSHOT_NAME_PATTERN.fullmatch(path.name) for path in paths)
        return sorted(int(match[1]) for match in matches if match)

    def get_snapshot_path(self, iteration: int) -> Path:
        """Return the path of the snapshot for `iteration`, whether or not it exists."""
        return self._snapshots_path / f"{iteration:06d}.snapshot"

    def read_snapshot(self, iteration: int | None = None) -> dict[str, Any]:
        """Return the content of the snapshot for `iteration`, or by default of the latest.

        Raises:
            AsaError: If that snapshot is missing or corrupt.
        """
        if iteration is None:
            self.require_final_snapshot()
        available = self.list_snapshots()
        if not available:
            raise AsaError(f"{self.path} has no snapshots. Is it a run directory?")
        if iteration is not None and iteration not in available:
            by_distance = sorted(available, key=lambda other: abs(other - iteration))
            raise AsaError(
                f"{self.path} has no snapshot at iteration {iteration}. The nearest are "
                f"{', '.join(map(str, sorted(by_distance[:_SUGGESTED_SNAPSHOT_COUNT])))}."
            )
        path = self.get_snapshot_path(available[-1] if iteration is None else iteration)
        try:
            return files.read_snapshot(path)
        except AsaError as error:
            # An error with no cause, such as a newer format version, already names its fix.
            if iteration is not None or len(available) < 2 or error.__cause__ is None:
                raise
            names = " and ".join(file.name for file in (path, self.summary_path) if file.exists())
            raise AsaError(f"{error} {_suggest_earlier_snapshot(available[-2], names)}") from error

    def require_final_snapshot(self) -> None:
        """Raise `AsaError` if the run has finished but its last snapshot is missing."""
        try:
            final_iteration = files.read_summary(self.summary_path)["iterations"]
        except AsaError:
            return  # The run is unfinished, or resuming it will rewrite its summary.
        available = self.list_snapshots()
        if available and available[-1] >= final_iteration:
            return
        suggestion = (
            _suggest_earlier_snapshot(available[-1], self.summary_path.name)
            if available
            else "Restore its snapshots, or train again into a new directory."
        )
        raise AsaError(
            f"{self.path} finished at iteration {final_iteration}, but that snapshot is missing. "
            f"{suggestion}"
        )

    def write_snapshot(self, content: dict[str, Any]) -> int:
        """Write the snapshot for `content["iteration"]`, and return its size in bytes.

        Raises:
            AsaError: If `content` does not match the schema, or the file cannot be written.
        """
        with wrap_write_errors(self._snapshots_path):
            self._snapshots_path.mkdir(exist_ok=True)
        path = self.get_snapshot_path(content["iteration"])
        files.write_snapshot(path, content)
        return path.stat().st_size

    def delete_snapshots_after(self, iteration: int) -> None:
        """Delete the snapshots later than `iteration`, latest first."""
        for other in reversed(self.list_snapshots()):
            if other > iteration:
                self.get_snapshot_path(other).unlink()

    def thin_snapshots(self, max_bytes: float, milestones: Collection[int]) -> int:
        """Delete snapshots where they are densest, until the rest fit in `max_bytes`.

        The latest snapshot and those in `milestones` are never deleted.

        Returns:
            The total size of the remaining snapshots, in bytes.
        """
        sizes = {
            iteration: self.get_snapshot_path(iteration).stat().st_size
            for iteration in self.list_snapshots()
        }
        while sum(sizes.values()) > max_bytes:
            iterations = [0, *sizes]
            neighbors = zip(iterations, iterations[1:], iterations[2:], strict=False)
            gaps = {
                iteration: following - previous
                for previous, iteration, following in neighbors
                if iteration not in milestones
            }
            if not gaps:
                break
            densest = min(gaps, key=gaps.__getitem__)
            self.get_snapshot_path(densest).unlink()
            del sizes[densest]
        return sum(sizes.values())

    def read_progress_prefix(self, iteration_count: int) -> str:
        """Return the log's header and rows before `iteration_count` as CSV, or "" if it has none.

        Raises:
            AsaError: If `progress.csv` is corrupt, or lacks rows.
        """
        path = self.progress_path
        if not iteration_count or not path.exists() or not path.stat().st_size:
            return ""
        return read_rows_before(path, iteration_count)


def _suggest_earlier_snapshot(iteration: int, file_names: str) -> str:
    return (
        f"An earlier snapshot is at iteration {iteration}: read it with --at {iteration}, or move "
        f"{file_names} away to resume from it."
    )
