import numpy as np
import pytest

from asa_garage.learners.value.dqn import DoubleDQN, compute_importance_weights
from asa_garage.learners.value.learner import ValueTransitions
from asa_garage.learners.value.replay import (
    REWARD_COLUMN,
    PrioritizedReplayBuffer,
    get_priority,
    sample_rows,
    set_priority,
)
from asa_garage.learners.value.settings import ValueSettings


def make_terminal_transitions(rewards, actions=None):
    count = len(rewards)
    inputs = np.zeros((count, 1), np.float32)
    action_indices = np.zeros(count, np.int64) if actions is None else np.array(actions)
    return ValueTransitions(
        inputs, action_indices, np.array(rewards, float), np.zeros(count), inputs
    )


def make_buffer(priorities, capacity=11):
    replay = PrioritizedReplayBuffer(capacity, 1)
    replay.add(make_terminal_transitions(range(len(priorities)), range(len(priorities))))
    for row, priority in enumerate(priorities):
        set_priority(replay.sum_tree, row, float(priority))
    return replay


def measure_frequencies(replay):
    sampled = np.concatenate([sample_rows(replay.sum_tree, 7, key) for key in range(4000)])
    return np.bincount(sampled, minlength=len(replay)) / len(sampled)


def test_rows_are_sampled_in_proportion_to_their_priorities():
    sampled = measure_frequencies(make_buffer([1, 2, 0, 3, 4]))
    np.testing.assert_allclose(sampled, [0.1, 0.2, 0, 0.3, 0.4], atol=0.005)
    assert sampled[2] == 0


@pytest.mark.parametrize(
    ("exponent", "expected"), [(0, [1, 1, 1]), (0.5, [1, 2, 3]), (1, [1, 4, 9])]
)
def test_dqn_replays_by_a_power_of_the_error(exponent, expected):
    # The values stay at zero, so each error is its reward.
    settings = ValueSettings(priority_exponent=exponent, learning_rate=1e-12, update_every=0.1)
    learner = DoubleDQN(1, 2, settings, np.random.default_rng(0))
    learner.learn(make_terminal_transitions([1, -4, 9]))
    np.testing.assert_allclose(
        measure_frequencies(learner.replay), np.divide(expected, sum(expected)), atol=0.005
    )


def test_a_new_row_replaces_the_oldest_and_gets_the_largest_priority():
    replay = make_buffer([1, 5, 2], capacity=3)
    replay.add(make_terminal_transitions([7]))
    assert replay.rows[:, REWARD_COLUMN].tolist() == [7, 1, 2]
    assert [get_priority(replay.sum_tree, row) for row in range(3)] == [5, 5, 2]


def test_importance_weights_are_inverse_to_the_priorities():
    sum_tree = make_buffer([1, 4, 16]).sum_tree
    np.testing.assert_allclose(
        compute_importance_weights(sum_tree, np.array([1, 2, 1]), 0.5), [1, 0.5, 1]
    )


def test_excluded_actions_are_never_sampled():
    replay = make_buffer([1, 1, 1, 1])
    replay.exclude_actions_from(2)
    np.testing.assert_allclose(measure_frequencies(replay), [0.5, 0.5, 0, 0], atol=0.005)


@pytest.mark.parametrize("capacity", [1, 8, 11])
def test_the_tree_is_rebuilt_bit_for_bit(capacity):
    replay = make_buffer(np.random.default_rng(0).random(min(capacity, 9)), capacity)
    restored = PrioritizedReplayBuffer(capacity, 1)
    restored.set_state(replay.get_state())
    np.testing.assert_array_equal(restored.sum_tree, replay.sum_tree)
