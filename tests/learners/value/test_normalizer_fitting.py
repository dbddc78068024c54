import numpy as np
import pytest
from gymnasium import spaces

from asa_garage.learners.value.normalizer_fitting import (
    NormalizerFitter,
    fit_declared_bounds,
    load_normalizer,
)

BOUNDED = spaces.Box(0, 100, (2,))
UNBOUNDED = spaces.Box(-np.inf, np.inf, (2,))


def get_parameters(normalizer):
    return normalizer.shift.tolist(), normalizer.scale.tolist()


def fit_observations(space, observations, has_reward=False):
    fitter = NormalizerFitter(space)
    fitter.record_observations(np.array(observations), has_reward)
    return fitter, fitter.refit(fit_declared_bounds(space))


def test_declared_bounds_apply_only_to_bounded_features():
    space = spaces.Box(np.float32([2, -np.inf, -1e6]), np.float32([10, 0, 1e6]))
    assert get_parameters(fit_declared_bounds(space)) == ([6, 0, 0], [4, 1, 1])


def test_refit_returns_the_same_normalizer_while_the_bounds_hold():
    fitter, normalizer = NormalizerFitter(BOUNDED), fit_declared_bounds(BOUNDED)
    assert fitter.refit(normalizer) is normalizer
    fitter.record_observations(np.array([[0, 50], [25, 100]]))
    assert fitter.refit(normalizer) is normalizer
    assert fitter.activate_features(normalizer) is normalizer


def test_a_feature_that_covers_under_a_quarter_of_its_bounds_gets_its_observed_range():
    _, normalizer = fit_observations(BOUNDED, [[0, 10], [25, 34]])
    assert get_parameters(normalizer) == ([50, 22], [50, 12])


@pytest.mark.parametrize(
    ("has_reward", "expected"), [(False, ([5, 2], [5, 2])), (True, ([2, 2], [2, 2]))]
)
def test_an_out_of_range_input_causes_a_refit_only_before_the_first_reward(has_reward, expected):
    fitter, normalizer = fit_observations(UNBOUNDED, [[0, 0], [4, 4]], has_reward)
    assert fitter.is_final(normalizer) == has_reward
    fitter.record_observations(np.array([[10, 4]]))
    assert get_parameters(fitter.refit(normalizer)) == expected


def test_a_constant_feature_has_zero_input_until_its_unit_is_known():
    fitter, initial = NormalizerFitter(UNBOUNDED), fit_declared_bounds(UNBOUNDED)
    fitter.record_observations(np.array([[0, 5], [4, 5]]), has_reward=True)
    refitted = fitter.refit(initial)
    assert refitted is not initial and not fitter.is_final(refitted)
    observations = np.array([[4, 1005]], np.float32)
    np.testing.assert_allclose(refitted(observations), [[1, 0]], atol=1e-9)
    fitter.record_observations(observations)
    activated = fitter.activate_features(refitted)
    assert activated is not refitted and fitter.refit(activated) is activated
    np.testing.assert_allclose(activated(observations), [[1, 1]])
    assert fitter.is_final(activated)


def test_the_statistics_are_restored():
    fitter, _ = fit_observations(BOUNDED, [[0, 10], [25, 34]], has_reward=True)
    fitter.min_coverage[1] = 0.5
    restored = NormalizerFitter(BOUNDED)
    restored.set_state(fitter.get_state())
    np.testing.assert_equal(restored.get_state(), fitter.get_state())


def test_a_state_of_none_keeps_the_declared_bounds():
    fitter, normalizer = NormalizerFitter(BOUNDED), load_normalizer(None, BOUNDED)
    fitter.set_state(None)
    fitter.record_observations(np.array([[0, 0], [1, 1]]))
    assert get_parameters(fitter.refit(normalizer)) == ([50, 50], [50, 50])
    assert fitter.is_final(normalizer)
