"""Run each lane's selected skill to its end, batched by skill or one instance at a time."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.batch import BatchEnv
from asa_garage.numerics.streams import split_keys
from asa_garage.skills.controller import Controller
from asa_garage.skills.execution import Execution, InstanceRoutine
from asa_garage.skills.randomness import seed_global_rngs
from asa_garage.skills.scripted_policies import ScriptedController

_ROUTINE_CACHE: WeakKeyDictionary[Controller, InstanceRoutine | None] = WeakKeyDictionary()


def run_controllers(
    controllers: Sequence[Controller], execution: Execution, rows: np.ndarray, keys: np.ndarray
) -> None:
    """Run one skill on several rows.

    Args:
        controllers: The result of `Skill.bind`. They run in order, while a row's episode lasts.
        execution: Takes the steps and accumulates their outcomes.
        rows: Rows of `execution`, shape (N,).
        keys: Random keys, shape (N,).
    """
    for index, controller in enumerate(controllers):
        if index:
            is_running = execution.is_running(rows)
            rows, keys = rows[is_running], keys[is_running]
        if len(rows):
            controller.run(execution, rows, split_keys(keys, index))


def run_selected_skills(
    skills: Sequence[Sequence[Controller]],
    skill_indices: np.ndarray,
    execution: Execution,
    rows: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Run `skills[skill_indices[i]]` on `rows[i]` of `execution`, with `keys[i]`, for each i."""
    env, indices = execution.env, skill_indices.tolist()
    batched_indices = set(indices)
    if isinstance(env, AdaptedEnv):
        routines = {
            index: routine
            for index in batched_indices
            if (routine := _get_instance_routine(skills[index], env))
        }
        batched_indices -= routines.keys()
        routine_rows = rows[[index in routines for index in indices]] if batched_indices else rows
        has_script = any(
            isinstance(controller, ScriptedController)
            for index in routines
            for controller in skills[index]
        )
        with seed_global_rngs(int(keys[0])) if has_script else nullcontext():
            execution.run_routines(
                routine_rows, [routines[index] for index in indices if index in routines]
            )
    if env.has_fixed_width:
        controllers = {
            index: skills[index][0] for index in batched_indices if len(skills[index]) == 1
        }
        batched_indices -= controllers.keys()
        _run_interleaved(controllers, skill_indices, execution, rows, split_keys(keys, 0))
    for index in batched_indices:
        is_selected = skill_indices == index
        run_controllers(skills[index], execution, rows[is_selected], keys[is_selected])


def _run_interleaved(
    controllers: dict[int, Controller],
    skill_indices: np.ndarray,
    execution: Execution,
    rows: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Run different skills with one environment step for all, where a subset would cost as much."""
    lanes = execution.lanes[rows]
    runners = {
        index: controller.make_runner(execution.env, lanes)
        for index, controller in controllers.items()
    }
    for index, runner in runners.items():
        slots = np.flatnonzero(skill_indices == index)
        runner.start(slots, keys[slots])
    slots = np.flatnonzero(np.isin(skill_indices, list(runners)))
    while len(slots):
        moves = [
            runners[index].act(slots[skill_indices[slots] == index])
            for index in set(skill_indices[slots].tolist())
        ]
        if not (moves := [move for move in moves if len(move[0])]):
            return
        slots, actions = map(np.concatenate, zip(*moves, strict=True))
        slots = slots[execution.step(rows[slots], actions)]


def _get_instance_routine(
    controllers: Sequence[Controller], env: BatchEnv
) -> InstanceRoutine | None:
    """Return the controllers' routines chained into one, or None if any controller has none."""
    routines = []
    for controller in controllers:
        try:
            routine = _ROUTINE_CACHE[controller]
        except KeyError:
            routine = _ROUTINE_CACHE[controller] = controller.make_instance_routine(env)
        if routine is None:
            return None
        routines.append(routine)
    if len(routines) == 1:
        return routines[0]
    return lambda instance: chain.from_iterable(routine(instance) for routine in routines)
