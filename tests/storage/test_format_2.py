"""Runs and skill files in format 2, and what the release that wrote them measured.

`expected.json` holds each run's evaluations and skill origins, the log rows, events and evaluation
after resuming it, and the result of `roll_out_skill` for each skill file. Rounding differs between
kinds of CPU, so floats are compared to a relative tolerance.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import released_tasks
from pydantic import BaseModel

from asa_garage import Skill, load_run, load_task
from asa_garage.core.errors import TaskChangedError
from asa_garage.runs.library import has_same_library
from asa_garage.runs.training import resume_run
from asa_garage.storage.archive import FORMAT_VERSION, read_versioned_archive
from asa_garage.storage.schemas.files import Snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
RELATIVE_TOLERANCE = 1e-6


def assert_close(actual, expected):
    """Compare trees of JSON values."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_close(actual[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=RELATIVE_TOLERANCE, nan_ok=True)
    else:
        assert actual == expected


def list_undeclared_keys(record):
    if isinstance(record, list):
        return [key for item in record for key in list_undeclared_keys(item)]
    if not isinstance(record, BaseModel):
        return []
    values = [getattr(record, name) for name in type(record).model_fields]
    return [*set(record.model_extra or ()) - {"schema"}, *list_undeclared_keys(values)]


def roll_out_skill(task_name, path):
    """Return the duration, reward and a checksum of the observation for up to nine decisions."""
    env, decisions = load_task(task_name).make_gymnasium(skills=[path]), []
    for seed in range(3):
        env.reset(seed=seed)
        for _ in range(3):
            observation, reward, terminated, truncated, info = env.step(0)
            checksum = observation @ np.arange(1, len(observation) + 1)
            decisions.append([info["duration"], reward, checksum])
            if terminated or truncated:
                break
    return decisions


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_evaluates_as_it_did(name):
    run, expected = load_run(FIXTURES / "runs" / name), EXPECTED["runs"][name]
    assert run.summary["versions"]["format"] == 2
    assert_close(run.evaluate(12), expected["evaluation"])
    assert_close(run.evaluate(3, greedy=True), expected["greedy_evaluation"])
    assert {skill.name: skill.origin for skill in run.skills} == expected["origins"]


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_resumes_as_it_did(name, tmp_path):
    expected = EXPECTED["runs"][name]["resumed"]
    path = shutil.copytree(FIXTURES / "runs" / name, tmp_path / name)
    run = resume_run(path, expected["iterations"])
    assert_close(
        {key: list(values[-len(expected["rows"]) :]) for key, values in run.progress.items()}
        | {"EpochTime": None},
        {key: [float(row[key] or "nan") for row in expected["rows"]] for key in expected["rows"][0]}
        | {"EpochTime": None},
    )
    events = run.summary.get("events", [])
    keys = ("iteration", "total_steps", "kind")
    assert [[event[key] for key in keys] for event in events] == expected["events"]
    assert_close(run.evaluate(12), expected["evaluation"])

    snapshot_path = run.directory.get_snapshot_path(expected["iterations"])
    content, version = read_versioned_archive(snapshot_path, "snapshot")
    snapshot = Snapshot.model_validate(content)
    assert version == FORMAT_VERSION and not list_undeclared_keys(snapshot)
    # A state that lost its `schema` tag would be stored without validation.
    assert isinstance(snapshot.method, BaseModel)
    states = [getattr(snapshot.method, key, None) for key in ("learner", "top_learner")]
    assert not any(isinstance(state, dict) for state in [*states, snapshot.task.carried])


@pytest.mark.parametrize("name", EXPECTED["skills"])
def test_a_skill_acts_as_it_did_before_and_after_it_is_saved_again(name, tmp_path):
    path, expected = FIXTURES / "skills" / f"{name}.skill", EXPECTED["skills"][name]
    Skill.load(path).save(tmp_path / "saved.skill")
    assert_close(roll_out_skill(expected["task"], path), expected["steps"])
    assert_close(roll_out_skill(expected["task"], tmp_path / "saved.skill"), expected["steps"])


def test_a_stored_library_equals_the_skills_that_it_loads_as():
    run = load_run(FIXTURES / "runs" / "library")
    assert has_same_library(run.directory, run.task.library)


@pytest.mark.parametrize(
    "skill",
    [
        Skill.from_actions("left", [1]),
        Skill.scripted("balance", lambda observation: int(observation[3] > 1e-9), max_steps=3),
    ],
    ids=["actions", "code"],
)
def test_an_edited_skill_is_still_detected(skill):
    task = released_tasks.normalized_cartpole()
    skills = [skill if other.name == skill.name else other for other in task.skills]
    with pytest.raises(TaskChangedError, match=f"skill '{skill.name}'"):
        load_run(FIXTURES / "runs" / "base", replace(task, skills=skills)).agent()
