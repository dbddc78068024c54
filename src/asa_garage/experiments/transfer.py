"""A study of whether the skill library of an easier task saves steps on a harder one.

A step budget affects a run from its first iteration, so the steps needed are measured with separate
runs at several budgets, and not from one learning curve.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asa_garage.experiments.arms import Arm
from asa_garage.experiments.public import SEEDS, SPARSE_REWARD_TASKS
from asa_garage.experiments.study import Study
from asa_garage.report.results import Results
from asa_garage.report.tables import Table

# Arm names are stored in sweeps and in data/results.
SOURCE_ARM, LIBRARY_ARM_PREFIX, CONTROL_ARM_PREFIX = (
    "easier task",
    "with its library",
    "from nothing",
)
#: Fewer than the default, because most runs fail and a failed episode lasts to the time limit.
TARGET_EVALUATION_EPISODES = 100
_CAPTION = (
    f"Each run on the harder task is evaluated on {TARGET_EVALUATION_EPISODES} episodes. The table "
    "has medians over seeds, with the minimum and the maximum. The first row is the cost of "
    "training the library."
)


class TaskPair(NamedTuple):
    """The task that a library is learned on, and the harder task that it is transferred to."""

    #: A key of `SPARSE_REWARD_TASKS`.
    source_task: str
    target_task: str
    #: The step budgets of the runs with the library. Each has a control with twice the steps.
    budgets: Sequence[int]


TASK_PAIRS = {
    "door-key-16x16": TaskPair("door-key-8x8", "minigrid:MiniGrid-DoorKey-16x16-v0", (80_000,)),
    "obstructed-maze-1dlh": TaskPair(
        "unlock-pickup", "minigrid:MiniGrid-ObstructedMaze-1Dlh-v0", (8_000, 12_000, 16_000)
    ),
    "key-corridor-s4r3": TaskPair(
        "key-corridor", "minigrid:MiniGrid-KeyCorridorS4R3-v0", (150_000,)
    ),
}


def _build_arms(pair_name: str) -> list[Arm]:
    pair = TASK_PAIRS[pair_name]
    source = SPARSE_REWARD_TASKS[pair.source_task]
    arms = [Arm(SOURCE_ARM, {"steps": source.steps, "snapshots.every": 0}, source.task)]
    for prefix, library_from, budget_factor in (
        (LIBRARY_ARM_PREFIX, SOURCE_ARM, 1),
        (CONTROL_ARM_PREFIX, None, 2),
    ):
        for steps in (budget_factor * budget for budget in pair.budgets):
            name, settings = f"{prefix} {steps}", {"steps": steps, "snapshots.every": 0}
            arms.append(
                Arm(name, settings, pair.target_task, library_from, TARGET_EVALUATION_EPISODES)
            )
    return arms


def _build_table(results: Results, arms: Sequence[str]) -> Table:
    rows = []
    for arm in arms:
        (rates,) = results.get_paired_values("success_rate", arm)
        (steps,) = results.get_paired_values("total_primitive_steps", arm)
        rates = np.nan_to_num(rates)  # For a Gymnasium id, the rate is NaN until the first success.
        success = f"{np.median(rates):.0%} ({rates.min():.0%} to {rates.max():.0%})"
        rows.append([arm, str(len(steps)), f"{np.median(steps):,.0f}", success])
    return Table(["Run", "Seeds", "Training steps", "Success"], rows)


TRANSFER = Study(
    title="Transfer to a harder task",
    tasks=list(TASK_PAIRS),
    build_arms=_build_arms,
    claims=[],
    build_panels=lambda _: [],
    presets=["default"],
    seeds=SEEDS,
    build_table=_build_table,
    caption=_CAPTION,
)
