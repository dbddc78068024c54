"""The `asa` commands, run through the entry point."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from asa_garage.cli.main import main


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["asa", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr().out

    return invoke


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("maze-bto", "Did you mean 'maze-bot'?"),
        ("missing.py:make", "does not exist"),
        ("toys:missing", "no function 'missing'"),
        ("no_such_module:make", "no module"),
        ("maze-bot --method bsae", "Did you mean 'base'?"),
        ("maze-bot --preset best", "'default' or 'thesis'"),
        ("maze-bot --set top.entropi=1", "Did you mean 'top.entropy'?"),
        ("maze-bot --set epsilon=1", "skill.epsilon"),
        ("maze-bot --set objective.step_discount=2", "less than or equal to 1"),
        ("maze-bot --set batch_size=1e12", "less than or equal to 2000000"),
        ("maze-bot --set asa.min_length=9", "greater than max_length"),
        ("maze-bot --set seed", "KEY=VALUE"),
        ("maze-bot --set skill.features=[25]", "indices 0 to 24"),
        ("maze-bot --iterations 0", "greater than or equal to 1"),
        ("maze-bot --config missing.toml", "Cannot read"),
        ("toys:dial --method ideal", "spare_skills"),
    ],
)
def test_invalid_input_is_rejected_before_any_write(run_cli, tmp_path, arguments, message):
    error, _ = run_cli("train", *arguments.split())
    assert message in error and "\n" not in error
    assert not list(tmp_path.iterdir())


def test_non_empty_output_directory_is_rejected(run_cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in run_cli("train", "maze-bot", "--out", tmp_path)[0]
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_train_resume_and_eval_with_special_characters_in_path(run_cli, tmp_path):
    directory = tmp_path / "môj [red] beh"
    code, stdout = run_cli(
        "train", "toys:dial", "--out", directory, "--iterations", 2, "--set", "batch_size=100"
    )
    assert code == 0 and f"asa eval '{directory}'" in stdout
    assert run_cli("resume", directory, "--iterations", 3)[0] == 0
    assert json.loads((directory / "summary.json").read_text())["iterations"] == 3
    assert (directory / "report.html").exists() and list(directory.glob("events.out.tfevents.*"))
    first, second = (run_cli("eval", directory, "--episodes", 20, "--json")[1] for _ in range(2))
    keys = {
        "return",
        "discounted_return",
        "success_rate",
        "decisions",
        "primitive_steps",
        "skill_usage",
    }
    assert first == second and json.loads(first).keys() == keys


def test_mine_learn_skill_and_add_skill_commands(run_cli, corner_run):
    assert "left,left,left" in run_cli("mine", corner_run.path, "--at", 12)[1]
    assert json.loads(run_cli("mine", corner_run.path, "--json")[1])[0]["count"] >= 10
    arguments = "--at", 12, "--sequence", "left,left,left", "--out", "turn.skill"
    assert "Made skill-1" in run_cli("learn-skill", corner_run.path, *arguments)[1]
    arguments = "turn.skill", "--at", 12, "--scheme", "smoothed-skills", "--out", "branch"
    assert "asa resume branch" in run_cli("add-skill", corner_run.path, *arguments)[1]


def test_help_usage_errors_mining_and_evaluation_load_no_tensorflow(corner_run):
    script = f"""
import sys
from asa_garage.cli.main import main
mine = ["mine", {str(corner_run.path)!r}]
for arguments in (["--help"], ["train"], ["train", "maze-bot", "--set", "a=1"], mine):
    sys.argv = ["asa", *arguments]
    try:
        main()
    except SystemExit:
        pass
assert "toys" not in sys.modules
sys.path.append({str(Path(__file__).parents[1])!r})
from asa_garage import load_run
assert load_run(mine[1]).evaluate(5)["decisions"] > 1
assert "tensorflow" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
