"""The manual's code runs, its links resolve, and its generated page is up to date."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from asa_garage import Skill, Task, load_run
from asa_garage.cli.main import main
from asa_garage.tasks.check import check_task

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_commands(commands, monkeypatch):
    for command in "".join(commands).splitlines():
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert not exit_info.value.code, command


def test_tutorial_transfers_an_agent_to_a_harder_task(monkeypatch, capsys):
    commands = [block for block in read_code_blocks("tutorial.md", "sh") if "room.py" not in block]
    run_commands(commands, monkeypatch)
    assert "agent (from the library)" in capsys.readouterr().out
    assert load_run("large").evaluate(10)["success_rate"] >= 0.9
    Path("loop.py").write_text(read_code_blocks("tutorial.md", "python")[0])
    assert runpy.run_path("loop.py")["reward"] > 0


def test_tutorial_learns_to_turn_right(monkeypatch, capsys):
    Path("room.py").write_text(read_code_blocks("tutorial.md", "python")[1])
    run_commands(
        [block for block in read_code_blocks("tutorial.md", "sh") if "room.py" in block],
        monkeypatch,
    )
    assert "direction +1 (mod 4)" in capsys.readouterr().out
    steps = [
        load_run(run).evaluate(5, greedy=True)["primitive_steps"]
        for run in ("plain", "room", "with-right")
    ]
    assert steps == [7, 5, 5]


def test_messages_quoted_in_the_tutorial_exist_in_the_source():
    rows = re.findall(r"^\| `(.*?)`", (ROOT / "docs" / "tutorial.md").read_text(), re.MULTILINE)
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("acquisition/**/*.py"))
    messages = [row.removesuffix(" was at iteration") for row in rows]
    assert messages and [message for message in messages if message not in source] == []


@pytest.mark.parametrize("page", ["api.md", "garage.md", "method.md"])
def test_snippets_run_and_write_a_snapshot(page):
    Path("snippets.py").write_text("\n".join(read_code_blocks(page, "python")))
    runpy.run_path("snippets.py")
    assert list(Path().rglob("*.snapshot"))


def test_tasks_of_the_environments_page_pass_check_task():
    Path("snippets.py").write_text("\n".join(read_code_blocks("environments.md", "python")))
    namespace = runpy.run_path("snippets.py")
    for task in (
        namespace["make_task"](),
        Task(namespace["make_env"], [Skill.from_actions("on", [1])]),
    ):
        assert {result.level for result in check_task(task)} == {"ok"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_reference_page_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    assert generator["PAGE_PATH"].read_text() == generator["render_page"](), (
        "Run python docs/generate.py"
    )
