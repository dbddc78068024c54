"""The pipeline with a stub proposer, and the budget and state that it maintains."""

from dataclasses import fields

import numpy as np
import pytest
from toys import dial, to_comparable

from asa_garage import ASA, Skill
from asa_garage.acquisition.budget import AttemptBudget
from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.probation import ProbationResult
from asa_garage.acquisition.proposers.base import AcceptedResult, Proposer, RejectedResult
from asa_garage.acquisition.search.reward_monitor import RewardMonitor
from asa_garage.acquisition.settings import ASASettings
from asa_garage.acquisition.state import AcquisitionState
from asa_garage.learners.factory import make_learner
from asa_garage.learners.settings import TRPOSettings
from asa_garage.sampler.hierarchical import HierarchicalSampler

BATCH_SIZE = 100
TRAINING_STEPS = 123
NEW_SKILLS = [Skill.from_actions("down", [1]), Skill.from_actions("down-twice", [1, 1])]


class StubProposer(Proposer):
    """Schedules an attempt at `NEW_SKILLS` for iteration 1, and records the calls to it."""

    is_due = False

    def __init__(self, context, decision):
        super().__init__(context)
        self.decision, self.calls, self.batches = decision, [], []

    def observe_batch(self, batch, normalized_batch):
        self.batches.append(batch)

    def schedule_attempt(self, batch):
        self.calls.append("schedule")
        self.is_due = self._context.state.iteration == 1

    def propose(self):
        self.calls.append("propose")
        self.is_due = False
        return "proposal"

    def train(self, proposal):
        self.calls.append("train")
        self._context.env.batch.steps_taken += TRAINING_STEPS
        return NEW_SKILLS

    def accept(self, proposal, result):
        self.calls.append("accept")
        return self.decision

    def integrate(self, result, batch_size):
        self.calls.append("integrate")
        self._context.top_level.set_skills([*self._context.env.skills, *result])
        for skill in result:
            self._context.record_added_skill(skill.name)


class FixedProbation:
    iterations = 2

    def __init__(self, keep):
        self.keep = keep

    def judge(self, treatment, control, usage):
        return ProbationResult(self.keep, "it is fixed")


@pytest.fixture
def make_asa():
    """Return a factory of an `ASA` on the dial task and its highest-priority `StubProposer`."""
    methods = []

    def make(decision, probation=None):
        env = dial().make_env()
        learner = make_learner("trpo", env.spec, (8,), TRPOSettings(), seed=1)
        sampler = HierarchicalSampler(learner.algo.policy, env, seed=1)
        settings = ASASettings(trigger="fixed", trigger_at=[1], search=False)
        methods.append(asa := ASA(env, learner, sampler, settings=settings, probation=probation))
        asa.pipeline.proposers.insert(0, proposer := StubProposer(asa.context, decision))
        return asa, proposer

    yield make
    for method in methods:
        method.close()


def run_iterations(asa, count):
    for _ in range(count):
        asa.run_iteration(asa.state.iteration, BATCH_SIZE)


def test_a_due_proposer_preempts_lower_priority_ones_and_marks_a_milestone(make_asa):
    asa, proposer = make_asa(RejectedResult())
    assert not asa.is_milestone
    run_iterations(asa, 1)
    assert asa.pipeline.due_proposer is proposer and asa.is_milestone
    assert asa.candidates() and asa.state.shortlist == []


def test_a_rejected_attempt_counts_its_steps_as_wasted(make_asa):
    asa, proposer = make_asa(RejectedResult([(0, 1)]))
    run_iterations(asa, 2)
    assert proposer.calls == ["schedule", "propose", "train", "accept", "schedule"]
    state = asa.state
    assert (state.wasted_steps, state.last_failure_steps) == (TRAINING_STEPS, TRAINING_STEPS)
    assert (state.failed_sequences, state.consecutive_failures) == ([[0, 1]], 1)
    assert asa.env.batch.skill_names == ["up", "press"]


def test_several_skills_share_one_probation_during_which_nothing_is_scheduled(make_asa):
    asa, proposer = make_asa(AcceptedResult(2), FixedProbation(keep=True))
    run_iterations(asa, 2)
    assert asa.get_summary()["on_probation"] == ["down", "down-twice"]
    run_iterations(asa, 1)
    assert proposer.calls == ["schedule", "propose", "train", "accept", "integrate"]
    assert [event["kind"] for event in asa.state.events] == ["added", "added", "kept", "kept"]
    assert asa.state.events[-1]["tested_skills"] == ["down", "down-twice"]
    assert (asa.state.wasted_steps, asa.pipeline.probation_state) == (0, None)
    assert len(proposer.batches) == 3
    assert all(np.isin(batch.observations, (0, 1)).all() for batch in proposer.batches)  # Raw.


