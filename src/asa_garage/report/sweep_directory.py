"""The on-disk layout of a sweep: a manifest, and a directory and a result file for each run."""

import json
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.runs.changes import diff_settings
from asa_garage.runs.config import Config, merge_settings, validate_config
from asa_garage.runs.run import Run
from asa_garage.storage.archive import MALFORMED_DATA_ERRORS
from asa_garage.storage.atomic import write_json
from asa_garage.storage.migrations.settings import find_implied_settings
from asa_garage.storage.text import read_text

#: Marks a run as finished. Its keys are `arm`, `settings`, `evaluation` and `cpu_seconds`, then
#: `evaluation_episodes` if it was recorded, and `library_from` if the arm sets it.
RESULT_FILE_NAME = "result.json"
_MAX_JSON_LENGTH = 10**8
_MAX_NAME_LENGTH = 80
_RESULT_INDEPENDENT_SETTINGS = {"workers", "snapshots"}


@dataclass(frozen=True)
class SweepEntry:
    """Identifies one run of a sweep, by the name of its arm and its seed."""

    arm: str
    seed: int

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.seed}"


class SweepDirectory:
    """Reads and writes the sweep at `path`, which need not exist yet.

    A method that reads a corrupt `sweep.json` or `result.json` raises `AsaError`.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.manifest_path = self.path / "sweep.json"

    def list_entries(self) -> list[SweepEntry]:
        """Return every registered run, or the finished runs if the manifest is missing."""
        if not self.manifest_path.exists():
            return self._scan_finished_entries()
        try:
            runs = _read_json(self.manifest_path)["runs"]
            return [SweepEntry(str(run["arm"]), int(run["seed"])) for run in runs]
        except MALFORMED_DATA_ERRORS as error:
            raise _make_corrupt_file_error(self.manifest_path) from error

    def _scan_finished_entries(self) -> list[SweepEntry]:
        entries = []
        for path in self.path.glob(f"*/seed-*/{RESULT_FILE_NAME}"):
            if match := re.fullmatch(r"seed-([0-9]+)", path.parent.name):
                arm = _read_json(path).get("arm", path.parts[-3].replace("+", " "))
                entries.append(SweepEntry(str(arm), int(match[1])))
        return sorted(entries, key=lambda entry: (entry.seed, entry.arm))

    def register_entries(self, entries: Iterable[SweepEntry]) -> None:
        """Add `entries` to the manifest, replacing any entry that has the same run path."""
        by_path = {self.get_run_path(entry): entry for entry in [*self.list_entries(), *entries]}
        runs = [{"arm": entry.arm, "seed": entry.seed} for entry in by_path.values()]
        write_json(self.manifest_path, {"version": 1, "runs": runs})

    def read_result(self, entry: SweepEntry) -> dict[str, Any] | None:
        """Return the content of the run's `result.json`, or None if the run is unfinished."""
        path = self.get_run_path(entry) / RESULT_FILE_NAME
        return _read_json(path) if path.exists() else None

    def read_results(self) -> dict[SweepEntry, dict[str, Any]]:
        """Return the result of every finished run.

        Raises:
            AsaError: If a run's settings changed after its evaluation, as by `asa resume`.
        """
        results = {
            entry: result for entry in self.list_entries() if (result := self.read_result(entry))
        }
        for entry, result in results.items():
            run = Run(self.get_run_path(entry))
            evaluated_settings = get_result_settings(parse_result_config(result))
            changes = diff_settings(evaluated_settings, get_result_settings(run.config))
            # The run's config has resolved objective limits, and its task file may have moved.
            if names := [name for name in changes if not name.startswith(("objective", "task"))]:
                raise AsaError(
                    f"{run.path} has had its {', '.join(names)} changed since the sweep evaluated "
                    "it. Move it out of the sweep's directory, and rerun the sweep."
                )
        return results

    def get_run_path(self, entry: SweepEntry) -> Path:
        """Return the run's directory, `ARM/seed-N`."""
        return self.path / make_file_name(entry.arm) / f"seed-{entry.seed}"

    def get_working_path(self, entry: SweepEntry) -> Path:
        """Return the hidden directory that holds the run's snapshots until it has finished."""
        return self.path / f".{make_file_name(entry.arm)}-seed-{entry.seed}.partial"

    def get_error_path(self, entry: SweepEntry) -> Path:
        """Return the path of the file that holds the run's traceback if it failed."""
        return self.get_run_path(entry).with_suffix(".error.txt")


def parse_result_config(
    result: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Config:
    """Return the config of a `result.json`, which may predate some settings.

    Args:
        result: The content of the file.
        defaults: Values for the settings that it omits, unless the omission implies another.
    """
    stored = result["settings"]
    return validate_config(merge_settings([defaults or {}, find_implied_settings(stored), stored]))


def get_result_settings(config: Config) -> dict[str, Any]:
    """Return the settings that affect a run's result, as JSON-serializable values."""
    overridden = {"iterations"} if config.steps else set()
    return config.model_dump(mode="json", exclude=_RESULT_INDEPENDENT_SETTINGS | overridden)


def make_file_name(label: str) -> str:
    """Return a path-safe, shell-safe name. An unsafe `label` gets a checksum to keep it unique."""
    name = label.replace(" ", "+")
    if re.fullmatch(rf"[a-z0-9][a-z0-9_.= -]{{0,{_MAX_NAME_LENGTH}}}", label):
        return name
    sanitized = re.sub(r"[^a-z0-9_=+-]+", "_", name.lower()).strip("_-")[:_MAX_NAME_LENGTH]
    return f"{sanitized}_{zlib.crc32(label.encode()):08x}"


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, _MAX_JSON_LENGTH)))
    except MALFORMED_DATA_ERRORS as error:
        raise _make_corrupt_file_error(path) from error


def _make_corrupt_file_error(path: Path) -> AsaError:
    return AsaError(f"{path} is corrupt. Delete it, and rerun the sweep.")
