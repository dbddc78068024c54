"""Kill a run at random times, resume it each time, and compare it with an uninterrupted run.

    python benchmarks/kills.py

Some kills occur during a snapshot write, and some during a subrun.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import numpy as np

from asa_garage.api import train
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.run import Run
from asa_garage.runs.training import resume_run


def train_or_resume(directory):
    if (directory / "config.toml").exists():
        resume_run(directory)
    else:
        train("maze-bot", directory, settings={"snapshots.every": 3})


def get_latest_mtime(paths):
    times = [0.0]
    for path in paths:
        try:
            times.append(path.stat().st_mtime)
        except FileNotFoundError:
            continue
    return max(times)


def wait_for_write(directory, pattern, process, timeout):
    """Return True once a file matching `pattern` is modified, or False after `timeout` seconds."""
    start_time = time.time()
    while process.is_alive() and time.time() < start_time + timeout:
        if get_latest_mtime(directory.glob(pattern)) > start_time:
            return True
        time.sleep(0.0002)
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kill_count, rng = parser.parse_args().kills, random.Random(0)
    # Each process forks from a server that has imported the modules but has no TensorFlow session.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["asa_garage.algos.asa", "asa_garage.runs.trainer"])
    with tempfile.TemporaryDirectory() as root:
        reference_directory, killed_directory = Path(root, "reference"), Path(root, "killed")
        train_or_resume(reference_directory)
        attempt_iterations = {
            event["iteration"]
            for event in Run(reference_directory).summary["events"]
            if event["kind"] == "found"
        }
        for kill_index in range(kill_count):
            is_attempt_next = (RunDirectory(killed_directory).list_snapshots() or [0])[
                -1
            ] in attempt_iterations
            process = context.Process(target=train_or_resume, args=(killed_directory,))
            process.start()
            wait_for_write(killed_directory, "events.*", process, timeout=600)
            if is_attempt_next and kill_index % 2:
                phase = (
                    "subrun"
                    if wait_for_write(killed_directory, "skills/*/progress.csv", process, 60)
                    else "random"
                )
            elif kill_index % 3 == 0:
                phase = (
                    "snapshot write"
                    if wait_for_write(killed_directory, "snapshots/.*partial", process, 60)
                    else "random"
                )
            else:
                phase = "random"
                time.sleep(rng.uniform(0, 1))
            was_alive = process.is_alive()
            process.kill()
            process.join()
            latest = RunDirectory(killed_directory).list_snapshots()[-1:]
            print(
                f"Kill {kill_index + 1} ({phase if was_alive else 'too late'}): snapshot {latest}"
            )
        train_or_resume(killed_directory)

        first, second = Run(reference_directory), Run(killed_directory)
        snapshots = [
            run.directory.get_snapshot_path(run.snapshots[-1]).read_bytes()
            for run in (first, second)
        ]
        columns = first.progress.keys() - {"EpochTime"}
        are_rows_equal = all(
            np.array_equal(first.progress[key], second.progress[key], equal_nan=True)
            for key in columns
        )
        print(
            f"Final snapshots equal, byte for byte: {snapshots[0] == snapshots[1]}. "
            f"Log rows equal: {are_rows_equal}."
        )
        raise SystemExit(not (snapshots[0] == snapshots[1] and are_rows_equal))


if __name__ == "__main__":
    main()
