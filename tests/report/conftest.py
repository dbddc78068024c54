from dataclasses import replace

import pytest

import asa_garage
from asa_garage.tasks.maze_bot import FORWARD, LEFT, maze_bot


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A short run that trains a skill, from starting skills whose names need escaping."""
    skills = [replace(FORWARD, name="<b>=1+1</b>"), replace(LEFT, name="_$\\frac{$\x07 左")]
    settings = {
        "preset": "thesis",
        "iterations": 5,
        "batch_size": 600,
        "asa.trigger_at": [3],
        "skill": {"iterations": 3, "batch_size": 200, "max_steps": 5, "min_success": 0},
    }
    return asa_garage.train(maze_bot(skills=skills), tmp_path_factory.mktemp("run"), settings)
