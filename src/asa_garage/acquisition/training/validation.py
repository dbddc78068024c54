"""Test whether a skill or a plan has the effect of a sequence, from the sequence's start states."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from asa_garage.acquisition.training.regions import RegionTolerance
from asa_garage.acquisition.training.rollouts import CONTINUATION_LENGTH, Occurrences
from asa_garage.envs.batch import SUCCEEDED, TERMINATED
from asa_garage.envs.wrapper import Recorder, Recording
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.numerics.streams import make_episode_keys
from asa_garage.skills.dispatch import run_controllers
from asa_garage.skills.execution import Execution
from asa_garage.skills.skill import Skill

#: The fraction of the sequence's excess reward that a replacement may lose.
_REWARD_TOLERANCE = 0.25
#: Steps every row of an `Execution` to its end, given the occurrence index of each row.
Executor = Callable[[Execution, np.ndarray], None]


@dataclass(frozen=True, eq=False)
class SkillValidator:
    """Validates a replacement for a sequence.

    A replacement succeeds if it ends in the paired end region with about the same reward, and the
    decisions that followed the sequence then reach the same observations as before.

    Running that continuation distinguishes aliased states, such as a robot that has turned by 60
    degrees and one that has turned by 90. It also permits an end outside the region, such as a
    nearer tile of a drop-off, if the next skills correct for it. They then take a different number
    of steps, and the replacement's cost is its own primitive steps plus that difference.

    Attributes:
        env: The environment with the current skills.
        tolerance: The size of an end region.
        step_reward: The reward of a typical primitive step. Only the excess over it is compared.
        continuation_steps: Later decisions are run if they start within this many primitive steps.
        step_limit: Once `env.steps_taken` reaches this, the remaining occurrences fail unrun.
    """

    env: SkillEnv
    tolerance: RegionTolerance
    step_reward: float = 0.0
    continuation_steps: int = 40
    step_limit: float = np.inf

    def validate(
        self, occurrences: Occurrences, executor: Executor, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run `executor` from the start state of each of N occurrences, with noise from `rng`.

        Returns:
            A success mask and a cost in primitive steps, both of shape (N,).
        """
        succeeded, costs = np.zeros(len(occurrences), bool), np.zeros(len(occurrences), np.int64)
        for lanes, indices in _restore_in_batches(self.env, occurrences, rng, self.step_limit):
            execution = Execution(self.env.env, lanes, np.full(len(lanes), UNLIMITED))
            executor(execution, indices)
            succeeded[indices], costs[indices] = self._check_outcomes(
                lanes, occurrences[indices], execution
            )
        return succeeded, costs

    def _check_outcomes(
        self, lanes: np.ndarray, occurrences: Occurrences, execution: Execution
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a success mask and costs. Steps the lanes through `occurrences.continuation`."""
        status, durations = execution.status, execution.durations
        expected_reward = occurrences.rewards - self.step_reward * occurrences.durations
        actual_reward = execution.rewards - self.step_reward * durations
        min_reward = expected_reward - _REWARD_TOLERANCE * np.abs(expected_reward) - 1e-6
        in_region = self._is_match(lanes, occurrences.ends[:, 0], occurrences.status[:, 0], status)
        succeeded = (actual_reward >= min_reward) & (in_region | (status == 0))
        is_running, costs = succeeded & (status == 0), durations.copy()
        skill_indices, later_durations = (
            occurrences.continuation,
            occurrences.continuation_durations,
        )
        start_delays = np.cumsum(later_durations, axis=1) - later_durations
        should_run = (skill_indices >= 0) & (start_delays < self.continuation_steps)
        for offset in range(CONTINUATION_LENGTH):
            rows = np.flatnonzero(is_running & should_run[:, offset])
            if not len(rows):
                break
            step = self.env.step(lanes[rows], skill_indices[rows, offset, None].astype(np.float32))
            expected = occurrences.ends[rows, offset + 1], occurrences.status[rows, offset + 1]
            succeeded[rows] = self._is_match(lanes[rows], *expected, step.status)
            is_running[rows] = succeeded[rows] & (step.status == 0)
            costs[rows] += step.durations - later_durations[rows, offset]
        return succeeded & (in_region | (costs != durations)), costs

    def _is_match(
        self, lanes: np.ndarray, ends: np.ndarray, expected_status: np.ndarray, status: np.ndarray
    ) -> np.ndarray:
        in_region = self.tolerance.contains(self.env.env.observe(lanes), ends)
        has_expected_status = status & (TERMINATED | SUCCEEDED) == expected_status
        return (status & SUCCEEDED > 0) | (in_region & has_expected_status)


def make_skill_executor(skill: Skill, rng: np.random.Generator) -> Executor:
    """Return an executor that runs `skill` until its own termination condition ends it."""

    def execute_skill(execution: Execution, indices: np.ndarray) -> None:
        rows = np.arange(len(indices))
        controllers = skill.bind(execution.env)
        run_controllers(controllers, execution, rows, make_episode_keys(rng, len(rows)))

    return execute_skill


def record_steps(
    env: SkillEnv, occurrences: Occurrences, executor: Executor, rng: np.random.Generator
) -> list[Recording]:
    """Run `executor` from each occurrence's start state, and return its primitive steps."""
    recorder = Recorder(env.env)
    recordings = []
    for lanes, indices in _restore_in_batches(env.with_env(recorder), occurrences, rng):
        executor(Execution(recorder, lanes, np.full(len(lanes), UNLIMITED)), indices)
        recordings += [recorder.recordings[lane] for lane in lanes.tolist()]
    return recordings


def _restore_in_batches(
    env: SkillEnv, occurrences: Occurrences, rng: np.random.Generator, step_limit: float = np.inf
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Restore `env.lane_count` start states at a time. Yield the lanes and occurrence indices."""
    for start in range(0, len(occurrences), env.lane_count):
        if env.steps_taken >= step_limit:
            return
        indices = np.arange(start, min(start + env.lane_count, len(occurrences)))
        lanes = indices - start
        env.restore(lanes, list(occurrences.states[indices]), make_episode_keys(rng, len(lanes)))
        yield lanes, indices
