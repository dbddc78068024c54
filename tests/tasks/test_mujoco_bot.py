import importlib
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import SUCCEEDED, TERMINATED
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.tasks.catalogue import load_task

LANE = np.zeros(1, np.int64)
# F is forward, L is left and R is right.
ROUTES = [
    "FRF",
    "FRFFFRF",
    "FFFRFFFRFFF",
    "FFFFFRFFFRFFFFF",
    "FFRFFFFRFFFFFFRFFFFRF",
    "FFRFFFFFFFFFRFFFFFFFRFFFFFFRFFFFRFFFRFFRF",
]


@pytest.fixture(scope="module")
def env():
    task = load_task("mujoco-bot")
    return SkillEnv(task.env(), [*task.skills, task.spare_skills["ideal"]], Objective())


def run_route(env, maze, route):
    env.reset(LANE, np.array([maze]))
    actions = np.array([["FLR".index(skill)] for skill in route], np.float32)
    return [int(env.step(LANE, action[None]).status[0]) for action in actions]


@pytest.mark.parametrize("right", ["R", "LLL"])
@pytest.mark.parametrize("maze", range(6))
def test_open_loop_routes_solve_each_maze(env, maze, right):
    *before, last = run_route(env, maze, ROUTES[maze].replace("R", right))
    assert (any(before), last) == (False, TERMINATED | SUCCEEDED)


def test_forward_moves_one_tile_and_left_turns_a_quarter(env):
    run_route(env, 3, "FFL")
    np.testing.assert_allclose(env.env.get_positions(LANE)[1], [[4.5, 2.5]], atol=0.05)
    assert env.env.get_heading(0) == pytest.approx(np.pi / 2, abs=0.04)


def test_a_wall_stops_the_robot(env):
    run_route(env, 3, "RFFFF")
    row, column = env.env.get_positions(LANE)[1][0]
    assert (int(row), column) == (6, pytest.approx(3 - 0.42, abs=0.02))


def test_range_finders_measure_counterclockwise_from_ahead(env):
    run_route(env, 3, "")
    ahead_left_behind_right = 3 * env.observe(LANE)[0, ::4]
    np.testing.assert_allclose(ahead_left_behind_right, [3, 2.5, 1.5, 0.5], atol=0.01)


def test_consecutive_keys_spread_evenly_over_the_mazes(env):
    lanes = np.arange(12)
    env.reset(lanes, 2**61 + lanes)
    assert np.bincount(env.env.get_positions(lanes)[0]).tolist() == [2] * 6


def test_random_actions_never_overturn_the_robot_or_penetrate_a_wall(env):
    robot, lanes, rng = env.env, np.arange(12), np.random.default_rng(0)
    robot.reset(lanes, lanes)
    for _ in range(150):
        actions = rng.choice([-1, 0.4, 1], (12, 2), p=[0.25, 0.15, 0.6]).astype(np.float32)
        for _ in range(4):
            robot.step(lanes, actions)
        for maze, (row, column) in zip(*robot.get_positions(lanes), strict=True):
            assert min(row, column) > 0.3
            assert not robot.grids[maze].walls[int(row), int(column)]
        heights = np.array(robot.save(lanes))[:, 3]
        np.testing.assert_allclose(heights, 0.03, atol=0.02)


def test_registered_environment_passes_the_gymnasium_checker():
    gymnasium_env = gymnasium.make("asa_garage/MujocoBot-v0", render_mode="rgb_array")
    check_env(gymnasium_env.unwrapped)
    assert gymnasium_env.unwrapped.render().shape == (408, 476, 3)


def test_missing_mujoco_error_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    monkeypatch.delitem(sys.modules, "asa_garage.tasks.mujoco_bot", raising=False)
    with pytest.raises(AsaError, match="pip install mujoco"):
        importlib.import_module("asa_garage.tasks.mujoco_bot")
