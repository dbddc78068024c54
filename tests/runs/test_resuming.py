"""Resuming after a kill, a signal or an error."""

import errno
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runs.assertions import assert_runs_equal, copy_as_killed, read_all_files
from toys import QUICK_SETTINGS, Dial, corner, dial

from asa_garage import AsaError, Skill, Task
from asa_garage.acquisition.proposers.sequences import SequenceProposer
from asa_garage.algos.asa import ASA
from asa_garage.api import train
from asa_garage.core.errors import UserCodeError
from asa_garage.runs.signals import TrainingInterrupted
from asa_garage.runs.training import resume_run
from asa_garage.tasks.maze_bot import MAZES, RIGHT, maze_bot


@pytest.mark.parametrize(
    "iteration", [0, 12, 15], ids=["no snapshot", "before the skill", "on probation"]
)
def test_a_resumed_run_is_the_same_bit_for_bit(corner_run, tmp_path, iteration):
    assert_runs_equal(
        resume_run(copy_as_killed(corner_run, tmp_path / "run", iteration)), corner_run
    )


def test_a_run_resumes_exactly_after_sigkill(corner_run, tmp_path):
    run = copy_as_killed(corner_run, tmp_path / "run", 9)
    command = [
        sys.executable,
        "-c",
        "from asa_garage.cli.main import main; main()",
        "resume",
        run.path,
    ]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1]) as process:
        while not run.directory.get_snapshot_path(12).exists() and process.poll() is None:
            time.sleep(0.005)
        with pytest.raises(AsaError, match="Another process is writing"):
            resume_run(run.path)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_runs_equal(resume_run(run.path), corner_run)


@pytest.mark.parametrize(
    ("owner", "method", "call_number", "expected_iteration"),
    [(ASA, "run_iteration", 2, 11), (SequenceProposer, "train_skill", 1, 12)],
)
def test_sigterm_stops_at_a_snapshot(
    corner_run, tmp_path, monkeypatch, owner, method, call_number, expected_iteration
):
    run = copy_as_killed(corner_run, tmp_path / "run", 9)
    original, calls = getattr(owner, method), []

    def call_with_signal(*arguments, **options):
        calls.append(1)
        if len(calls) == call_number:
            signal.raise_signal(signal.SIGTERM)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, call_with_signal)
    with pytest.raises(TrainingInterrupted):
        resume_run(run)
    assert run.snapshots[-1] == expected_iteration


def test_a_full_disk_leaves_the_last_good_snapshot(corner_run, tmp_path, monkeypatch):
    run, fsync = copy_as_killed(corner_run, tmp_path / "run", 15), os.fsync

    def fail_on_snapshot(descriptor):
        if list(run.path.glob("snapshots/.*partial")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fail_on_snapshot)
        with pytest.raises(AsaError, match="No space left"):
            resume_run(run)
    assert run.snapshots[-1] == 15
    assert_runs_equal(resume_run(run), corner_run)


def test_two_runs_open_in_one_process(corner_run, tmp_path):
    other = train(dial(), tmp_path / "dial", QUICK_SETTINGS, iterations=2, batch_size=100)
    agents = [run.agent() for run in (corner_run, other, corner_run)]
    stored = corner_run.directory.read_snapshot()["method"]["normalizer"]["shift"]
    assert np.array_equal(agents[0].policy.normalizer.shift, stored) and stored.any()
    assert agents[1].skill_names == ["up", "press"]
    assert agents[0].evaluate(20, 3) == agents[2].evaluate(20, 3) != agents[0].evaluate(20, 4)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (maze_bot(MAZES[1:3]), "task has changed"),
        (replace(corner(), skills=[corner().skills[0], RIGHT]), "began with the skills"),
        (
            replace(corner(), skills=[corner().skills[0], replace(RIGHT, name="left")]),
            "task has changed",
        ),
        (dial(), "25 observation values"),
    ],
)
def test_a_changed_task_is_rejected_and_nothing_changes(corner_run, task, message):
    before = read_all_files(corner_run.path)
    with pytest.raises(AsaError, match=message):
        resume_run(corner_run.path, 30, task=task)
    assert read_all_files(corner_run.path) == before


def test_the_total_may_not_shrink(corner_run):
    with pytest.raises(AsaError, match="already has 20"):
        resume_run(corner_run.path, 5)


def test_an_error_in_a_users_skill_names_it_and_leaves_the_run_resumable(tmp_path):
    remaining_calls = [2000]

    def act(observation):
        remaining_calls[0] -= 1
        return 0 if remaining_calls[0] > 0 else 1 // 0

    task = Task(Dial, [Skill.scripted("flaky", act, max_steps=1), dial().skills[1]], max_steps=40)
    with pytest.raises(UserCodeError, match="'flaky' raised ZeroDivisionError") as caught:
        train(task, tmp_path / "run", QUICK_SETTINGS, iterations=11, batch_size=400)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    remaining_calls[0] = 10**9
    assert list(resume_run(tmp_path / "run", task=task).progress["Iteration"]) == list(range(11))
