"""Skill files, directories of them, and the spaces that they were made for."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete

from asa_garage import AsaError, Skill, load_task
from asa_garage.core.errors import TaskWarning
from asa_garage.envs.batch import EnumeratedActionSpace
from asa_garage.skills import files
from asa_garage.skills.files import load_skills

FORMAT_1_FILE = Path(__file__).parents[1] / "fixtures/format-1/turn.skill"
STEP, BOX_4 = Skill.from_actions("step", [1]), Box(0, 8, (4,))


def make_stub_env(observations, actions=Discrete(2)):  # noqa: B008
    sizes = {"observation_size": spaces.flatdim(observations), "action_size": 1}
    return SimpleNamespace(observation_space=observations, action_space=actions, **sizes)


@pytest.fixture
def save_and_load(tmp_path):
    def round_trip(*env_spaces):
        STEP.made_for(make_stub_env(*env_spaces)).save(tmp_path / "step.skill")
        return Skill.load(tmp_path / "step.skill")

    return round_trip


@pytest.mark.parametrize(
    ("skill_spaces", "task_spaces", "message"),
    [
        ([BOX_4], [Box(0, 8, (5,))], "4 observation values.*5 observation values"),
        ([BOX_4], [Discrete(4)], r"shape \(4,\).*Discrete\(4\)"),
        ([BOX_4], [Box(0, 8, (2, 2))], r"shape \(4,\).*shape \(2, 2\)"),
        ([BOX_4], [Box(0, 8, (4,), np.int64)], "real numbers.*whole numbers"),
        ([BOX_4], [Box(-1, 1, (4,))], "from 0 to 8.*from -1 to 1"),
        ([Dict(a=BOX_4, b=BOX_4)], [Dict(a=BOX_4, c=BOX_4)], r"for observation\['b'\].*\['c'\]"),
        ([BOX_4], [BOX_4, Discrete(2, start=1)], "start=1"),
        ([BOX_4], [BOX_4, EnumeratedActionSpace(spaces.MultiBinary(1))], "MultiBinary"),
        ([BOX_4, Box(-1, 1, (1,))], [BOX_4, Box(-2, 2, (1,))], "action value 0 from -1 to 1"),
    ],
)
def test_other_spaces_are_rejected_with_the_difference(
    save_and_load, skill_spaces, task_spaces, message
):
    assert save_and_load(*skill_spaces).bind(make_stub_env(*skill_spaces))
    with pytest.raises(AsaError, match=message):
        save_and_load(*skill_spaces).bind(make_stub_env(*task_spaces))


def test_another_size_of_one_task_is_accepted_with_a_warning(save_and_load):
    with pytest.warns(TaskWarning, match="from 0 to 16"):
        assert save_and_load(BOX_4).bind(make_stub_env(Box(0, 16, (4,), np.float64)))


def test_skills_transfer_between_minigrid_tasks(tmp_path):
    pytest.importorskip("minigrid")
    from asa_garage.envs.adapters.adapter import as_batch_env

    names = ["minigrid:MiniGrid-DoorKey-5x5-v0", "minigrid:MiniGrid-UnlockPickup-v0"]
    small, other = (as_batch_env(load_task(name).env) for name in names)
    STEP.made_for(small).save(tmp_path / "step.skill")
    assert [skill.name for skill in load_skills([tmp_path], other)] == ["step"]


def test_a_format_1_file_survives_a_round_trip(tmp_path):
    original = Skill.load(FORMAT_1_FILE)
    original.save(tmp_path / "reloaded.skill")
    reloaded, env = Skill.load(tmp_path / "reloaded.skill"), load_task("maze-bot").env()
    np.testing.assert_equal(reloaded.bind(env)[0].parameters, original.bind(env)[0].parameters)
    assert reloaded.origin == original.origin and original.origin["sequence"]
    with pytest.raises(AsaError, match="25 observation values"):
        reloaded.bind(make_stub_env(BOX_4))


def test_a_library_loads_files_and_directories_within_a_limit(tmp_path, monkeypatch):
    for name in "ab":
        STEP.save(tmp_path / f"{name}.skill")
    (tmp_path / "notes.txt").touch()
    loaded = load_skills([tmp_path, tmp_path / "a.skill", FORMAT_1_FILE], available=[STEP])
    assert [skill.name for skill in loaded] == ["step-2", "step-3", "skill-1"]
    with pytest.raises(AsaError, match="not a skill file"):
        load_skills([tmp_path / "missing"])
    monkeypatch.setattr(files, "MAX_SKILL_FILES", 1)
    with pytest.raises(AsaError, match="at most 1 skill files"):
        load_skills([tmp_path])
