from itertools import product

import numpy as np
import pytest
from toys import Line

from asa_garage import Task
from asa_garage.algos.flat_value import FlatValueLearning
from asa_garage.api import train
from asa_garage.learners.value.advantage import AdvantageLearner, make_centers
from asa_garage.learners.value.dqn import DoubleDQN, apply_rmsprop, compute_loss_gradient
from asa_garage.learners.value.learner import ValueTransitions
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.numerics.network import make_glorot_network, unpack_network
from asa_garage.tasks.rooms import normalize_positions

RNG = np.random.default_rng

TINY_MAP = """
S..#G
.#.#.
.#...
"""
STEPS_TO_GOAL = np.array([[8, 7, 6, -1, 0], [9, -1, 5, -1, 1], [10, -1, 4, 3, 2]])
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def compute_reference_values(network, inputs):
    *hidden, kernel, bias = unpack_network(network.astype(float))
    for layer, offset in zip(hidden[::2], hidden[1::2], strict=True):
        inputs = inputs @ layer + offset
        inputs = np.where(inputs > 0, inputs, 0.01 * inputs)
    return inputs @ kernel + bias


def make_transition(start, action, reward, discount, end):
    inputs = np.array([[start], [end]], np.float32)
    outcome = np.array([action]), np.array([reward], float), np.array([discount], float)
    return ValueTransitions(inputs[:1], *outcome, inputs[1:])


@pytest.mark.parametrize(
    ("learner", "overrides"), [(DoubleDQN, {"update_every": 2}), (AdvantageLearner, {"width": 0.3})]
)
def test_flat_learners_reach_the_exact_optimal_policy(make_env, learner, overrides):
    env = make_env(TINY_MAP)
    settings = ValueSettings(discount=0.8, final_exploration=0.8, **overrides)
    method = FlatValueLearning(env, learner, settings, seed=1)
    method.run_iteration(0, 20_000)

    tiles = np.argwhere(STEPS_TO_GOAL > 0)
    values = method.learner.compute_values(2 * normalize_positions(env.grids[0], tiles) - 1)
    reached = tiles + np.array(MOVES)[values.argmax(axis=1)]
    distances = STEPS_TO_GOAL[tuple(tiles.T)]
    np.testing.assert_array_equal(
        np.pad(STEPS_TO_GOAL, 1, constant_values=-1)[*reached.T + 1], distances - 1
    )
    np.testing.assert_allclose(values.max(axis=1), 0.8 ** (distances - 1), atol=0.05)
    assert method.make_agent(greedy=True).evaluate(3, seed=0)["primitive_steps"] == 8


def test_the_gradient_is_that_of_the_double_dqn_loss():
    rng = RNG(0)
    network, target = make_glorot_network([2, 5, 4, 3], rng), make_glorot_network([2, 5, 4, 3], rng)
    inputs, next_inputs = rng.normal(size=(2, 16, 2))
    actions, rewards, discounts = rng.integers(3, size=16), rng.normal(size=16), rng.random(16)
    rows = np.column_stack([actions, rewards, discounts, inputs, next_inputs]).astype(np.float32)
    indices, weights = np.arange(16), rng.random(16)
    best_actions = compute_reference_values(network, next_inputs).argmax(axis=1)
    assert (best_actions != compute_reference_values(target, next_inputs).argmax(axis=1)).any()
    td_targets = (
        rewards + discounts * compute_reference_values(target, next_inputs)[indices, best_actions]
    )

    def compute_loss(perturbed):
        error = np.abs(compute_reference_values(perturbed, inputs)[indices, actions] - td_targets)
        return np.mean(weights * np.where(error < 1, error**2 / 2, error - 0.5))

    gradient, errors = compute_loss_gradient(network, target, rows, indices, weights)
    np.testing.assert_allclose(
        errors, compute_reference_values(network, inputs)[indices, actions] - td_targets, 1e-4
    )
    perturbations = 1e-6 * np.eye(len(network))[5:]
    expected = [
        (compute_loss(network + delta) - compute_loss(network - delta)) / 2e-6
        for delta in perturbations
    ]
    np.testing.assert_allclose(gradient, [0] * 5 + expected, atol=1e-5)