def test_removing_skills_continues_from_the_control_branch(make_asa):
    asa, _ = make_asa(AcceptedResult(2), FixedProbation(keep=False))
    baseline, baseline_proposer = make_asa(RejectedResult())
    run_iterations(asa, 3)
    run_iterations(baseline, 3)
    assert (asa.env.batch.skill_names, asa.state.skills_added) == (["up", "press"], [])
    assert to_comparable(asa.learner.get_state()) == to_comparable(baseline.learner.get_state())
    control_steps = sum(batch.durations.sum() for batch in baseline_proposer.batches[1:])
    assert asa.state.wasted_steps == TRAINING_STEPS + control_steps


def test_set_state_resumes_a_probation_exactly(make_asa):
    asa, _ = make_asa(AcceptedResult(2), FixedProbation(keep=False))
    resumed, _ = make_asa(AcceptedResult(2), FixedProbation(keep=False))
    run_iterations(asa, 2)
    resumed.set_state(asa.get_state())
    run_iterations(asa, 2)
    run_iterations(resumed, 2)
    assert to_comparable(resumed.get_state()) == to_comparable(asa.get_state())


def test_every_field_of_the_acquisition_state_is_stored():
    state = AcquisitionState(
        iteration=1,
        mean_returns=[0.5],
        skill_usage=[0.25, 0.75],
        skill_counts=[2],
        mean_episode_steps=3.0,
        mean_decision_steps=4.0,
        batch_episode_count=5,
        search_due=True,
        next_search_step=6,
        reward_monitor=RewardMonitor(has_library=True),
        shortlist=[Candidate((0, 1), 7, 1.0, 0.1, 0.2, 2.0, 0.0)],
        fade_iterations_left=8,
        last_attempt_iteration=9,
        wasted_steps=10,
        last_failure_steps=11,
        failed_sequences=[[1, 1]],
        consecutive_failures=12,
        generated_name_count=13,
        skills_added=[{"name": "skill-1"}],
        events=[{"kind": "added"}],
    )
    loaded = AcquisitionState()
    assert all(getattr(state, each.name) != getattr(loaded, each.name) for each in fields(state))
    loaded.set_state(state.get_state())
    assert loaded == state


def test_generated_names_skip_existing_ones_and_never_repeat():
    state = AcquisitionState()
    assert [state.generate_skill_name(["skill-2"]) for _ in range(2)] == ["skill-1", "skill-3"]


@pytest.mark.parametrize(
    ("steps_taken", "wasted_steps", "step_budget", "attempt_limit", "expected"),
    [
        # 20% of the budget less the wasted steps, and up to 88% of the budget.
        (3000, 500, 10_000, 0, AttemptBudget(1500, 5800)),
        # With no budget, 2000 is 20% of 8000 + 2000. A first attempt gets twice that.
        (8000, 0, 0, 0, AttemptBudget(4000, 8000)),
        (8000, 800, 0, 0, AttemptBudget(1000, 8000)),
        (8000, 800, 0, 700, AttemptBudget(700, 700, is_user_defined=True)),
        (8500, 0, 10_000, 700, AttemptBudget(300, 300)),
    ],
)
def test_attempt_budget_matches_worked_values(
    steps_taken, wasted_steps, step_budget, attempt_limit, expected
):
    actual = AttemptBudget.for_attempt(steps_taken, wasted_steps, step_budget, attempt_limit)
    assert actual == expected


def test_a_step_budget_sets_the_decisions_of_a_batch(make_asa):
    asa, _ = make_asa(RejectedResult())
    budget = asa.context.budget
    asa.env.batch.steps_taken, asa.state.mean_decision_steps = 100_000, 4.0
    assert (budget.get_decision_count(5000), budget.progress) == (5000, 0)
    asa.step_budget = 400_000  # 200 batches of 2000 steps.
    assert (budget.get_decision_count(5000), budget.progress) == (500, 0.25)
    asa.env.batch.steps_taken = 399_900
    assert budget.get_decision_count(5000) == 25
