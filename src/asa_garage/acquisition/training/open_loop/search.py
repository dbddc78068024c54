"""Local search for shorter plans: edit a sequence's actions, and keep the edits that validate.

A gradient method cannot get from three left turns to one right turn, because no policy between
the two works. A discrete edit can.
"""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from asa_garage.acquisition.training.open_loop.edits import (
    Plan,
    PlanEditor,
    find_opposite_actions,
    remove_loops,
)
from asa_garage.acquisition.training.rollouts import Occurrences
from asa_garage.acquisition.training.validation import Executor, SkillValidator
from asa_garage.envs.wrapper import Recording
from asa_garage.numerics.rows import find_unique_rows
from asa_garage.skills.execution import Execution
from asa_garage.skills.primitives import make_basic_actions

#: The proposals in one round. Within these limits, their number makes the budget last for
#: `_TARGET_ROUND_COUNT` rounds, so that edits can accumulate however long the plans are.
_MIN_PROPOSALS, _MAX_PROPOSALS, _TARGET_ROUND_COUNT = 16, 192, 80
#: One plan can serve all start states only if this fraction of the recordings are similar.
_MIN_SIMILAR_FRACTION = 0.7
#: Continuous actions are similar if they differ by at most this fraction of their range.
_ACTION_TOLERANCE = 0.1
#: Shared plans are taken from this many of the shortest lengths.
_SHARED_LENGTH_COUNT = 3
#: The number of recent successful edit seeds that are reused.
_SEED_HISTORY_LENGTH = 40
#: The most groups of equal occurrences that are searched.
_MAX_GROUPS = 24


def make_plan_executor(action_set: np.ndarray, plans: Sequence[Plan]) -> Executor:
    """Return an executor that runs `plans[i]`, as rows of `action_set`, from occurrence i."""
    lengths = np.array([len(plan) for plan in plans])
    action_indices = np.fromiter(itertools.chain.from_iterable(plans), np.int64)
    offsets = np.cumsum(lengths) - lengths

    def execute_plans(execution: Execution, indices: np.ndarray) -> None:
        rows, positions, steps_left = np.arange(len(indices)), offsets[indices], lengths[indices]
        while len(rows):
            running = execution.step(rows, action_set[action_indices[positions]]) & (steps_left > 1)
            rows = rows[running]
            positions, steps_left = positions[running] + 1, steps_left[running] - 1

    return execute_plans


