"""Controllers (skills bound to an environment's spaces) and their per-episode runners."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.envs.batch import BatchEnv, decode_actions
from asa_garage.skills.execution import Execution, InstanceRoutine
from asa_garage.skills.termination import (
    Termination,
    TerminationCondition,
    Trace,
    evaluate_stop_rule,
)

NO_ACTIONS = np.zeros((0, 1), np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Controller(ABC):
    """A policy and its termination criteria, ready to run. It holds no episode state.

    Attributes:
        name: The skill's name, for error messages.
        termination: The criteria that the runner applies.
    """

    name: str
    termination: Termination

    @property
    def max_steps(self) -> int:
        """The timeout in primitive steps."""
        assert self.termination.max_steps is not None
        return self.termination.max_steps

    @abstractmethod
    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> "PolicyRunner":
        """Return a runner with one slot for each of `lanes` of `env`."""

    def run(self, execution: Execution, rows: np.ndarray, keys: np.ndarray) -> None:
        """Step `rows` (N,) of `execution`, with `keys` (N,), until the skill ends on them all."""
        runner = self.make_runner(execution.env, execution.lanes[rows])
        slots = np.arange(len(rows))
        runner.start(slots, keys)
        for _ in range(self.max_steps):
            slots, actions = runner.act(slots)
            if len(slots):
                slots = slots[execution.step(rows[slots], actions)]
            if not len(slots):
                return

    def make_instance_routine(self, env: BatchEnv) -> InstanceRoutine | None:
        """Return an unbatched equivalent, or None if the policy needs keys or flat observations."""
        return None


class PolicyRunner(ABC):
    """A controller's state in several episodes. A *slot* is an index into `lanes`.

    A runner returns actions and never steps `env`, so slots may start at different times.

    Attributes:
        steps: The actions taken in each slot since its start, shape (len(lanes),).
        keys: Each slot's random key, shape (len(lanes),).
    """

    def __init__(self, controller: Controller, env: BatchEnv, lanes: np.ndarray) -> None:
        self.controller: Any = controller
        self.env, self.lanes = env, lanes
        self.steps, self.keys = np.zeros(len(lanes), np.int64), np.zeros(len(lanes), np.int64)
        self._max_steps, self._stop = controller.max_steps, controller.termination.stop
        self._condition = controller.termination.condition
        self._traces: dict[int, Trace] = {}
        if self._condition is not None:
            self._start_observations = np.zeros((len(lanes), env.observation_size), np.float32)

    def start(self, slots: np.ndarray, keys: np.ndarray) -> None:
        """Start the skill in `slots` (N,), with the random `keys` (N,)."""
        self.steps[slots], self.keys[slots] = 0, keys
        if self._stop:
            self._traces.update((slot, Trace([])) for slot in slots.tolist())

    def act(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply the termination criteria to `slots` (N,), and select actions for the rest.

        Returns:
            The M slots that continue, in any order, and their float32 actions, shape (M, A).

        Raises:
            UserCodeError: If the user's policy or stop rule raises.
        """
        slots = slots[self.steps[slots] < self._max_steps]
        if self._stop:
            observations = self.env.observe_native(self.lanes[slots])
            slots = slots[list(map(self._passes_stop_rule, slots.tolist(), observations))]
        if self._condition is not None and len(slots):
            slots = slots[~self._evaluate_condition(self._condition, slots)]
        if not len(slots):
            return slots, NO_ACTIONS
        slots, actions = self.select_actions(slots)
        self.steps[slots] += 1
        if self._stop:
            for slot, action in zip(slots.tolist(), self._decode_actions(actions), strict=True):
                self._traces[slot].actions.append(action)
        return slots, actions

    @abstractmethod
    def select_actions(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what `act` does, for non-empty `slots` that no termination criterion has ended."""

    def _decode_actions(self, actions: np.ndarray) -> list[Any]:
        """Convert action rows to the values that a trace holds."""
        return decode_actions(self.env.action_space, actions)

    def _passes_stop_rule(self, slot: int, observation: Any) -> bool:
        """Append `observation` to the slot's trace, and return True if the skill continues."""
        assert self._stop is not None
        trace = self._traces[slot]
        trace.observations.append(observation)
        return not (trace.actions and evaluate_stop_rule(self.controller.name, self._stop, trace))

    def _evaluate_condition(self, condition: TerminationCondition, slots: np.ndarray) -> np.ndarray:
        """Return a mask of the `slots` that end. Store the observations of those at step 0."""
        observations, is_start = self.env.observe(self.lanes[slots]), self.steps[slots] == 0
        self._start_observations[slots[is_start]] = observations[is_start]
        return condition.is_met(self._start_observations[slots], observations) & ~is_start
