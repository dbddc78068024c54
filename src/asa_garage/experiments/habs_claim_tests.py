"""Claim tests that compare arms by the median training steps that they need to solve a map.

An unsolved run counts with the steps at which it was stopped, which biases its arm's median down.
"""

from collections.abc import Callable, Sequence

import numpy as np

from asa_garage.experiments.claim_tests import (
    combine_outcomes,
    is_inconclusive,
    summarize_estimates,
)
from asa_garage.experiments.study import ClaimResult, ClaimTest
from asa_garage.report.results import Results
from asa_garage.report.statistics import Estimate, bootstrap
from asa_garage.report.tables import Table

_STEPS_METRIC = "total_primitive_steps"
#: An interval that contains 1 shows equivalence only if it lies within this factor of 1.
EQUIVALENCE_RATIO = 1.25


def _compute_median_ratio(steps: np.ndarray, reference_steps: np.ndarray, axis: int) -> np.ndarray:
    return np.median(steps, axis) / np.median(reference_steps, axis)


def _make_ratio_test(
    arms: Sequence[str], reference: str, predicate: Callable[[Estimate], bool]
) -> ClaimTest:
    def test_claim(results: Results) -> ClaimResult:
        ratios = {
            f"{arm} / {reference}": bootstrap(
                _compute_median_ratio, *results.get_paired_values(_STEPS_METRIC, arm, reference)
            )
            for arm in arms
        }
        outcomes = [
            None
            if is_inconclusive(ratio, 1 / EQUIVALENCE_RATIO, 1, EQUIVALENCE_RATIO)
            else predicate(ratio)
            for ratio in ratios.values()
        ]
        return summarize_estimates(ratios, ".2f", outcomes)

    return test_claim


def make_faster_test(arms: Sequence[str], reference: str) -> ClaimTest:
    """Return a test that each of `arms` needs significantly fewer steps than `reference`."""
    return _make_ratio_test(arms, reference, lambda ratio: ratio.high < 1)


def make_not_faster_test(arms: Sequence[str], reference: str) -> ClaimTest:
    """Return a test that each of `arms` is equivalent to `reference`, or significantly slower."""
    return _make_ratio_test(arms, reference, lambda ratio: ratio.high >= 1)


def make_never_solves_test(arm: str) -> ClaimTest:
    """Return a test that no seed of `arm` solves the map."""

    def test_claim(results: Results) -> ClaimResult:
        (solved,) = results.get_paired_values("solved", arm)
        measurement = f"{solved.sum():.0f} of {len(solved)} seeds solve the map"
        return ClaimResult(measurement, combine_outcomes(list(solved == 0)), len(solved))

    return test_claim


def build_medians_table(results: Results, arms: Sequence[str]) -> Table:
    """Tabulate each arm's solved seeds, median steps to solve and median CPU seconds."""
    rows = []
    for arm in arms:
        (solved,) = results.get_paired_values("solved", arm)
        (steps,) = results.get_paired_values(_STEPS_METRIC, arm)
        is_censored = not np.isfinite(np.median(np.where(solved, steps, np.inf)))
        median = "above the step cap" if is_censored else bootstrap(np.median, steps).format(",.0f")
        cpu_seconds = np.median(results.get_paired_values("cpu_seconds", arm))
        rows.append([arm, f"{solved.sum():.0f} of {len(solved)}", median, f"{cpu_seconds:.1f}"])
    return Table(["Arm", "Seeds solved", "Median steps to solve", "Median CPU seconds"], rows)
