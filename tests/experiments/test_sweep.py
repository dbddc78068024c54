import csv
import shutil
from concurrent.futures import Future
from dataclasses import replace

import pytest
from experiments.quick_sweeps import (
    ASA_ARM,
    BASE_ARM,
    HIPPO_ARM,
    SETTINGS,
    RecordingObserver,
    read_comparable_log,
)
from toys import to_comparable
from typer.testing import CliRunner

from asa_garage.api import train
from asa_garage.cli.main import app
from asa_garage.core.errors import AsaError
from asa_garage.experiments.arms import Arm
from asa_garage.experiments.executors import InProcessExecutor
from asa_garage.experiments.plan import plan_jobs
from asa_garage.experiments.sweep import dispatch_jobs, sweep
from asa_garage.report.results import Results
from asa_garage.report.sweep_directory import SweepDirectory, SweepEntry
from asa_garage.report.sweep_page import build_sweep_page
from asa_garage.runs.run import Run
from asa_garage.tasks.maze_bot import maze_bot

RANDOM_INTEGRATION_ARM = Arm("random", SETTINGS | {"asa.integration": "random"})


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    directory = SweepDirectory(tmp_path_factory.mktemp("sweep"))
    assert (
        sweep(
            "maze-bot", [ASA_ARM, RANDOM_INTEGRATION_ARM, BASE_ARM], [7], directory.path, workers=1
        )
        == {}
    )
    return directory


def test_run_with_a_shared_prefix_and_a_cached_skill_equals_a_standalone_run(
    finished_sweep, tmp_path
):
    entry, standalone = (
        SweepEntry("random", 7),
        train("maze-bot", tmp_path, RANDOM_INTEGRATION_ARM.settings, seed=7),
    )
    branch = Run(finished_sweep.get_run_path(entry))
    assert branch.snapshots[0] == 3
    assert "shared with another run" in branch.summary["events"][1]["text"]
    assert read_comparable_log(branch.path) == read_comparable_log(standalone.path)
    assert branch.summary["skills_added"] == standalone.summary["skills_added"] != []
    assert finished_sweep.read_result(entry)["evaluation"] == standalone.evaluate()
    subrun_log = "skills/skill-1/progress.csv"
    assert (branch.path / subrun_log).read_text() == (standalone.path / subrun_log).read_text()


def test_report_compares_each_arm_with_base(finished_sweep):
    page = build_sweep_page(finished_sweep, Results.from_sweep(finished_sweep))
    asa, base = (
        finished_sweep.read_result(SweepEntry(arm, 7))["evaluation"]["return"]
        for arm in ("asa", "base")
    )
    assert page.sections[1].title == "Differences from base"
    assert page.sections[1].tables[0].rows[0][:3] == ["asa", "1", f"{asa - base:+.2f}"]


def test_rerun_executes_only_missing_runs(tmp_path):
    sweep("maze-bot", [HIPPO_ARM], [1, 2], tmp_path, workers=1)
    shutil.rmtree(tmp_path / "hippo" / "seed-1")
    observer = RecordingObserver()
    sweep("maze-bot", [HIPPO_ARM], [1, 2, 3], tmp_path, workers=1, observer=observer)
    assert observer.finished_entries == [SweepEntry("hippo", 1), SweepEntry("hippo", 3)]


def test_sweep_rejects_finished_runs_with_other_settings(finished_sweep):
    changed = replace(BASE_ARM, settings=BASE_ARM.settings | {"batch_size": 401})
    with pytest.raises(AsaError, match="other settings for batch_size"):
        sweep("maze-bot", [changed], [7], finished_sweep.path, workers=1)


def test_invalid_setting_or_nonempty_directory_is_rejected_before_any_write(tmp_path):
    with pytest.raises(AsaError, match="Unknown method"):
        sweep("maze-bot", [HIPPO_ARM, Arm("x", {"method": "hipo"})], [1], tmp_path / "new")
    (tmp_path / "notes.txt").touch()
    with pytest.raises(AsaError, match="not empty"):
        sweep("maze-bot", [HIPPO_ARM], [1], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_failed_run_is_reported_and_other_runs_continue(tmp_path):
    pending_errors, directory, original_task = ["no licence"], SweepDirectory(tmp_path), maze_bot()

    def make_env():
        if pending_errors:
            raise RuntimeError(pending_errors.pop())
        return original_task.env()

    task, failed_entry = replace(original_task, env=make_env), SweepEntry("hippo", 1)
    failures = sweep(task, [HIPPO_ARM], [1, 2], tmp_path, workers=1)
    assert list(failures) == [failed_entry]
    assert "in make_env" in directory.get_error_path(failed_entry).read_text()
    assert (
        "no licence"
        in build_sweep_page(directory, Results.from_sweep(directory)).sections[0].timeline[0].text
    )
    assert sweep(task, [HIPPO_ARM], [1, 2], tmp_path, workers=1) == {}
    assert not directory.get_error_path(failed_entry).exists()


def test_run_fails_after_losing_its_worker_three_times(tmp_path):
    class WorkerLossExecutor(InProcessExecutor):
        def submit(self, request):
            if request.job.entry.seed == 2:
                return super().submit(request)
            future = Future()
            future.set_exception(ConnectionError())
            return future

    observer, jobs = RecordingObserver(), plan_jobs("maze-bot", [HIPPO_ARM], [1, 2])
    failures = dispatch_jobs(jobs, SweepDirectory(tmp_path), WorkerLossExecutor(), observer)
    assert failures[SweepEntry("hippo", 1)].reason == "Its worker died 3 times."
    assert (observer.lost_entries, observer.finished_entries) == (
        [SweepEntry("hippo", 1)] * 2,
        [SweepEntry("hippo", 2)],
    )


def test_sweep_command_writes_one_report_and_a_row_per_run(tmp_path):
    command = "sweep maze-bot --seeds 1-2 --methods hippo --grid hippo.latents=2,3 --iterations 2"
    options = "--workers 1 --set batch_size=40 --set objective.max_steps=9 --out"
    result = CliRunner().invoke(app, [*command.split(), *options.split(), str(tmp_path)])
    assert result.exit_code == 0, result.exception
    with (tmp_path / "seeds.csv").open() as file:
        rows = [(row["arm"], row["seed"]) for row in csv.DictReader(file)]
    assert rows == [(f"hippo hippo.latents={count}", seed) for seed in "12" for count in (2, 3)]
    assert [path.parent for path in tmp_path.rglob("report.html")] == [tmp_path]


def test_library_from_exports_the_other_arm_on_the_same_seed(tmp_path):
    settings = SETTINGS | {"method": "base", "iterations": 1}
    arms = [Arm("source", settings), Arm("target", settings, None, "source", evaluation_episodes=7)]
    for _ in range(2):  # The second call has no pending run.
        assert sweep("maze-bot", arms, [7], tmp_path, workers=1) == {}
    source, target = (Run(tmp_path / arm.name / "seed-7") for arm in arms)
    (library_skill,) = target.task.library
    assert to_comparable(library_skill.to_record()) == to_comparable(
        source.as_skill("agent").to_record()
    )
    assert SweepDirectory(tmp_path).read_result(SweepEntry("target", 7))[
        "evaluation"
    ] == target.evaluate(7)
    (failure,) = sweep("maze-bot", arms[1:], [8], tmp_path, workers=1).values()
    assert "source, seed 8, which has not finished" in failure.reason
