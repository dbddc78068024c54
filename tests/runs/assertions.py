"""Helpers that compare run directories, and that simulate a killed run."""

import shutil

import numpy as np
from toys import to_comparable

from asa_garage import load_run


def read_method_state(run):
    """Return the latest snapshot's method state, in a form that `==` compares bit for bit."""
    return to_comparable(run.directory.read_snapshot()["method"])


def read_log_bytes(path):
    """Return a run's log without its timings, as bytes so that NaN compares equal."""
    progress = load_run(path).progress
    return {key: column.tobytes() for key, column in progress.items() if key != "EpochTime"}


def assert_runs_equal(run, other):
    assert read_method_state(run) == read_method_state(other)
    for key in run.progress.keys() - {"EpochTime"}:
        assert np.array_equal(run.progress[key], other.progress[key], equal_nan=True), key
    assert run.summary == other.summary


def copy_as_killed(run, path, iteration):
    """Copy a run with no summary, no snapshot after `iteration`, and a truncated last log row."""
    copy = load_run(shutil.copytree(run.path, path))
    copy.directory.delete_snapshots_after(iteration)
    copy.directory.progress_path.write_bytes(copy.directory.progress_path.read_bytes()[:-30])
    copy.directory.summary_path.unlink()
    return copy


def read_all_files(directory):
    return {
        path: path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name != ".lock"
    }
