"""Messages about searches and attempts state the measured values."""

from types import SimpleNamespace

import numpy as np
import pytest

from asa_garage.acquisition.acceptance import Comparison
from asa_garage.acquisition.diagnosis import explain_no_skill
from asa_garage.acquisition.run_budget import RunBudget
from asa_garage.acquisition.search.reward_monitor import RewardMonitor
from asa_garage.acquisition.search.solutions import Goal, Solution
from asa_garage.acquisition.search.stage import _describe_solutions
from asa_garage.acquisition.state import AcquisitionState
from asa_garage.acquisition.triggers import AtIterations, Plateau, ScoreJump
from asa_garage.report.skill_cards import SkillCard
from asa_garage.skills.skill import Skill

CONVERGED = [-200.0] * 10 + [-110.0] * 30


def explain(returns, trigger=None, episode_steps=10.0, events=()):
    state = AcquisitionState(
        iteration=len(returns),
        mean_returns=list(returns),
        mean_episode_steps=episode_steps,
        events=list(events),
    )
    budget = RunBudget(SimpleNamespace(batch=SimpleNamespace(steps_taken=80_000)), state, 0)
    budget.step_budget = 80_000
    return explain_no_skill(state, budget, trigger or Plateau())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((CONVERGED, None, 110.0), "last 110 steps in the latest batch, and the run's length "),
        ((CONVERGED, None, 110.0), "leaves it 16,000 steps"),
        ((CONVERGED,), "-200 at first, and -110 and then -110 in the last two windows of 10 "),
        ((CONVERGED,), "No check found both"),
        ((np.arange(40.0),), "at most 12% of the total gain"),
        (([0.0, 1.0] * 20,), "within 4 times the noise"),
        (([0.0] * 7,), "the run had 7."),
        ((CONVERGED, AtIterations([90])), "after 40 iterations, and asa.trigger_at is [90]"),
        ((CONVERGED, ScoreJump()), "The trigger ScoreJump selected no candidate"),
    ],
)
def test_the_reason_for_no_attempt_is_the_condition_that_failed(arguments, expected):
    assert expected in explain(*arguments)


def test_an_adopted_clone_is_no_claim_that_the_skills_suffice():
    event = {"kind": "searched", "passed": True, "iteration": 3, "source": "search"}
    assert explain([0.0] * 7, events=[event]).startswith(
        "The search was at iteration 3. The top policy adopted a clone that has no new skill. ASA"
    )


def test_a_trajectory_to_a_first_reward_is_not_called_a_solved_episode():
    prefix = Solution(np.zeros((1, 1)), np.zeros(1), np.zeros((1, 1)), 1, is_complete=False)
    assert _describe_solutions(1056, [prefix] * 2, Goal(0.0, 0.0, any_step=True)) == (
        "it found 1,056 trajectories to a step reward above 0, a return above 0 or a success, "
        "and 0 of the last 2 end their episode"
    )


def test_a_constant_cost_is_not_called_absent_reward():
    monitor = RewardMonitor(
        baseline_return=-200.0, episode_count=40, baseline_episode_count=40, has_enough_data=True
    )
    assert monitor.search_reason == "40 of the last 40 episodes had a return of -200"


def test_a_comparison_and_its_card_state_that_episodes_were_truncated():
    comparison = Comparison(16, 0.9, 0.01, (0.9, 0.0), (30.0, 116.0), truncated_at=116)
    record = Skill.from_actions("open", [0]).to_record()
    card = SkillCard("open", record, {"comparison": comparison.to_record()})
    for text in (str(comparison), card.format_rows()["Gain"]):
        assert "16 paired episodes, truncated at 116 steps" in text
