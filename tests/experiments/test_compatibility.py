"""A sweep rejects a directory whose finished runs are not comparable with its own."""

import shutil

import pytest
from experiments.quick_sweeps import HIPPO_ARM, RecordingObserver
from runs.assertions import read_all_files

from asa_garage import AsaError, write_report
from asa_garage.experiments.arms import build_grid_arms
from asa_garage.experiments.sweep import sweep
from asa_garage.report.sweep_directory import SweepDirectory, SweepEntry
from asa_garage.runs.training import resume_run

TASK_SOURCE = """
from asa_garage.tasks.maze_bot import MAZES, maze_bot

def make():
    return maze_bot(MAZES[:1])
"""
GRID = {"hippo.skill_sizes": [[4, 4]]}


def run_sweep(directory, task, seeds=(1,), grid=GRID, settings=HIPPO_ARM.settings, **options):
    arms = build_grid_arms(["hippo"], grid, settings)
    return sweep(task, arms, seeds, directory, workers=1, shared_settings=settings, **options)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """A directory with `task.py` and a finished one-run sweep of it."""
    root = tmp_path_factory.mktemp("compatibility")
    (root / "task.py").write_text(TASK_SOURCE)
    assert run_sweep(root / "sweep", f"{root}/task.py:make") == {}
    return root


@pytest.fixture
def task(template_directory):
    (template_directory / "task.py").write_text(TASK_SOURCE)
    return f"{template_directory}/task.py:make"


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory / "sweep", tmp_path / "sweep")


@pytest.mark.parametrize(
    "overrides", [{"seeds": [2]}, {"grid": {}}], ids=["a new seed", "a new arm"]
)
def test_sweep_rejects_other_iterations_another_task_and_an_edited_task(
    template_directory, directory, task, overrides
):
    original_files = read_all_files(directory)
    with pytest.raises(AsaError, match="other settings for iterations"):
        run_sweep(directory, task, settings=HIPPO_ARM.settings | {"iterations": 2}, **overrides)
    with pytest.raises(AsaError, match="other settings for task"):
        run_sweep(directory, "maze-bot", **overrides)
    (template_directory / "task.py").write_text(TASK_SOURCE.replace("[:1]", "[1:2]"))
    with pytest.raises(AsaError, match="The task has changed since"):
        run_sweep(directory, task, **overrides)
    assert read_all_files(directory) == original_files
    assert run_sweep(directory, task, accept_changed_task=True, **overrides) == {}


def test_resumed_run_is_not_reported_with_its_stale_result(directory, task):
    (path,) = directory.glob("*/seed-1")
    resume_run(path, 2)
    for action in (lambda: run_sweep(directory, task), lambda: write_report(directory)):
        with pytest.raises(AsaError, match="iterations changed since the sweep evaluated it"):
            action()
    (path / "result.json").unlink()
    assert run_sweep(directory, task) == {}
    assert len(list(directory.glob("*/seed-1-replaced-1/snapshots/000002.snapshot"))) == 1


@pytest.mark.parametrize("key", ["arm", "absent"])
def test_deleted_manifest_is_rebuilt(directory, task, key):
    (directory / "sweep.json").unlink()
    (result_path,) = directory.glob("*/*/result.json")
    result_path.write_text(result_path.read_text().replace('"arm"', f'"{key}"'))
    with pytest.raises(AsaError, match="other settings for iterations"):
        run_sweep(directory, task, settings=HIPPO_ARM.settings | {"iterations": 2})
    observer, arm = RecordingObserver(), "hippo hippo.skill_sizes=[4,4]"
    run_sweep(directory, task, seeds=[1, 2], observer=observer)
    assert observer.finished_entries == [SweepEntry(arm, 2)]
    assert SweepDirectory(directory).list_entries() == [SweepEntry(arm, 1), SweepEntry(arm, 2)]
