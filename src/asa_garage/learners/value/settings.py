"""The settings of the action-value learners."""

from typing import Any

from pydantic import Field

from asa_garage.core.settings import Settings
from asa_garage.learners.settings import LayerSizes


class ValueSettings(Settings):
    """One learner's settings. A transition is a primitive step, or a top policy's decision."""

    discount: float = Field(0.98, gt=0, lt=1)
    """The discount per transition. ASA uses the objective's discount instead."""
    final_exploration: float = Field(0.1, ge=0, le=1)
    """The final probability of a random action. The probability is 1 until the first reward."""
    exploration_steps: int = Field(10_000, ge=1)
    """The transitions after the first reward over which that probability decays."""

    hidden_sizes: LayerSizes = (32, 32)
    """Double DQN: the hidden layer sizes."""
    learning_rate: float = Field(5e-4, gt=0, le=1)
    """Double DQN: RMSprop's learning rate."""
    minibatch: int = Field(32, ge=1, le=2**16)
    """Double DQN: the transitions replayed per update."""
    update_every: float = Field(1.0, ge=0.001)
    """Double DQN: the new transitions per update."""
    target_every: int = Field(25, ge=1)
    """Double DQN: the updates between copies to the target network."""
    capacity: int = Field(100_000, ge=1, le=10**7)
    """Double DQN: the replay buffer's capacity in transitions."""
    priority_exponent: float = Field(0.6, ge=0, le=1)
    """Double DQN: priority is the absolute TD error to this power. 0 is uniform replay."""
    importance_exponent: float = Field(0.4, ge=0, le=1)
    """Double DQN: the importance sampling exponent. 1 fully corrects the bias of priorities."""
    temperature: float = Field(0.02, gt=0)
    """Double DQN under ASA: the value difference that integration schemes treat as one logit."""

    centres: int = Field(100, ge=2, le=10**5)
    """Advantage learning: the maximum number of radial basis functions."""
    width: float = Field(0.5, gt=0)
    """Advantage learning: a basis function's standard deviation, relative to the center spacing."""
    step_size: float = Field(0.2, gt=0, le=1)
    """Advantage learning: the fraction of the error that one update removes."""
    advantage_scale: float = Field(0.25, gt=0, le=1)
    """Advantage learning: action gaps are divided by this. 1 is Q-learning."""


def override_default(name: str, default: Any) -> Any:
    """Return the field `name` of `ValueSettings` with a new `default` and the same constraints."""
    inherited = ValueSettings.model_fields[name]
    field = Field(default, description=inherited.description)
    field.metadata = inherited.metadata
    return field


class GreedyTestSettings(Settings):
    """A greedy test episode after each iteration. Its steps are counted, but not trained on."""

    max_steps: int = Field(0, ge=0)
    """The maximum primitive steps of a test episode; 0 disables tests."""
    pass_steps: int = Field(0, ge=0)
    """A test passes if it succeeds within this many primitive steps."""
    passes: int = Field(0, ge=0)
    """Training stops after this many consecutive passes; 0 for never."""
    step_cap: int = Field(0, ge=0)
    """Training stops after the iteration that reaches this many primitive steps; 0 for never."""
