"""Statistical tests that compute a claim's verdict from per-seed results.

Every comparison is paired by seed. Arms are passed by name, and each `metric` is a key of
`METRICS`. A difference is significant if its 95% bootstrap interval excludes zero.
"""

from collections.abc import Callable, Sequence

import numpy as np

from asa_garage.experiments.study import (
    NOT_REPRODUCED,
    PARTLY_REPRODUCED,
    REPRODUCED,
    UNDECIDED,
    ClaimResult,
    ClaimTest,
)
from asa_garage.report.results import METRICS, Results
from asa_garage.report.statistics import Estimate, bootstrap

#: An interval that contains zero shows equivalence only if it lies within this fraction of the
#: reference arm's mean, or of the published difference if there is one.
REFERENCE_MARGIN_FRACTION, PUBLISHED_MARGIN_FRACTION = 0.02, 0.25
#: Comparisons by label, each as (arm, reference arm).
ArmPairs = dict[str, tuple[str, str]]


def is_inconclusive(
    estimate: Estimate, lower_margin: float, null_value: float, upper_margin: float
) -> bool:
    """Return True if the interval contains `null_value` and also extends beyond a margin."""
    contains_null = estimate.low <= null_value <= estimate.high
    return contains_null and (estimate.low < lower_margin or estimate.high > upper_margin)


def combine_outcomes(outcomes: Sequence[bool | None]) -> str:
    """Return the verdict of a claim from the outcomes of its parts. None means inconclusive."""
    if any(outcomes):
        return REPRODUCED if all(outcomes) else PARTLY_REPRODUCED
    return UNDECIDED if all(outcome is None for outcome in outcomes) else NOT_REPRODUCED


def summarize_estimates(
    estimates: dict[str, Estimate], format_spec: str, outcomes: Sequence[bool | None]
) -> ClaimResult:
    """Return the result of a claim that has one labeled estimate and one outcome per part."""
    measurement = "; ".join(
        f"{label}: {estimate.format(format_spec)}" for label, estimate in estimates.items()
    )
    seed_count = min(estimate.seed_count for estimate in estimates.values())
    return ClaimResult(measurement, combine_outcomes(outcomes), seed_count)


def _get_signed_format(metric: str) -> str:
    return f"+{METRICS[metric].format_spec}"


def _compare_effect_size(estimate: Estimate, published: float) -> str:
    """Return the verdict on an effect whose published size is `published`.

    A significant effect of the same sign is reproduced if its interval reaches `published`, and
    partly reproduced otherwise.
    """
    margin = PUBLISHED_MARGIN_FRACTION * abs(published)
    if is_inconclusive(estimate, -margin, 0, margin):
        return UNDECIDED
    min_effect, max_effect = sorted(np.sign(published) * np.array([estimate.low, estimate.high]))
    if not min_effect > 0:
        return NOT_REPRODUCED
    return REPRODUCED if max_effect >= abs(published) else PARTLY_REPRODUCED


def _is_difference_inconclusive(results: Results, arm: str, reference: str, metric: str) -> bool:
    reference_mean = results.get_paired_values(metric, arm, reference)[1].mean()
    margin = REFERENCE_MARGIN_FRACTION * abs(reference_mean)
    return is_inconclusive(results.estimate_difference(arm, reference, metric), -margin, 0, margin)


def _make_difference_test(
    pairs: ArmPairs, metric: str, predicate: Callable[[Estimate], bool]
) -> ClaimTest:
    def test_claim(results: Results) -> ClaimResult:
        differences = {
            label: results.estimate_difference(*pair, metric) for label, pair in pairs.items()
        }
        outcomes = [
            None
            if _is_difference_inconclusive(results, *pairs[label], metric)
            else predicate(difference)
            for label, difference in differences.items()
        ]
        return summarize_estimates(differences, _get_signed_format(metric), outcomes)

    return test_claim


