"""Input over a documented limit is rejected, in a process with too little memory to load it."""

import json
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from asa_garage import AsaError, Skill, Task
from asa_garage.runs.training import configure_run
from asa_garage.storage import archive
from asa_garage.tasks.coin_gatherer import coin_gatherer
from asa_garage.tasks.rooms import rooms_small

RESOURCE_LIMITED_SCRIPT = """
import json, resource, sys
from pathlib import Path
import psutil
from asa_garage.cli.main import main
from asa_garage.experiments import sweep

max_bytes = psutil.Process().memory_info().vms + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for command in json.loads(sys.argv[1]):
    sys.argv = ["asa", *command.split()]
    try:
        main()
    except SystemExit as error:
        print(error.code)
"""
TASKS_SOURCE = """
from asa_garage.tasks.maze_bot import maze_bot
huge, wide = lambda: maze_bot(["huge"]), lambda: maze_bot(["wide"])
"""
GRID_OPTIONS = " ".join(f"--grid {key}=1,2,3,4,5,6,7,8,9" for key in "abcdefghij")
EXPECTED_ERRORS = {
    "train tasks.py:huge": "2,000,000 characters",
    "train tasks.py:wide": "1000 tiles",
    "train maze-bot --config huge": "1,000,000 characters",
    "train maze-bot --set batch_size=2000001": "2000000",
    "train maze-bot --set asa.max_length=33": "32",
    "sweep maze-bot --out out --seeds 1-4000000000": "10,000 runs",
    f"sweep maze-bot --out out {GRID_OPTIONS}": "10,000 runs",
    "mine declared": "512 MiB",
    "mine understated": "corrupt",
}


def write_zip_bombs(directory):
    """Write 600 MiB of zeros as two snapshots: one declares its size, and one understates it."""
    for name in ("declared", "understated"):
        (directory / name / "snapshots").mkdir(parents=True)
    declared = directory / "declared/snapshots/000001.snapshot"
    with (
        zipfile.ZipFile(declared, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
        bomb.open("manifest.json", "w") as member,
    ):
        for _ in range(600):
            member.write(bytes(2**20))
    understated = declared.read_bytes().replace(
        struct.pack("<I", 600 * 2**20), struct.pack("<I", 99)
    )
    (directory / "understated/snapshots/000001.snapshot").write_bytes(understated)


def test_input_over_a_limit_is_rejected_within_memory_and_cpu_limits(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS_SOURCE)
    (tmp_path / "wide").write_text("S" + "." * 1000 + "G")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**33)
    write_zip_bombs(tmp_path)
    command = [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, json.dumps(list(EXPECTED_ERRORS))]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for expected, message in zip(EXPECTED_ERRORS.values(), result.stdout.splitlines(), strict=True):
        assert expected in message


def test_nothing_is_written_that_could_not_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(AsaError, match="could not be opened again"):
        archive.write_archive(tmp_path / "large", "snapshot", {"weights": np.zeros(1000)})
    assert not list(tmp_path.iterdir())
    task = Task(rooms_small().env, settings={"habs.boxes": [[[0, 0], [1, 1]]] * 20_000})
    with pytest.raises(AsaError, match="settings take over"):
        configure_run(task, {})


def test_a_map_with_too_many_coins_is_rejected(tmp_path):
    (tmp_path / "map.txt").write_text("SD" + "C" * 201)
    with pytest.raises(AsaError, match="line 1, column 203: over 200 coins"):
        coin_gatherer(tmp_path / "map.txt")


@pytest.mark.parametrize("steps", [0, -1, 2.5, 10**8])
def test_a_random_skill_rejects_an_invalid_step_count(steps):
    with pytest.raises(AsaError, match="from 1 to"):
        Skill.random("wander", steps)
