"""Train the top policy that selects among primitive actions and effect skills."""

from dataclasses import replace
from typing import Any

import akro
import numpy as np
from garage import EnvSpec

from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.effect_agent import merge_into_decisions
from asa_garage.learners.factory import make_learner
from asa_garage.learners.settings import STANDARD_TRPO_SETTINGS, TRPOSettings
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.effect_hierarchy import (
    DECISION_COLUMN,
    INPUTS_PER_SLOT,
    TOP_INPUT_COLUMN,
    EffectHierarchyActor,
)

_HIDDEN_SIZES = (64, 64)
#: The prior already makes a usable policy, and a batch has few decisions, so TRPO takes larger
#: steps than usual and relies more on its critic.
_TRPO_SETTINGS = STANDARD_TRPO_SETTINGS | {
    "max_kl_step": 0.02,
    "gae_lambda": 0.95,
    "entropy": 0.01,
    "damping": 0.03,
    "fisher_share": 0.5,
    "critic_sizes": _HIDDEN_SIZES,
    "critic_steps": 40,
}


class EffectTopLearner:
    """TRPO on the decisions of an `EffectHierarchyActor`, with a bonus for first occurrences.

    The network has a slot for every skill that there may be, so a new skill needs no resizing, and
    the prior makes the top policy use it at once.

    Args:
        action_count: The number of primitive actions.
        slot_count: The maximum number of skills.
        max_steps: The episode limit in primitive steps.
        seed: Keys the initial weights and the critic's minibatches.
    """

    def __init__(self, action_count: int, slot_count: int, max_steps: int, seed: int) -> None:
        input_space = akro.Box(-np.inf, np.inf, (INPUTS_PER_SLOT * slot_count,))
        spec = EnvSpec(input_space, akro.Discrete(action_count + slot_count + 1), max_steps)
        settings = TRPOSettings.model_validate(_TRPO_SETTINGS)
        self._learner = make_learner("trpo", spec, _HIDDEN_SIZES, settings, seed)

    def get_network(self) -> np.ndarray:
        """Return the top policy's packed weights."""
        actor = self._learner.actor()
        assert isinstance(actor, NetworkActor)
        return actor.network

    def update(
        self,
        iteration: int,
        batch: TransitionBatch,
        actor: EffectHierarchyActor,
        step_discount: float,
        bonus: float,
    ) -> dict[str, float]:
        """Take one TRPO step, and return its metrics.

        Args:
            iteration: Keys the critic's minibatches.
            batch: The primitive steps that `actor` took in training.
            actor: The policy that sampled them.
            step_discount: The objective's discount for each primitive step.
            bonus: The extra reward for each effect's first occurrence in an episode.
        """
        rewards = batch.rewards + bonus * count_first_occurrences(batch, actor)
        decisions = merge_into_decisions(replace(batch, discounted_rewards=rewards), step_discount)
        prior_column = TOP_INPUT_COLUMN + actor.input_size
        inputs = batch.actions[:, TOP_INPUT_COLUMN:prior_column]
        is_decision = batch.actions[:, DECISION_COLUMN] > 0
        top_batch = replace(
            decisions,
            observations=inputs[is_decision],
            # The actor never sees a last observation, so the one before it gives the final value.
            last_observations=inputs[np.cumsum(batch.lengths) - 1],
            action_masks=batch.actions[is_decision, prior_column:],
        )
        return self._learner.update(iteration, top_batch)

    def get_state(self) -> dict[str, Any]:
        """Return TRPO's state."""
        return self._learner.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` returned."""
        self._learner.set_state(state)

    def close(self) -> None:
        """Release the session."""
        self._learner.close()


def count_first_occurrences(batch: TransitionBatch, actor: EffectHierarchyActor) -> np.ndarray:
    """Return how many effects occur at each step for the first time in its episode, shape (N,)."""
    features = batch.normalize(lambda observations: observations[:, actor.detector.features])
    changes = features.next_observations - features.observations
    occurs = actor.detector.detect(changes, batch.skill_indices)
    earlier_counts = occurs.cumsum(axis=0) - occurs
    is_first = earlier_counts == np.repeat(earlier_counts[batch.starts], batch.lengths, axis=0)
    return np.asarray((occurs & is_first).sum(axis=1))
