"""MuJoCo-bot: Maze-bot's mazes and skills, on a robot with contact physics and range finders."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import RUNNING, SUCCEEDED, TERMINATED, BatchEnv, Step
from asa_garage.skills.skill import Skill
from asa_garage.tasks.grid import Grid
from asa_garage.tasks.maze_bot import FORWARD, LEFT, MAZES, RIGHT, read_mazes
from asa_garage.tasks.rendering import MapRenderer
from asa_garage.tasks.task import Task

try:
    import mujoco
except ImportError:
    raise AsaError("mujoco-bot needs MuJoCo. Install it with `pip install mujoco`.") from None

_TILE_SIZE = 0.25  # In meters. Rows increase along x and columns along y, so "up" is -x.
_WHEEL_RADIUS = 0.03
_TIMESTEP, _SUBSTEPS = 0.04, 4
# As in Maze-bot, a step at full power rolls a wheel by a fifth of a tile, and three steps with the
# wheels opposed make a quarter turn.
_FULL_SPEED = 0.2 * _TILE_SIZE / _WHEEL_RADIUS / (_SUBSTEPS * _TIMESTEP)
_AXLE_LENGTH = 2.4 / math.pi * _TILE_SIZE
_FULL_YAW = math.pi / 6
_BODY_RADIUS = 0.42 * _TILE_SIZE
# The motors are geared, so their rotors outweigh the load, and a servo can reach its speed in one
# physics step. That keeps the skills repeatable.
_ROTOR_INERTIA, _LOAD_INERTIA = 0.2, 0.0005
_RAY_COUNT, _RAY_RANGE = 16, 3 * _TILE_SIZE
_RAY_ANGLES = 2 * np.pi * np.arange(_RAY_COUNT) / _RAY_COUNT
_WALL_GROUP = np.array([0, 1, 0, 0, 0, 0], np.uint8)
_STATE_SIGNATURE = mujoco.mjtState.mjSTATE_INTEGRATION
_TARGET_HEADING, _MAZE = -2, -1

# The wheels grip the floor. The bumper and the two skids slide with no friction.
_MODEL_XML = """
<mujoco>
  <size memory="256K"/>
  <option timestep="{timestep}">
    <flag island="disable" midphase="disable"/>
  </option>
  <default>
    <geom contype="0" conaffinity="0" condim="1" solimp="0.97 0.97 0.001"/>
    <default class="wall"><geom type="box" group="1" conaffinity="2"/></default>
    <default class="skid"><geom size="0.01" contype="1" mass="0.01"/></default>
    <default class="wheel">
      <geom size="{wheel}" contype="1" condim="3" friction="0.8" mass="0.05"/>
      <joint axis="0 -1 0" armature="{rotor}"/>
    </default>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 1" conaffinity="1" friction="0.8"/>
    {walls}
    <body pos="{x} {y} {wheel}">
      <freejoint/>
      <inertial pos="0 0 -0.015" mass="1" diaginertia="0.003 0.003 0.003"/>
      <geom size="{body}" contype="2"/>
      <geom class="skid" pos="-0.08 0 {skid}"/>
      <geom class="skid" pos="0.08 0 {skid}"/>
      <body pos="0 -{half_axle} 0" childclass="wheel"><joint name="left"/><geom/></body>
      <body pos="0 {half_axle} 0" childclass="wheel"><joint name="right"/><geom/></body>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="left" kv="{gain}"/>
    <velocity joint="right" kv="{gain}"/>
  </actuator>
