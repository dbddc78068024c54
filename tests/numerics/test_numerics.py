import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from asa_garage.numerics import fitting, network, streams
from asa_garage.numerics.returns import compute_episode_returns, compute_lambda_returns
from asa_garage.numerics.rows import find_unique_rows


def compute_reference_outputs(packed, inputs):
    weights = network.unpack_network(packed)
    for index in range(0, len(weights), 2):
        inputs = inputs @ weights[index].astype(float) + weights[index + 1]
        inputs = np.tanh(inputs) if index + 2 < len(weights) else inputs
    return inputs


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(0, 99))
def test_both_forward_passes_match_numpy(layer_sizes, seed):
    rng = np.random.default_rng(seed)
    packed = network.make_glorot_network(layer_sizes, rng)
    inputs = rng.normal(0, 3, (3, layer_sizes[0])).astype(np.float32)
    scratch = np.empty(network.get_scratch_size(packed), np.float32)
    expected = compute_reference_outputs(packed, inputs)
    assert network.forward(packed, inputs[0], scratch) == pytest.approx(expected[0], abs=1e-4)
    assert fitting.predict(packed, inputs) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("loss", [fitting.SQUARED_ERROR, fitting.CROSS_ENTROPY])
def test_gradient_matches_finite_differences(loss):
    rng = np.random.default_rng(0)
    packed = network.make_glorot_network([3, 4, 2], rng)
    inputs = rng.normal(size=(5, 3)).astype(np.float32)
    targets = rng.dirichlet([1, 1], 5).astype(np.float32)

    def compute_loss(weights):
        outputs = compute_reference_outputs(weights, inputs)
        if loss == fitting.SQUARED_ERROR:
            return np.square(outputs - targets).sum() / 2 / 5
        return -(targets * scipy.special.log_softmax(outputs, axis=1)).sum() / 5

    deltas = 1e-5 * np.eye(len(packed))[4:]
    expected = [
        (compute_loss(packed + delta) - compute_loss(packed - delta)) / 2e-5 for delta in deltas
    ]
    gradient = fitting.compute_gradient(packed, inputs, targets, loss)
    assert gradient[4:] == pytest.approx(expected, abs=1e-4)


def test_samples_follow_their_distributions():
    probabilities = np.array([0.1, 0.6, 0.3])
    logits = np.log(probabilities).astype(np.float32)
    samples = [network.sample_category(logits.copy(), key, False) for key in range(20_000)]
    assert np.bincount(samples) / 20_000 == pytest.approx(probabilities, abs=0.01)
    assert network.sample_category(logits.copy(), 0, True) == 1
    normals = [streams.sample_normal(key, 1) for key in range(5000)]
    assert scipy.stats.kstest(normals, "norm").pvalue > 0.01


def test_lambda_returns_match_precomputed_values():
    rewards, discounts = np.array([1.0, 2.0, 3.0]), np.array([0.5, 0.25, 0.5])
    values, last_values, lengths = np.array([9.0, 4.0, 9.0]), np.array([8.0, 0.0]), np.array([2, 1])
    expected_by_lambda = {1.0: [1 + 0.5 * 4, 2 + 0.25 * 8, 3], 0.0: [1 + 0.5 * 4, 4, 3]}
    for gae_lambda, expected in expected_by_lambda.items():
        actual = compute_lambda_returns(
            rewards, discounts, values, last_values, lengths, gae_lambda
        )
        assert actual == pytest.approx(expected)
    values[1] = 10
    actual = compute_lambda_returns(rewards, discounts, values, last_values, lengths, 0.5)
    assert actual[0] == pytest.approx(1 + 0.5 * (0.5 * 10 + 0.5 * 4))
    assert compute_episode_returns(rewards, discounts, lengths) == pytest.approx([2, 3])


@given(
    arrays(np.float32, st.tuples(st.integers(1, 60), st.integers(1, 4)), elements=st.integers(0, 2))
)
def test_unique_rows_match_numpy(rows):
    first, inverse = find_unique_rows(rows)
    assert np.array_equal(rows[first][inverse], rows)
    assert len(first) == len(np.unique(rows, axis=0))
