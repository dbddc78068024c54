"""Share iterations between the branch with effect skills and the one without, by their returns."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from asa_garage.acquisition.acceptance import SIGNIFICANCE_THRESHOLD, compute_standard_error

#: A branch is judged on its latest episodes: at most this many, and at least the minimum.
_MAX_EPISODES, _MIN_EPISODES = 64, 8
#: Of n iterations, the trailing branch gets this multiple of the square root of n.
_TRAILING_FACTOR = 2


@dataclass
class BranchAllocator:
    """Gives most iterations to the effect branch, unless the control branch is clearly ahead.

    A tie goes to the effect branch, since its bonus explores. The trailing branch's share shrinks
    but never ends, so it can still overtake.

    Attributes:
        effect_returns: The objective returns of the effect branch's latest episodes.
        control_returns: Those of the branch without effect skills.
        iteration_count: The iterations since the first effect.
        trailing_count: How many of those went to the branch that was trailing.
    """

    effect_returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    control_returns: np.ndarray = field(default_factory=lambda: np.zeros(0))
    iteration_count: int = 0
    trailing_count: int = 0

    def record_returns(self, returns: np.ndarray, has_effect_skills: bool) -> None:
        """Append the objective `returns` of one branch's batch."""
        if has_effect_skills:
            self.effect_returns = np.append(self.effect_returns, returns)[-_MAX_EPISODES:]
        else:
            self.control_returns = np.append(self.control_returns, returns)[-_MAX_EPISODES:]

    def compare(self) -> int:
        """Return 1 if the effect branch is significantly ahead, -1 if it is behind, or else 0."""
        samples = self.effect_returns, self.control_returns
        if min(map(len, samples)) < _MIN_EPISODES:
            return 0
        difference = samples[0].mean() - samples[1].mean()
        error = np.hypot(compute_standard_error(samples[0]), compute_standard_error(samples[1]))
        return int(np.sign(difference) * (abs(difference) > SIGNIFICANCE_THRESHOLD * error))

    def select_effect_branch(self) -> bool:
        """Allocate the next iteration, and return whether it goes to the effect branch."""
        is_effect_leading = self.compare() >= 0
        self.iteration_count += 1
        quota = min(_TRAILING_FACTOR * np.sqrt(self.iteration_count), self.iteration_count / 3)
        is_trailing_turn = bool(self.trailing_count + 1 <= quota)
        self.trailing_count += is_trailing_turn
        return is_effect_leading != is_trailing_turn

    def get_state(self) -> dict[str, Any]:
        """Return the state as arrays and JSON values."""
        return {
            "effect_returns": self.effect_returns,
            "control_returns": self.control_returns,
            "iteration_count": self.iteration_count,
            "trailing_count": self.trailing_count,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Invert `get_state`."""
        returns = state["effect_returns"], state["control_returns"]
        return cls(*returns, state["iteration_count"], state["trailing_count"])
