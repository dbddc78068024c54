"""Run kernel skills to their end on a `KernelEnv`, without returning to Python."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from asa_garage.envs.batch import RUNNING, TRUNCATED, BatchEnv
from asa_garage.envs.kernel import CompiledEnv, KernelEnv, call_observe, call_step
from asa_garage.numerics.jit import jit
from asa_garage.numerics.streams import split_key
from asa_garage.skills.controller import Controller
from asa_garage.skills.kernel_controller import KernelController, call_skill_kernel

# The columns of `SkillTable.controllers`.
_ADDRESS, _PARAMETERS_START, _PARAMETERS_END, _MAX_STEPS, _OPEN_LOOP = range(5)


class SkillTable(NamedTuple):
    """The kernel controllers of several skills, as arrays that compiled code can read.

    Attributes:
        offsets: Skill i runs the controllers from `offsets[i]` up to `offsets[i + 1]`.
        controllers: One int64 row for each controller.
        parameters: The controllers' parameters, concatenated.
        memory: A buffer for the running kernel's memory.
        observation: A buffer for one observation.
        action: A buffer for one action.
    """

    offsets: np.ndarray
    controllers: np.ndarray
    parameters: np.ndarray
    memory: np.ndarray
    observation: np.ndarray
    action: np.ndarray


def make_skill_table(env: BatchEnv, skills: Sequence[Sequence[Controller]]) -> SkillTable | None:
    """Return the table of these bound skills, or None if `env` or any controller needs Python."""
    if not isinstance(env, KernelEnv):
        return None
    controllers = [
        controller
        for skill in skills
        for controller in skill
        if isinstance(controller, KernelController)
        and not (controller.termination.needs_python or controller.encoder)
    ]
    if len(controllers) < sum(map(len, skills)):
        return None
    parameters = [controller.parameters for controller in controllers]
    rows = [
        (kernel.address, end - len(kernel.parameters), end, kernel.max_steps, kernel.open_loop)
        for kernel, end in zip(controllers, accumulate(map(len, parameters)), strict=True)
    ]
    return SkillTable(
        np.array([0, *accumulate(map(len, skills))]),
        np.array(rows, np.int64),
        np.concatenate(parameters) if len(parameters) > 1 else parameters[0],
        np.zeros(max(controller.memory_size for controller in controllers), np.float32),
        np.zeros(env.observation_size, np.float32),
        np.zeros(env.action_size, np.float32),
    )


@jit
def run_skill(
    env: CompiledEnv,
    table: SkillTable,
    lane: int,
    skill_index: int,
    key: int,
    budget: int,
    step_discount: float,
    trajectory: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
) -> tuple[float, int, int, float]:
    """Run one skill to its end on one lane.

    Args:
        env: The environment, whose state is updated in place.
        table: The skills.
        lane: The lane to step.
        skill_index: The skill to run.
        key: The decision's random key.
        budget: The primitive steps after which the episode is truncated.
        step_discount: The discount factor for each primitive step.
        trajectory: Buffers that receive the observations (T + 1, D), discrete actions (T,) and
            rewards (T,). The skill must then have one controller, which gets `key` without a
            split, as in `Controller.run`.

    Returns:
        The sum of rewards, the status flags, the duration and the discounted sum of rewards.
    """
    world, state, noise_key = env.world, env.states[lane], env.noise_keys[lane]
    observation, memory, action = table.observation, table.memory, table.action
    total_reward, discounted_reward, discount, duration, status = 0.0, 0.0, 1.0, 0, RUNNING
    first = table.offsets[skill_index]
    for index in range(first, table.offsets[skill_index + 1]):
        row = table.controllers[index]
        address, max_steps, open_loop = row[_ADDRESS], row[_MAX_STEPS], row[_OPEN_LOOP]
        parameters = table.parameters[row[_PARAMETERS_START] : row[_PARAMETERS_END]]
        controller_key = split_key(key, index - first) if trajectory is None else key
        memory[:] = 0
        for step in range(max_steps):
            if trajectory is not None:
                observation = trajectory[0][duration]
            if not open_loop:
                call_observe(env.observe_address, (world, state, observation))
            if not call_skill_kernel(
                address, (parameters, observation, memory, step, controller_key, action)
            ):
                break
            duration += 1
            reward, status = call_step(
                env.step_address, (world, state, action, noise_key + duration)
            )
            if trajectory is not None:
                trajectory[1][step], trajectory[2][step] = int(action[0]), reward
            total_reward += reward
            discounted_reward += reward * discount
            discount *= step_discount
            if status == RUNNING and duration >= budget:
                status = TRUNCATED
            if status:
                break
        if status:
            break
    if trajectory is not None:
        call_observe(env.observe_address, (world, state, trajectory[0][duration]))
    env.noise_keys[lane] = noise_key + duration
    return total_reward, status, duration, discounted_reward


@jit
def run_skills(
    env: CompiledEnv,
    table: SkillTable,
    lanes: np.ndarray,
    skill_indices: np.ndarray,
    keys: np.ndarray,
    budgets: np.ndarray,
    step_discount: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Apply `run_skill` to arguments of shape (N,), and return its four results with shape (N,)."""
    rewards, discounted_rewards = np.empty(len(lanes)), np.empty(len(lanes))
    status, durations = np.empty(len(lanes), np.int64), np.empty(len(lanes), np.int64)
    for row, lane in enumerate(lanes):
        rewards[row], status[row], durations[row], discounted_rewards[row] = run_skill(
            env, table, lane, skill_indices[row], keys[row], budgets[row], step_discount
        )
    return rewards, status, durations, discounted_rewards