def make_effect_size_test(arm: str, reference: str, metric: str, published: float) -> ClaimTest:
    """Return a test that `arm` minus `reference` is significant and as large as `published`."""

    def test_claim(results: Results) -> ClaimResult:
        difference = results.estimate_difference(arm, reference, metric)
        return ClaimResult(
            difference.format(_get_signed_format(metric)),
            _compare_effect_size(difference, published),
            difference.seed_count,
        )

    return test_claim


def make_superiority_test(pairs: ArmPairs, metric: str) -> ClaimTest:
    """Return a test that the first arm of each pair is significantly higher than the second."""
    return _make_difference_test(pairs, metric, lambda difference: difference.low > 0)


def make_equivalence_test(pairs: ArmPairs, metric: str) -> ClaimTest:
    """Return a test that each pair's interval contains zero and lies within the margin."""
    return _make_difference_test(
        pairs, metric, lambda difference: difference.low <= 0 <= difference.high
    )


def make_all_seeds_test(arm: str, metric: str, threshold: float) -> ClaimTest:
    """Return a test that `metric` is at least `threshold` on every seed of `arm`."""

    def test_claim(results: Results) -> ClaimResult:
        measurement, reached = _compare_with_threshold(results, arm, metric, threshold)
        return ClaimResult(measurement, combine_outcomes(reached), len(reached))

    return test_claim


def make_no_seed_test(arm: str, metric: str, threshold: float) -> ClaimTest:
    """Return a test that `metric` is below `threshold` on every seed. One exception refutes it."""

    def test_claim(results: Results) -> ClaimResult:
        measurement, reached = _compare_with_threshold(results, arm, metric, threshold)
        verdict = NOT_REPRODUCED if any(reached) else REPRODUCED
        return ClaimResult(measurement, verdict, len(reached))

    return test_claim


def _compare_with_threshold(
    results: Results, arm: str, metric: str, threshold: float
) -> tuple[str, list[bool]]:
    """Return the formatted measurement, and whether each seed reaches `threshold`."""
    reached = list(results.get_paired_values(metric, arm)[0] >= threshold)
    format_spec = METRICS[metric].format_spec
    mean = results.estimate_interquartile_mean(arm, metric).format(format_spec)
    return f"{mean}; {threshold:{format_spec}} or more on {sum(reached)} seeds", reached


def make_normalized_score_test(
    low_arm: str, arm: str, high_arm: str, metric: str, published: float
) -> ClaimTest:
    """Return a test that (arm - low_arm) / (high_arm - low_arm) is as large as `published`.

    The score is undefined unless `high_arm` is significantly higher than `low_arm`.
    """

    def compute_score(
        lows: np.ndarray, values: np.ndarray, highs: np.ndarray, axis: int
    ) -> np.ndarray:
        return np.mean(values - lows, axis) / np.mean(highs - lows, axis)

    def test_claim(results: Results) -> ClaimResult:
        samples = results.get_paired_values(metric, low_arm, arm, high_arm)
        denominator = results.estimate_difference(high_arm, low_arm, metric)
        if not denominator.low > 0:
            text = denominator.format(_get_signed_format(metric))
            inconclusive = _is_difference_inconclusive(results, high_arm, low_arm, metric)
            return ClaimResult(
                f"no range: {high_arm} minus {low_arm} is {text}",
                UNDECIDED if inconclusive else NOT_REPRODUCED,
                denominator.seed_count,
            )
        score = bootstrap(compute_score, *samples)
        verdict = _compare_effect_size(score, published)
        return ClaimResult(score.format(".0%"), verdict, score.seed_count)

    return test_claim


def condition_on_added_skill(arm: str, test: ClaimTest) -> ClaimTest:
    """Wrap `test` so that it runs only if most seeds of `arm` added a skill.

    On a seed that added no skill, all arms tie. Without a majority the verdict is `no test`.
    """

    def test_claim(results: Results) -> ClaimResult:
        has_skill = results.get_paired_values("skills_added", arm)[0] > 0
        if has_skill.mean() > 0.5:
            return test(results)
        measurement = f"{has_skill.sum()} of {len(has_skill)} seeds added a skill"
        return ClaimResult(measurement, "no test", len(has_skill))

    return test_claim
