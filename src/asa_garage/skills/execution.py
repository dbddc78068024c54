"""Accumulate the rewards, durations and statuses of one decision on many lanes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.batch import RUNNING, TRUNCATED, BatchEnv
from asa_garage.numerics.jit import jit

#: A skill for one instance of an adapted environment. It yields native actions.
InstanceRoutine = Callable[[EnvInstance], Iterable[Any]]

# The rows of `Execution._sums` and of `Execution._counts`. Passing two arrays to compiled code at
# every primitive step is faster than passing four.
_REWARD, _DISCOUNTED_REWARD = 0, 1
_DURATION, _STATUS = 0, 1


class Execution:
    """Takes the primitive steps that skills select, and accumulates their outcomes.

    A *row* is an index into `lanes`.

    Args:
        env: The environment to step.
        lanes: Shape (N,).
        budgets: The primitive steps after which each row's episode is truncated, shape (N,).
        step_discount: The discount factor for each primitive step.

    Attributes:
        rewards: Each row's sum of rewards, shape (N,).
        discounted_rewards: The same sums, discounted to the decision's first step.
        durations: Each row's primitive steps, shape (N,).
        status: Each row's episode status flags, shape (N,).
    """

    def __init__(
        self, env: BatchEnv, lanes: np.ndarray, budgets: np.ndarray, step_discount: float = 1.0
    ) -> None:
        self.env, self.lanes = env, lanes
        self._budgets, self._step_discount = budgets, step_discount
        self._sums = np.zeros((2, len(lanes)))
        self._counts = np.zeros((2, len(lanes)), np.int64)
        self.rewards, self.discounted_rewards = self._sums
        self.durations, self.status = self._counts

    def step(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Step `rows` (M,) with `actions` (M, A). Return a mask of the episodes that continue."""
        step = self.env.step(self.lanes[rows], actions)
        is_running, any_over_budget = _accumulate_step(
            rows, *step[:2], self._sums, self._counts, self._budgets, self._step_discount
        )
        if any_over_budget:
            truncated_rows = rows[(self.status[rows] != RUNNING) & (step.status == RUNNING)]
            self.status[truncated_rows] = self.env.truncate(self.lanes[truncated_rows])
        return is_running

    def run_routines(self, rows: np.ndarray, routines: Sequence[InstanceRoutine]) -> None:
        """Run `routines[i]` to its end on `rows[i]`, with the same result as through `step`.

        An `AdaptedEnv` is stepped in Python, so batching would only add overhead to every step.
        """
        assert isinstance(self.env, AdaptedEnv)
        instances, step_discount = self.env.get_instances(self.lanes[rows]), self._step_discount
        budgets = (self._budgets - self.durations)[rows].tolist()
        outcomes: list[float] = []
        for instance, routine, budget in zip(instances, routines, budgets, strict=True):
            total_reward, discounted_reward, discount, duration, status = 0.0, 0.0, 1.0, 0, RUNNING
            for action in routine(instance):
                reward, status = instance.step(action)
                total_reward += reward
                discounted_reward += reward * discount
                discount *= step_discount
                duration += 1
                if status or duration >= budget:
                    status = status or instance.end_episode(terminated=False)
                    break
            instance.detach_observation()
            outcomes += (total_reward, discounted_reward, duration, status)
        _accumulate_routines(rows, np.array(outcomes), self._sums, self._counts, step_discount)

    def is_running(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` whose episode has not ended."""
        return self.status[rows] == RUNNING


@jit
def _accumulate_step(
    rows: np.ndarray,
    rewards: np.ndarray,
    status: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    budgets: np.ndarray,
    step_discount: float,
) -> tuple[np.ndarray, bool]:
    """Return a mask of the `rows` that continue, and whether any has just exhausted its budget."""
    is_running, any_over_budget = np.empty(len(rows), np.bool_), False
    for index, row in enumerate(rows):
        sums[_REWARD, row] += rewards[index]
        sums[_DISCOUNTED_REWARD, row] += rewards[index] * step_discount ** counts[_DURATION, row]
        counts[_DURATION, row] += 1
        is_over_budget = status[index] == RUNNING and counts[_DURATION, row] >= budgets[row]
        counts[_STATUS, row] = TRUNCATED if is_over_budget else status[index]
        is_running[index] = counts[_STATUS, row] == RUNNING
        any_over_budget |= is_over_budget
    return is_running, any_over_budget


@jit
def _accumulate_routines(
    rows: np.ndarray,
    outcomes: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    step_discount: float,
) -> None:
    for index, row in enumerate(rows):
        reward, discounted_reward, duration, status = outcomes[4 * index : 4 * index + 4]
        sums[_REWARD, row] += reward
        sums[_DISCOUNTED_REWARD, row] += discounted_reward * step_discount ** counts[_DURATION, row]
        counts[_DURATION, row] += int(duration)
        counts[_STATUS, row] = int(status)
