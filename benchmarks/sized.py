"""Maze-bot with one dimension enlarged, for `scaling.py`. $ASA_SIZE is a key of `SIZES`."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from asa_garage import Skill
from asa_garage.envs.kernel import KernelEnv
from asa_garage.numerics.jit import jit
from asa_garage.tasks.maze_bot import FORWARD, LEFT, MAZES, MazeBotEnv, _observe, maze_bot

SIZES = {
    "usual": {},
    "batch": {"batch_size": 50_000, "batch_episodes": 1000},
    "iterations": {"iterations": 1000},
    "skills": {},
    "sequence": {"asa.max_length": 32},
    "observation": {},
    "map": {},
}
_observe_once = jit(_observe)


def _observe_ten_times(world, state, observation):
    _observe_once(world, state, observation)
    for index in range(25, len(observation)):
        observation[index] = observation[index - 25]


def enlarge_observation(env: MazeBotEnv) -> MazeBotEnv:
    kernels = replace(env.kernels, observe=_observe_ten_times)
    observation_space = spaces.Box(0, 1, (250,), np.float32)
    KernelEnv.__init__(
        env, kernels, env.compiled.world, observation_space, env.action_space, env.max_steps
    )
    return env


def pad_maze(maze: Path) -> Path:
    """Write `maze` padded with walls to ten times its width and height, and return the path."""
    rows = maze.read_text().split()
    padded = [row.ljust(10 * len(rows[0]), "#") for row in rows + [""] * 9 * len(rows)]
    Path(maze.name).write_text("\n".join(padded))
    return Path(maze.name)


def make_task():
    size = os.environ["ASA_SIZE"]
    idle_skills = [Skill.from_actions(f"wait-{index}", [(0, 0)] * 5) for index in range(18)]
    mazes = list(map(pad_maze, MAZES)) if size == "map" else MAZES
    task = maze_bot(mazes, [FORWARD, LEFT, *idle_skills * (size == "skills")])
    settings = {**task.settings, "iterations": 100, "seed": 11, **SIZES[size]}
    env = (lambda: enlarge_observation(task.env())) if size == "observation" else task.env
    return replace(task, env=env, settings=settings)
