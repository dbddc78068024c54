"""Action heads: how a `NeuralPolicy` converts its network's outputs to an action."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from asa_garage.envs.action_bounds import get_action_bounds
from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.batch import BatchEnv


@dataclass(frozen=True, eq=False)
class CategoricalHead:
    """Logits of a tanh MLP over a finite set of actions.

    Attributes:
        action_set: The action row of each logit, shape (K, A), in a discrete or continuous space.
            With None, logit i selects discrete action i.
    """

    action_set: np.ndarray | None = None

    def get_output_size(self, env: BatchEnv) -> int | None:
        """Return the number of logits in `env`, or None if its action space does not fit."""
        space, action_set = env.action_space, self.action_set
        if action_set is None:
            return int(space.n) if isinstance(space, spaces.Discrete) else None
        if action_set.shape[1:] != (env.action_size,) or not len(action_set):
            return None
        if isinstance(space, spaces.Discrete) and not np.isin(action_set, np.arange(space.n)).all():
            return None
        return len(action_set)

    def to_record(self) -> dict[str, Any]:
        """Return the head's kind and fields."""
        return {"kind": "categorical", "action_set": self.action_set}


@dataclass(frozen=True)
class GaussianHead:
    """Means from a tanh MLP, which ends with state-independent log standard deviations.

    Attributes:
        rescale: If there is no `scale`, clip each sample to [-1, 1], and map that interval to the
            bounds of the environment's actions. With neither, a sample is an action row.
        scale: Maps each sample to an action row. Every trainer sets it.
    """

    rescale: bool = False
    scale: ActionScale | None = None

    def get_output_size(self, env: BatchEnv) -> int | None:
        """Return the number of means in `env`, or None if its action space is not a `Box`."""
        if self.scale and self.scale.action_size != env.action_size:
            return None
        return env.action_size if isinstance(env.action_space, spaces.Box) else None

    def get_scale(self, space: spaces.Space[Any]) -> ActionScale | None:
        """Return the mapping from samples to action rows of `space`, or None for the identity."""
        if self.rescale and not self.scale:
            return ActionScale.from_bounds(*get_action_bounds(space))
        return self.scale

    def to_record(self) -> dict[str, Any]:
        """Return the head's kind and fields."""
        return {
            "kind": "gaussian",
            "rescale": self.rescale,
            "scale": self.scale and self.scale.table,
        }


@dataclass(frozen=True)
class ActionValueHead:
    """Epsilon-greedy selection on the values of discrete actions (see `numerics.action_values`).

    Attributes:
        radial: True for a radial-basis network, and False for a leaky-ReLU MLP.
        exploration: The probability of a random action.
    """

    radial: bool = False
    exploration: float = 0.0

    def get_output_size(self, env: BatchEnv) -> int | None:
        """Return the number of actions in `env`, or None if they are not discrete."""
        space = env.action_space
        return int(space.n) if isinstance(space, spaces.Discrete) else None

    def to_record(self) -> dict[str, Any]:
        """Return the head's kind and fields."""
        return {"kind": "action_values", "radial": self.radial, "exploration": self.exploration}


Head: TypeAlias = CategoricalHead | GaussianHead | ActionValueHead


def make_head(
    action_set: np.ndarray | None, scale: ActionScale | None = None
) -> CategoricalHead | GaussianHead:
    """Return a categorical head over `action_set` (K, A), or for None a Gaussian with `scale`."""
    return GaussianHead(scale=scale) if action_set is None else CategoricalHead(action_set)


def head_from_record(record: dict[str, Any]) -> Head:
    """Rebuild a head from the result of its `to_record`.

    Raises:
        ValueError: If the record's kind is unknown.
    """
    match record["kind"]:
        case "categorical":
            return CategoricalHead(record["action_set"])
        case "gaussian":
            return GaussianHead(record["rescale"], ActionScale.from_table(record.get("scale")))
        case "action_values":
            return ActionValueHead(record["radial"], record["exploration"])
    raise ValueError(f"unknown head kind {record['kind']!r}")
