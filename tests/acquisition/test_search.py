import shutil
from dataclasses import fields

import numpy as np
import pytest
from acquisition.environments import (
    AHEAD,
    BACK,
    FLOOR,
    MOVE_SKILLS,
    OPEN,
    OPEN_DOOR,
    Doors,
    Lottery,
    make_doors_env,
    make_doors_task,
    make_doors_task_without_open,
    make_expert_episodes,
)
from toys import make_transition_batch, to_comparable

from asa_garage import Objective, Skill, Task, resume, train
from asa_garage.acquisition.acceptance import Comparison
from asa_garage.acquisition.search.demonstrations import read_demonstrations
from asa_garage.acquisition.search.library_prior import find_library_prior
from asa_garage.acquisition.search.novelty import NoveltyGrid
from asa_garage.acquisition.search.reward_monitor import RewardMonitor
from asa_garage.acquisition.search.solutions import NO_SKILL, Goal, Solution
from asa_garage.acquisition.search.stage import SearchStage, is_clone_accepted
from asa_garage.acquisition.search.tree import Node
from asa_garage.acquisition.search.walk import RandomWalk, WalkScheduler
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.calibration import calibrate
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.fitting import predict
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.agent_policy import AgentPolicy
from asa_garage.skills.termination import Termination

STEPS = 12_000
IDENTITY, UNIT_RANGES = Normalizer.identity(3), np.ones(3, np.float32)


def get_events(run, kind):
    return [event for event in run.summary["events"] if event["kind"] == kind]


def make_stage(env, normalizer=IDENTITY):
    rng = np.random.default_rng(0)
    network = make_glorot_network([normalizer.output_size, 8, len(env.skills)], rng)
    policy = Policy(NetworkActor(network), normalizer)
    return SearchStage(env, policy, UNIT_RANGES, range(0), [8], 10**6, rng)


def assert_open_skill_was_learned(run, step_budget):
    assert get_events(run, "searched")[0]["passed"]
    assert run.agent().env.skills[2].policy.actions.tolist() == [OPEN]
    assert run.evaluate(100)["success_rate"] >= 0.98
    assert run.summary["total_primitive_steps"] == pytest.approx(step_budget, rel=0.05)


@pytest.fixture(scope="module")
def doors_run(tmp_path_factory):
    # Probation takes eight batches, which must fit in the steps that the search leaves.
    directory = tmp_path_factory.mktemp("doors")
    return train(make_doors_task_without_open(), directory, steps=30_000, batch_size=400)


def test_search_finds_and_keeps_the_missing_skill(doors_run):
    assert_open_skill_was_learned(doors_run, 30_000)
    assert get_events(doors_run, "kept")[0]["name"] == "skill-1"


def test_search_finds_the_missing_skill_when_probation_outlasts_the_budget(tmp_path):
    run = train(make_doors_task_without_open(), tmp_path, steps=30_000)
    assert_open_skill_was_learned(run, 30_000)
    assert run.summary["on_probation"] == ["skill-1"]


@pytest.mark.parametrize(
    ("skill_indices", "is_multistep", "expected"),
    [([0, 1], True, True), ([0, 1], False, False), ([0, NO_SKILL], True, False)],
    ids=["multistep skills", "single actions", "a step with no skill"],
)
def test_uses_only_skills(skill_indices, is_multistep, expected):
    zeros = np.zeros((2, 1))
    solution = Solution(zeros, np.array(skill_indices), zeros, 5, True, is_multistep)
    assert solution.uses_only_skills is expected


def test_run_stopped_before_its_search_resumes_bit_for_bit(doors_run, tmp_path):
    shutil.copytree(doors_run.path, tmp_path / "copy")
    (tmp_path / "copy/summary.json").unlink()
    search_iteration = get_events(doors_run, "searched")[0]["iteration"]
    for path in (tmp_path / "copy/snapshots").iterdir():
        if int(path.stem) > search_iteration:
            path.unlink()
    resumed = resume(tmp_path / "copy", task=make_doors_task_without_open())
    expected, actual = (run.directory.read_snapshot()["method"] for run in (doors_run, resumed))
    assert to_comparable(actual) == to_comparable(expected)


@pytest.mark.parametrize(
    ("method", "skills", "is_solved"),
    [("search", (), True), ("search", MOVE_SKILLS, False), ("base", (), False)],
)
def test_search_without_new_skills_needs_the_primitive_actions(tmp_path, method, skills, is_solved):
    run = train(make_doors_task(skills), tmp_path, method=method, steps=STEPS)
    assert run.summary["skills_added"] == []
    assert bool(get_events(run, "searched")) == (method == "search")
    assert round(run.evaluate(50)["success_rate"]) == is_solved


