"""Trajectories that reach reward, and the goal test that defines them."""

from dataclasses import dataclass

import numpy as np

from asa_garage.envs.batch import SUCCEEDED, TERMINATED

#: The skill index of a primitive step that no current skill performs.
NO_SKILL = -1


@dataclass(frozen=True, eq=False)
class Solution:
    """A trajectory of N steps, from a search or a demonstration.

    Attributes:
        observations: The raw observation before each step, shape (N, D).
        skill_indices: The skill of each step, or `NO_SKILL` for a primitive step, shape (N,).
        actions: The action rows of the primitive steps, shape (N, A).
        primitive_steps: The length of the trajectory in primitive steps.
        is_complete: Whether it reaches the end of its episode, and not only a first reward.
        uses_multistep_skills: Whether any decision lasted for more than one primitive step.
    """

    observations: np.ndarray
    skill_indices: np.ndarray
    actions: np.ndarray
    primitive_steps: int
    is_complete: bool = True
    uses_multistep_skills: bool = False

    @property
    def uses_only_skills(self) -> bool:
        """Whether every step is a current skill, and at least one of them is a multistep skill."""
        return NO_SKILL not in self.skill_indices and self.uses_multistep_skills


@dataclass(frozen=True)
class Goal:
    """The condition under which a trajectory improves on the current policy's episodes.

    Attributes:
        return_threshold: The return to exceed.
        reward_threshold: The reward per primitive step to exceed.
        any_step: Whether one step above `reward_threshold` is sufficient. Otherwise that step
            must also raise the return above `return_threshold`.
        max_steps: The most primitive steps of a solution, or 0 for the task's limit. The search
            enforces it, because a restored state has no time limit.
    """

    return_threshold: float
    reward_threshold: float
    any_step: bool
    max_steps: int = 0

    def __str__(self) -> str:
        return_text = f"a return above {self.return_threshold:.4g}"
        if self.any_step:
            return f"a step reward above {self.reward_threshold:.4g}, {return_text} or a success"
        return f"{return_text} or a success"

    def is_met(self, total_reward: float, reward: float, duration: int, status: int) -> bool:
        """Return whether the latest decision completes a solution.

        Args:
            total_reward: The return so far, including this decision.
            reward: The reward of this decision.
            duration: Its length in primitive steps.
            status: Its `envs.batch` status flags.
        """
        if status & SUCCEEDED or (status & TERMINATED and total_reward > self.return_threshold):
            return True
        is_better = reward > self.reward_threshold * duration + 1e-6 * abs(reward)
        return is_better and (
            self.any_step or (reward > 0 and total_reward > self.return_threshold)
        )
