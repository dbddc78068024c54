"""Run a compiled controller on lane 0 of any environment, and record its primitive steps."""

from typing import NamedTuple

import numpy as np

from asa_garage.envs.batch import FIRST_LANE, TERMINATED, BatchEnv, Step
from asa_garage.envs.kernel import KernelEnv
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.skills.compiled import make_skill_table, run_skill
from asa_garage.skills.execution import Execution
from asa_garage.skills.kernel_controller import KernelController


class Segment(NamedTuple):
    """N consecutive primitive steps, and the episode's status flags after the last one."""

    observations: np.ndarray  # (N + 1, D), raw
    actions: np.ndarray  # (N,)
    rewards: np.ndarray  # (N,)
    status: int

    @property
    def step_count(self) -> int:
        """The number of primitive steps, N."""
        return len(self.actions)

    @property
    def terminated(self) -> bool:
        """Whether the last step reached a terminal state."""
        return bool(self.status & TERMINATED)


def run_segment(env: BatchEnv, controller: KernelController, key: int, step_budget: int) -> Segment:
    """Run `controller` until it stops or the episode ends, and return its steps.

    Args:
        env: An environment with discrete actions and a running episode on lane 0.
        controller: Selects the actions.
        key: The controller's random key.
        step_budget: The primitive steps after which the episode is truncated.
    """
    if table := make_skill_table(env, [[controller]]):
        assert isinstance(env, KernelEnv)
        max_steps = min(controller.max_steps, step_budget)
        observations = np.empty((max_steps + 1, len(table.observation)), np.float32)
        actions, rewards = np.empty(max_steps, np.int64), np.empty(max_steps)
        trajectory = observations, actions, rewards
        _, status, count, _ = run_skill(
            env.compiled, table, 0, 0, key, step_budget, 1.0, trajectory
        )
        env.steps_taken += count
        return Segment(observations[: count + 1], actions[:count], rewards[:count], status)
    recorder = _SegmentRecorder(env)
    execution = Execution(recorder, FIRST_LANE, np.array([step_budget]))
    controller.run(execution, FIRST_LANE, np.array([key]))
    return Segment(
        np.concatenate(recorder.observations),
        np.array(recorder.actions, np.int64),
        np.array(recorder.rewards),
        int(execution.status[0]),
    )


class _SegmentRecorder(BatchWrapper):
    """Records the steps of lane 0, and observes each state only once."""

    def __init__(self, env: BatchEnv) -> None:
        super().__init__(env)
        self.observations = [env.observe(FIRST_LANE)]
        self.actions: list[float] = []
        self.rewards: list[float] = []

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        return self.observations[-1]

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        step = self.env.step(lanes, actions)
        self.observations.append(self.env.observe(lanes))
        self.actions.append(actions[0, 0])
        self.rewards.append(step.rewards[0])
        return step
