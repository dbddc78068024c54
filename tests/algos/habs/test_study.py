import numpy as np
import pytest

from asa_garage.experiments.habs import ADVANTAGE, DQN, LARGE, HABSExperiment
from asa_garage.experiments.habs_charts import compute_median_curve
from asa_garage.experiments.habs_claim_tests import (
    build_medians_table,
    make_faster_test,
    make_never_solves_test,
    make_not_faster_test,
)
from asa_garage.experiments.sweep import sweep
from asa_garage.report.results import Results
from asa_garage.report.sweep_directory import SweepDirectory

STEP_CAP = 100


def make_results(**steps):
    return Results(
        [
            {"arm": arm, "seed": seed, "total_primitive_steps": step_count}
            | {"solved": float(step_count < STEP_CAP), "cpu_seconds": 1.0}
            for arm, step_counts in steps.items()
            for seed, step_count in enumerate(step_counts)
        ]
    )


RESULTS = make_results(
    fast=[10, 20, 30], slow=[20, 40, 60], partial=[50, STEP_CAP, STEP_CAP], unsolved=[STEP_CAP] * 3
)


def test_claims_are_tested_on_the_ratio_of_medians():
    assert make_faster_test(["fast"], "slow")(RESULTS) == (
        "fast / slow: 0.50 [0.50, 0.50]",
        "reproduced",
        3,
    )
    assert make_faster_test(["fast", "partial"], "slow")(RESULTS).verdict == "partly"
    assert make_not_faster_test(["fast"], "slow")(RESULTS).verdict == "not reproduced"
    assert make_not_faster_test(["slow"], "fast")(RESULTS).verdict == "reproduced"
    verdicts = [
        make_never_solves_test(arm)(RESULTS).verdict for arm in ("unsolved", "partial", "fast")
    ]
    assert verdicts == ["reproduced", "partly", "not reproduced"]


def test_the_step_cap_is_never_reported_as_a_median():
    rows = build_medians_table(RESULTS, ["fast", "partial"]).rows
    assert [row[1:3] for row in rows] == [
        ["3 of 3", "20 [10, 30]"],
        ["1 of 3", "above the step cap"],
    ]


def test_a_curve_counts_failures_and_keeps_the_last_result():
    logs = [
        {"TotalEnvSteps": np.array([10, 25]), "Test/Steps": np.array([np.nan, 40])},
        {"TotalEnvSteps": np.array([10]), "Test/Steps": np.array([50])},
        {"TotalEnvSteps": np.array([10]), "Test/Steps": np.array([np.nan])},
    ]
    assert compute_median_curve(logs, np.array([0, 10, 20, 30, 40]), 100).tolist() == [
        100,
        100,
        70,
        50,
    ]


@pytest.mark.parametrize("study", [ADVANTAGE, DQN, LARGE])
def test_a_study_runs_every_arm_that_its_claims_need(study):
    table = make_results(**{arm.name: [10, 20] for arm in study.build_arms(study.tasks[0])})
    assert {claim.test(table).seed_count for claim in study.claims} == {2}


def test_the_charts_show_the_trained_hierarchy(tmp_path):
    experiment = HABSExperiment("rooms-small", "dqn", step_cap=40_000, run_count=1)
    arms = [arm for arm in experiment.build_arms("rooms-small") if arm.name == "habs-relative dqn"]
    assert not sweep("rooms-small", arms, [1], tmp_path, workers=1)
    curves, states, north = experiment.build_charts(SweepDirectory(tmp_path))
    assert curves.lines[0].y[0] == 4 * 41 and curves.lines[0].y[-1] <= 49
    assert len(np.unique(states.colors, axis=0)) == 6
    assert states.grid.tiles[*states.path[[0, -1]].round().astype(int).T].tolist() == ["S", "G"]
    brightness = np.zeros(north.grid.tiles.shape)
    brightness[~north.grid.walls] = north.colors.sum(axis=1)
    assert brightness[11, 5] < brightness[19, 5]  # Darker under the door.