</mujoco>
"""


def _compute_wall_boxes(grid: Grid) -> list[tuple[int, int, int, int]]:
    """Cover the walls and the border with few boxes, as (top, left, bottom, right) in tiles."""
    rows, columns = grid.tiles.shape
    boxes = [
        (-1, -1, 0, columns + 1),
        (rows, -1, rows + 1, columns + 1),
        (0, -1, rows, 0),
        (0, columns, rows, columns + 1),
    ]
    uncovered = grid.walls
    for top, left in np.argwhere(uncovered):
        if not uncovered[top, left]:
            continue
        right = left + np.argmin(np.append(uncovered[top, left:], False))
        bottom = top + np.argmin(np.append(uncovered[top:, left:right].all(axis=1), False))
        uncovered[top:bottom, left:right] = False
        boxes.append((top, left, bottom, right))
    return boxes


def _build_model(grid: Grid) -> Any:
    walls = [
        f'<geom class="wall" pos="{(top + bottom) / 2} {(left + right) / 2} 0" '
        f'size="{(bottom - top) / 2} {(right - left) / 2} {_TILE_SIZE}"/>'
        for top, left, bottom, right in np.array(_compute_wall_boxes(grid)) * _TILE_SIZE
    ]
    x, y = (grid.find_tiles("S")[0] + 0.5) * _TILE_SIZE
    text = _MODEL_XML.format(
        timestep=_TIMESTEP,
        walls="".join(walls),
        x=x,
        y=y,
        body=_BODY_RADIUS,
        wheel=_WHEEL_RADIUS,
        half_axle=_AXLE_LENGTH / 2,
        skid=0.01 - _WHEEL_RADIUS + 0.0005,
        rotor=_ROTOR_INERTIA,
        gain=(_ROTOR_INERTIA + _LOAD_INERTIA) / _TIMESTEP,
    )
    return mujoco.MjModel.from_xml_string(text)


class MujocoBotEnv(MapRenderer, BatchEnv):
    """The MuJoCo-bot environment. An episode's key selects one of `grids`.

    A lane's state is MuJoCo's integration state, the commanded heading and the maze index.
    """

    max_steps = 1500
    reports_success = True

    def __init__(self, grids: list[Grid]) -> None:
        self.grids = grids
        self.observation_space = spaces.Box(0, 1, (_RAY_COUNT,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._goals = [set(map(tuple, grid.find_tiles("G").tolist())) for grid in grids]
        self._simulations = [(model, mujoco.MjData(model)) for model in map(_build_model, grids)]
        self._start_states = np.zeros(
            (len(grids), mujoco.mj_stateSize(self._simulations[0][0], _STATE_SIGNATURE) + 2)
        )
        for maze, (model, data) in enumerate(self._simulations):
            mujoco.mj_step(model, data, 50)  # Let the robot settle on its wheels.
            mujoco.mj_getState(
                model, data, self._start_states[maze, :_TARGET_HEADING], _STATE_SIGNATURE
            )
            self._start_states[maze, _MAZE] = maze
        self._states = np.tile(self._start_states[0], (self.lane_count, 1))

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        self._states[lanes] = self._start_states[keys % len(self.grids)]

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        self.steps_taken += len(lanes)
        speeds = self._correct_heading(lanes, np.clip(actions, -1, 1)) * _FULL_SPEED
        succeeded = np.empty(len(lanes), bool)
        for row, lane in enumerate(lanes.tolist()):
            state, maze = self._states[lane, :_TARGET_HEADING], int(self._states[lane, _MAZE])
            model, data = self._simulations[maze]
            mujoco.mj_setState(model, data, state, _STATE_SIGNATURE)
            data.ctrl = speeds[row]
            mujoco.mj_step(model, data, _SUBSTEPS)
            mujoco.mj_getState(model, data, state, _STATE_SIGNATURE)
            succeeded[row] = (
                int(state[1] / _TILE_SIZE),
                int(state[2] / _TILE_SIZE),
            ) in self._goals[maze]
        return Step(
            np.where(succeeded, 1, -0.05), np.where(succeeded, TERMINATED | SUCCEEDED, RUNNING)
        )

    def _correct_heading(self, lanes: np.ndarray, powers: np.ndarray) -> np.ndarray:
        """Return `powers` with heading feedback, so that slip and collisions cause no drift."""
        states = self._states[lanes]
        drift = (states[:, _TARGET_HEADING] - _compute_headings(states) + np.pi) % (
            2 * np.pi
        ) - np.pi
        self._states[lanes, _TARGET_HEADING] += (powers[:, 1] - powers[:, 0]) * (_FULL_YAW / 2)
        return powers + np.clip(drift / _FULL_YAW, -0.5, 0.5)[:, None] * [-1, 1]

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        states = self._states[lanes]
        angles = _compute_headings(states)[:, None] + _RAY_ANGLES
        rays = np.stack([-np.cos(angles), -np.sin(angles), np.zeros_like(angles)], axis=2)
        distances, hits = np.empty((len(lanes), _RAY_COUNT)), np.empty(_RAY_COUNT, np.int32)
        for state, directions, lane_distances in zip(states, rays, distances, strict=True):
            # Walls never move, so it does not matter which lane last used this maze's data.
            mujoco.mj_multiRay(
                *self._simulations[int(state[_MAZE])],
                pnt=state[1:4],
                vec=directions.ravel(),
                geomgroup=_WALL_GROUP,
                flg_static=True,
                bodyexclude=-1,
                geomid=hits,
                dist=lane_distances,
                normal=None,
                nray=_RAY_COUNT,
                cutoff=_RAY_RANGE,
            )
        return np.where(distances < 0, 1, np.minimum(distances / _RAY_RANGE, 1)).astype(np.float32)

    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        return list(self._states[lanes])

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        self._states[lanes] = states

    def get_positions(self, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._states[lanes, _MAZE].astype(int), self._states[lanes, 1:3] / _TILE_SIZE

    def get_heading(self, lane: int) -> float:
        return float(_compute_headings(self._states[[lane]])[0])


def _compute_headings(states: np.ndarray) -> np.ndarray:
    """Return yaw in radians. A state begins with time, position and orientation quaternion."""
    w, x, y, z = states[:, 4:8].T
    return np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def mujoco_bot(
    mazes: Sequence[Path | str] = MAZES, skills: Sequence[Skill] = (FORWARD, LEFT)
) -> Task:
    """Return the MuJoCo-bot task.

    Args:
        mazes: Maze files. By default, Maze-bot's six.
        skills: The starting skills.

    Raises:
        AsaError: If `mazes` is empty, or a maze is invalid.
    """
    grids = read_mazes(mazes)
    return Task(
        env=lambda: MujocoBotEnv(grids),
        skills=skills,
        spare_skills={"ideal": RIGHT, "bad": Skill.random("random", 5)},
        settings={"iterations": 150, "batch_size": 4000, "objective": {"decision_discount": 0.9}},
    )
