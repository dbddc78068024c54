"""Decide when to search: while reward is absent, or when learning stalls short of the goal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.acquisition.search.solutions import Goal
from asa_garage.acquisition.triggers import Plateau, has_slowed, has_stalled
from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.trpo.fine_control import has_constant_step_cost

#: Reward is absent if this fraction of at least `_MIN_EPISODES` episodes have the baseline return.
_BASELINE_FRACTION, _MIN_EPISODES = 0.97, 32
#: A run with a step budget decides on fewer episodes once they have used this fraction of it.
_MAX_BUDGET_FRACTION = 0.05
#: A library earns some reward from the start, so a far smaller fraction triggers a search.
_LIBRARY_BASELINE_FRACTION = 0.05
#: If every step has the same cost, the learner's dispersion bonus gets this many batches first.
_CONSTANT_COST_TIMEOUT = 8


@dataclass
class RewardMonitor:
    """Counts the episodes whose return equals the baseline, the median of the run's first batch.

    Attributes:
        has_library: Whether the run has a library, and has not searched yet.
        baseline_return: None before the first batch. With a library, the lowest return so far.
        primitive_steps: The primitive steps in the current window of batches.
        episode_count: The episodes in that window.
        baseline_episode_count: Those of them that did not succeed and have the baseline return.
        has_enough_data: Whether the window is large enough for a decision.
        step_reward: The 90th percentile of the latest batch's rewards per primitive step.
        best_return: The highest return in the latest batch.
        time_limit: The primitive steps of the longest truncated episode, or 0 if there is none.
        mostly_fails: Whether most episodes of the latest batch appear to have missed the goal.
        always_fails: Whether that batch is known to have no success and no positive return.
        constant_cost_batches: The latest consecutive batches in which all steps had equal cost.
    """

    has_library: bool = False
    baseline_return: float | None = None
    primitive_steps: int = 0
    episode_count: int = 0
    baseline_episode_count: int = 0
    has_enough_data: bool = False
    step_reward: float = 0.0
    best_return: float = 0.0
    time_limit: int = 0
    mostly_fails: bool = False
    always_fails: bool = False
    constant_cost_batches: int = 0

    def record_batch(self, batch: TransitionBatch, reports_success: bool, step_budget: int) -> None:
        """Update the statistics.

        Args:
            batch: The top policy's latest episodes, with normalized observations.
            reports_success: Whether the environment defines success.
            step_budget: The run's budget in primitive steps, or 0 for none.
        """
        returns, step_rewards = batch.sum_by_episode(batch.rewards), batch.rewards / batch.durations
        if self.baseline_return is None:
            self.baseline_return = float(np.sort(returns)[(len(returns) - 1) // 2])
        if self.has_library and returns.min() < self.baseline_return:
            self.baseline_return, self.baseline_episode_count = float(returns.min()), 0
        # A library fails rarely, and a batch has few long episodes, so its window is never reset.
        if self.has_enough_data and not self.has_library:
            self.primitive_steps = self.episode_count = self.baseline_episode_count = 0
        self.primitive_steps += int(batch.durations.sum())
        self.episode_count += len(returns)
        self.has_enough_data = (
            self.episode_count >= _MIN_EPISODES
            or 0 < _MAX_BUDGET_FRACTION * step_budget <= self.primitive_steps
        )
        at_baseline = np.isclose(returns, self.baseline_return, rtol=1e-6, atol=0)
        self.baseline_episode_count += int((at_baseline & ~batch.succeeded).sum())

        is_constant = has_constant_step_cost(batch)
        self.constant_cost_batches = self.constant_cost_batches + 1 if is_constant else 0
        self.step_reward = float(np.quantile(step_rewards, 0.9))
        self.best_return = float(returns.max())
        truncated_lengths = batch.sum_by_episode(batch.durations)[~batch.terminated]
        self.time_limit = int(truncated_lengths.max(initial=self.time_limit))
        if reports_success:
            self.mostly_fails = bool(batch.succeeded.mean() < 0.5)
        else:
            self.mostly_fails = not (batch.terminated.any() or (step_rewards > 0).any())
        self.always_fails = reports_success and not batch.succeeded.any() and self.best_return <= 0

    def is_stuck(self, returns: Sequence[float], settled_at: int, progress: float) -> bool:
        """Return whether learning has stopped short of the goal.

        With no success at all a slowdown is sufficient, since no mined skill could help.

        Args:
            returns: The mean objective of each iteration.
            settled_at: The iteration at which the last attempt ended.
            progress: The fraction of the step budget that is used.
        """
        slowdown = Plateau.slowdown + Plateau.budget_slowdown * progress
        has_plateaued = self.always_fails and has_slowed(returns, 0, Plateau.window, slowdown)
        return has_plateaued or (self.mostly_fails and has_stalled(returns[settled_at:]))

    @property
    def is_reward_absent(self) -> bool:
        """Whether enough episodes have the baseline return to justify a search."""
        if 0 < self.constant_cost_batches < _CONSTANT_COST_TIMEOUT:
            return False
        fraction = _LIBRARY_BASELINE_FRACTION if self.has_library else _BASELINE_FRACTION
        min_count = max(1 + self.has_library, fraction * self.episode_count)
        return self.has_enough_data and self.baseline_episode_count >= min_count

    @property
    def mostly_succeeds(self) -> bool:
        """Whether at most half of the window's episodes have the baseline return."""
        return 2 * self.baseline_episode_count <= self.episode_count

    @property
    def search_reason(self) -> str:
        """Why a search is due, as a clause for the log."""
        if not self.is_reward_absent:
            return "the objective has stopped rising"
        return (
            f"{self.baseline_episode_count:,} of the last {self.episode_count:,} episodes had a "
            f"return of {self.baseline_return:.4g}"
        )

    def make_goal(self) -> Goal:
        """Return a search goal: any reward if reward is absent, or else a new best return."""
        if self.is_reward_absent and self.baseline_return is not None:
            return Goal(
                self.baseline_return, self.step_reward, any_step=True, max_steps=self.time_limit
            )
        return Goal(self.best_return, self.step_reward, any_step=False, max_steps=self.time_limit)

    def get_state(self) -> dict[str, Any]:
        """Return the statistics as JSON values."""
        return {
            "has_library": self.has_library,
            "baseline_return": self.baseline_return,
            "primitive_steps": self.primitive_steps,
            "episode_count": self.episode_count,
            "baseline_episode_count": self.baseline_episode_count,
            "has_enough_data": self.has_enough_data,
            "step_reward": self.step_reward,
            "best_return": self.best_return,
            "time_limit": self.time_limit,
            "mostly_fails": self.mostly_fails,
            "always_fails": self.always_fails,
            "constant_cost_batches": self.constant_cost_batches,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "RewardMonitor":
        """Restore a monitor from the result of `get_state`."""
        return cls(
            has_library=state["has_library"],
            baseline_return=state["baseline_return"],
            primitive_steps=state["primitive_steps"],
            episode_count=state["episode_count"],
            baseline_episode_count=state["baseline_episode_count"],
            has_enough_data=state["has_enough_data"],
            step_reward=state["step_reward"],
            best_return=state["best_return"],
            time_limit=state["time_limit"],
            mostly_fails=state["mostly_fails"],
            always_fails=state["always_fails"],
            constant_cost_batches=state["constant_cost_batches"],
        )
