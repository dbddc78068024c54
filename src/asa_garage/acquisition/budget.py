"""Allocate a run's primitive steps among batches and attempts to acquire a skill."""

from dataclasses import dataclass
from typing import Self

#: Attempts that add no skill may take this fraction of a run's steps in total.
MAX_WASTED_FRACTION = 0.2
#: The final fraction of a step budget, reserved for the top policy to adapt to its last skill.
_RESERVED_FRACTION = 0.12
#: With no step budget and no failed attempt, an attempt's allocation is doubled, up to this.
_MAX_FIRST_ATTEMPT_STEPS = 800_000
#: Fewer episodes than this can neither train a skill nor test it.
MIN_ATTEMPT_EPISODES = 150
#: A search's `initial_steps` and `max_steps`, as fractions of the remaining steps.
_SEARCH_INITIAL_FRACTION, _SEARCH_MAX_FRACTION = 0.65, 0.75
#: The remaining steps that a search assumes, at least, in a run with no step budget.
_MIN_ASSUMED_REMAINING_STEPS = 600_000
#: A step budget is split into this many batches, unless each would have fewer steps than this.
_BATCH_COUNT, _MIN_BATCH_STEPS = 200, 1000


def get_batch_steps(step_budget: int, steps_taken: int) -> int:
    """Return the primitive steps of the next batch, which is at least 1."""
    full_batch_steps = max(_MIN_BATCH_STEPS, step_budget // _BATCH_COUNT)
    return max(1, min(full_batch_steps, step_budget - steps_taken))


def get_last_attempt_step(step_budget: int) -> int:
    """Return the step count by which searches and attempts must end; 0 with no `step_budget`."""
    return int((1 - _RESERVED_FRACTION) * step_budget)


@dataclass(frozen=True)
class AttemptBudget:
    """The primitive steps that one attempt or search may take."""

    #: The limit until it has shown an improvement.
    initial_steps: int
    #: The limit while it keeps improving.
    max_steps: int
    #: Whether `skill.budget` set it, in which case it is always sufficient.
    is_user_defined: bool = False

    @classmethod
    def for_attempt(
        cls, steps_taken: int, wasted_steps: int, step_budget: int, attempt_limit: int
    ) -> Self:
        """Return the budget of an attempt that ASA schedules.

        Args:
            steps_taken: The run's primitive steps so far.
            wasted_steps: The steps of earlier attempts that added no skill.
            step_budget: The run's total budget, or 0 for none.
            attempt_limit: The setting `skill.budget`, or 0 to derive it from the other arguments.
        """
        if step_budget:
            initial = MAX_WASTED_FRACTION * step_budget - wasted_steps
            maximum = float(get_last_attempt_step(step_budget) - steps_taken)
        else:
            initial = (MAX_WASTED_FRACTION * steps_taken - wasted_steps) / (1 - MAX_WASTED_FRACTION)
            if not wasted_steps:
                initial = max(initial, min(2 * initial, _MAX_FIRST_ATTEMPT_STEPS))
            maximum = steps_taken
        if attempt_limit:
            initial = maximum = min(attempt_limit, maximum) if step_budget else attempt_limit
        return cls(int(min(initial, maximum)), int(maximum), initial == attempt_limit)

    @classmethod
    def for_search(cls, steps_taken: int, step_budget: int) -> Self:
        """Return most of the remaining steps, since only a search helps while reward is absent."""
        if step_budget:
            remaining = step_budget - steps_taken
        else:
            remaining = max(_MIN_ASSUMED_REMAINING_STEPS, 2 * steps_taken)
        return cls(int(_SEARCH_INITIAL_FRACTION * remaining), int(_SEARCH_MAX_FRACTION * remaining))

    @classmethod
    def for_request(cls, steps_taken: int, attempt_limit: int) -> Self:
        """Return the budget of a skill that a user requests: `attempt_limit`, or `steps_taken`."""
        return cls(attempt_limit or steps_taken, attempt_limit or steps_taken)

    def is_sufficient(self, episode_steps: float, last_failure_steps: int) -> bool:
        """Return whether an attempt is worth starting with this budget.

        Args:
            episode_steps: The mean primitive steps of an episode.
            last_failure_steps: The steps of the previous attempt if it failed, or 0. A retry
                needs at least as many.
        """
        min_steps = max(MIN_ATTEMPT_EPISODES * episode_steps, last_failure_steps)
        return self.is_user_defined or self.initial_steps >= min_steps
