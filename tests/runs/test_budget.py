"""Runs with a budget of primitive steps."""

import pytest
from runs.assertions import read_log_bytes, read_method_state
from toys import QUICK_SETTINGS

from asa_garage import AsaError, resume
from asa_garage.experiments.arms import Arm
from asa_garage.experiments.plan import plan_jobs
from asa_garage.experiments.sweep import sweep
from asa_garage.report.results import Results
from asa_garage.report.run_page import build_run_page
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.report.sweep_page import build_sweep_page
from asa_garage.runs.config import Config
from asa_garage.runs.training import (
    configure_run,
    get_default_output_directory,
    resume_run,
    start_run,
)

SHORT_EPISODES = {"objective.max_steps": 20, "batch_size": 1500, "iterations": 1}


def train_short_run(directory, task="maze-bot", **settings):
    return start_run(*configure_run(task, SHORT_EPISODES | settings), directory)


@pytest.mark.parametrize(
    ("task", "method"),
    [
        ("maze-bot", "flat"),
        ("maze-bot", "hippo"),
        ("rooms-small", "advantage"),
        ("rooms-small", "habs-relative"),
    ],
)
def test_a_budget_replaces_the_iteration_limit_and_is_met(tmp_path, task, method):
    run = train_short_run(tmp_path, task, method=method, steps=4000)
    assert run.summary["total_primitive_steps"] == pytest.approx(4000, rel=0.05)
    assert run.summary["iterations"] == 3
    assert "a budget of 4,000 steps" in build_run_page(run).subtitle


def test_asa_stops_at_its_step_budget(tmp_path):
    run = train_short_run(
        tmp_path, "toys:corner", **QUICK_SETTINGS | {"steps": 200_000, "method": "base"}
    )
    previous, last = run.progress["TotalEnvSteps"][-2:]
    assert previous < 200_000 and last > 190_000


@pytest.mark.parametrize("initial_budget", [900, 4000])
def test_a_run_given_a_larger_budget_equals_one_that_always_had_it(tmp_path, initial_budget):
    uninterrupted = train_short_run(
        tmp_path / "uninterrupted", method="hippo", steps=7000, iterations=50
    )
    run = train_short_run(tmp_path / "resumed", method="hippo", steps=initial_budget)
    before_resume = read_log_bytes(run.path)
    assert read_log_bytes(resume_run(run).path) == before_resume
    resume_run(run, steps=7000)
    assert read_log_bytes(run.path) == read_log_bytes(uninterrupted.path)
    assert read_method_state(run) == read_method_state(uninterrupted)
    with pytest.raises(AsaError, match="--steps is the total"):
        resume(run, steps=1000)
    assert resume_run(run, 9).summary["iterations"] == 9


def test_runs_with_a_budget_share_only_complete_runs():
    fixed = {"steps": 9000, "asa.trigger": "fixed", "asa.trigger_at": [3], "asa.probation": 0}
    arms = [
        Arm("base", fixed | {"method": "base"}),
        Arm("asa", fixed),
        Arm("random", fixed | {"asa.integration": "random"}),
        Arm("again", fixed | {"iterations": 2}),
    ]
    *unshared, copy = plan_jobs("maze-bot", arms, [1])
    assert [job.dependency for job in unshared] == [None] * 3
    assert copy.dependency.parent.arm == "asa" and copy.dependency.shared_iterations > 9000


def test_a_sweep_compares_arms_at_equal_steps(tmp_path):
    settings = SHORT_EPISODES | {"method": "hippo", "steps": 3000}
    arms = [Arm(str(size), settings | {"batch_size": size}) for size in (400, 1500)]
    assert sweep("maze-bot", arms, [1], tmp_path, workers=1) == {}
    results = Results.from_sweep(SweepDirectory(tmp_path))
    assert [row["total_primitive_steps"] for row in results.rows] == pytest.approx([3000] * 2, 0.05)
    chart = build_sweep_page(SweepDirectory(tmp_path), results).sections[-1].charts[0]
    assert [line.x[-1] for line in chart.lines] == pytest.approx([3000] * 2, 0.05)


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("minigrid:MiniGrid-DoorKey-8x8-v0", "MiniGrid-DoorKey-8x8-v0"),
        ("ALE/Pong-v5", "ALE-Pong-v5"),
        ("/tasks/room.py:make", "room"),
        ("maze-bot", "maze-bot"),
    ],
)
def test_the_default_output_directory_is_named_after_its_task(task, name):
    assert get_default_output_directory(Config(task=task, seed=77)).name == f"{name}-asa-seed77"
