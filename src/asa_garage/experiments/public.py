"""Studies on third-party environments, in which all arms of a task have the same step budget."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from asa_garage.experiments.arms import Arm
from asa_garage.experiments.study import FIRST_SEED, Panel, Study
from asa_garage.report.results import Results
from asa_garage.report.tables import Table
from asa_garage.runs.run import EVALUATION_EPISODES

_TASK_MODULE = "asa_garage.tasks.public"
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)


class PublicTask(NamedTuple):
    """A task of a study, with its budget of primitive steps."""

    task: str
    steps: int
    #: The key of `METRICS` on which the arms differ.
    metric: str
    evaluation_episodes: int = EVALUATION_EPISODES


TASKS_WITH_SKILLS = {
    name.replace("_", "-"): PublicTask(f"{_TASK_MODULE}:{name}", steps, metric)
    for name, steps, metric in [
        ("reach", 300_000, "primitive_steps"),
        ("fetch_reach", 200_000, "return"),
        ("point_maze", 5_000_000, "primitive_steps"),
        ("acrobot", 1_000_000, "return"),
        ("door_key_with_no_right_turn", 400_000, "primitive_steps"),
        ("mountain_car", 300_000, "return"),
        ("lander", 1_000_000, "return"),
        ("frozen_lake", 1_000_000, "success_rate"),
        ("cliff", 300_000, "return"),
        ("breakout", 500_000, "return"),
        ("pendulum", 400_000, "return"),
    ]
} | {
    "mujoco-bot": PublicTask("mujoco-bot", 2_500_000, "primitive_steps"),
    "reacher": PublicTask("Reacher-v5", 300_000, "return"),
    # With 1,000-step episodes, the default evaluation would take more steps than training.
    "swimmer": PublicTask(f"{_TASK_MODULE}:swimmer", 600_000, "return", 100),
    "double-pendulum": PublicTask("InvertedDoublePendulum-v5", 400_000, "return", 100),
}
#: These tasks get an extra arm, in which every component that needs state restore is disabled.
_NO_RESTORE_TASKS = ("reach", "acrobot")
_NO_RESTORE_SETTINGS = {"method": "asa", "asa.search": False, "skill.trainer": "closed-loop"}

SPARSE_REWARD_TASKS = {
    "door-key-8x8": PublicTask("minigrid:MiniGrid-DoorKey-8x8-v0", 60_000, "return"),
    "unlock-pickup": PublicTask("minigrid:MiniGrid-UnlockPickup-v0", 150_000, "return"),
    "key-corridor": PublicTask("minigrid:MiniGrid-KeyCorridorS3R3-v0", 350_000, "return"),
    "multi-room": PublicTask("minigrid:MiniGrid-MultiRoom-N6-v0", 400_000, "return"),
    "obstructed-maze": PublicTask("minigrid:MiniGrid-ObstructedMaze-2Dlh-v0", 1_000_000, "return"),
    "mountain-car-v0": PublicTask("MountainCar-v0", 80_000, "return"),
    "door-key-with-no-hands": PublicTask(
        f"{_TASK_MODULE}:door_key_with_no_hands", 200_000, "return"
    ),
    "rooms-with-no-hands": PublicTask(f"{_TASK_MODULE}:rooms_with_no_hands", 200_000, "return"),
}
#: The heading and the format spec of each metric in the table.
_TABLE_COLUMNS = {
    "return": ("Return", ".3f"),
    "success_rate": ("Success", ".1%"),
    "primitive_steps": ("Primitive steps", ".1f"),
    "skills_added": ("Skills added", ".1f"),
}
_CAPTION = (
    "The table has means over seeds, with the minimum and the maximum. Curves are interquartile "
    "means, with the interquartile range shaded. Swimmer and the double pendulum are "
    "evaluated on 100 episodes."
)


def build_range_table(results: Results, arms: Sequence[str]) -> Table:
    """Tabulate each arm's means and ranges, which at five seeds inform more than intervals."""
    rows = []
    for arm in arms:
        cells = [arm, str(len(results.get_values_by_seed(arm, "return")))]
        for metric, (_, format_spec) in _TABLE_COLUMNS.items():
            (values,) = results.get_paired_values(metric, arm)
            low, mean, high = (
                format(statistic(values), format_spec) for statistic in (np.min, np.mean, np.max)
            )
            text = mean if low == high else f"{mean} ({low} to {high})"
            cells.append("" if np.isnan(values).any() else text)
        rows.append(cells)
    return Table(["Arm", "Seeds", *(heading for heading, _ in _TABLE_COLUMNS.values())], rows)


def _build_study(title: str, tasks: Mapping[str, PublicTask], methods: Sequence[str]) -> Study:
    def build_arms(task_name: str) -> list[Arm]:
        task, steps, _, evaluation_episodes = tasks[task_name]
        shared_settings = {"steps": steps, "snapshots.every": 0}
        arm_settings: dict[str, dict[str, Any]] = {method: {"method": method} for method in methods}
        if task_name in _NO_RESTORE_TASKS:
            arm_settings["no-restore"] = _NO_RESTORE_SETTINGS
        return [
            Arm(name, settings | shared_settings, task, evaluation_episodes=evaluation_episodes)
            for name, settings in arm_settings.items()
        ]

    def build_panels(task_name: str) -> list[Panel]:
        metric = tasks[task_name].metric
        return [Panel(metric.replace("_", " ").capitalize(), metric, methods, by_steps=True)]

    return Study(
        title=title,
        tasks=list(tasks),
        build_arms=build_arms,
        claims=[],
        build_panels=build_panels,
        presets=["default"],
        seeds=SEEDS,
        build_table=build_range_table,
        caption=_CAPTION,
    )


SKILLS_STUDY = _build_study(
    "Public tasks with starting skills", TASKS_WITH_SKILLS, ["asa", "base", "macro", "flat"]
)
SEARCH_STUDY = _build_study(
    "Public tasks with sparse reward", SPARSE_REWARD_TASKS, ["asa", "search", "base"]
)