class PlanSearch:
    """Keeps the cheapest valid plan for each of the most frequent start states, its targets.

    Args:
        validator: Tests plans.
        occurrences: The occurrences of one sequence.
        recordings: The sequence's primitive steps from each occurrence.
        feature_scales: The scale of each observation feature, shape (D,).
        rng: The source of edits and of environment noise.

    Attributes:
        action_set: The rows that plans index: basic actions, then other recorded ones, (K, A).
    """

    def __init__(
        self,
        validator: SkillValidator,
        occurrences: Occurrences,
        recordings: list[Recording],
        feature_scales: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._validator, self._occurrences = validator, occurrences
        self._recordings, self._rng = recordings, rng
        action_space = validator.env.env.action_space
        basic_actions = make_basic_actions(action_space)
        actions = np.concatenate([basic_actions, *(each.actions for each in recordings)])
        first_indices, action_indices = find_unique_rows(actions)
        self.action_set = actions[first_indices]
        action_indices = action_indices[len(basic_actions) :]
        is_continuous = isinstance(action_space, spaces.Box)
        self._action_tolerance = _ACTION_TOLERANCE * np.ptp(basic_actions, axis=0) * is_continuous
        boundaries = np.cumsum([len(each.actions) for each in recordings])[:-1]
        self._recorded_plans = [
            tuple(plan.tolist()) for plan in np.split(action_indices, boundaries)
        ]

        changes = np.concatenate([np.diff(each.observations, axis=0) for each in recordings])
        opposites = find_opposite_actions(
            action_indices, changes / feature_scales, len(basic_actions)
        )
        self._editor = PlanEditor(len(find_unique_rows(basic_actions)[0]), opposites)
        self._successful_seeds: list[int] = []
        self._success_counts: Counter[Plan] = Counter()

        # Occurrences with equal observations form a group. It is one target, weighted by its size.
        signatures = np.concatenate(
            [occurrences.starts, *(occurrences.ends[:, offset] for offset in range(3))], axis=1
        )
        representatives, self._group_indices = find_unique_rows(signatures)
        group_sizes = np.bincount(self._group_indices)
        largest = np.argsort(-group_sizes, kind="stable")[:_MAX_GROUPS]
        #: By target: its occurrence index, its weight, its best plan and that plan's cost.
        self._target_occurrences, self._weights = representatives[largest], group_sizes[largest]
        self._best_plans = [self._recorded_plans[index] for index in self._target_occurrences]
        self._costs = np.array([len(plan) for plan in self._best_plans], float)
        self._initial_cost = self._costs @ self._weights

    @property
    def saved_fraction(self) -> float:
        """The fraction of the sequence's primitive steps that the best plans save."""
        return float(1 - self._costs @ self._weights / self._initial_cost)

    def try_systematic_edits(self) -> None:
        """Try removing loops, and replacing the longest runs, which random edits seldom do."""
        loop_free_plans = [
            remove_loops(self._recorded_plans[index], self._recordings[index].observations)
            for index in self._target_occurrences
        ]
        self._try_plans(np.arange(len(loop_free_plans)), loop_free_plans)
        first = self._target_occurrences[0]
        plans = self._editor.list_run_replacements(self._recorded_plans[first])
        if plans and self._try_plans(np.zeros(len(plans), int), plans).any():
            similar_targets = np.flatnonzero(
                [self._are_similar(index, first) for index in self._target_occurrences]
            )
            self._try_plans(similar_targets, [self._best_plans[0]] * len(similar_targets))

    def improve_plans(self, steps: int, max_idle_rounds: int) -> None:
        """Search for `steps` primitive steps, or until `max_idle_rounds` in a row save nothing."""
        env, idle_rounds = self._validator.env, 0
        step_limit = env.steps_taken + steps
        proposal_count = steps / (_TARGET_ROUND_COUNT * self._initial_cost / self._weights.sum())
        while env.steps_taken < step_limit and idle_rounds < max_idle_rounds:
            previous_fraction = self.saved_fraction
            self._run_round(int(np.clip(proposal_count, _MIN_PROPOSALS, _MAX_PROPOSALS)))
            idle_rounds = 0 if self.saved_fraction > previous_fraction else idle_rounds + 1

    def list_shared_plans(self, max_count: int) -> list[Plan]:
        """List plans to try from every start state, or none if the recordings are dissimilar.

        The plans have several of the shortest lengths, since the very shortest have no margin.
        """
        recorded = self._recorded_plans
        modal_index = recorded.index(Counter(recorded).most_common(1)[0][0])
        is_similar = [self._are_similar(index, modal_index) for index in range(len(recorded))]
        if np.mean(is_similar) < _MIN_SIMILAR_FRACTION:
            return []
        by_length: dict[int, list[Plan]] = {}
        mean_cost = self._costs @ self._weights / self._weights.sum()
        for plan, _ in self._success_counts.most_common():
            if mean_cost - 1 <= len(plan) < len(recorded[modal_index]):
                by_length.setdefault(len(plan), []).append(plan)
        shortest = [by_length[length] for length in sorted(by_length)[:_SHARED_LENGTH_COUNT]]
        interleaved = [plan for row in itertools.zip_longest(*shortest) for plan in row if plan]
        return interleaved[:max_count]

    def assign_plans(self) -> list[Plan]:
        """Return a plan for every occurrence, using few unique plans, by greedy set cover.

        A plan that works from many start states gives a clone that generalizes, so it is
        preferred to slightly shorter plans that each work from one. This takes environment steps.
        """
        recorded = self._recorded_plans
        sources = dict(zip(self._best_plans, self._target_occurrences, strict=True))
        edited_plans = [plan for plan, source in sources.items() if plan != recorded[source]]
        representatives = np.unique(self._group_indices, return_index=True)[1]
        pairs = [
            (group, plan_index)
            for group, occurrence in enumerate(representatives)
            for plan_index, plan in enumerate(edited_plans)
            if self._are_similar(occurrence, sources[plan])
        ]
        steps_saved = np.zeros((len(representatives), len(edited_plans)))
        if pairs:
            groups, plan_indices = np.array(pairs).T
            plans = [edited_plans[index] for index in plan_indices]
            costs = self._measure_costs(representatives[groups], plans)
            lengths = np.array([len(recorded[index]) for index in representatives[groups]])
            group_sizes = np.bincount(self._group_indices)[groups]
            steps_saved[groups, plan_indices] = np.maximum(lengths - costs, 0) * group_sizes
        plan_by_group: dict[int, Plan] = {}
        while steps_saved.any():
            plan_index = int(steps_saved.sum(axis=0).argmax())
            covered_groups = np.flatnonzero(steps_saved[:, plan_index])
            plan_by_group |= dict.fromkeys(covered_groups.tolist(), edited_plans[plan_index])
            steps_saved[covered_groups] = 0
        return [
            plan_by_group.get(group, recorded_plan)
            for group, recorded_plan in zip(self._group_indices.tolist(), recorded, strict=True)
        ]

    def _run_round(self, proposal_count: int) -> None:
        targets, sources = self._rng.choice(
            len(self._best_plans), (2, proposal_count), p=self._weights / self._weights.sum()
        )
        seeds = self._rng.integers(2**31, size=proposal_count)
        # An edit that worked for one target often works for another, or again for the same one.
        if recent_seeds := self._successful_seeds[-_SEED_HISTORY_LENGTH:]:
            seeds[1::2] = self._rng.choice(recent_seeds, proposal_count // 2)
        plans = [
            self._editor.edit_plan(self._best_plans[target], int(seed))
            for target, seed in zip(targets, seeds, strict=True)
        ]
        # Every fourth proposal copies the plan of a similar target, if that is cheaper.
        for index in range(0, proposal_count, 4):
            target, source = targets[index], sources[index]
            if self._costs[source] < self._costs[target] and self._are_similar(
                *self._target_occurrences[[target, source]]
            ):
                plans[index], seeds[index] = self._best_plans[source], -1
        improved = self._try_plans(targets, plans)
        self._successful_seeds += seeds[improved & (seeds >= 0)].tolist()

    def _try_plans(self, targets: np.ndarray, plans: Sequence[Plan]) -> np.ndarray:
        """Keep each plan that is no worse than its target's best. Return which were cheaper."""
        costs = self._measure_costs(self._target_occurrences[targets], plans)
        improved = costs < self._costs[targets]
        self._success_counts.update(itertools.compress(plans, np.isfinite(costs)))
        for target, plan, cost in zip(targets, plans, costs, strict=True):
            if (cost, len(plan)) <= (self._costs[target], len(self._best_plans[target])):
                self._best_plans[target], self._costs[target] = plan, cost
        return improved

    def _are_similar(self, first_index: int, second_index: int) -> bool:
        """Return whether two occurrences' recorded actions match over their common length."""
        first, second = self._recorded_plans[first_index], self._recorded_plans[second_index]
        length = min(len(first), len(second))
        if first[:length] == second[:length]:
            return True
        differences = self.action_set[list(first[:length])] - self.action_set[list(second[:length])]
        return bool((np.abs(differences) <= self._action_tolerance).all())

    def _measure_costs(self, occurrence_indices: np.ndarray, plans: Sequence[Plan]) -> np.ndarray:
        """Return each plan's cost in primitive steps, or infinity if it fails validation."""
        executor = make_plan_executor(self.action_set, plans)
        occurrences = self._occurrences[occurrence_indices]
        succeeded, costs = self._validator.validate(occurrences, executor, self._rng)
        return np.where(succeeded, costs, np.inf)
