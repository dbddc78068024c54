"""Advantage learning (Baird, 1999) on a radial basis function network with fixed centers."""

from typing import Any

import numpy as np

from asa_garage.learners.value.learner import ValueLearner, ValueTransitions
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.numerics.action_values import (
    compute_action_values,
    find_best_action,
    get_radial_output_layer,
)
from asa_garage.numerics.jit import jit
from asa_garage.numerics.network import pack_network


class AdvantageLearner(ValueLearner):
    """Online advantage learning: one update per transition, with no replay.

    Args:
        input_size: The size of a normalized observation.
        action_count: The number of discrete actions.
        settings: The hyperparameters.
        rng: Draws the centers if no lattice fits.
    """

    radial = True

    def __init__(
        self, input_size: int, action_count: int, settings: ValueSettings, rng: np.random.Generator
    ) -> None:
        centers, spacing = make_centers(input_size, settings.centres, rng)
        half_precisions = np.full(len(centers), 0.5 / (settings.width * spacing) ** 2)
        kernel, bias = np.zeros((len(centers), action_count)), np.zeros(action_count)
        super().__init__(pack_network([centers.T, half_precisions, kernel, bias]), settings)

    def _update_network(self, transitions: ValueTransitions) -> None:
        step_size, advantage_scale = self.settings.step_size, self.settings.advantage_scale
        _update_advantages(self.network, *transitions, step_size, advantage_scale, self._scratch)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"schema": "advantage"}


def make_centers(
    input_size: int, max_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return at most `max_count` centers in [-1, 1], shape (count, input_size), and their spacing.

    They form a lattice. If that would have under two points per axis, they are drawn from `rng`.
    """
    points_per_axis = int(max_count ** (1 / input_size) + 1e-9)
    if points_per_axis < 2:
        return rng.uniform(-1, 1, (max_count, input_size)), 1.0
    lattice = np.indices([points_per_axis] * input_size).reshape(input_size, -1).T
    return 2 * lattice / (points_per_axis - 1) - 1, 2 / (points_per_axis - 1)


@jit
def _update_advantages(
    network: np.ndarray,
    inputs: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_inputs: np.ndarray,
    step_size: float,
    advantage_scale: float,
    scratch: np.ndarray,
) -> None:
    """Move A(s, a) towards V(s) + (r + d V(s') - V(s)) / advantage_scale, where V = max_a A.

    Transitions are processed in reverse, so that a reward propagates to all earlier ones.
    """
    layer, features = get_radial_output_layer(network), scratch[: int(network[2])]
    for row in range(len(actions) - 1, -1, -1):
        next_values = compute_action_values(network, True, next_inputs[row], scratch)
        td_target = rewards[row] + discounts[row] * next_values[find_best_action(next_values, 0)]
        values = compute_action_values(network, True, inputs[row], scratch)
        state_value = values[find_best_action(values, 0)]
        error = state_value + (td_target - state_value) / advantage_scale - values[actions[row]]
        squared_norm = np.float32(0)
        for feature in features:
            squared_norm += feature * feature
        delta = step_size * error / squared_norm
        for index in range(len(features)):
            if features[index] > 0:
                layer[index * len(values) + actions[row]] += delta * features[index]
