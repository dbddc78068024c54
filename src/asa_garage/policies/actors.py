"""Inference backends: they map normalized inputs to actions, with randomness from keys alone."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from asa_garage.numerics.action_values import select_epsilon_greedy_batch
from asa_garage.numerics.jit import jit
from asa_garage.numerics.network import (
    add_gaussian_noise,
    forward,
    get_scratch_size,
    sample_category,
)
from asa_garage.policies.frames import CoarseView
from asa_garage.policies.garage_policies import get_initial_state, query_policy


class Actor(Protocol):
    """Selects actions for a batch of lanes.

    One with state also has `restart(lanes)`, for episodes that start while others continue.
    """

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""

    def act(self, lanes: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return a float32 action row for each of N `lanes`, given its inputs and a random key."""


@dataclass(frozen=True, eq=False)
class NetworkActor:
    """A frozen MLP that gives logits over discrete actions, or the mean of `gaussian` ones."""

    network: np.ndarray
    gaussian: bool = False
    greedy: bool = False

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        pass

    def act(self, lanes: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return one action row for each of `lanes`, given its observation and random key."""
        scratch = np.empty(get_scratch_size(self.network), np.float32)
        return _sample_actions(
            self.network, observations, keys, self.gaussian, self.greedy, scratch
        )


@jit
def _sample_actions(
    network: np.ndarray,
    observations: np.ndarray,
    keys: np.ndarray,
    gaussian: bool,
    greedy: bool,
    scratch: np.ndarray,
) -> np.ndarray:
    action_size = int(network[int(network[0]) + 1]) if gaussian else 1
    actions = np.empty((len(keys), action_size), np.float32)
    for row in range(len(keys)):
        outputs = forward(network, observations[row], scratch)
        if gaussian:
            add_gaussian_noise(outputs, network, keys[row], greedy)
            for column in range(action_size):
                actions[row, column] = outputs[column]
        else:
            actions[row, 0] = sample_category(outputs, keys[row], greedy)
    return actions


@dataclass(frozen=True, eq=False)
class ValueActor:
    """Acts epsilon-greedily on frozen action values, with `exploration` as epsilon."""

    network: np.ndarray
    radial: bool
    exploration: float
    view: CoarseView | None = None
    greedy: bool = False

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        pass

    def act(self, lanes: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return one action row for each of `lanes`, given its observation and random key."""
        scratch = np.empty(get_scratch_size(self.network), np.float32)
        inputs = self.view(observations) if self.view else np.ascontiguousarray(observations)
        epsilon = 0.0 if self.greedy else self.exploration
        return select_epsilon_greedy_batch(
            self.network, self.radial, inputs, epsilon, keys, scratch
        )


@dataclass(eq=False)
class GarageActor:
    """Any categorical garage policy. TensorFlow gives probabilities, and the keys sample them."""

    policy: Any
    session: Any
    greedy: bool = False

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        self._initial_state = get_initial_state(self.policy, self.session, count)
        self._state = {name: rows.copy() for name, rows in self._initial_state.items()}

    def restart(self, lanes: np.ndarray) -> None:
        """Reset the recurrent state of `lanes`."""
        for name, rows in self._state.items():
            rows[lanes] = self._initial_state[name][lanes]

    def act(self, lanes: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return one action row for each of `lanes`, given its observation and random key."""
        state = {name: rows[lanes] for name, rows in self._state.items()}
        actions, state = query_policy(
            self.policy, self.session, self.greedy, observations, state, keys
        )
        for name, rows in state.items():
            self._state[name][lanes] = rows
        return actions.astype(np.float32)[:, None]
