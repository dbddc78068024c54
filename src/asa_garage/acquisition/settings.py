"""The settings of ASA and of skill training. Nothing here loads TensorFlow."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from asa_garage.core.settings import Settings
from asa_garage.learners.settings import MAX_BATCH_SIZE, GarageLearnerName, LayerSizes

MAX_SEQUENCE_LENGTH = 32
Scheme = Literal[
    "rehearsal",
    "random",
    "bias-boosted",
    "start-states",
    "first-skill",
    "all-skills",
    "smoothed-skills",
]


class ASASettings(Settings):
    """The `asa.*` settings: when skills are proposed, and how they are integrated and kept."""

    score: Literal["savings", "f-score"] = "savings"
    """How sequences are ranked."""
    min_length: int = Field(2, ge=2, le=MAX_SEQUENCE_LENGTH)
    """The shortest sequence mined."""
    max_length: int = Field(6, ge=2, le=MAX_SEQUENCE_LENGTH)
    """The longest sequence mined."""
    min_count: int = Field(10, ge=1)
    """The occurrences that a sequence needs in a batch."""
    max_steps: int = Field(180, ge=2)
    """`savings`: the maximum mean duration of a candidate, in primitive steps."""
    trigger: Literal["plateau", "fixed", "jump", "never"] = "plateau"
    """When to train a skill: once learning slows, at `trigger_at`, or on a jump in the score."""
    trigger_at: tuple[Annotated[int, Field(ge=1)], ...] = (12,)
    """The iterations at which the `fixed` trigger fires."""
    max_skills: int = Field(10, ge=0, le=1000)
    """The maximum number of skills that one run adds."""
    integration: Scheme = "rehearsal"
    """How a new skill joins the top policy."""
    forced_exploration: float = Field(0.0, ge=0, le=20)
    """Added to a new skill's logit everywhere, then faded out."""
    fade_iterations: int = Field(5, ge=1)
    """The iterations over which forced exploration fades."""
    probation: int = Field(10, ge=0)
    """The maximum iterations for which a new skill is compared with a branch without it; 0 for
    none. A skill with strong evidence from the acceptance test needs fewer."""
    search: bool = True
    """Search from saved states while reward is absent, or when learning is stuck short of it."""
    adaptive_scaling: bool = True
    """Rescale an observation value when it first changes, or exceeds its scale. The first layer
    is adjusted, so the policy does not change."""

    @model_validator(mode="after")
    def _check_length_order(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(
                f"min_length is greater than max_length: {self.min_length} > {self.max_length}"
            )
        return self


class SkillSettings(Settings):
    """The `skill.*` settings: how a skill is trained for a mined sequence."""

    trainer: Literal["contest", "shortcut", "closed-loop", "thesis"] = "contest"
    """`shortcut` searches for a shorter list of actions. `closed-loop` clones the hierarchy and
    improves on it by RL. `contest` runs both and selects the better. `thesis` learns to reach end
    regions from scratch."""
    learner: Literal["trpo", GarageLearnerName] = "trpo"
    """What trains the skill in its subrun."""
    hidden_sizes: LayerSizes = (32, 32)
    """The hidden layers of a `shortcut` or `thesis` skill. A closed-loop one has twice as many
    units in each, as it replaces the top policy."""
    epsilon: float = Field(0.1, gt=0)
    """Half the side of an end region, in standard deviations of the observation."""
    features: tuple[Annotated[int, Field(ge=0)], ...] = ()
    """The indices of the flattened observation that count in end regions. By default, all."""
    min_success: float = Field(0.75, ge=0, le=1)
    """`thesis`: the success rate that a skill needs to be added."""
    max_steps: int = Field(200, ge=1, le=100_000)
    """`thesis`: the skill's step limit. The others set their own."""
    iterations: int = Field(300, ge=0)
    """`thesis`: the maximum iterations of a subrun, which stops sooner once it has converged."""
    batch_size: int = Field(2500, ge=1, le=MAX_BATCH_SIZE)
    """`thesis`: primitive steps in a subrun's batch."""
    budget: int = Field(0, ge=0)
    """The primitive steps that one attempt at a skill may take, replayed ones included. With 0,
    the limit is derived from the run's steps."""
    search_share: float = Field(0.5, ge=0, le=0.7)
    """`shortcut`: the fraction of its steps for the search; 0 for none."""
    sequel_steps: int = Field(40, ge=0)
    """`shortcut`: for how many primitive steps the following decisions must still work."""
    entrants: int = Field(100, ge=0)
    """`shortcut`: the maximum number of plans that are evaluated in complete episodes."""
    clone_steps: int = Field(10_000, ge=1, le=10**6)
    """`shortcut`: the maximum number of Adam minibatches for cloning."""

    @property
    def closed_loop_hidden_sizes(self) -> list[int]:
        """The hidden layer sizes of a closed-loop skill."""
        return [2 * units for units in self.hidden_sizes]
