"""The protocols through which ASA uses the algorithm that trains a policy.

A learner receives normalized observations, and its actor acts on them.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.policies.actors import Actor


@runtime_checkable
class Learner(Protocol):
    """The members that every learner has. The other protocols here are optional capabilities."""

    def actor(self, greedy: bool = False) -> Actor:
        """Return the current policy's inference backend. If `greedy`, it takes the mode."""

    def update(self, iteration: int, batch: TransitionBatch, /) -> dict[str, float]:
        """Learn from the batch of `iteration`. Return metrics, with the same keys on every call."""

    def resized(self, spec: Any) -> "Learner":
        """Return a copy for a garage `EnvSpec` with more or fewer actions. New outputs are zero."""

    def get_state(self) -> dict[str, Any]:
        """Return a copy of all learned state, as arrays and JSON values."""

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` returned."""

    def close(self) -> None:
        """Release any resources, such as a TensorFlow session."""


@runtime_checkable
class HasOutputLayer(Protocol):
    """Required by the thesis's integration schemes and by forced exploration."""

    def output_layer(self) -> np.ndarray:
        """Return the last layer, shape (inputs + 1, actions). Its last row holds the biases."""

    def set_output_layer(self, layer: np.ndarray) -> None:
        """Replace the last layer by an array laid out as `output_layer` returns it."""


@runtime_checkable
class HasPreferences(Protocol):
    """Used by rehearsal and by the `start-states` scheme."""

    def preferences(self, batch: TransitionBatch, /) -> np.ndarray:
        """Return a distribution over actions at each step of `batch`, shape (N, actions)."""

    def fit_preferences(self, batch: TransitionBatch, targets: np.ndarray, /) -> None:
        """Fit the preferences at each step of `batch` to `targets`, shape (N, actions)."""


@runtime_checkable
class CanStopExploring(Protocol):
    """Used after supervised fitting of the policy, which an exploration bonus would undo."""

    def stop_exploring(self) -> None:
        """End the exploration bonus."""


@runtime_checkable
class HasNetwork(Protocol):
    """Required by adaptive scaling, and used to load a policy that was cloned from solutions."""

    @property
    def is_mlp(self) -> bool:
        """Whether its actor is a `NetworkActor`. If not, the other members are never used."""

    def set_network(self, network: np.ndarray) -> None:
        """Replace the policy's weights by a packed network with the same layer sizes."""

    def rescale_inputs(self, factors: np.ndarray) -> None:
        """Multiply each input's first-layer weights by its entry in `factors`, shape (inputs,)."""


@runtime_checkable
class HasGaragePolicy(Protocol):
    """A learner whose policy is a garage policy, which the sampler also holds."""

    def connect(self, sampler: Any) -> None:
        """Give the policy to `sampler`. It is called after resizing and after unpickling."""
