"""A sweep continues its interrupted runs, and the runs that an earlier release stored."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from experiments.quick_sweeps import HIPPO_ARM, read_comparable_log

from asa_garage import AsaError
from asa_garage.algos.hippo.hippo import HiPPO
from asa_garage.experiments.arms import Arm
from asa_garage.experiments.sweep import sweep
from asa_garage.report.results import Results
from asa_garage.report.sweep_directory import SweepDirectory, SweepEntry
from asa_garage.report.sweep_page import build_differences_table
from asa_garage.runs.run import Run

ARM = Arm(
    "hippo", HIPPO_ARM.settings | {"iterations": 3, "snapshots.every": 1}, evaluation_episodes=4
)
ENTRY = SweepEntry("hippo", 1)


def run_sweep(directory, seeds=(1,), arms=(ARM,)):
    assert sweep("maze-bot", arms, seeds, directory.path, workers=1) == {}


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    directory = SweepDirectory(tmp_path_factory.mktemp("finished"))
    run_sweep(directory)
    return directory


def test_a_sweep_that_predates_settings_continues_with_the_implied_values(finished_sweep, tmp_path):
    directory = SweepDirectory(shutil.copytree(finished_sweep.path, tmp_path / "old"))
    path, result = directory.get_run_path(ENTRY), directory.read_result(ENTRY)
    settings = result["settings"]
    del settings["top"]["encoder"], settings["objective"]["observe_text"], settings["effects"]
    (path / "result.json").write_text(json.dumps(result))
    config_text = (path / "config.toml").read_text()
    (path / "config.toml").write_text(
        re.sub(r"(?m)^(encoder|observe_text) = .*\n", "", config_text)
    )

    assert list(directory.read_results()) == [ENTRY]
    for _ in range(2):
        run_sweep(directory, [1, 2])
    new_config = Run(directory.get_run_path(SweepEntry("hippo", 2))).config
    assert (new_config.top.encoder, new_config.objective.observe_text) == ("mlp", False)
    changed_arm = replace(ARM, settings=ARM.settings | {"objective.observe_text": True})
    with pytest.raises(AsaError, match=r"other settings for objective\.observe_text"):
        run_sweep(directory, arms=[changed_arm])


def test_an_interrupted_run_continues_from_its_snapshot(finished_sweep, tmp_path, monkeypatch):
    directory, iterations, run_iteration = SweepDirectory(tmp_path), [], HiPPO.run_iteration

    def interrupt_once(method, iteration, batch_size):
        iterations.append(iteration)
        if iterations == [0, 1, 2]:
            raise KeyboardInterrupt
        return run_iteration(method, iteration, batch_size)

    monkeypatch.setattr(HiPPO, "run_iteration", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run_sweep(directory)
    run_sweep(directory)
    assert iterations == [0, 1, 2, 2]
    assert not directory.get_working_path(ENTRY).exists()
    actual, expected = (each.get_run_path(ENTRY) for each in (directory, finished_sweep))
    assert read_comparable_log(actual) == read_comparable_log(expected)


def test_decisions_of_a_flat_arm_are_not_compared_with_a_hierarchy(finished_sweep, tmp_path):
    directory = SweepDirectory(shutil.copytree(finished_sweep.path, tmp_path / "sweep"))
    shutil.copytree(directory.path / "hippo", directory.path / "base")
    directory.register_entries([SweepEntry("base", 1)])
    table = build_differences_table(Results.from_sweep(directory), "base", {"hippo"})
    assert [cell == "not comparable" for cell in table.rows[0][2:]] == [False] * 3 + [True] * 2