def test_irreproducible_solutions_are_not_cloned(tmp_path):
    run = train(Task(Lottery, max_steps=30), tmp_path, method="search", steps=40_000)
    event = get_events(run, "searched")[0]
    assert "not reproducible" in event["text"] and not event["passed"]
    assert event["primitive_steps"] < 10_000


def test_run_without_restore_continues_and_reports_it(tmp_path):
    class NoisyDoors(Doors):
        def observe(self):
            noise = np.random.default_rng().random(dtype=np.float32)
            return super().observe() | {"x": np.float32([self.x + noise / 100])}

    run = train(make_doors_task(env=NoisyDoors), tmp_path, steps=6000)
    assert "needs state restore" in get_events(run, "searched")[0]["text"]
    assert "needs state restore" in run.summary["why_no_skill"]


def test_reward_is_absent_only_while_returns_equal_the_baseline():
    def is_reward_absent(first_rewards, second_rewards):
        monitor = RewardMonitor()
        for rewards in (first_rewards, second_rewards):
            batch = make_transition_batch([[0] * 5] * 40, np.repeat(rewards, 20))
            monitor.record_batch(batch, False, 0)
        return monitor.is_reward_absent

    assert is_reward_absent([-1] * 10, [-1] * 10)
    assert not is_reward_absent([-1] * 10, [-1] * 9 + [0])
    assert not is_reward_absent(np.arange(10) / 10, [1] * 10)  # Equal, because all are optimal.


def test_rare_library_failures_are_counted_across_batches():
    monitor = RewardMonitor(has_library=True)
    for reward in (1, 0.9, 0, 1):
        monitor.record_batch(make_transition_batch([[0]], [reward], durations=[100]), False, 1000)
        assert not monitor.is_reward_absent
    monitor.record_batch(make_transition_batch([[0]], [0], durations=[100]), False, 1000)
    assert monitor.is_reward_absent and monitor.mostly_succeeds


def test_reward_monitor_state_has_every_field():
    monitor = RewardMonitor(*range(1, len(fields(RewardMonitor)) + 1))
    assert RewardMonitor.from_state(monitor.get_state()) == monitor


def test_training_takes_no_steps_and_the_acceptance_test_is_a_separate_step():
    env = make_doors_env()
    stage = make_stage(env, calibrate(env).normalizer)
    solutions, start_step = read_demonstrations(make_expert_episodes(10), env), env.steps_taken
    result = stage.train_candidate(solutions, 3, lambda: "new")
    assert [skill.policy.actions.tolist() for skill in result.skills] == [[OPEN]]
    # An expert takes 30 steps ahead, and opens 3 doors.
    assert (result.max_solution_steps, result.is_complete) == (33, True)
    assert env.steps_taken == start_step

    acceptance = stage.run_acceptance_test(result)
    comparison = acceptance.comparison
    assert acceptance.accepted and comparison.episode_count == 16
    assert comparison.mean_returns == (1, 0)
    assert env.steps_taken - start_step == 16 * sum(comparison.mean_steps)
    assert env.skill_names == ["back", "ahead"]

    batch, probabilities = result.to_transitions()
    assert np.array_equal(batch.observations, np.concatenate([s.observations for s in solutions]))
    # The new skill has index 2, so each skill index equals its action.
    assert np.array_equal(batch.actions, np.concatenate([s.actions for s in solutions]))
    weights = np.exp(predict(result.network, result.normalizer(batch.observations)))
    np.testing.assert_allclose(probabilities, weights / weights.sum(axis=1)[:, None], rtol=1e-5)


@pytest.mark.parametrize(
    ("mean_difference", "mean_returns", "with_skills", "without_skills"),
    [
        (2.1, (0, 0), True, True),
        (1.1, (0, 0), False, True),
        (0.9, (0, 0), False, False),
        (-0.9, (1, 0), False, True),
        (-1.1, (1, 0), False, False),
    ],
)
def test_new_skills_need_stronger_evidence_than_a_new_policy(
    mean_difference, mean_returns, with_skills, without_skills
):
    comparison = Comparison(16, mean_difference, 1.0, mean_returns, (0, 0))
    assert is_clone_accepted(comparison, adds_skills=True) == with_skills
    assert is_clone_accepted(comparison, adds_skills=False) == without_skills


def test_library_is_used_from_the_start_and_a_useless_one_is_overcome(doors_run, tmp_path):
    library = [doors_run.as_skill("agent")]
    run = train(make_doors_task(), tmp_path / "useful", steps=3000, skills=library)
    assert run.progress["Evaluation/SuccessRate"][0] > 0.7
    library = [Skill.from_actions("retreat", [0] * 3)]
    run = train(make_doors_task(), tmp_path / "useless", steps=STEPS, skills=library)
    assert "episodes had a return of 0" in get_events(run, "searched")[0]["text"]
    assert run.evaluate(50)["success_rate"] >= 0.9


