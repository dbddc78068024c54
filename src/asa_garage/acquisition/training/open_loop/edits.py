"""Mutations of a list of actions, none of which makes it longer."""

import itertools
import random
from collections.abc import Sequence

import numpy as np

#: Successive actions, as indices into an action set whose first rows are the basic actions.
Plan = tuple[int, ...]
#: `list_run_replacements` replaces this many runs, each by at most this many actions.
_REPLACED_RUN_COUNT, _MAX_REPLACEMENT_LENGTH = 2, 5


class PlanEditor:
    """Applies random edits. A seed gives a similar edit on a similar plan, so it can be reused.

    Args:
        basic_action_count: Edits insert only action indices below this.
        opposites: Maps an action index to the one that reverses its effect.
    """

    def __init__(self, basic_action_count: int, opposites: dict[int, int]) -> None:
        self._basic_action_count, self._opposites = basic_action_count, opposites
        self._random = random.Random()
        self._operators = [
            self._delete_segment,
            self._replace_segment,
            self._replace_segment,
            self._delete_repeats,
            self._cancel_opposites,
            self._move_action,
        ]

    def edit_plan(self, plan: Plan, seed: int) -> Plan:
        """Return a nonempty copy of `plan` with one to three edits, which `seed` determines."""
        self._random.seed(seed)
        edited = list(plan)
        for _ in range(self._random.choice((1, 1, 2, 3))):
            self._random.choice(self._operators)(edited, int(self._random.random() * len(edited)))
            if not edited:
                return plan[:1]
        return tuple(edited)

    def list_run_replacements(self, plan: Plan) -> list[Plan]:
        """List the plans with one of the longest runs replaced by a short run of another action."""
        runs = [tuple(run) for _, run in itertools.groupby(plan)]
        longest_first = sorted(range(len(runs)), key=lambda index: -len(runs[index]))
        return [
            tuple(itertools.chain(*runs[:index], [action] * length, *runs[index + 1 :]))
            for index in longest_first[:_REPLACED_RUN_COUNT]
            for action in range(self._basic_action_count)
            for length in range(1, min(len(runs[index]) // 2, _MAX_REPLACEMENT_LENGTH) + 1)
            if action != runs[index][0]
        ]

    def _sample_length(self) -> int:
        return 1 + int(self._random.expovariate(self._random.choice((0.8, 0.8, 0.2))))

    def _delete_segment(self, plan: list[int], position: int) -> None:
        del plan[position : position + self._sample_length()]

    def _replace_segment(self, plan: list[int], position: int) -> None:
        """Replace a segment, which is often a whole run, by repeats of one action."""
        first = last = position
        if self._random.random() < 0.5:
            while first and plan[first - 1] == plan[position]:
                first -= 1
            while last + 1 < len(plan) and plan[last + 1] == plan[position]:
                last += 1
        else:
            last = min(first + self._sample_length(), len(plan)) - 1
        action = self._random.randrange(self._basic_action_count)
        plan[first : last + 1] = [action] * self._random.randint(1, last + 1 - first)

    def _delete_repeats(self, plan: list[int], position: int) -> None:
        """Delete the last few occurrences of `plan[position]`, up to and including `position`."""
        matches = [index for index in range(position + 1) if plan[index] == plan[position]]
        for index in reversed(matches[-self._sample_length() :]):
            del plan[index]

    def _cancel_opposites(self, plan: list[int], position: int) -> None:
        """Delete equally many occurrences of `plan[position]` and of its opposite after it."""
        opposite = self._opposites.get(plan[position], plan[position])
        after = [index for index in range(position + 1, len(plan)) if plan[index] == opposite]
        if after:
            before = [index for index in range(after[0]) if plan[index] == plan[position]]
            count = min(self._sample_length(), len(before), len(after))
            for index in reversed(before[-count:] + after[:count]):
                del plan[index]

    def _move_action(self, plan: list[int], position: int) -> None:
        destination = max(0, position + self._random.choice((-1, 1)) * self._sample_length())
        plan.insert(destination, plan.pop(position))


def remove_loops(plan: Plan, observations: Sequence[np.ndarray]) -> Plan:
    """Delete the actions between equal observations.

    Args:
        plan: N actions.
        observations: The N + 1 observations before and after them.

    Returns:
        The remaining actions, or `plan` if none would remain.
    """
    last_steps = {observation.tobytes(): step for step, observation in enumerate(observations)}
    remaining, step = [], last_steps[observations[0].tobytes()]
    while step < len(plan):
        remaining.append(plan[step])
        step = last_steps[observations[step + 1].tobytes()]
    return tuple(remaining) or plan


def find_opposite_actions(
    action_indices: np.ndarray, changes: np.ndarray, basic_action_count: int
) -> dict[int, int]:
    """Map each basic action to one whose median effect on the observation roughly cancels its own.

    Args:
        action_indices: The action of each recorded step, shape (N,).
        changes: The scaled change of the observation in each step, shape (N, D).
        basic_action_count: Only action indices below this are considered.
    """
    used = [action for action in range(basic_action_count) if (action_indices == action).any()]
    effects = {action: np.median(changes[action_indices == action], axis=0) for action in used}
    return {
        action: other
        for action, other in itertools.permutations(used, 2)
        if np.linalg.norm(effects[action] + effects[other]) < 0.5 * np.linalg.norm(effects[action])
    }
