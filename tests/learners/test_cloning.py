import numpy as np
import pytest
from scipy.special import softmax

from asa_garage.learners.cloning import BehaviorCloner, LinearDecay, make_smoothed_targets
from asa_garage.numerics.fitting import predict
from asa_garage.numerics.network import is_well_formed, pack_network, unpack_network


def test_smoothed_targets_match_hand_computed_values():
    labels = np.array([0, 2])
    np.testing.assert_allclose(
        make_smoothed_targets(labels, 3, 0.3), [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]
    )
    np.testing.assert_allclose(
        make_smoothed_targets(labels, 3, 0.2, smoothed_class_count=2),
        [[0.9, 0.1, 0], [0.1, 0.1, 0.8]],
    )


@pytest.mark.parametrize(("example_count", "step_count"), [(10, 500), (3200, 1000), (10**5, 4000)])
def test_default_schedule_is_twenty_epochs_within_limits(example_count, step_count):
    cloner = BehaviorCloner.from_layer_sizes([1, 2], np.random.default_rng(0), is_categorical=True)
    minibatches = cloner.sample_minibatches(example_count)
    assert minibatches.shape == (step_count, 64)
    assert minibatches.min() >= 0 and minibatches.max() < example_count


def test_learning_rate_decays_linearly():
    # Under a nearly constant gradient, each Adam step moves the bias by the learning rate.
    network = pack_network([np.zeros((1, 1)), np.zeros(1)])
    cloner = BehaviorCloner(network, np.random.default_rng(0), False, LinearDecay(0.1, 0.2))
    cloner.fit(np.zeros((1, 1)), np.full((1, 1), 1e4), cloner.sample_minibatches(1, step_count=3))
    assert unpack_network(cloner.network)[1] == pytest.approx([0.1 + 0.06 + 0.02], rel=1e-3)


def test_categorical_clone_converges_to_its_targets():
    inputs, targets = np.eye(3, dtype=np.float32), make_smoothed_targets(np.arange(3), 3, 0.3)
    cloner = BehaviorCloner.from_layer_sizes([3, 16, 3], np.random.default_rng(0), True)
    cloner.fit(inputs, targets, cloner.sample_minibatches(3))
    network = cloner.export_network()
    assert is_well_formed(network, gaussian=False)
    np.testing.assert_allclose(softmax(predict(network, inputs), axis=1), targets, atol=0.01)


def test_gaussian_clone_converges_and_exports_its_standard_deviations():
    inputs, targets = np.eye(2, dtype=np.float32), np.array([[0.5, -1], [0, 1]])
    cloner = BehaviorCloner.from_layer_sizes([2, 16, 2], np.random.default_rng(0), False)
    cloner.fit(inputs, targets, cloner.sample_minibatches(2))
    network = cloner.export_network(std=0.5)
    assert is_well_formed(network, gaussian=True)
    np.testing.assert_allclose(predict(network, inputs), targets, atol=0.01)
    np.testing.assert_allclose(np.exp(network[-2:]), 0.5, rtol=1e-6)
