"""Maze-bot: a two-wheeled robot that can turn left but not right (thesis section 5.1.2)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import RUNNING, SUCCEEDED, TERMINATED
from asa_garage.envs.kernel import KernelEnv, Kernels
from asa_garage.numerics.jit import jit
from asa_garage.skills.skill import Skill
from asa_garage.tasks.grid import MAPS_DIRECTORY, Grid, read_grid
from asa_garage.tasks.rendering import MapRenderer
from asa_garage.tasks.task import Task

MAZES = tuple(MAPS_DIRECTORY / f"maze-{number}.txt" for number in range(1, 7))
FORWARD = Skill.from_actions("forward", [(1, 1)] * 5)
LEFT = Skill.from_actions("left", [(-1, 1)] * 3)
RIGHT = Skill.from_actions("right", [(1, -1)] * 3)

# One wheel's 0.2 tiles, over an axle of 2.4/pi tiles, turns the robot by 15 degrees. So headings
# are integer multiples of 15 degrees. The sine and cosine tables have a step of half of that.
_HEADING_COUNT = 24
_ANGLES = np.arange(2 * _HEADING_COUNT) * np.pi / _HEADING_COUNT
_SIN, _COS = np.sin(_ANGLES).round(15), np.cos(_ANGLES).round(15)
_WHEEL_STEP = 0.2
_ARC_CHORD = np.sinc(1 / _HEADING_COUNT)
_CLEARANCE = 1e-3
_MARGIN = 4  # The wall padding of each maze in tiles, which exceeds the observation range.
_FLOOR, _WALL, _GOAL = 0, 1, 2
# The state holds the position within the padded maze, the heading, and the maze's index.
_ROW, _COLUMN, _HEADING, _MAZE = range(4)
# `world` holds the number of mazes and their padded size, then for each its start and its tiles.
_HEADER_SIZE = 3


def read_mazes(paths: Sequence[Path | str]) -> list[Grid]:
    """Read maze files, in which `S` marks the start and `G` a goal.

    Raises:
        AsaError: If `paths` is empty, or a maze is malformed, has no unique start or has no
            reachable goal.
    """
    if not paths:
        raise AsaError("`mazes` is empty. The task needs at least one maze.")
    grids = [read_grid(path, {"S": "start", "G": "goal"}) for path in paths]
    for grid in grids:
        grid.require_tile("S", "start", unique=True)
        grid.require_tile("G", "goal")
        grid.require_reachable("S", "G", "goal")
    return grids


class MazeBotEnv(MapRenderer, KernelEnv):
    """The compiled Maze-bot environment. An episode's key selects one of `grids`.

    The observation is the egocentric 5x5 wall mask, and the action is the two wheels' powers.
    """

    def __init__(self, grids: list[Grid]) -> None:
        self.grids = grids
        shape = np.max([grid.tiles.shape for grid in grids], axis=0) + 2 * _MARGIN
        world = [np.array([len(grids), *shape])]
        for grid in grids:
            tiles = np.full(shape, _WALL)
            rows, columns = grid.tiles.shape
            interior = tiles[_MARGIN : _MARGIN + rows, _MARGIN : _MARGIN + columns]
            interior[:] = _WALL * grid.walls + _GOAL * grid.get_mask("G")
            world += [grid.find_tiles("S")[0] + _MARGIN + 0.5, tiles.ravel()]
        super().__init__(
            Kernels(_reset, _step, _observe, state_size=4),
            np.concatenate(world),
            spaces.Box(0, 1, (25,), np.float32),
            spaces.Box(-1, 1, (2,), np.float32),
            max_steps=1500,
        )

    def get_positions(self, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states = self.compiled.states[lanes]
        return states[:, _MAZE].astype(int), states[:, :_HEADING] - _MARGIN

    def get_heading(self, lane: int) -> float:
        return float(self.compiled.states[lane, _HEADING] * 2 * np.pi / _HEADING_COUNT)


@jit
def _get_maze_offset(world: np.ndarray, state: np.ndarray) -> int:
    return _HEADER_SIZE + int(state[_MAZE] * (2 + world[1] * world[2]))


def _reset(world: np.ndarray, state: np.ndarray, key: int) -> None:
    state[_MAZE], state[_HEADING] = key % int(world[0]), 0
    offset = _get_maze_offset(world, state)
    state[_ROW], state[_COLUMN] = world[offset], world[offset + 1]


@jit
def _move_along_axis(position: float, move: float, blocked: bool) -> float:
    """Return `position + move`, or the edge of the current tile if a wall blocks the move."""
    if not blocked:
        return position + move
    return int(position) + (1 - _CLEARANCE if move > 0 else _CLEARANCE)


def _step(world: np.ndarray, state: np.ndarray, action: np.ndarray, key: int) -> tuple[float, int]:
    left = int(action[0] > 1 / 3) - int(action[0] < -1 / 3)
    right = int(action[1] > 1 / 3) - int(action[1] < -1 / 3)
    turn, heading = right - left, int(state[_HEADING])
    distance = _WHEEL_STEP * (left + right) / 2 * (_ARC_CHORD if turn else 1.0)
    mean_heading = (2 * heading + turn) % (2 * _HEADING_COUNT)
    row_delta, column_delta = -distance * _COS[mean_heading], -distance * _SIN[mean_heading]

    tile_offset, width = _get_maze_offset(world, state) + 2, int(world[2])
    row, column = state[_ROW], state[_COLUMN]
    row = _move_along_axis(
        row, row_delta, world[tile_offset + int(row + row_delta) * width + int(column)] == _WALL
    )
    column = _move_along_axis(
        column,
        column_delta,
        world[tile_offset + int(row) * width + int(column + column_delta)] == _WALL,
    )
    state[_ROW], state[_COLUMN], state[_HEADING] = row, column, (heading + turn) % _HEADING_COUNT
    if world[tile_offset + int(row) * width + int(column)] == _GOAL:
        return 1.0, TERMINATED | SUCCEEDED
    return -0.05, RUNNING


def _observe(world: np.ndarray, state: np.ndarray, observation: np.ndarray) -> None:
    tile_offset, width = _get_maze_offset(world, state) + 2, int(world[2])
    sin, cos = _SIN[2 * int(state[_HEADING])], _COS[2 * int(state[_HEADING])]
    for ahead in range(2, -3, -1):
        for rightward in range(-2, 3):
            row = int(state[_ROW] - ahead * cos - rightward * sin)
            column = int(state[_COLUMN] - ahead * sin + rightward * cos)
            observation[5 * (2 - ahead) + rightward + 2] = (
                world[tile_offset + row * width + column] == _WALL
            )


def maze_bot(
    mazes: Sequence[Path | str] = MAZES, skills: Sequence[Skill] = (FORWARD, LEFT)
) -> Task:
    """Return the Maze-bot task.

    Args:
        mazes: Maze files. By default, the thesis's six.
        skills: The starting skills.

    Raises:
        AsaError: If `mazes` is empty, or a maze is invalid.
    """
    grids = read_mazes(mazes)
    return Task(
        env=lambda: MazeBotEnv(grids),
        skills=skills,
        spare_skills={"ideal": RIGHT, "bad": Skill.random("random", 5)},
        settings={"objective": {"decision_discount": 0.9}},
        settings_for={
            "thesis": {
                "iterations": 80,
                "objective": {"max_steps": 0, "max_decisions": 100},
                "asa": {"trigger_at": [12]},
                "skill": {"batch_size": 2500, "max_steps": 50},
            },
            # About as many primitive steps in all as ASA takes.
            "flat": {"batch_size": 14_000},
            "hippo": {"batch_size": 14_000, "top": {"gae_lambda": 0.95}},
        },
    )
