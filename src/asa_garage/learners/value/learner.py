"""The base class of the action-value learners: a network and an exploration schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from asa_garage.learners.value.settings import ValueSettings
from asa_garage.numerics.action_values import compute_batch_action_values, select_epsilon_greedy
from asa_garage.numerics.network import get_scratch_size
from asa_garage.policies.actors import ValueActor


class ValueTransitions(NamedTuple):
    """The arguments of a TD update: N transitions in time order, with normalized observations."""

    inputs: np.ndarray  # (N, D), float32
    actions: np.ndarray  # (N,), int64
    rewards: np.ndarray  # (N,), float64
    discounts: np.ndarray  # (N,), float64; zero at a terminal transition
    next_inputs: np.ndarray  # (N, D), float32


class ValueLearner(ABC):
    """Learns action values from inputs normalized to about [-1, 1].

    Args:
        network: The packed initial weights, which are updated in place.
        settings: The hyperparameters.
    """

    #: True for a radial basis function network, and False for an MLP.
    radial: ClassVar[bool]

    def __init__(self, network: np.ndarray, settings: ValueSettings) -> None:
        self.network, self.settings = network, settings
        self._scratch = np.empty(get_scratch_size(network), np.float32)
        self._steps_since_first_reward = 0

    @abstractmethod
    def _update_network(self, transitions: ValueTransitions) -> None:
        """Update `network` in place from new transitions."""

    def learn(self, transitions: ValueTransitions) -> None:
        """Advance the exploration schedule, and update the network from `transitions`."""
        if self._steps_since_first_reward or transitions.rewards.any():
            self._steps_since_first_reward += len(transitions.rewards)
        self._update_network(transitions)

    @property
    def exploration_rate(self) -> float:
        """The current probability of a random action."""
        return compute_exploration_rate(self._steps_since_first_reward, self.settings)

    def select_action(self, inputs: np.ndarray, exploration_rate: float, key: int) -> int:
        """Return an epsilon-greedy action for `inputs` (D,), with randomness from `key`."""
        return int(
            select_epsilon_greedy(
                self.network, self.radial, inputs, exploration_rate, key, self._scratch
            )
        )

    def compute_values(self, inputs: np.ndarray) -> np.ndarray:
        """Return the action values, shape (N, actions), for `inputs` of shape (N, D)."""
        rows = np.ascontiguousarray(inputs, np.float32)
        return compute_batch_action_values(self.network, self.radial, rows, self._scratch)

    def make_actor(self, greedy: bool = False) -> ValueActor:
        """Return a frozen copy that acts at the current exploration rate, or greedily."""
        return ValueActor(self.network.copy(), self.radial, self.exploration_rate, greedy=greedy)

    def get_state(self) -> dict[str, Any]:
        """Return a copy of the learner's state, as arrays and JSON values."""
        return {
            "network": self.network.copy(),
            "steps_since_first_reward": self._steps_since_first_reward,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`."""
        self.network[:] = state["network"]
        self._steps_since_first_reward = state["steps_since_first_reward"]


#: Builds a learner from the input size, the action count, the settings and a random generator.
LearnerFactory = Callable[[int, int, ValueSettings, np.random.Generator], ValueLearner]


def compute_exploration_rate(steps_since_first_reward: int, settings: ValueSettings) -> float:
    """Return epsilon, which decays linearly from 1 to `settings.final_exploration`.

    The decay starts at the first reward, because the values are uninformative until then.
    """
    progress = min(1.0, steps_since_first_reward / settings.exploration_steps)
    return 1 - progress * (1 - settings.final_exploration)


def load_value_actor(
    state: dict[str, Any], settings: ValueSettings, radial: bool, greedy: bool
) -> ValueActor:
    """Return the actor of a stored learner, without building the learner.

    Args:
        state: The result of `ValueLearner.get_state`.
        settings: The learner's settings, which define its exploration schedule.
        radial: The learner's `radial` attribute.
        greedy: Whether to disable exploration.
    """
    exploration_rate = compute_exploration_rate(state["steps_since_first_reward"], settings)
    return ValueActor(state["network"], radial, exploration_rate, greedy=greedy)
