import pickle

import numpy as np
import pytest
from acquisition.effects.workshop import CHOP, CRAFT, TOOL, WOOD
from scipy import special

from asa_garage.acquisition.effects.allocation import BranchAllocator
from asa_garage.acquisition.effects.relabeling import compute_proximity, label_goals
from asa_garage.data.replay_buffer import ReplayBuffer
from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.effect_values import (
    EffectValueLearner,
    GoalMinibatch,
    make_initial_weights,
)
from asa_garage.policies.effect_network import EffectNetwork, EffectWeights
from asa_garage.policies.effects import Effect
from asa_garage.policies.sparse_encoder import SparseEncoder

EFFECTS = [Effect(WOOD, 1, False, (CHOP,)), Effect(TOOL, 1, False, (CRAFT,))]


def make_trajectory():
    """Move, chop, move, and craft with reward."""
    observations = np.float32([[1, 0, 0], [0, 0, 0], [0, 1, 0], [4, 1, 0], [4, 0, 1]])
    rewards, ones, false = np.array([0.0, 0, 0, 1]), np.ones(4), np.zeros(1, bool)
    actions = np.float32([[0], [CHOP], [1], [CRAFT]])
    columns = observations[:4], actions, rewards, ones, rewards, ones
    return TransitionBatch(*columns, np.array([4]), observations[4:], false, false)


@pytest.mark.parametrize(("capacity", "max_values"), [(7, 100), (100, 11)])
def test_the_buffer_evicts_its_oldest_rows_at_either_bound(capacity, max_values):
    buffer = ReplayBuffer(3, 4, capacity, max_values)
    for _ in range(2):
        buffer.add(make_trajectory())
    assert buffer.has_successor.tolist()[-7:] == [True, False, True, True, True, True, False]
    assert len(buffer) <= capacity and buffer.observations.nnz <= max_values
    changes = buffer.compute_changes(np.array([WOOD])).toarray()[-7:, 0]
    assert changes.tolist() == [-1, 0, 0, 1, 0, -1, 0]


def test_goals_are_labeled_as_worked_by_hand():
    buffer = ReplayBuffer(3, 4, 100, 100)
    buffer.add(make_trajectory())
    achieved, continuations = label_goals(buffer, EFFECTS, discount=0.5)
    assert np.argwhere(achieved).tolist() == [[1, 1], [3, 0], [3, 2]]
    # Spending wood fails the wood skill. Chopping costs the tool skill a second discount.
    assert continuations.T.tolist() == [
        [0.5, 0.5, 0.5, 0, 0],
        [0.5, 0, 0.5, 0, 0],
        [0.5, 0.25, 0.5, 0, 0],
    ]
    proximity = compute_proximity(achieved, continuations)
    assert proximity[:, 1] == pytest.approx([0.8, 1, 0, 0, 0])


def test_the_encoder_gives_logarithmic_counts_and_one_hot_categories():
    observations = np.float32([[0, 2], [0, 2], [0.1, 5]])
    encoder = SparseEncoder.from_observations(observations, np.array([False, True]))
    indices, values = encoder(np.float32([[0, 2], [0.3, 7]]))
    assert indices.tolist() == [[1, 0], [1, 1 + 7]]
    assert values == pytest.approx([2, 1])


def evaluate_densely(weights, inputs):
    hidden = inputs
    for kernel, bias in (weights[0:2], weights[2:4]):
        hidden = hidden @ kernel + bias
        deviations = np.sqrt(hidden.var(axis=1, keepdims=True) + 1e-5)
        hidden = np.maximum((hidden - hidden.mean(axis=1, keepdims=True)) / deviations, 0)
    heads = np.einsum("nh,koh->nko", hidden, weights.head_kernel) + weights.head_bias
    values, advantage_outputs, imitation_outputs = np.split(heads, [1, 4], axis=2)
    advantages = advantage_outputs @ weights.advantage_embedding
    q = special.expit(values + advantages - advantages.mean(axis=2, keepdims=True))
    return q, imitation_outputs @ weights.imitation_embedding


def test_inference_and_both_losses_equal_a_dense_computation():
    rng, rows = np.random.default_rng(0), np.arange(6)
    shapes = [array.shape for array in make_initial_weights(4, 8, 2, 3, rng)]
    weights = EffectWeights(*(rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes))
    encoder = SparseEncoder(np.zeros(4, np.float32), np.ones(4, np.float32), np.zeros(4, bool))
    observations = rng.integers(3, size=(2, 6, 4)).astype(np.float32)
    (q, imitation), (next_q, _) = (evaluate_densely(weights, np.log2(1 + x)) for x in observations)
    masks, actions = np.tile([True, True, False], (6, 1)), rng.integers(2, size=6)

    values, logits = EffectNetwork(encoder, weights)(observations[0], masks)
    assert values == pytest.approx(q[..., :2].max(axis=2), rel=1e-4)
    assert logits[..., :2] == pytest.approx((imitation + 20 * np.log(q))[..., :2], abs=1e-3)
    assert np.isneginf(logits[..., 2]).all()

    achieved, proximity = rng.random((6, 2)) < 0.3, rng.random((6, 2))
    labels = actions, masks, masks, achieved, 0.9 * ~achieved, proximity
    batch = GoalMinibatch(*encoder(observations[0]), *encoder(observations[1]), *labels)
    targets, taken = np.where(achieved, 1, 0.9 * next_q[..., :2].max(axis=2)), q[rows, :, actions]
    value_loss = -(targets * np.log(taken) + (1 - targets) * np.log(1 - taken)).sum() / 6
    log_likelihoods = special.log_softmax(imitation[..., :2], axis=2)[rows, :, actions]
    learner = EffectValueLearner(weights, learning_rate=0.01)
    first_losses = learner.update(batch)
    assert first_losses == pytest.approx(
        (value_loss, -(proximity * log_likelihoods).sum() / 6), 1e-4
    )

    copy = pickle.loads(pickle.dumps(learner))
    losses = [[each.update(batch) for _ in range(20)] for each in (learner, copy)]
    assert losses[0] == losses[1] and np.all(np.less(losses[0][-1], first_losses))
    assert not np.array_equal(learner.get_weights(2).input_kernel, weights.input_kernel)


@pytest.mark.parametrize(("difference", "expected_count"), [(1, 80), (0, 80), (-1, 20)])
def test_the_leading_branch_gets_most_iterations(difference, expected_count):
    allocator, returns = BranchAllocator(), np.random.default_rng(0).normal(0, 0.5, 32)
    allocator.record_returns(returns + difference, has_effect_skills=True)
    allocator.record_returns(returns, has_effect_skills=False)
    assert allocator.compare() == difference
    assert sum(allocator.select_effect_branch() for _ in range(100)) == expected_count
