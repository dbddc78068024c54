"""Rooms: walk from a start to a finish, with no reward on the way (Dillinger, 2019)."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import ndimage

from asa_garage.envs.batch import RUNNING, SUCCEEDED, TERMINATED
from asa_garage.envs.kernel import KernelEnv, Kernels
from asa_garage.skills.skill import Skill
from asa_garage.tasks.grid import MAPS_DIRECTORY, Grid, read_grid
from asa_garage.tasks.rendering import MapRenderer
from asa_garage.tasks.task import Task

STATE_MARKS = "123456789"
LEGEND = {"S": "start", "G": "finish", STATE_MARKS: "floor of an abstract state"}
MOVES = ("north", "east", "south", "west")
_NORTH, _EAST, _SOUTH, _WEST = range(4)

# `world` holds the last row and column, the start, and the tiles padded with a wall border.
_HEADER_SIZE = 4
_FLOOR, _WALL, _FINISH = range(3)


class RoomsEnv(MapRenderer, KernelEnv):
    """The compiled Rooms environment on `grid`. The observation is the position in [0, 1]^2."""

    def __init__(self, grid: Grid, max_steps: int) -> None:
        self.grids = [grid]
        tiles = np.select([grid.walls, grid.get_mask("G")], [_WALL, _FINISH], _FLOOR)
        padded = np.pad(tiles, 1, constant_values=_WALL)
        super().__init__(
            Kernels(_reset, _step, _observe, state_size=2),
            np.concatenate([np.subtract(tiles.shape, 1), grid.find_tiles("S")[0], padded.ravel()]),
            spaces.Box(0, 1, (2,), np.float32),
            spaces.Discrete(len(MOVES)),
            max_steps,
        )

    def get_positions(self, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(lanes), int), self.compiled.states[lanes] + 0.5


def _reset(world: np.ndarray, state: np.ndarray, key: int) -> None:
    state[0], state[1] = world[2], world[3]


def _step(world: np.ndarray, state: np.ndarray, action: np.ndarray, key: int) -> tuple[float, int]:
    move = int(action[0])
    row = int(state[0]) + int(move == _SOUTH) - int(move == _NORTH)
    column = int(state[1]) + int(move == _EAST) - int(move == _WEST)
    tile = world[_HEADER_SIZE + (row + 1) * (int(world[1]) + 3) + column + 1]
    if tile != _WALL:
        state[0], state[1] = row, column
    return (1.0, TERMINATED | SUCCEEDED) if tile == _FINISH else (0.0, RUNNING)


def _observe(world: np.ndarray, state: np.ndarray, observation: np.ndarray) -> None:
    for axis in range(2):
        observation[axis] = state[axis] / max(world[axis], 1.0)


def normalize_positions(grid: Grid, tiles: Any) -> np.ndarray:
    """Return the observations of the (row, column) pairs in `tiles`, with the same shape."""
    return np.divide(tiles, np.subtract(grid.tiles.shape, 1).clip(1))


def find_marked_boxes(grid: Grid) -> list[list[list[float]]]:
    """Return the map's abstract states: the bounding box of each connected region of one digit.

    Returns:
        Sorted [low, high] corners, in observation coordinates.

    Raises:
        AsaError: If two boxes overlap.
    """
    boxes, covered = [], np.zeros(grid.tiles.shape, bool)
    for mark in STATE_MARKS:
        for rows, columns in ndimage.find_objects(ndimage.label(grid.get_mask(mark))[0]):
            if covered[rows, columns].any():
                message = (
                    f"the bounding box of this {mark!r} region overlaps another. Use rectangles"
                )
                raise grid.make_error(rows.start, columns.start, message)
            covered[rows, columns] = True
            corners = [[rows.start, columns.start], [rows.stop - 1, columns.stop - 1]]
            boxes.append(normalize_positions(grid, corners).tolist())
    return sorted(boxes)


def compute_shortest_path_length(grid: Grid) -> int:
    """Return the minimum number of steps from the start to a finish."""
    reached, floor, finish, steps = grid.get_mask("S"), ~grid.walls, grid.get_mask("G"), 0
    while not (reached & finish).any():
        reached, steps = ndimage.binary_dilation(reached, mask=floor), steps + 1
    return steps


def read_rooms(map_file: Path | str) -> Grid:
    """Read a map with the characters of `LEGEND`.

    Raises:
        AsaError: If the map is malformed, has no unique start or has no reachable finish.
    """
    grid = read_grid(map_file, LEGEND)
    grid.require_tile("S", "start", unique=True)
    grid.require_tile("G", "finish")
    grid.require_reachable("S", "G", "finish")
    return grid


def rooms(map_file: Path | str, max_steps: int = 5000) -> Task:
    """Return a Rooms task, with one starting skill for each move.

    Args:
        map_file: The map. If it marks no abstract states, HABS constructs them.
        max_steps: The episode limit in primitive steps.

    Raises:
        AsaError: If the map is invalid.
    """
    grid = read_rooms(map_file)
    return Task(
        env=lambda: RoomsEnv(grid, max_steps),
        skills=[Skill.from_actions(name, [move]) for move, name in enumerate(MOVES)],
        settings={"habs": {"boxes": find_marked_boxes(grid)}},
    )


def rooms_small() -> Task:
    """Return Rooms on the small built-in map."""
    return rooms(MAPS_DIRECTORY / "rooms-small.txt", max_steps=1500)


def rooms_large() -> Task:
    """Return Rooms on the large built-in map."""
    return rooms(MAPS_DIRECTORY / "rooms-large.txt", max_steps=5000)
