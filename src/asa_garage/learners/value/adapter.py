"""The `Learner` adapter that lets ASA wrap double DQN."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.value.dqn import DoubleDQN
from asa_garage.learners.value.learner import ValueTransitions
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.numerics.fitting import compute_activations
from asa_garage.numerics.network import LEAKY_RELU, get_layer_sizes
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.actors import ValueActor

#: The ridge penalty on output layer changes in `fit_preferences`. It preserves the values of
#: states that are not in the batch.
_RIDGE_PENALTY = 1e-4
#: The minimum exploration rate in the first batch after actions are added. A new skill that is
#: sampled only where it is good has its value overestimated everywhere else.
MIN_EXPLORATION_AFTER_RESIZE = 0.5


class DQNLearner:
    """Double DQN as ASA's top learner. Batches must be normalized.

    ASA's integration schemes operate on logits, so this class exposes each action value divided by
    `settings.temperature`.

    Args:
        spec: A garage `EnvSpec` with one discrete action per skill.
        settings: The hyperparameters. Each batch's discounts replace `settings.discount`.
        seed: Seeds the initial weights and the replay.
    """

    def __init__(self, spec: Any, settings: ValueSettings | None = None, seed: int = 0) -> None:
        self.settings = settings or ValueSettings()
        sizes = int(spec.observation_space.flat_dim), int(spec.action_space.n)
        self.dqn = DoubleDQN(*sizes, self.settings, make_generator(seed, "values"))
        self._has_new_actions = False

    def actor(self, greedy: bool = False) -> ValueActor:
        """Return a frozen epsilon-greedy actor."""
        actor = self.dqn.make_actor(greedy)
        if self._has_new_actions and not greedy:
            return replace(actor, exploration=max(actor.exploration, MIN_EXPLORATION_AFTER_RESIZE))
        return actor

    def update(self, iteration: int, episodes: TransitionBatch) -> dict[str, float]:
        """Add `episodes` to the replay buffer, run the updates that are due, and return metrics."""
        discounts = episodes.discounts.copy()
        discounts[(np.cumsum(episodes.lengths) - 1)[episodes.terminated]] = 0
        self.dqn.learn(
            ValueTransitions(
                episodes.observations,
                episodes.skill_indices,
                episodes.discounted_rewards,
                discounts,
                episodes.next_observations,
            )
        )
        self._has_new_actions = False
        start_values = self.dqn.compute_values(episodes.observations[episodes.starts])
        return {
            "Value/Exploration": self.dqn.exploration_rate,
            "Value/AtStart": float(start_values.max(axis=1).mean()),
        }

    def resized(self, spec: Any) -> "DQNLearner":
        """Return a copy for the actions of `spec`.

        New actions have value zero. Transitions of removed actions are never replayed again.
        """
        old_layer, state = self._output_layer_view, self.get_state()
        action_count = int(spec.action_space.n)
        for key in ("network", "target_network", "mean_squared_gradients"):
            prefix, layer = np.split(state[key], [-old_layer.size])
            retained = layer.reshape(old_layer.shape)[:, :action_count]
            padded = np.pad(retained, [(0, 0), (0, action_count - retained.shape[1])])
            state[key] = np.concatenate([prefix, padded.ravel()])
        # The packed network's header is the layer count, then the layer sizes.
        size_index = len(get_layer_sizes(self.dqn.network))
        state["network"][size_index] = state["target_network"][size_index] = action_count
        learner = DQNLearner(spec, self.settings)
        learner.set_state(state | {"has_new_actions": action_count > old_layer.shape[1]})
        learner.dqn.replay.exclude_actions_from(action_count)
        return learner

    @property
    def _output_layer_view(self) -> np.ndarray:
        """A writable view of the output kernel, with the bias as its last row."""
        *_, hidden_size, action_count = get_layer_sizes(self.dqn.network)
        return self.dqn.network[-(hidden_size + 1) * action_count :].reshape(-1, action_count)

    def output_layer(self) -> np.ndarray:
        """Return the output kernel and bias in logit units, shape (hidden + 1, actions)."""
        return self._output_layer_view.astype(float) / self.settings.temperature

    def set_output_layer(self, layer: np.ndarray) -> None:
        """Assign `layer`, in the layout of `output_layer`, and synchronize the target network."""
        self._output_layer_view[:] = layer * self.settings.temperature
        self.dqn.target_network[:] = self.dqn.network

    def _compute_logits(self, batch: TransitionBatch) -> np.ndarray:
        return self.dqn.compute_values(batch.observations).astype(float) / self.settings.temperature

    def preferences(self, episodes: TransitionBatch) -> np.ndarray:
        """Return the softmax of the logits at each transition, shape (N, actions)."""
        return softmax(self._compute_logits(episodes), axis=1)

    def fit_preferences(self, episodes: TransitionBatch, targets: np.ndarray) -> None:
        """Fit the output layer to the probabilities `targets` (N, actions), by ridge regression.

        An action's value changes only if its odds against the first supported action change.
        """
        support = targets > 0
        deltas = np.log(np.where(support, targets, 1)) - self._compute_logits(episodes)
        # Probabilities determine logits only up to a constant, but values must keep their offset.
        offsets = deltas[np.arange(len(deltas)), support.argmax(axis=1)]
        deltas = np.where(support, deltas - offsets[:, None], 0)
        hidden = compute_activations(self.dqn.network, episodes.observations, LEAKY_RELU)[-2]
        features = np.column_stack([hidden, np.ones(len(hidden))])
        gram = features.T @ features + _RIDGE_PENALTY * len(hidden) * np.eye(features.shape[1])
        self.set_output_layer(self.output_layer() + np.linalg.solve(gram, features.T @ deltas))

    def get_state(self) -> dict[str, Any]:
        """Return copies of the networks, the optimizer state and the replay buffer."""
        return self.dqn.get_state() | {
            "schema": "top_dqn",
            "has_new_actions": self._has_new_actions,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`."""
        self.dqn.set_state(state)
        self._has_new_actions = state["has_new_actions"]

    def close(self) -> None:
        """Do nothing: this learner holds no session."""
