"""What the top policy maximizes, and for how long an episode may run."""

from typing import Literal

from pydantic import Field

from asa_garage.core.settings import Settings


class Objective(Settings):
    """The discounts and the episode limits of a task."""

    clock: Literal["step", "decision"] = "step"
    """Discount by primitive step, or by decision as the thesis does. Costs that are discounted by
    decision reward short skills that go nowhere."""
    step_discount: float | None = Field(None, gt=0, le=1)
    """The discount for each primitive step, when the clock is `step`. By default its horizon is a
    tenth of the episode limit, and at least 200 steps, which is 0.995."""
    decision_discount: float = Field(0.99, gt=0, le=1)
    """The discount for each decision, when the clock is `decision`. The reported
    `discounted_return` always uses it."""
    max_steps: int | None = Field(None, ge=0, le=10**7)
    """Primitive steps in an episode; 0 for no limit. By default, the task's limit."""
    max_decisions: int | None = Field(None, ge=0, le=10**7)
    """Decisions in an episode; 0 for no limit. By default, the task's limit."""
    time_limit: Literal["bootstrap", "end"] = "bootstrap"
    """`bootstrap` values a truncated episode as if it continued. `end` makes the limit part of the
    task."""
    one_hot_codes: bool = False
    """Policies see small integers in an integer Box, such as MiniGrid's view, as categories.
    The `default` preset turns it on."""
    observe_text: bool = True
    """Policies observe text that can vary, such as BabyAI's mission, as hashed words."""

    @property
    def within_skill_discount(self) -> float:
        """The discount for each primitive step."""
        return (self.step_discount or 1.0) if self.clock == "step" else 1.0

    @property
    def between_skills_discount(self) -> float:
        """The discount for each decision, besides that of its primitive steps."""
        return self.decision_discount if self.clock == "decision" else 1.0
