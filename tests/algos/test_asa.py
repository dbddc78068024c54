import csv

import numpy as np
import pytest
from toys import QUICK_SETTINGS, corner, dial, to_comparable

import asa_garage
from asa_garage import Skill, Task, train_skill
from asa_garage.acquisition.candidate import measure_sequence
from asa_garage.acquisition.probation import ProbationResult
from asa_garage.acquisition.training.context import SkillResult
from asa_garage.algos.asa import ASA
from asa_garage.api import train
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run


def train_method(task, iterations=20, **settings):
    task, config = configure_run(task, QUICK_SETTINGS | settings)
    method, _ = build_method(task, config)
    method.total_iterations = 100
    for iteration in range(iterations):
        method.run_iteration(iteration, config.batch_size)
    return method


def get_event_kinds(method):
    return [event["kind"] for event in method.state.events]


def test_a_run_finds_trains_adds_and_keeps_the_missing_skill(corner_run):
    summary = corner_run.summary
    assert [event["kind"] for event in summary["events"]] == ["found", "trained", "added", "kept"]
    (added,) = summary["skills_added"]
    assert added["iteration"] == 12 and "left left left" in " ".join(added["sequence"])
    result = corner_run.evaluate(200)
    # The starting skills need 29.5 steps in these two mazes.
    assert result["success_rate"] == 1 and result["primitive_steps"] < 27
    assert result["skill_usage"][added["name"]] > 0.1


def test_the_main_log_has_no_gaps_when_a_skill_is_added(corner_run):
    with corner_run.directory.progress_path.open() as file:
        header, *rows = csv.reader(file)
    assert all(len(row) == len(header) and all(row) for row in rows)
    assert list(corner_run.progress["Iteration"]) == list(range(20))
    assert list(corner_run.progress["ASA/Skills"]) == [2] * 12 + [3] * 8
    assert (corner_run.path / "skills/skill-1/progress.csv").read_text().startswith("Iteration,")


def test_events_have_structured_fields(corner_run):
    found, trained, added, kept = corner_run.summary["events"]
    assert trained["total_steps"] - found["total_steps"] == trained["primitive_steps"]
    assert trained["text"].endswith(f": {trained['reason']}.")
    assert kept["text"] == f"Kept {added['name']}: {kept['reason']}."
    assert kept["tested_skills"] == [added["name"]]
    assert kept["usage"] == pytest.approx(corner_run.progress["ASA/NewSkillUsage"][15])
    assert len(kept["with_skill"]) == len(kept["without_skill"]) == 4


def test_every_environment_step_is_counted():
    calls = []

    class StepCountingEnv(dial().env):
        def step(self, action):
            calls.append(action)
            return super().step(action)

    method = train_method(
        Task(StepCountingEnv, dial().skills, max_steps=40),
        14,
        batch_size=300,
        **{"skill.budget": 3000},
    )
    assert "added" in get_event_kinds(method)
    assert method.steps_taken == len(calls)


def test_equal_seeds_give_equal_states_and_different_seeds_do_not():
    first, repeated, other = (
        train_method(corner(), 2, seed=seed).get_state() for seed in (1, 1, 2)
    )
    assert to_comparable(first) == to_comparable(repeated)
    assert to_comparable(first["learner"]["policy"]) != to_comparable(other["learner"]["policy"])


def test_probation_removes_a_bad_skill_and_restores_the_policy():
    bad, base = (
        train_method(corner(), 16, method="bad"),
        train_method(corner(), 16, method="base"),
    )
    assert get_event_kinds(bad) == ["found", "trained", "added", "removed"]
    assert bad.get_summary()["skills_added"] == []
    assert to_comparable(bad.learner.get_state()) == to_comparable(base.learner.get_state())


def test_no_attempt_starts_before_the_return_improves():
    method = train_method(
        asa_garage.load_task("coin-gatherer"),
        25,
        batch_size=200,
        **{"asa.trigger": "plateau", "asa.search": False},
    )
    assert get_event_kinds(method) == []


def test_a_complete_skill_set_gains_no_harmful_skill():
    complete = Task(dial().env, [*dial().skills, Skill.from_actions("down", [1])], max_steps=40)
    method = train_method(
        complete, 30, batch_size=300, **{"asa.trigger_at": [25], "skill.budget": 3000}
    )
    assert get_event_kinds(method) == ["found", "failed"]
    assert method.make_agent().evaluate(100, 0)["primitive_steps"] < 4.5


def test_mined_sequences_can_contain_added_skills():
    settings = {"asa.trigger_at": [12, 16], "asa.probation": 0, "asa.max_length": 3}
    first, second = train_method(corner(), 17, method="macro", **settings).get_summary()[
        "skills_added"
    ]
    assert first["name"] in second["sequence"]


def test_forced_exploration_fades():
    settings = {"asa.forced_exploration": 6.0, "asa.fade_iterations": 2, "asa.probation": 0}
    method = train_method(corner(), 15, method="bad", **settings)
    usage = np.reshape(method.state.skill_usage[-9:], (3, 3))[:, -1]
    assert usage[0] > 0.9 > usage[1] > usage[2]


def test_each_part_can_be_replaced():
    class CustomPart:
        iterations = 1

        def rank(self, log, skill_count):
            return [measure_sequence((0, 0), log, skill_count)]

        def shortlist(self, situation):
            return situation.candidates(0) if situation.iteration == 1 else []

        def train(self, context, shortlist):
            return SkillResult(shortlist[0], Skill.from_actions("custom", [1]), 1.0, "predefined")

        def integrate(self, learner, context):
            self.integrated = context.sequence

        def judge(self, treatment, control, usage):
            return ProbationResult(True, "it is custom")

    default_method, env = build_method(*configure_run(dial(), QUICK_SETTINGS))
    part = CustomPart()
    parts = dict.fromkeys(("score", "trigger", "skill_trainer", "integrator", "probation"), part)
    method = ASA(env, default_method.learner, default_method._sampler, **parts)
    method.total_iterations = 9
    for iteration in range(2):
        method.run_iteration(iteration, 100)
    assert (env.batch.skill_names[-1], part.integrated) == ("custom", (0, 0))
    assert method.state.events[-1]["text"] == "Kept custom: it is custom."


def test_a_trained_hierarchy_is_a_skill_at_a_level_where_asa_runs(corner_run, tmp_path):
    lower = corner_run.as_skill("lower", 1)
    complete = corner_run.as_skill("complete", 50, stop=lambda trace: trace.actions[-1] == "never")
    env = HierarchizedEnv(corner().env, [complete])
    env.reset()
    assert env.step(0).env_info["success"]

    task = Task(corner().env, [lower, Skill.random("dither", 4)], max_steps=300)
    higher = train(
        task,
        tmp_path / "higher",
        QUICK_SETTINGS,
        method="macro",
        iterations=14,
        **{"asa.probation": 0},
    )
    assert "lower" in higher.summary["skills_added"][0]["sequence"]
    assert higher.evaluate(50)["success_rate"] > 0.9


def test_a_starting_skill_is_trained_from_a_reward_and_a_stop_rule():
    def is_at_notch_three(trace):
        return trace.observations[-1][3] == 1

    skill = train_skill(
        "down", dial().env, lambda trace: -1.0, is_at_notch_three, 8, iterations=25, batch_size=200
    )
    env = HierarchizedEnv(dial().env, [skill], dial().resolve_objective())
    durations = [(env.reset(), env.step(0).env_info["duration"])[1] for _ in range(20)]
    assert np.mean(durations) == pytest.approx(1, abs=0.3)
