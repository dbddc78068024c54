import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import pytest
from envs import corridors
from envs.corridors import make_time_limited
from typer.testing import CliRunner

from asa_garage.cli.main import app
from asa_garage.skills.skill import Skill
from asa_garage.tasks.catalogue import BUILT_IN_TASKS, load_task
from asa_garage.tasks.check import check_task
from asa_garage.tasks.maze_bot import MAZES, MazeBotEnv, read_mazes
from asa_garage.tasks.task import Task

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE_TASKS = [
    f"{EXAMPLES / name}.py:make_task" for name in ("taxi", "minigrid_no_right_turn", "point_maze")
]
RIGHT = Skill.from_actions("right", [1])


def get_messages(task, level):
    return {result.subject: result.message for result in check_task(task) if result.level == level}


@pytest.mark.parametrize(
    "name", [*BUILT_IN_TASKS, *EXAMPLE_TASKS, "MountainCar-v0"], ids=lambda name: Path(name).name
)
def test_built_in_and_example_tasks_have_no_problems(name):
    assert get_messages(load_task(name), "problem") == {}


def test_an_unseeded_environment_fails_seeding_and_has_no_restore():
    task = Task(partial(make_time_limited, corridors.Unrepeatable), [RIGHT])
    problems, notes = get_messages(task, "problem"), get_messages(task, "note")
    assert list(problems) == ["seeding"]
    assert "self.np_random" in problems["seeding"]
    assert "two new instances differ from" in problems["seeding"]
    assert "cannot be restored" in notes["restore"]
    assert "will not be exact" in notes["environment"]


def test_each_invalid_skill_is_reported():
    skills = [
        RIGHT,
        Skill.from_actions("out-of-range", [7]),
        Skill.scripted("raises", lambda observation: 1 / 0),
    ]
    problems = get_messages(Task(make_time_limited, skills), "problem")
    assert "not in Discrete(2)" in problems["skill out-of-range"]
    assert f"ZeroDivisionError: division by zero. See {__file__}, line" in problems["skill raises"]
    assert "skill right" not in problems


def test_a_missing_limit_is_a_problem():
    assert "max_steps" in get_messages(Task(corridors.Corridor, [RIGHT]), "problem")["episodes"]


def test_an_environment_that_cannot_be_made_is_a_problem():
    assert "KeyError" in get_messages(Task(lambda: {}["robot"], [RIGHT]), "problem")["environment"]


def test_restore_of_a_batched_environment_is_checked():
    class WrongRestoreEnv(MazeBotEnv):
        def restore(self, lanes, states, keys):
            self.reset(lanes, keys + 1)

    task = Task(lambda: WrongRestoreEnv(read_mazes(MAZES)), load_task("maze-bot").skills)
    assert list(get_messages(task, "problem")) == ["restore"]


@pytest.mark.parametrize(
    ("make_env", "skill", "subject", "expected"),
    [
        (
            partial(make_time_limited, corridors.Structured),
            Skill.random("any", 1),
            "spaces",
            "['name']",
        ),
        (partial(make_time_limited, corridors.Uncopyable), RIGHT, "restore", "get_state"),
        (corridors.make_stacked_normalized, RIGHT, "seeding", "between episodes"),
        (corridors.OldGym, RIGHT, "success", "is_success"),
        (
            partial(gymnasium.make, "minigrid:MiniGrid-Empty-5x5-v0"),
            Skill.from_actions("drop", [4]),
            "skill drop",
            "never changed",
        ),
        (
            make_time_limited,
            Skill.scripted("never-stops", lambda observation: 0, lambda trace: False, 4),
            "skill never-stops",
            "stop rule",
        ),
    ],
)
def test_suspicious_behavior_is_reported_as_a_note(make_env, skill, subject, expected):
    assert expected in get_messages(Task(make_env, [skill], max_steps=40), "note")[subject]


def test_check_command_prints_results_and_fails_on_a_problem(tmp_path):
    result = CliRunner().invoke(app, ["check", "maze-bot"])
    assert (result.exit_code, "skill forward" in result.output) == (0, True)
    (tmp_path / "endless.py").write_text(
        "from asa_garage import Skill, Task\n"
        "from envs.corridors import Corridor\n"
        "make_task = lambda: Task(Corridor, [Skill.from_actions('right', [1])])\n"
    )
    result = CliRunner().invoke(app, ["check", f"{tmp_path}/endless.py:make_task"])
    assert "Episodes have no limit" in result.output
    assert "failed these checks: episodes" in str(result.exception)


def test_a_task_file_with_kernels_loads_again_from_numbas_cache(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "environments.md").read_text()
    kernels = page.split("```python\n")[-1].partition("```")[0]
    task = "from asa_garage import Task\nmake_task = lambda: Task(make_env)"
    (tmp_path / "line.py").write_text(f"{kernels}\n{task}")
    script = "import asa_garage; print(asa_garage.load_task('line.py:make_task').env().max_steps)"
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"100\n"