def test_rmsprop_divides_by_the_root_mean_square():
    weights, mean_squares = np.ones(2, np.float32), np.array([0, 4], np.float32)
    apply_rmsprop(weights, np.array([3, -2], np.float32), mean_squares, 0.01)
    np.testing.assert_allclose(mean_squares, [0.09, 4], rtol=1e-6)
    np.testing.assert_allclose(weights, [0.9, 1.01], rtol=1e-5)


def test_the_target_network_is_copied_on_schedule():
    learner = DoubleDQN(1, 2, ValueSettings(update_every=2, target_every=3), RNG(0))
    is_synchronized = []
    for _ in range(12):
        learner.learn(make_transition(0, 0, 1, 0, 0))
        is_synchronized.append(np.array_equal(learner.network, learner.target_network))
    assert learner.update_count == 6
    assert np.flatnonzero(is_synchronized).tolist() == [0, 5, 6, 11]


def test_advantage_updates_match_hand_computed_values():
    settings = ValueSettings(centres=2, width=0.1, step_size=0.5, advantage_scale=0.5)
    learner = AdvantageLearner(1, 2, settings, RNG(0))
    learner.learn(make_transition(1, 0, 1, 0, 1))  # Halfway to 0 + (1 - 0) / 0.5.
    learner.learn(make_transition(-1, 1, 0, 0.8, 1))  # Halfway to 0 + (0.8 - 0) / 0.5.
    learner.learn(make_transition(-1, 0, 0, 0.25, -1))  # Halfway to 0.8 + (0.2 - 0.8) / 0.5.
    np.testing.assert_allclose(
        learner.compute_values([[-1], [1]]), [[-0.2, 0.8], [1, 0]], atol=1e-6
    )


def test_radial_values_are_a_normalized_mixture_of_gaussians():
    learner = AdvantageLearner(2, 3, ValueSettings(centres=10, width=0.7), RNG(0))
    kernel = unpack_network(learner.network)[2]
    kernel[:] = RNG(1).normal(size=kernel.shape)
    points, centers = RNG(2).uniform(-1, 1, (20, 2)), np.array(list(product([-1, 0, 1], repeat=2)))
    features = np.exp(-((points[:, None] - centers) ** 2).sum(axis=2) / (2 * 0.7**2))
    expected = features / features.sum(axis=1, keepdims=True) @ kernel
    np.testing.assert_allclose(learner.compute_values(points), expected, atol=1e-3)


def test_the_center_count_is_bounded_for_many_inputs():
    assert make_centers(40, 100, RNG(0))[0].shape == (100, 40)


def test_exploration_decays_only_after_the_first_reward():
    settings = ValueSettings(final_exploration=0.2, exploration_steps=2)
    learner, rates = AdvantageLearner(1, 2, settings, RNG(0)), []
    for reward in (0, 0, 1, 0, 0):
        learner.learn(make_transition(0, 0, reward, 0, 0))
        rates.append(learner.exploration_rate)
    assert rates == pytest.approx([1, 1, 0.6, 0.2, 0.2])


def test_actions_are_epsilon_greedy_and_ties_are_broken_uniformly():
    learner, inputs = AdvantageLearner(1, 4, ValueSettings(), RNG(0)), np.zeros(1, np.float32)

    def measure_frequencies(exploration):
        actions = [learner.select_action(inputs, exploration, key) for key in range(8000)]
        return np.bincount(actions) / 8000

    np.testing.assert_allclose(measure_frequencies(0.0), [0.25] * 4, atol=0.02)
    learner.learn(make_transition(0, 2, 1, 0, 0))
    np.testing.assert_allclose(measure_frequencies(0.4), [0.1, 0.1, 0.7, 0.1], atol=0.02)


def test_success_is_evaluated_when_an_episode_is_truncated(tmp_path):
    task = Task(Line, max_steps=5, success=lambda observation, info: True)
    run = train(task, tmp_path, method="dqn", iterations=1, batch_size=10)
    assert run.progress["Evaluation/SuccessRate"].tolist() == [1]
    assert run.evaluate(3)["success_rate"] == 1
