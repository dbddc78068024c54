"""A `SkillEnv` whose lanes live in workers, for a search in a slow environment."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from asa_garage.core.errors import RestoreError
from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.batch import Step
from asa_garage.envs.success import SuccessEvidence
from asa_garage.hierarchy.skill_env import SkillEnv


class Request(NamedTuple):
    """The calls that a worker is to make, with the run's current state."""

    #: The main process's count, so that restored states are checked as in one process.
    steps_taken: int
    restorer: dict[str, Any]
    #: Each is the name of a method of `LaneHost`, and its arguments.
    calls: list[tuple[Any, ...]]


class Reply(NamedTuple):
    """The outcome of a `Request`."""

    steps: int
    restorer: dict[str, Any]
    success_evidence: SuccessEvidence
    #: What the request's reset or step returned.
    result: Any
    error: RestoreError | None


class LaneHost:
    """Holds a worker's lanes, and their saved states under the ids that the run assigned."""

    def __init__(self, env: SkillEnv) -> None:
        assert isinstance(env.env, AdaptedEnv)
        self.env, self._restorer = env, env.env.restorer
        self._states: dict[int, Any] = {}

    def serve(self, request: Request) -> Reply:
        """Make the calls of `request` in order, until one raises `RestoreError`."""
        env = self.env
        self._restorer.set_state(request.restorer)
        env.steps_taken = request.steps_taken
        result = error = None
        try:
            for name, *arguments in request.calls:
                result = getattr(self, name)(*arguments) or result
        except RestoreError as raised:  # The reply must still carry the steps and the new strategy.
            error = raised
        steps = env.steps_taken - request.steps_taken
        return Reply(steps, self._restorer.get_state(), env.success_evidence, result, error)

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray]:
        """Start episodes, and return their observations."""
        self.env.reset(lanes, keys)
        return (self.env.observe(lanes),)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        """Return the fields of a `Step`, then the observations."""
        return *self.env.step(lanes, actions), self.env.observe(lanes)

    def save(self, lanes: np.ndarray, state_ids: np.ndarray) -> None:
        """Save the states of `lanes` under these ids."""
        self._states.update(zip(state_ids.tolist(), self.env.save(lanes), strict=True))

    def save_lazily(self, lanes: np.ndarray, state_ids: np.ndarray) -> None:
        """As `save`, for states that are seldom restored."""
        self._states.update(zip(state_ids.tolist(), self.env.save_lazily(lanes), strict=True))

    def restore(self, lanes: np.ndarray, state_ids: np.ndarray, keys: np.ndarray) -> None:
        """Put `lanes` into the states with these ids."""
        self.env.restore(lanes, [self._states[state_id] for state_id in state_ids.tolist()], keys)

    def release(self, state_id: int) -> None:
        """Discard a saved state."""
        self._states.pop(state_id, None)


@dataclass(eq=False, slots=True, weakref_slot=True)
class _StateHandle:
    state_id: int
    #: Primitive steps since the reset, which is the most that restoring it can replay.
    elapsed_steps: int


class DistributedSkillEnv(SkillEnv):
    """Lane n is in worker n modulo `workers`, and restores only the states that it saved.

    `exchange` sends each worker its request, and returns the replies. Calls with no result wait
    for the next step, so that a round of a search is one exchange.
    """

    def __init__(
        self,
        env: SkillEnv,
        workers: int,
        exchange: Callable[[Mapping[int, Request]], Mapping[int, Reply]],
    ) -> None:
        assert isinstance(env.env, AdaptedEnv)
        vars(self).update(vars(env))
        self._workers, self._exchange, self._restorer = workers, exchange, env.env.restorer
        self._queues: defaultdict[int, list[tuple[Any, ...]]] = defaultdict(list)
        self._state_ids, self._is_restoring = itertools.count(), False
        self._elapsed_steps = np.zeros(self.lane_count, np.int64)
        self._observations = np.zeros((self.lane_count, self.env.observation_size), np.float32)

    @property
    def steps_taken(self) -> int:
        """The total number of primitive steps taken."""
        if self._is_restoring:
            self._flush()
        return self.env.steps_taken

    @steps_taken.setter
    def steps_taken(self, count: int) -> None:
        self.env.steps_taken = count

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        (self._observations[lanes],) = self._call("reset", lanes, keys)
        self._elapsed_steps[lanes] = 0

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        *step_fields, self._observations[lanes] = self._call("step", lanes, actions)
        step = Step(*step_fields)
        self._elapsed_steps[lanes] += step.durations
        return step

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        """Return the observations from the last reset or step of `lanes`."""
        return self._observations[lanes]

    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        return self._save_remotely("save", lanes)

    def save_lazily(self, lanes: np.ndarray) -> Sequence[Any]:
        return self._save_remotely("save_lazily", lanes)

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        state_ids, steps_taken = np.array([state.state_id for state in states]), self.steps_taken
        self._elapsed_steps[lanes] = [state.elapsed_steps for state in states]
        for row in range(len(lanes)):
            # While a check may become due, each lane needs the step count of earlier lanes.
            if not self._restorer.is_check_due(
                steps_taken + int(self._elapsed_steps[lanes[row:]].sum())
            ):
                self._enqueue("restore", lanes[row:], state_ids[row:], keys[row:])
                self._is_restoring = True
                return
            self._enqueue(
                "restore", *(column[row : row + 1] for column in (lanes, state_ids, keys))
            )
            self._flush()
            steps_taken = self.steps_taken

    def _save_remotely(self, name: str, lanes: np.ndarray) -> list[_StateHandle]:
        handles = [
            _StateHandle(next(self._state_ids), int(elapsed_steps))
            for elapsed_steps in self._elapsed_steps[lanes]
        ]
        self._enqueue(name, lanes, np.array([handle.state_id for handle in handles]))
        for lane, handle in zip(lanes.tolist(), handles, strict=True):
            queue = self._queues[lane % self._workers]
            weakref.finalize(handle, queue.append, ("release", handle.state_id))
        return handles

    def _enqueue(self, name: str, lanes: np.ndarray, *columns: np.ndarray) -> dict[int, np.ndarray]:
        """Queue a call for each worker that holds some of `lanes`. Return each one's rows."""
        owners = lanes % self._workers
        rows = {worker: np.flatnonzero(owners == worker) for worker in set(owners.tolist())}
        for worker, worker_rows in rows.items():
            self._queues[worker].append(
                (name, lanes[worker_rows], *(column[worker_rows] for column in columns))
            )
        return rows

    def _call(self, name: str, lanes: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
        rows = self._enqueue(name, lanes, *columns)
        replies, order = self._flush(), np.argsort(np.concatenate(list(rows.values())))
        parts = zip(*(replies[worker].result for worker in rows), strict=True)
        return [np.concatenate(part)[order] for part in parts]

    def _flush(self) -> Mapping[int, Reply]:
        base, restorer, requests = self.env, self._restorer.get_state(), {}
        for worker, queue in self._queues.items():
            if calls := queue[:]:
                del queue[: len(calls)]  # The garbage collector may add to it at any time.
                requests[worker] = Request(base.steps_taken, restorer, calls)
        self._is_restoring = False
        replies = self._exchange(requests)
        for reply in replies.values():
            base.steps_taken += reply.steps
            base.add_success_evidence(reply.success_evidence)
            if reply.restorer != restorer:
                self._restorer.set_state(reply.restorer)
        for reply in replies.values():
            if reply.error:
                raise reply.error
        return replies
