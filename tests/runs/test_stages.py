"""`mine`, `learn_skill` and `add_skill` on a stored run."""

import shutil
from pathlib import Path

import pytest
from toys import QUICK_SETTINGS, dial

from asa_garage import AsaError, Skill, add_skill, learn_skill, load_run, mine
from asa_garage.api import train
from asa_garage.runs.training import resume_run
from asa_garage.tasks.maze_bot import RIGHT

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_mine_learn_add_and_resume(corner_run, tmp_path):
    original_files = {
        path: path.read_bytes() for path in corner_run.path.rglob("*.*") if path.is_file()
    }
    assert "left left left" in " ".join(mine(corner_run, at=12)[0]["sequence"])
    skill = learn_skill(
        corner_run, tmp_path / "turn.skill", at=12, sequence=["left", " LEFT", "left"]
    )
    branch = add_skill(corner_run, tmp_path / "turn.skill", tmp_path / "branch", at=12)
    resume_run(branch, 18)
    assert list(branch.progress["ASA/Skills"]) == [2] * 12 + [3] * 6
    assert branch.summary["skills_added"][0]["sequence"] == ["left"] * 3
    assert branch.evaluate(100)["skill_usage"][skill.name] > 0.1
    assert all(path.read_bytes() == before for path, before in original_files.items())


def test_a_skill_written_as_code_must_be_passed_again_to_resume(corner_run, tmp_path):
    right = Skill.scripted("scripted-right", lambda observation: (1, -1), max_steps=3)
    branch = add_skill(corner_run, right, tmp_path / "branch", at=9, sequence=["left"] * 3)
    assert branch.evaluate(50)["skill_usage"]["scripted-right"] > 0.05
    with pytest.raises(AsaError, match="'scripted-right' is code"):
        resume_run(branch.path, 10)
    assert resume_run(branch.path, 10, skills=[right]).summary["iterations"] == 10


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda run, out: mine(run, at=7), "no snapshot at iteration 7. The nearest are 3, 6, 9"),
        (lambda run, out: learn_skill(run, out, sequence=["lfet"]), "Did you mean 'left'"),
        (lambda run, out: learn_skill(run, out, at=18, sequence=["skill-1"] * 9), "never occurs"),
        (lambda run, out: learn_skill(run, run.directory.config_path), "exists"),
        (lambda run, out: add_skill(run, RIGHT, out, scheme="best"), "Unknown scheme"),
        (lambda run, out: add_skill(run, RIGHT, out, scheme="all-skills"), "needs the sequence"),
        (lambda run, out: add_skill(run, RIGHT, run.path), "not empty"),
        (
            lambda run, out: add_skill(run, run.directory.get_snapshot_path(3), out),
            "not an asa-garage skill",
        ),
        (lambda run, out: mine(out), "not a run"),
    ],
)
def test_an_invalid_request_writes_nothing(corner_run, tmp_path, stage, message):
    with pytest.raises(AsaError, match=message):
        stage(corner_run, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_format_1_still_opens(tmp_path):
    run = load_run(shutil.copytree(FIXTURES / "run", tmp_path / "run"))
    assert mine(run, at=run.snapshots[0])
    result = run.evaluate(120)
    assert result["success_rate"] > 0.95 and result["skill_usage"]["skill-1"] > 0.1
    total = run.snapshots[-1] + 1
    assert list(resume_run(run, total).progress["Iteration"]) == list(range(total))


def test_a_skill_file_works_in_another_run_but_not_in_another_task(corner_run, tmp_path):
    branch = add_skill(corner_run, FIXTURES / "turn.skill", tmp_path / "branch", at=9)
    result = branch.evaluate(100)
    assert result["success_rate"] > 0.9 and result["skill_usage"]["skill-1"] > 0.05
    other = train(dial(), tmp_path / "dial", QUICK_SETTINGS, iterations=1, batch_size=50)
    with pytest.raises(AsaError, match="25 observation values and 2 continuous"):
        add_skill(other, FIXTURES / "turn.skill", tmp_path / "wrong")
