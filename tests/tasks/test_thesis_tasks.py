import heapq
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asa_garage import AsaError, load_task
from asa_garage.envs.batch import SUCCEEDED
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.tasks.maze_bot import maze_bot, read_mazes

LANE = np.zeros(1, np.int64)


def find_min_steps(task, skills, key):
    """Return the minimum primitive steps to the goal, by Dijkstra's search over the skills."""
    env = SkillEnv(task.env(), skills, task.resolve_objective())
    env.reset(LANE, np.array([key]))
    lanes, order = np.arange(len(skills)), itertools.count()
    queue, visited = [(0, next(order), env.save(LANE)[0])], set()
    while (entry := heapq.heappop(queue))[2] is not None:
        cost, _, state = entry
        if (state_key := tuple(state.round(3))) not in visited:
            visited.add(state_key)
            env.restore(lanes, [state] * len(lanes), lanes)
            step = env.step(lanes, lanes[:, None].astype(np.float32))
            for status, steps, next_state in zip(
                step.status, step.durations, env.save(lanes), strict=True
            ):
                heapq.heappush(
                    queue, (cost + steps, next(order), None if status & SUCCEEDED else next_state)
                )
    return entry[0]


@pytest.mark.parametrize(("extra", "steps"), [(0, 92), (1, 74)])
def test_optimal_maze_path_lengths_match_the_thesis(extra, steps):
    maze = load_task("maze-bot")
    skills = [*maze.skills, *[maze.spare_skills["ideal"]] * extra]
    assert round(np.mean([find_min_steps(maze, skills, key) for key in range(6)])) == steps


def test_target_skills_are_greedy_and_do_not_plan():
    task = load_task("coin-gatherer")
    env = SkillEnv(task.env(), task.skills, task.resolve_objective())
    assert len(task.skills) == 17

    def run_skill(start, name):
        env.restore(LANE, [np.array([*start, 0, 0, 0, 0, 0, 0, 0.0])], LANE)
        step = env.step(LANE, np.array([[env.skill_names.index(name)]], np.float32))
        return *env.env.observe(LANE)[0, :2], step.durations[0]

    assert run_skill((21, 47), "to-6-33") == (6, 33, 29)
    assert run_skill((6, 47), "to-6-33") == (6, 42, 5)
    assert run_skill((21, 47), "to-21-47") == (21, 47, 2)
    assert run_skill((21, 47), "down") == (28, 47, 7)


def step_actions(env, *actions):
    for action in actions:
        step = env.step(LANE, np.array([action], np.float32))
    return step


def test_maze_bot_matches_worked_values():
    env = load_task("maze-bot").env()
    env.reset(LANE, np.array([0]))
    ahead_to_behind = ["00000", "00000", "00011", "00011", "00011"]
    assert "".join(str(int(bit)) for bit in env.observe(LANE)[0]) == "".join(ahead_to_behind)
    step_actions(env, (0.3, -0.3), *[(0.9, -0.4)] * 3, *[(1, 1)] * 5)
    assert env.get_heading(0) == pytest.approx(1.5 * np.pi)
    assert env.get_positions(LANE)[1][0] == pytest.approx([5.5, 3], abs=0.01)
    # Facing 30 degrees left of the wall, it slides along it, and around the corner into the goal.
    assert step_actions(env, (-1, 1), (1, 1)).rewards[0] == -0.05
    assert env.get_positions(LANE)[1][0] == pytest.approx([5.4, 3], abs=0.01)
    while not (step := step_actions(env, (1, 1))).status[0]:
        pass
    assert (step.rewards[0], bool(step.status[0] & SUCCEEDED)) == (1, True)


def test_coin_gatherer_carries_one_coin_at_a_time():
    env = load_task("coin-gatherer").env()
    env.restore(LANE, [np.array([6, 6, 0, 0, 0, 0, 0, 0, 0.0])], LANE)
    step_actions(env, [3])
    assert list(env.observe(LANE)[0]) == [6, 5, 1, 1, 0, 0, 0, 0, 0]
    env.restore(LANE, [np.array([36, 33, 1, 1, 0, 0, 0, 0, 0.0])], LANE)
    step_actions(env, [2])
    assert list(env.observe(LANE)[0]) == [37, 33, 1, 1, 0, 0, 0, 0, 0]
    env.restore(LANE, [np.array([41, 50, 1, 1, 0, 0, 0, 0, 0.0])], LANE)
    assert [step_actions(env, [2]).rewards[0] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "content", ["\ufeffS.#\r\n..G\r\n", "\n\ns.# \n\n..g", "S.#\r..G\r", "S.#\t\n..G\n\n\n"]
)
def test_map_parsing_ignores_line_endings_case_and_white_space(tmp_path, content):
    (tmp_path / "map.txt").write_bytes(content.encode())
    assert read_mazes([tmp_path / "map.txt"])[0].tiles.tolist() == [list("S.#"), list("..G")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"S..\n\n.G\n", "line 3, column 3: this row has 2 tiles"),
        (b"S.x\n..G\n", "line 1, column 3: unknown character 'x'"),
        (b"...\n..G\n", "no start"),
        (b"S.S\n..G\n", "line 1, column 3: a second start"),
        (b"S#.\n.#G\n", "line 2, column 3: this goal is unreachable"),
        (b"", "is empty"),
        ("SG".encode("utf-16"), "not UTF-8"),
        (b"S" + b"." * 1000 + b"G", "1000 tiles"),
    ],
)
def test_an_invalid_map_raises_an_error_with_its_location(tmp_path, content, message):
    (tmp_path / "map.txt").write_bytes(content)
    with pytest.raises(AsaError, match=message):
        maze_bot([tmp_path / "map.txt"])


@given(st.text("SG.#\n\r sgß\0", max_size=20))
def test_any_text_parses_or_raises_an_error_with_the_path(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed-map.txt"
    path.write_bytes(text.encode())
    try:
        grid = read_mazes([path])[0]
    except AsaError as error:
        assert str(path) in str(error)
    else:
        assert len(grid.find_tiles("S")) == 1
