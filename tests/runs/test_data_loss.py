"""No command destroys data, or treats an earlier snapshot as the final one."""

import re
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from runs.assertions import assert_runs_equal, copy_as_killed, read_all_files

from asa_garage import AsaError, add_skill, load_run
from asa_garage.learners.logs import TensorBoardEvents
from asa_garage.report.video import require_video_path
from asa_garage.runs import stages
from asa_garage.runs.progress import read_progress
from asa_garage.runs.training import resume_run
from asa_garage.tasks.maze_bot import RIGHT


@pytest.fixture
def run(corner_run, tmp_path):
    return load_run(shutil.copytree(corner_run.path, tmp_path / "run"))


def assert_rejected(run, action, message):
    before = read_all_files(run.path)
    with pytest.raises(AsaError, match=message):
        action(run)
    assert read_all_files(run.path) == before


def test_a_finished_run_with_no_snapshots_is_not_overwritten(run):
    shutil.rmtree(run.path / "snapshots")
    assert_rejected(run, resume_run, "Restore its snapshots")


@pytest.mark.parametrize("destroy", [Path.unlink, lambda path: path.write_bytes(b"PK")])
def test_the_error_for_a_lost_last_snapshot_names_the_previous_one(run, corner_run, destroy):
    destroy(run.directory.get_snapshot_path(20))
    for action in (resume_run, lambda run: run.evaluate(5)):
        assert_rejected(run, action, "--at 18, or move .*summary.json away")
    assert run.agent(18).evaluate(5, 0) == corner_run.agent(18).evaluate(5, 0)
    run.directory.get_snapshot_path(20).unlink(missing_ok=True)
    run.directory.summary_path.unlink()
    assert_runs_equal(resume_run(run), corner_run)
    assert not list(run.path.glob("*replaced*"))


def test_a_log_that_extends_past_the_snapshots_is_backed_up(corner_run, tmp_path):
    run = copy_as_killed(corner_run, tmp_path / "run", 12)
    log = run.directory.progress_path.read_bytes()
    resume_run(run, 13)
    assert (run.path / "progress-replaced-1.csv").read_bytes() == log


def make_line_editor(edit):
    return lambda text: "\n".join(edit(text.splitlines())).encode() + b"\n"


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode(),
        make_line_editor(lambda lines: [lines[0], *sorted(lines[1:], reverse=True)]),
    ],
    ids=["no last newline", "old Mac", "quoted", "sorted"],
)
def test_a_reformatted_log_is_read_correctly(run, corner_run, reformat):
    run.directory.progress_path.write_bytes(reformat(run.directory.progress_path.read_text()))
    assert run.progress["Iteration"].tolist() == list(range(20))
    assert run.directory.read_progress_prefix(20) == corner_run.directory.progress_path.read_text()


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace(",", ";").encode(),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: text.replace(",", "\t").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: b"My run\n" + text.encode(),
        make_line_editor(lambda lines: lines[:5] + lines[6:]),
        make_line_editor(lambda lines: lines[:-1]),
        make_line_editor(lambda lines: [*lines, lines[3]]),
    ],
    ids=["semicolons", "decimal commas", "tabs", "UTF-16", "title", "gap", "short", "twice"],
)
def test_a_corrupt_log_is_rejected_before_anything_is_written(run, reformat):
    run.directory.progress_path.write_bytes(reformat(run.directory.progress_path.read_text()))
    assert_rejected(run, lambda run: resume_run(run, 21), "progress.csv")


def test_a_log_that_was_moved_away_restarts(run):
    run.directory.progress_path.unlink()
    assert resume_run(resume_run(run, 21), 22).progress["Iteration"].tolist() == [20, 21]


def test_a_video_overwrites_nothing(tmp_path):
    (tmp_path / "existing.gif").touch()
    with pytest.raises(AsaError, match="exists"):
        require_video_path(tmp_path / "existing.gif")


@pytest.mark.parametrize("exists", [False, True])
def test_a_branch_is_created_atomically(corner_run, tmp_path, monkeypatch, exists):
    out, write_config = tmp_path / "branch", stages.write_config
    if exists:
        out.mkdir()

    def check_output_then_write_config(directory, config):
        assert directory.list_snapshots() and not list(out.glob("[!.]*"))
        stages.RunDirectory(out).require_empty()
        write_config(directory, config)

    monkeypatch.setattr(stages, "write_config", check_output_then_write_config)
    branch = add_skill(corner_run, RIGHT, out, at=12)
    assert branch.snapshots == [12] and not list(tmp_path.rglob("*.partial"))
    (events,) = out.glob("events.out.*")
    logged = [
        (event.step, value.simple_value)
        for event in tf.compat.v1.train.summary_iterator(str(events))
        for value in event.summary.value
        if value.tag == "TotalEnvSteps"
    ]
    assert logged == list(enumerate(read_progress(out / "progress.csv")["TotalEnvSteps"]))
    assert len(logged) == 12


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_tensorboard_raises_a_one_line_error(tmp_path, monkeypatch):
    writer = tf.io.TFRecordWriter
    monkeypatch.setattr(tf.io, "TFRecordWriter", lambda path: writer("/dev/full"))
    events = TensorBoardEvents(tmp_path, 0)
    with pytest.raises(AsaError, match=r"Cannot write .*tfevents.*: No space left"):
        events.close()
