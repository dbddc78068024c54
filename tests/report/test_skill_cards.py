import json
import os
import signal
import sys

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage import Skill, Task, add_skill, load_task
from asa_garage.cli.skills import show_skills
from asa_garage.numerics.network import pack_network
from asa_garage.policies.normalizer import Normalizer
from asa_garage.report.isolation import run_isolated
from asa_garage.report.run_page import build_run_page
from asa_garage.report.skill_cards import SkillCard, build_file_card, get_loop_type
from asa_garage.runs.origins import get_skill_origins
from asa_garage.runs.training import configure_run, start_run
from asa_garage.skills.heads import CategoricalHead
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.termination import EndRegions, Termination

COMPARISON = {"episodes": 5, "gain": 2.0, "error": 0.5, "returns": [3, 1], "steps": [5, 7]}


class CompassEnv(gymnasium.Env):
    """Action 0 turns left and 1 right. `render` encodes the direction as a gray level."""

    observation_space = spaces.Dict(direction=spaces.Discrete(4))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.direction = int(self.np_random.integers(4))
        return {"direction": self.direction}, {}

    def step(self, action):
        self.direction = (self.direction + 2 * action - 1) % 4
        return {"direction": self.direction}, 0.0, False, False, {}

    def render(self):
        return np.full((8, 8, 3), 60 * self.direction, np.uint8)


def make_compass_task():
    return Task(CompassEnv, [Skill.from_actions("left", [0])], max_steps=12)


@pytest.fixture(scope="module")
def compass_run(tmp_path_factory):
    directory, settings = tmp_path_factory.mktemp("compass"), {"iterations": 1, "batch_size": 100}
    base = start_run(*configure_run(make_compass_task(), settings), directory / "base")
    return add_skill(base, Skill.from_actions("<b>", [1]), directory / "run", sequence=["left"] * 3)


def make_neural_record(scale, **termination):
    network = pack_network([np.zeros((2, 2)), np.zeros(2)])
    normalizer = Normalizer(np.zeros(2, np.float32), np.array(scale, np.float32))
    policy = NeuralPolicy(network, normalizer, CategoricalHead())
    return Skill("neural", policy, Termination(5, **termination)).to_record()


def get_report_card(run):
    (card,) = (card for section in build_run_page(run).sections for card in section.cards)
    return card


def test_filmstrips_show_the_skill_and_its_sequence_without_modifying_the_run(compass_run):
    snapshot_bytes = compass_run.directory.get_snapshot_path(1).read_bytes()
    card = get_report_card(compass_run)
    assert card.rows["Effect"] == "direction +1 (mod 4)"
    new_directions, old_directions = (
        [round(imageio.imread(jpeg).mean() / 60) for _, jpeg in filmstrip.frames]
        for filmstrip in card.filmstrips
    )
    start = new_directions[0]
    assert new_directions == [start, (start + 1) % 4]
    assert old_directions == [(start - step) % 4 for step in range(4)]
    assert compass_run.directory.get_snapshot_path(1).read_bytes() == snapshot_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux renders in a child process")
def test_render_crash_omits_only_the_filmstrips(compass_run, monkeypatch, capfd):
    def kill_process(*_):
        os.write(2, b"no display")
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(CompassEnv, "render", kill_process)
    card = get_report_card(compass_run)
    assert not card.filmstrips and card.rows["Length"] == "1 step"
    assert "no display" not in capfd.readouterr().err
    assert (run_isolated(lambda: 1 / 0), run_isolated(lambda: 2)) == (None, 2)


def test_card_describes_a_right_turn():
    rows = build_file_card(
        Skill.from_actions("new", [(1, -1)] * 3), load_task("maze-bot")
    ).format_rows()
    assert rows["Actions"] == "(1, -1) x3"
    assert rows["Effect"].startswith("turns right by 90 degrees; moves 0.0 tiles")
    grid_task = load_task("minigrid:MiniGrid-Empty-5x5-v0")
    assert (
        build_file_card(Skill.from_actions("new", [1]), grid_task).format_rows()["Actions"]
        == "right"
    )


def test_card_of_a_searched_skill_has_the_cost_and_comparison_of_its_search():
    search = {"iteration": 4, "kind": "searched", "passed": True, "primitive_steps": 900}
    failed = search | {"iteration": 2, "passed": False, "primitive_steps": 70}
    added = {"name": "new", "iteration": 4, "sequence": [], "success_rate": None}
    history = {"skills_added": [added], "events": [failed, search | {"comparison": COMPARISON}]}
    card = SkillCard("new", Skill.random("new", 3).to_record(), get_skill_origins(history)["new"])
    assert card.format_rows()["Cost"] == "900 primitive steps for the whole search"
    assert card.to_json()["gain_interval"] == pytest.approx([2 - 1.388, 2 + 1.388], abs=1e-3)
    assert "the return changed from 1 to 3" in card.format_rows()["Gain"]


def test_macro_is_open_loop_only_if_all_its_skills_are():
    loop_types = [
        get_loop_type({"kind": "sequence", "skills": [{"kind": "actions"}, record]})
        for record in ({"kind": "random"}, {"kind": "code"}, make_neural_record([1, 1]))
    ]
    assert loop_types == ["open", None, "closed"]


@pytest.mark.parametrize(
    ("scale", "termination", "expected"),
    [
        ([np.inf, np.inf], {}, "open"),
        ([np.inf, 1], {}, "closed"),
        ([np.inf, np.inf], {"stall_timeout": 1}, "closed"),
        ([np.inf, np.inf], {"condition": EndRegions(np.zeros((1, 2)), np.ones(2))}, "closed"),
    ],
)
def test_neural_skill_is_open_loop_only_if_it_ignores_observations(scale, termination, expected):
    assert get_loop_type(make_neural_record(scale, **termination)) == expected


def test_skills_command_fits_80_columns_and_matches_its_json_output(compass_run, tmp_path, capsys):
    show_skills(compass_run.path, export=tmp_path / "library", task=f"{__name__}:make_compass_task")
    text = capsys.readouterr().out
    assert "  Replaces   left, left, left" in text
    assert max(len(line) for line in text.splitlines() if str(tmp_path) not in line) <= 80
    show_skills(tmp_path / "library", as_json=True)
    cards = {card["name"]: card for card in json.loads(capsys.readouterr().out)}
    assert (cards["<b>"]["loop"], cards["<b>"]["sequence"]) == ("open", ["left"] * 3)
    assert cards["agent"]["kind"] == "agent"