def test_library_agent_initializes_the_prior_within_a_small_budget(tmp_path):
    pull_door = 7

    class DoorsWithPullDoor(Doors):
        """A fourth door opens with `BACK`."""

        def reset(self, **options):
            super().reset(**options)
            self.tiles[28] = pull_door
            return self.observe(), {}

        def step(self, action):
            if self.tiles[self.x + 1] != pull_door:
                return super().step(action)
            self.tiles[self.x + 1] = OPEN_DOOR if action == BACK else pull_door
            return super().step(OPEN)

    agent = train(make_doors_task(), tmp_path / "source", steps=STEPS).as_skill("agent")
    task = make_doors_task(env=DoorsWithPullDoor)
    run = train(task, tmp_path / "target", steps=6000, skills=[agent])
    assert "with agent as the first guide" in get_events(run, "searched")[0]["text"]
    assert run.summary["total_primitive_steps"] == pytest.approx(6000, rel=0.05)
    assert run.evaluate(50)["success_rate"] >= 0.9


def test_library_prior_reindexes_the_agents_outputs():
    network = make_glorot_network([3, 5, 2], np.random.default_rng(0))
    policy = AgentPolicy(Policy(NetworkActor(network), IDENTITY), MOVE_SKILLS, 3, 9)
    agent = Skill("agent", policy, Termination(9))
    env = make_doors_env([Skill.from_actions("open", [OPEN]), *reversed(MOVE_SKILLS), agent])
    prior, inputs = find_library_prior(env, IDENTITY, range(3, 4), [3, 5]), np.float32([[1, 4, 7]])
    logits = predict(prior.network, inputs)[0]
    assert prior.skill_index == 3 and logits[[0, 3]].tolist() == [-5, -5]
    np.testing.assert_allclose(logits[[2, 1]], predict(network, inputs)[0], rtol=1e-6)
    assert find_library_prior(env, IDENTITY, range(3, 4), [3, 6]) is None
    env_without_ahead = make_doors_env([MOVE_SKILLS[0], agent])
    assert find_library_prior(env_without_ahead, IDENTITY, range(1, 2), [3, 5]) is None


def run_walk(observations, surprisals, quotas):
    path = [Node(None, 0, np.float32(observations[0]), 0, 0.0, None)]
    walk = RandomWalk(NoveltyGrid(IDENTITY, UNIT_RANGES), path[0], quotas, np.random.default_rng(0))
    for observation in observations[1:]:
        walk.add_node(path[-1], 0.0, surprisals)
        parent, skill_index, _ = walk.pop_edge()
        path.append(Node(parent, skill_index, np.float32(observation), len(path), 0.0, None))
    return walk, path


def test_walk_penalizes_repeated_decisions_and_obeys_quotas():
    # Under the prior, skill 1 has a probability of about 0.02 once the quota excludes skill 2.
    _, path = run_walk([[1, 1, 0]] * 201, [1.0, 5.0, 0.0], {2: 0})
    skill_indices = [node.skill_index for node in path[1:]]
    assert 2 not in skill_indices and 15 < skill_indices.count(1) < 40


def test_walk_imitates_only_the_decision_that_left_each_loop():
    walk, path = run_walk([[1, 1, x] for x in (0, 1, 0, 1, 2, 3)], [0.0, 0.0], {})
    assert walk.get_imitation_mask(path).tolist() == [False, False, True, True, True]


def test_walk_probability_follows_the_cost_per_solution():
    scheduler, (walk, _) = WalkScheduler(), run_walk([[1, 1, 0]], [0.0], {})
    assert scheduler.walk_probability == pytest.approx(1 / (1 + 0.1**2))
    walk.steps_by_skill[0] = 900
    scheduler.record_outcome(walk, solved=False)
    assert scheduler.walk_probability == pytest.approx(0.5)
    assert scheduler.get_max_expansions(walk) == pytest.approx(200 * 1.07)


def test_first_reward_that_the_current_skills_reach_is_not_cloned():
    class Corridor(Doors):
        """No doors, and a reward at x = 6 that does not end the episode."""

        def reset(self, **options):
            super().reset(**options)
            self.tiles = [FLOOR] * 32
            return self.observe(), {}

        def step(self, action):
            observation, *_ = super().step(action)
            return observation, float(self.x == 6), False, False, {}

    skills = [Skill.from_actions("stride", [AHEAD] * 3)]
    stage = make_stage(SkillEnv(as_batch_env(Corridor), skills, Objective(max_steps=20)))
    with_primitive = Solution(
        np.zeros((2, 3), "f"), np.array([0, NO_SKILL]), np.zeros((2, 1)), 4, False, True
    )
    solutions = stage._search_without_primitives([with_primitive], Goal(0.0, 0.0, True), 500)
    assert solutions[0].skill_indices.tolist() == [0, 0]
    assert stage.train_candidate([with_primitive, *solutions], 3, lambda: "new") is None
    assert stage.is_futile
