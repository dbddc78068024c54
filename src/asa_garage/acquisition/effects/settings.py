"""The settings of effect skills. Nothing here loads TensorFlow."""

from pydantic import Field

from asa_garage.core.settings import Settings


class EffectSettings(Settings):
    """Which changes count as effects, and how their skills are trained and used."""

    enabled: bool = True
    """Look for effects, and learn a skill for each. That needs at most 256 discrete actions, at
    most 4,096 observation values, and starting skills that are single actions."""
    max_effects: int = Field(32, ge=1, le=256)
    """The maximum number of effects. Later ones are ignored."""
    max_frequency: float = Field(0.4, gt=0, le=1)
    """An action that changes a feature in a larger fraction of states has no precondition, and that
    change is no effect."""
    significance: float = Field(1e-3, gt=0, lt=1)
    """The p-value below which a change is taken to be caused by an action."""
    max_slowness: float = Field(0.05, gt=0, le=1)
    """A feature lasts if its mean squared change is below this fraction of twice its variance."""
    overlap: float = Field(0.85, gt=0, le=1)
    """Two changes are one if this fraction of the occurrences of one coincide with the other."""
    hidden_size: int = Field(256, ge=2, le=2048)
    """The first hidden layer of the network that all skills share. The second has half as many."""
    replay_size: int = Field(100_000, ge=1000, le=250_000)
    """The transitions in the replay buffer, fewer if they average over 200 nonzero values."""
    replay_ratio: float = Field(4, gt=0, le=256)
    """The transitions replayed for each primitive step."""
    learning_rate: float = Field(2e-3, gt=0, le=1)
    """The step size of AdamW."""
    discount: float = Field(0.9, gt=0, lt=1)
    """A skill's discount for each primitive step. Any other effect on the way costs one more."""
    timeout: int = Field(12, ge=1, le=1000)
    """The primitive steps after which the top policy selects again. An exported skill has four
    times as many."""
    exploration: float = Field(0.1, ge=0, le=1)
    """The probability of a random action within a skill, in training only."""
    bonus: float = Field(0.5, ge=0, le=100)
    """The top policy's reward for an effect's first occurrence in an episode, as a multiple of the
    largest reward seen. It fades to zero, and reported returns never include it."""
