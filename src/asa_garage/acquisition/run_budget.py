"""Apply the rules of `budget` to the current state of a run."""

from asa_garage.acquisition.budget import AttemptBudget, get_batch_steps, get_last_attempt_step
from asa_garage.acquisition.state import AcquisitionState
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.hierarchy.skill_env import UNLIMITED


class RunBudget:
    """Sizes the next batch, attempt or search from the primitive steps taken so far.

    Args:
        env: The environment that counts the steps.
        state: The run's batch statistics and wasted steps.
        attempt_limit: The setting `skill.budget`.
    """

    def __init__(self, env: HierarchizedEnv, state: AcquisitionState, attempt_limit: int) -> None:
        self._env, self._state, self._attempt_limit = env, state, attempt_limit
        #: The primitive steps that the run may take in total; 0 for no limit.
        self.step_budget = 0

    @property
    def steps_taken(self) -> int:
        """The primitive steps taken so far, for any purpose."""
        return self._env.batch.steps_taken

    @property
    def progress(self) -> float:
        """The fraction of `step_budget` that is used; 0 with no budget."""
        return self.steps_taken / self.step_budget if self.step_budget else 0.0

    @property
    def last_attempt_step(self) -> int:
        """The value of `steps_taken` by which a search must end."""
        return get_last_attempt_step(self.step_budget) or UNLIMITED

    def get_decision_count(self, batch_size: int) -> int:
        """Return the decisions of the next batch: `batch_size`, or fewer under a step budget."""
        if not self.step_budget:
            return batch_size
        steps = get_batch_steps(self.step_budget, self.steps_taken)
        return max(1, min(batch_size, int(steps / (self._state.mean_decision_steps or steps))))

    def get_step_count(self, batch_size: int) -> int:
        """Return the primitive steps of a batch: `batch_size`, or fewer under a step budget."""
        if not self.step_budget:
            return batch_size
        return min(batch_size, get_batch_steps(self.step_budget, self.steps_taken))

    def allocate_attempt(self, requested: bool = False) -> AttemptBudget:
        """Return the budget of an attempt that starts now, which a user may have `requested`."""
        if requested:
            return AttemptBudget.for_request(self.steps_taken, self._attempt_limit)
        return AttemptBudget.for_attempt(
            self.steps_taken, self._state.wasted_steps, self.step_budget, self._attempt_limit
        )

    def get_largest_attempt(self) -> AttemptBudget:
        """Return the largest budget that the run's length allows, given the steps it has wasted."""
        steps_taken = 0 if self.step_budget else self.steps_taken
        return AttemptBudget.for_attempt(
            steps_taken, self._state.wasted_steps, self.step_budget, self._attempt_limit
        )

    def allocate_search(self) -> AttemptBudget:
        """Return the budget of a search that starts now, while reward is absent."""
        return AttemptBudget.for_search(self.steps_taken, self.step_budget)

    def can_afford_attempt(self) -> bool:
        """Return whether an attempt that starts now would have a sufficient budget."""
        state = self._state
        budget = self.allocate_attempt()
        return budget.is_sufficient(state.mean_episode_steps, state.last_failure_steps)
