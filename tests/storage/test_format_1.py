"""Runs in format 1 on an adapted environment, and what the release that wrote them measured."""

import json
import shutil
from pathlib import Path

import pytest

from asa_garage import load_run, resume

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
EVALUATIONS = json.loads((FIXTURES / "evaluations.json").read_text())


@pytest.mark.parametrize("name", EVALUATIONS)
def test_a_run_evaluates_as_it_did(name):
    actual, expected = load_run(FIXTURES / name).evaluate(12), dict(EVALUATIONS[name])
    assert actual.pop("skill_usage") == pytest.approx(expected.pop("skill_usage"))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("name", EVALUATIONS)
def test_a_run_resumes_with_its_log_and_its_normalizer(name, tmp_path):
    original = load_run(FIXTURES / name)
    iteration_count = original.snapshots[-1]
    resumed = resume(shutil.copytree(original.path, tmp_path / name), iteration_count + 1)
    before, after = (
        run.progress["Evaluation/AverageReturn"].tolist() for run in (original, resumed)
    )
    assert after[:-1] == before and len(after) == iteration_count + 1
    assert resumed.agent().policy.normalizer.categorical is None
    assert resumed.evaluate(12)["return"] > EVALUATIONS[name]["return"] - 0.2
