"""Coin-gatherer: carry six coins, one at a time, to a drop-off (thesis section 5.1.1)."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.batch import RUNNING, SUCCEEDED, TERMINATED
from asa_garage.envs.kernel import KernelEnv, Kernels
from asa_garage.numerics.streams import split_key
from asa_garage.skills.skill import Skill
from asa_garage.tasks.grid import MAPS_DIRECTORY, Grid, read_grid
from asa_garage.tasks.rendering import MapRenderer
from asa_garage.tasks.task import Task

LEGEND = {"S": "start", "D": "drop-off", "C": "coin", "+": "target", "*": "target on a start tile"}
MOVES = ("up", "right", "down", "left")
_UP, _RIGHT, _DOWN, _LEFT = range(4)
_MOVE_SKILL_STEPS = 7
_TARGET_SKILL_MAX_STEPS = 150
#: Each target has a skill, which holds its own copy of the walls.
_MAX_TARGETS = 200
# About as many primitive steps in all as ASA takes, and a horizon that spans several deliveries.
_BASELINE_SETTINGS = {"batch_size": 150_000, "objective": {"step_discount": 0.999}}

# The state is the observation: the position, whether a coin is held, and which have been taken.
_ROW, _COLUMN, _HOLDING, _TAKEN = range(4)
# `world` holds the map's width, the number of start tiles and the offset of their list, then the
# tiles padded with a wall border, then that list. A coin's tile holds the coin's index.
_HEADER_SIZE = 3
_FLOOR, _WALL, _DROP_OFF = -1, -2, -3


class CoinGathererEnv(MapRenderer, KernelEnv):
    """The compiled Coin-gatherer environment on `grid`. Each delivered coin earns 1."""

    def __init__(self, grid: Grid) -> None:
        self.grids = [grid]
        self._coins, starts = grid.find_tiles("C"), grid.find_tiles("S*")
        tiles = np.select([grid.walls, grid.get_mask("D")], [_WALL, _DROP_OFF], _FLOOR)
        tiles[tuple(self._coins.T)] = np.arange(len(self._coins))
        tiles = np.pad(tiles, 1, constant_values=_WALL)
        header = [tiles.shape[1], len(starts), _HEADER_SIZE + tiles.size]
        high = np.array(
            [*np.subtract(grid.tiles.shape, 1), *np.ones(1 + len(self._coins))], np.float32
        )
        super().__init__(
            Kernels(_reset, _step, _observe, state_size=len(high)),
            np.concatenate([header, tiles.ravel(), starts.ravel()]),
            spaces.Box(np.zeros_like(high), high),
            spaces.Discrete(len(MOVES)),
            # No episode of 50 starting skills can be longer.
            max_steps=50 * _TARGET_SKILL_MAX_STEPS,
        )

    def get_positions(self, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(lanes), int), self.compiled.states[lanes, :_HOLDING] + 0.5

    def get_coin_positions(self, lane: int) -> np.ndarray:
        state = self.compiled.states[lane]
        held = [state[:_HOLDING]] * int(state[_HOLDING])
        return np.array([*self._coins[state[_TAKEN:] == 0], *held]).reshape(-1, 2) + 0.5


def _reset(world: np.ndarray, state: np.ndarray, key: int) -> None:
    start = int(world[2]) + 2 * (split_key(key, 0) % int(world[1]))
    state[:] = 0
    state[_ROW], state[_COLUMN] = world[start], world[start + 1]


def _step(world: np.ndarray, state: np.ndarray, action: np.ndarray, key: int) -> tuple[float, int]:
    move = int(action[0])
    row = int(state[_ROW]) + int(move == _DOWN) - int(move == _UP)
    column = int(state[_COLUMN]) + int(move == _RIGHT) - int(move == _LEFT)
    tile = int(world[_HEADER_SIZE + (row + 1) * int(world[0]) + column + 1])
    if tile == _WALL:
        return 0.0, RUNNING
    state[_ROW], state[_COLUMN] = row, column
    if tile >= 0 and not state[_HOLDING] and not state[_TAKEN + tile]:
        state[_HOLDING] = state[_TAKEN + tile] = 1
    elif tile == _DROP_OFF and state[_HOLDING]:
        state[_HOLDING] = 0
        for index in range(_TAKEN, len(state)):
            if not state[index]:
                return 1.0, RUNNING
        return 1.0, TERMINATED | SUCCEEDED
    return 0.0, RUNNING


def _observe(world: np.ndarray, state: np.ndarray, observation: np.ndarray) -> None:
    for index in range(len(state)):
        observation[index] = state[index]


def _move_toward_target(
    parameters: np.ndarray,
    observation: np.ndarray,
    _memory: Any,
    step: int,
    _key: int,
    action: np.ndarray,
) -> bool:
    """Write a greedy move to `action`. Return False once no move gets closer to the target.

    `parameters` holds the target's position, the padded map's width and the padded wall mask.
    """
    down = int(parameters[0] - observation[_ROW])
    right = int(parameters[1] - observation[_COLUMN])
    width = int(parameters[2])
    index = 3 + (int(observation[_ROW]) + 1) * width + int(observation[_COLUMN]) + 1
    vertical_open = down != 0 and not parameters[index + (width if down > 0 else -width)]
    horizontal_open = right != 0 and not parameters[index + (1 if right > 0 else -1)]
    if step and not (vertical_open or horizontal_open):
        return False
    vertical = abs(down) >= abs(right) if vertical_open == horizontal_open else vertical_open
    action[0] = (_DOWN if down > 0 else _UP) if vertical else (_RIGHT if right > 0 else _LEFT)
    return True


def make_target_skill(grid: Grid, row: int, column: int) -> Skill:
    """Return a skill that moves greedily toward the tile at (`row`, `column`)."""
    walls = np.pad(grid.walls, 1, constant_values=True)
    parameters = np.concatenate([[row, column, walls.shape[1]], walls.ravel()])
    return Skill.compiled(
        f"to-{row}-{column}", _move_toward_target, parameters, max_steps=_TARGET_SKILL_MAX_STEPS
    )


def coin_gatherer(map_file: Path | str = MAPS_DIRECTORY / "coin-gatherer.txt") -> Task:
    """Return the Coin-gatherer task, with a starting skill for each coin, target and direction.

    Args:
        map_file: A map with the characters of `LEGEND`. By default, the thesis's.

    Raises:
        AsaError: If the map is malformed, lacks a reachable start, drop-off or coin, or has over
            200 coins and targets.
    """
    grid = read_grid(map_file, LEGEND)
    for characters, label in (("S*", "start"), ("D", "drop-off"), ("C", "coin")):
        grid.require_tile(characters, label)
    grid.require_reachable("S*", "C", "coin")
    grid.require_reachable("S*", "D", "drop-off")
    for row, column in grid.find_tiles("C+*")[_MAX_TARGETS:][:1]:
        raise grid.make_error(row, column, f"over {_MAX_TARGETS} coins and targets, the limit")
    drop_offs = grid.find_tiles("D")
    drop_off = drop_offs[np.argmin(np.abs(drop_offs - drop_offs.mean(0)).sum(1))]
    return Task(
        env=lambda: CoinGathererEnv(grid),
        skills=[
            *(make_target_skill(grid, *target) for target in grid.find_tiles("C+*")),
            *(
                Skill.from_actions(name, [move] * _MOVE_SKILL_STEPS)
                for move, name in enumerate(MOVES)
            ),
        ],
        max_steps=0,
        max_decisions=50,
        spare_skills={
            "ideal": make_target_skill(grid, *drop_off),
            "bad": Skill.random("random", 25),
        },
        settings={"iterations": 270, "objective": {"clock": "decision", "time_limit": "end"}},
        settings_for={
            "thesis": {
                "iterations": 300,
                "asa": {"trigger_at": [70]},
                "skill": {"batch_size": 20000, "max_steps": 800},
            },
            # Only a near-uniform policy finds a reward, and one default-size update biases it.
            "flat": _BASELINE_SETTINGS | {"top": {"max_kl_step": 0.0002, "entropy": 0.05}},
            "hippo": _BASELINE_SETTINGS,
        },
    )
