"""Listing and thinning the snapshots of a run directory."""

from garage.experiment import Snapshotter
from storage.records import make_snapshot

from asa_garage.runs.directory import RunDirectory


def test_the_latest_snapshot_is_chosen_by_number(tmp_path):
    directory, snapshotter = RunDirectory(tmp_path), Snapshotter(str(tmp_path), "all")
    for iteration in (9, 10, 1_000_000, 999_999):
        directory.write_snapshot(make_snapshot(iteration=iteration))
        snapshotter.save_itr_params(iteration, iteration)
    assert directory.read_snapshot()["iteration"] == snapshotter.load(str(tmp_path)) == 1_000_000


def test_thinning_keeps_milestones_and_the_latest(tmp_path):
    directory = RunDirectory(tmp_path)
    sizes = [directory.write_snapshot(make_snapshot(iteration=n)) for n in range(10, 100, 10)]
    assert directory.thin_snapshots(4 * sizes[0], milestones=[10]) == 4 * sizes[0]
    # Deleted in turn, each with the closest neighbors: 20, 40, 60, 80, then 30.
    assert directory.list_snapshots() == [10, 50, 70, 90]
