"""Exporting a run's skills as files, and starting another run with them."""

import shutil

import pytest
from runs.assertions import read_method_state
from toys import dial

from asa_garage import AsaError, Skill, add_skill, load_run, resume, train
from asa_garage.experiments.arms import build_grid_arms
from asa_garage.experiments.sweep import sweep
from asa_garage.report.export import export_skills

SHORT_SETTINGS = {"method": "base", "iterations": 2, "batch_size": 100, "top.hidden_sizes": [8]}
DOWN = Skill.from_actions("down", [1])


@pytest.fixture
def library(tmp_path):
    (tmp_path / "Library").mkdir()
    DOWN.save(tmp_path / "Library" / "a.skill")
    Skill.from_actions("up", [0, 0]).save(tmp_path / "Library" / "b.skill")
    return tmp_path / "Library"


def test_a_run_and_its_branch_do_not_depend_on_the_original_skill_files(library, tmp_path):
    uninterrupted = train(
        "toys:dial", tmp_path / "uninterrupted", SHORT_SETTINGS, skills=library, iterations=3
    )
    train("toys:dial", tmp_path / "run", SHORT_SETTINGS, skills=library)
    Skill.from_actions("down", [1, 1]).save(library / "a.skill")
    with pytest.raises(AsaError, match="differs in skills"):
        train("toys:dial", tmp_path / "run", SHORT_SETTINGS, skills=library)
    shutil.rmtree(library)

    run = resume(tmp_path / "run", 3)
    assert read_method_state(run) == read_method_state(uninterrupted)
    add_skill(run, Skill.from_actions("twice", [2, 2]), tmp_path / "branch")
    shutil.rmtree(run.directory.library_path)
    branch = load_run(tmp_path / "branch")
    assert branch.agent().skill_names == ["up", "press", "down", "up-2", "twice"]
    assert [skill.name for skill in branch.skills] == ["twice"]
    with pytest.raises(AsaError, match="library is missing"):
        run.agent()


def test_skills_follow_the_primitive_ones_of_a_task_with_none(tmp_path):
    train("CartPole-v1", tmp_path / "run", SHORT_SETTINGS, skills=[DOWN])
    assert load_run(tmp_path / "run").agent().skill_names == ["action 0", "action 1", "down"]


def test_an_incompatible_library_is_rejected_with_nothing_written(library, tmp_path):
    DOWN.made_for(dial().make_env().batch.env).save(library / "a.skill")
    with pytest.raises(AsaError, match=r"a\.skill.*10 observation values"):
        train("CartPole-v1", tmp_path / "run", skills=library)
    with pytest.raises(AsaError, match="cannot use --skills"):
        train("toys:dial", tmp_path / "run", method="flat", skills=library)
    assert not (tmp_path / "run").exists()


def test_a_sweep_does_not_pool_two_libraries(library, tmp_path):
    arms, out = (
        build_grid_arms(["base"], {}, SHORT_SETTINGS | {"skills": [library]}),
        tmp_path / "sweep",
    )
    assert not sweep("toys:dial", arms, [1], out, workers=1)
    assert "down" in load_run(out / "base" / "seed-1").agent().skill_names
    assert not sweep("toys:dial", arms, [1], out, workers=1)
    with pytest.raises(AsaError, match="other settings for skills"):
        sweep("toys:dial", build_grid_arms(["base"], {}, SHORT_SETTINGS), [2], out, workers=1)
    Skill.from_actions("down", [1, 1]).save(library / "a.skill")
    with pytest.raises(AsaError, match="skill files have changed"):
        sweep("toys:dial", arms, [2], out, workers=1)


def test_export_writes_each_skill_and_the_agent_and_overwrites_nothing(tmp_path):
    base = train("toys:dial", tmp_path / "base", SHORT_SETTINGS)
    path_like_skill = Skill.from_actions("../down", [1])
    run = add_skill(base, path_like_skill, tmp_path / "run", sequence=["up", "up", "up"])
    paths = export_skills(run, tmp_path / "out")
    assert {path.parent for path in paths} == {tmp_path / "out"}
    skill, agent = map(Skill.load, paths)
    assert (skill.name, skill.origin["sequence"]) == ("../down", ["up", "up", "up"])
    assert [each.name for each in agent.policy.skills] == ["up", "press", "../down"]
    paths[0].unlink()
    with pytest.raises(AsaError, match="exists"):
        export_skills(run, tmp_path / "out")
    assert not paths[0].exists()
