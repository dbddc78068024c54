"""TRPO's settings. This module does not import TensorFlow."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from asa_garage.core.settings import Settings

MAX_BATCH_SIZE = 2_000_000
LayerSizes = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=16)]
GarageLearnerName = Literal["garage-trpo", "garage-ppo", "garage-tnpg"]


class TRPOSettings(Settings):
    """The hyperparameters of TRPO and its critic."""

    max_kl_step: float = Field(0.01, gt=0, le=1)
    """The maximum mean KL divergence of one update."""
    max_rate: float = Field(0.6, ge=0)
    """The maximum step size, as a multiple of the natural gradient; 0 for no limit. Without a
    limit, a converged policy still takes full steps along gradient noise."""
    max_state_kl: float = Field(0.15, ge=0)
    """The maximum KL divergence at any one observation; 0 for no limit. `max_kl_step` alone allows
    large changes at rare observations."""
    gae_lambda: float = Field(1.0, ge=0, le=1)
    """Lambda of the generalized advantage estimate."""
    entropy: float = Field(0.08, ge=0, le=10)
    """The initial entropy coefficient, relative to standardized advantages."""
    entropy_iterations: int = Field(120, ge=1)
    """The iterations over which the entropy coefficient decays to zero. Each counts by the fraction
    of its episodes that have a nonzero reward."""
    novelty: float = Field(0.5, ge=0, le=10)
    """The weight of a count-based exploration bonus. It applies to truncated episodes, in batches
    where other episodes terminate."""
    fine_control: bool = True
    """If every decision is one primitive step, most rewards are nonzero and observations are
    unique: multiply `gae_lambda` by 0.97, `critic_steps` by 3 and `entropy` by 0.1, and estimate
    the Fisher matrix on at most 500 steps. If every step also has the same cost, reward distance
    from the mean observation."""
    cg_rounds: int = Field(10, ge=1, le=1000)
    """The maximum number of conjugate gradient iterations."""
    damping: float = Field(0.01, gt=0)
    """Added to the diagonal of the Fisher matrix."""
    fisher_share: float = Field(0.2, gt=0, le=1)
    """The fraction of a batch on which the Fisher matrix is estimated."""
    backtracks: int = Field(10, ge=0, le=100)
    """The maximum backtracking steps of the line search. 0 disables it, which gives natural policy
    gradient."""
    critic_sizes: LayerSizes = (32, 32)
    """The critic's hidden layer sizes."""
    critic_steps: int = Field(20, ge=1, le=100_000)
    """The critic's Adam steps per iteration."""
    critic_rate: float = Field(0.005, gt=0, le=1)
    """The critic's learning rate."""
    critic_warmup: int = Field(0, ge=0, le=1000)
    """Extra fits of a new critic to its first batch, before it estimates advantages."""


#: TRPO without extensions, with garage's step size, for the `thesis` preset and for subruns.
STANDARD_TRPO_SETTINGS = {
    "max_kl_step": 0.01,
    "max_rate": 0.0,
    "max_state_kl": 0.0,
    "entropy": 0.0,
    "novelty": 0.0,
    "fine_control": False,
}


class TopSettings(TRPOSettings):
    """The top policy's algorithm, architecture and hyperparameters."""

    learner: Literal["trpo", "npg", "dqn", GarageLearnerName] = "trpo"
    """The algorithm that trains the top policy. `dqn` takes its other settings from `value`."""
    hidden_sizes: LayerSizes = (64, 64)
    """The top policy's hidden layer sizes."""
    encoder: Literal["auto", "mlp", "conv"] = "auto"
    """`conv` gives each image or grid convolutions, which any text modulates. `mlp` flattens them.
    `auto` is `conv` if an image has over 1,024 values and `learner` is `trpo` or `npg`."""
    memory: bool = False
    """Give the top policy a recurrent state, for tasks whose observations omit what it needs."""

    @property
    def supports_encoders(self) -> bool:
        """Whether `learner` can train a policy with encoders or memory."""
        return self.learner in ("trpo", "npg")

    @model_validator(mode="after")
    def _check_learner(self) -> Self:
        if (self.memory or self.encoder == "conv") and not self.supports_encoders:
            setting = "top.memory=true" if self.memory else "top.encoder=conv"
            raise ValueError(f"{setting} needs top.learner=trpo or npg, got {self.learner}")
        return self
