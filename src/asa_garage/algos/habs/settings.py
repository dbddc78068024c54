"""The settings of HABS."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from asa_garage.core.settings import Settings
from asa_garage.learners.value.settings import ValueSettings, override_default


class TopPolicySettings(ValueSettings):
    """`ValueSettings` with defaults for the top policy, whose transitions are decisions."""

    discount: float = override_default("discount", 0.85)
    exploration_steps: int = override_default("exploration_steps", 200)
    learning_rate: float = override_default("learning_rate", 0.001)
    update_every: float = override_default("update_every", 0.5)
    target_every: int = override_default("target_every", 20)
    capacity: int = override_default("capacity", 5000)
    centres: int = override_default("centres", 256)
    advantage_scale: float = override_default("advantage_scale", 0.5)


class SubpolicySettings(ValueSettings):
    """`ValueSettings` with defaults for a subpolicy, whose transitions are primitive steps."""

    discount: float = override_default("discount", 0.9)
    final_exploration: float = override_default("final_exploration", 0.05)
    exploration_steps: int = override_default("exploration_steps", 1000)
    update_every: float = override_default("update_every", 4.0)
    target_every: int = override_default("target_every", 20)
    capacity: int = override_default("capacity", 3000)
    centres: int = override_default("centres", 36)
    advantage_scale: float = override_default("advantage_scale", 0.5)


class ConstructionSettings(Settings):
    """Construction of abstract states. Lengths are fractions of each position feature's range."""

    side: float = Field(0.25, ge=0.001)
    """The side length of a new abstract state."""
    least_side: float = Field(0.1, gt=0)
    """The minimum side length of an abstract state after a split."""
    evidence: int = Field(10, ge=1)
    """A split needs this many exits, and this many timeouts, of one subpolicy in one state."""
    max_states: int = Field(100, ge=1, le=10**4)
    """The maximum number of abstract states."""


class HABSSettings(Settings):
    """The hyperparameters of HABS."""

    learner: Literal["dqn", "advantage"] = "dqn"
    """The algorithm that trains the top policy and the subpolicies."""
    subpolicies: int = Field(4, ge=2, le=256)
    """The number of subpolicies, each of which learns one behavior."""
    timeout: int = Field(50, ge=1, le=10**6)
    """The maximum primitive steps for a subpolicy to leave its abstract state."""
    patience: int = Field(3, ge=0)
    """A subpolicy also times out after this many consecutive steps with an unchanged observation;
    0 for never. The original variant, `habs`, ignores this."""
    punishment: float = Field(0.05, ge=0)
    """A subpolicy's penalty for another's behavior. The reward for its own behavior is 1."""
    classifier_rate: float = Field(0.01, gt=0, le=1)
    """The learning rate of the behavior classifier's prototypes."""
    position: list[NonNegativeInt] = Field([0, 1], min_length=1)
    """The indices of the position features in the flattened observation."""
    boxes: list[tuple[list[float], list[float]]] = Field([])
    """A fixed abstraction: the lowest and the highest position of each abstract state."""
    construct_states: bool = False
    """Construct abstract states even if `boxes` is set. If it is empty, they always are."""
    construction: ConstructionSettings = ConstructionSettings()
    top: TopPolicySettings = TopPolicySettings()
    sub: SubpolicySettings = SubpolicySettings()
