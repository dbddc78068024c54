import shutil

import numpy as np
import pytest
from acquisition.effects.workshop import TOOL, WOOD, make_workshop_task
from toys import to_comparable

from asa_garage import Skill, resume, train
from asa_garage.hierarchy.evaluation import make_evaluation_keys
from asa_garage.hierarchy.rollout import collect
from asa_garage.report.skill_cards import build_run_cards

SETTINGS = {"effects.hidden_size": 64, "effects.max_effects": 4, "effects.replay_ratio": 12}
NAMES = ["action 2 (observation[1] up)", "action 3 (observation[2] up)"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("effects") / "run"
    return train(make_workshop_task(), directory, SETTINGS, iterations=16, batch_size=1000)


def test_the_run_finds_both_subgoals_and_ends_on_the_better_branch(run):
    assert run.summary["effects"]["skills"] == NAMES and run.summary["effects"]["accepted"]
    evaluation = run.evaluate(50)
    assert evaluation["return"] > 0.9 and evaluation["primitive_steps"] == 40
    assert evaluation["decisions"] < 30 and sum(
        evaluation["skill_usage"].values()
    ) == pytest.approx(1)
    assert run.summary["total_primitive_steps"] == run.progress["TotalEnvSteps"][-1]


def test_exported_skills_reach_a_new_goal_from_a_script(run, tmp_path):
    for skill in run.skills:
        skill.save(tmp_path / f"{skill.name}.skill")
    env = make_workshop_task().make_gymnasium(
        [Skill.load(path) for path in sorted(tmp_path.iterdir())]
    )
    for seed in range(10):
        env.reset(seed=seed)
        for name in (NAMES[0], NAMES[0], NAMES[0], NAMES[1]):
            observation = env.step(env.skill_names.index(name))[0]
        assert observation[[WOOD, TOOL]].tolist() == [2, 1]


def test_the_initiation_set_needs_the_precondition_within_reach(run):
    assert run.skills[1].initiation.contains(np.float32([[3, 1, 0]])).all()


def test_cards_give_the_success_rate_on_held_out_starts(run):
    cards = build_run_cards(run, run.agent())
    assert [card.name for card in cards] == NAMES
    for card in cards:
        assert int(card.format_rows()["Success"].partition("%")[0]) >= 80
    assert "observation[1]" in cards[0].format_rows()["Effect"]
    page = (run.path / "report.html").read_text()
    assert "Effect skills" in page
    assert ("does not use them" in page) != run.summary["effects"]["accepted"]


def test_predict_and_the_exported_agent_act_as_evaluation_does(run, tmp_path):
    agent = run.agent()
    batch = collect(agent.env, agent.policy, make_evaluation_keys(2, 0))
    state, actions = None, []
    for row, observation in enumerate(batch.observations):
        action, state = agent.predict(observation, state, [row in batch.starts])
        actions.append(action)
    assert actions == batch.skill_indices.tolist()

    run.as_skill("agent", max_steps=40).save(tmp_path / "agent.skill")
    env = make_workshop_task().make_gymnasium(tmp_path)
    env.reset(seed=0)
    assert env.step(0)[1] == 1


def test_resuming_is_exact(run, tmp_path):
    directory = shutil.copytree(run.path, tmp_path / "run")
    (directory / "summary.json").unlink()
    for iteration in run.snapshots:
        if iteration > 10:
            (directory / "snapshots" / f"{iteration:06d}.snapshot").unlink()
    resumed = resume(directory, task=make_workshop_task())
    states = [to_comparable(each.directory.read_snapshot()["method"]) for each in (run, resumed)]
    assert states[0] == states[1]
