"""`Policy`: the one interface through which raw observations become actions."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asa_garage.envs.action_scale import ActionScale
from asa_garage.policies.actor_records import actor_from_record, actor_to_record, check_actor
from asa_garage.policies.actors import Actor
from asa_garage.policies.normalizer import Normalizer


@dataclass(frozen=True, eq=False)
class Policy:
    """A frozen policy: a normalizer, and an inference backend that holds any episode state.

    Attributes:
        actor: Maps normalized inputs to actions.
        normalizer: Maps raw observations to those inputs.
        action_scale: Maps a Gaussian actor's outputs to action rows. With None they are the rows.
    """

    actor: Actor
    normalizer: Normalizer
    action_scale: ActionScale | None = None

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        self.actor.begin(count)

    def restart(self, lanes: np.ndarray) -> None:
        """Start new episodes on `lanes`, while those on other lanes continue."""
        if restart := getattr(self.actor, "restart", None):
            restart(lanes)

    def act(
        self,
        lanes: np.ndarray,
        observations: np.ndarray,
        keys: np.ndarray,
        action_masks: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return a float32 action row for each lane.

        Args:
            lanes: The lanes that act, shape (N,).
            observations: Their raw, flat observations, shape (N, D).
            keys: A random key for each, shape (N,).
            action_masks: Their legal actions, shape (N, actions), for an actor that takes them.
        """
        options = {} if action_masks is None else {"action_masks": action_masks}
        outputs = self.actor.act(lanes, self.normalizer(observations), keys, **options)
        return self.action_scale.to_actions(outputs) if self.action_scale else outputs

    def copy(self) -> "Policy":
        """Return a policy with the same weights, whose `begin` makes its own episode state."""
        return replace(self, actor=copy.copy(self.actor))

    def make_greedy(self) -> "Policy":
        """Return a policy that takes its most probable actions, if the actor can."""
        actor: Any = self.actor
        return (
            replace(self, actor=replace(actor, greedy=True)) if hasattr(actor, "greedy") else self
        )

    def to_record(self) -> dict[str, Any] | None:
        """Return the policy as arrays and JSON values, or None if its actor is code."""
        actor = actor_to_record(self.actor)
        return actor and {
            "actor": actor,
            "normalizer": self.normalizer.get_state(),
            "action_scale": self.action_scale and self.action_scale.table,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], observation_size: int) -> "Policy":
        """Invert `to_record`.

        Raises:
            ValueError: If the record is corrupt, or is not for `observation_size` features.
        """
        normalizer = Normalizer.from_state(record["normalizer"], observation_size)
        action_scale = ActionScale.from_table(record.get("action_scale"))
        return cls(actor_from_record(record["actor"]), normalizer, action_scale)

    def check_sizes(self, observation_size: int, output_size: int, continuous: bool) -> None:
        """Check the policy against an environment, since compiled code checks no bounds.

        Args:
            observation_size: The number of raw features.
            output_size: The number of discrete actions, or of values in a continuous one.
            continuous: Whether actions are continuous.

        Raises:
            ValueError: If a size differs.
        """
        if (size := len(self.normalizer.shift)) != observation_size:
            raise ValueError(f"the policy takes {size} features, expected {observation_size}")
        if self.action_scale and not (continuous and self.action_scale.action_size == output_size):
            raise ValueError(
                f"the policy's action scale is not for {output_size} continuous values"
            )
        check_actor(self.actor, self.normalizer.output_size, output_size, continuous)
