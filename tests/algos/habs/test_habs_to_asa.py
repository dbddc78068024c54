from dataclasses import replace
from types import SimpleNamespace

import akro
import numpy as np
import pytest

from asa_garage import AsaError, habs_skills, resume, train
from asa_garage.acquisition.integration import IntegrationContext, Rehearsal
from asa_garage.acquisition.learner import Learner
from asa_garage.data.transitions import TransitionBatch
from asa_garage.learners.value.adapter import DQNLearner
from asa_garage.learners.value.replay import ACTION_COLUMN, sample_rows
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.tasks.rooms import rooms

STATES = np.array([[-1], [0], [1]], np.float32)


def make_spec(skill_count):
    return SimpleNamespace(
        observation_space=akro.Box(-1, 1, (1,)), action_space=akro.Discrete(skill_count)
    )


def make_chain_batch(skill_indices, repeats=200):
    """Return episodes of three decisions, each with discount 0.5, and a reward on the last."""
    rewards = np.tile([0.0, 0.0, 1.0], repeats)
    return TransitionBatch(
        observations=np.tile(STATES, (repeats, 1)),
        actions=np.tile(np.array(skill_indices, np.float32), repeats)[:, None],
        rewards=rewards,
        durations=np.ones(len(rewards), np.int64),
        discounted_rewards=rewards,
        discounts=np.full(len(rewards), 0.5),
        lengths=np.full(repeats, 3),
        last_observations=np.ones((repeats, 1), np.float32),
        terminated=np.ones(repeats, bool),
        succeeded=np.zeros(repeats, bool),
    )


@pytest.fixture
def learner():
    trained = DQNLearner(make_spec(2), ValueSettings(exploration_steps=1, learning_rate=2e-4))
    for iteration in range(3):
        trained.update(iteration, make_chain_batch([0, 1, 1]))
    return trained


def test_the_adapter_learns_with_the_discounts_of_the_episodes(learner):
    assert isinstance(learner, Learner)
    values = learner.dqn.compute_values(STATES)
    np.testing.assert_allclose(values[[0, 1, 2], [0, 1, 1]], [0.25, 0.5, 1], atol=0.05)


def test_adding_an_action_preserves_the_values_and_removing_it_restores_the_state(learner):
    expanded = learner.resized(make_spec(3))
    np.testing.assert_allclose(
        expanded.dqn.compute_values(STATES),
        np.pad(learner.dqn.compute_values(STATES), [(0, 0), (0, 1)]),
        atol=1e-6,
    )
    np.testing.assert_equal(expanded.resized(make_spec(2)).get_state(), learner.get_state())

    assert expanded.actor().exploration == 0.5
    expanded.update(3, make_chain_batch([2, 1, 1]))
    assert expanded.actor().exploration == pytest.approx(0.1)
    replay = expanded.resized(make_spec(2)).dqn.replay
    assert set(replay.rows[sample_rows(replay.sum_tree, 500, 0), ACTION_COLUMN]) == {0, 1}


def test_rehearsal_selects_the_new_skill_at_its_starts_and_changes_no_other_value(learner):
    episodes, expanded = make_chain_batch([0, 1, 1]), learner.resized(make_spec(3))
    context = IntegrationContext((0, 1), 1.0, episodes, learner.preferences(episodes), None)
    Rehearsal().integrate(expanded, context)
    values = expanded.dqn.compute_values(STATES)
    assert (values.argmax(axis=1) == 2).tolist() == [True, False, False]
    np.testing.assert_allclose(values[:, :2], learner.dqn.compute_values(STATES), atol=1e-4)


def test_asa_with_dqn_adds_a_skill_to_habs_subpolicies(two_rooms, tmp_path):
    task = replace(rooms(two_rooms, max_steps=200), skills=[])
    until_solved = {"max_steps": 50, "pass_steps": 13, "passes": 3}
    habs_run = train(task, tmp_path / "habs", method="habs-relative", test=until_solved)
    iteration_count = habs_run.summary["iterations"]
    assert (
        habs_run.summary["solved"]
        and iteration_count < 40
        and habs_run.snapshots[-1] == iteration_count
    )
    assert resume(habs_run, 100).summary["iterations"] == iteration_count

    settings = {
        "top.learner": "dqn",
        "iterations": 16,
        "batch_size": 500,
        "objective": {"clock": "decision", "decision_discount": 0.8},
        "value.exploration_steps": 1000,
        "asa": {"trigger": "fixed", "trigger_at": [8], "probation": 0},
    }
    task_with_skills = replace(task, skills=habs_skills(habs_run))
    asa_run = train(task_with_skills, tmp_path / "asa", settings, method="macro")
    before, after = (asa_run.agent(at, greedy=True).evaluate(2, seed=0) for at in (8, 16))
    assert len(asa_run.summary["skills_added"]) == 1
    assert after["success_rate"] == 1 and after["decisions"] < before["decisions"]
    with pytest.raises(AsaError, match="no subpolicies"):
        habs_skills(asa_run)
