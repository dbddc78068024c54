"""The first few cases of `benchmarks/fuzz.py`."""

import runpy
from pathlib import Path

import pytest

FUZZ = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "fuzz.py"))
CASE_COUNTS = {
    "maps": 500,
    "settings": 500,
    "sweeps": 700,
    "skills": 700,
    "snapshots": 40,
    "logs": 500,
    "demonstrations": 300,
}


@pytest.mark.parametrize("parser", FUZZ["PARSERS"])
def test_mutated_input_is_accepted_or_raises_a_one_line_error(parser, tmp_path):
    outcomes = {FUZZ["run_case"](parser, case, tmp_path) for case in range(CASE_COUNTS[parser])}
    assert outcomes == {True, False}
