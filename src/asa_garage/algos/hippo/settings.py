"""HiPPO's settings. This module does not import TensorFlow."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from asa_garage.core.settings import Settings
from asa_garage.learners.settings import LayerSizes


class HiPPOSettings(Settings):
    """The architecture and hyperparameters of HiPPO."""

    latents: int = Field(6, ge=1, le=256)
    """The number of skills that the manager selects from."""
    min_period: int = Field(5, ge=1, le=100_000)
    """The minimum primitive steps between two decisions of the manager."""
    max_period: int = Field(15, ge=1, le=100_000)
    """The maximum primitive steps between two decisions of the manager."""
    manager_sizes: LayerSizes = (32, 32)
    """The manager's hidden layer sizes."""
    skill_sizes: Annotated[LayerSizes, Field(min_length=1)] = (64, 64)
    """The hidden layer sizes of the network that all skills share."""
    spread: float = Field(0.1, ge=0, le=100)
    """The scale of the skills' initial output weights, which sets how much untrained skills differ.
    Near 0, each starts as a random walk."""
    clip: float = Field(0.1, gt=0)
    """The clipping range of each level's likelihood ratio."""
    rate: float = Field(0.003, gt=0, le=1)
    """Adam's learning rate."""
    epochs: int = Field(10, ge=1, le=1000)
    """The full-batch gradient steps per iteration."""

    @model_validator(mode="after")
    def _check_period_order(self) -> Self:
        if self.min_period > self.max_period:
            raise ValueError(
                f"min_period is greater than max_period ({self.min_period} > {self.max_period})"
            )
        return self

    @property
    def mean_period(self) -> float:
        """The expected primitive steps between two decisions of the manager."""
        return (self.min_period + self.max_period) / 2
