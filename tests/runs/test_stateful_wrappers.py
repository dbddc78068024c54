"""A wrapper's statistics travel with the run and with its skill files."""

from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, TimeLimit

from asa_garage import Skill, Task, train
from asa_garage.core.errors import AsaError, TaskWarning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import FIRST_LANE
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.sampler.workers import WorkerPool


class Line(gymnasium.Env):
    """Observes a position and a constant. The reward is the position."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return np.float32([0, 1]), {}

    def step(self, action):
        self.position += int(action) - 1
        return np.float32([self.position, 1]), float(self.position), False, False, {}


def make_env():
    return NormalizeObservation(TimeLimit(Line(), 20))


def make_threshold_skill(name, mean, variance):
    """Return a skill that moves right until the normalized position is 1, then stays."""
    with closing(as_batch_env(make_env)) as env:
        env.reset(FIRST_LANE, FIRST_LANE)
        statistics = env.get_instances(FIRST_LANE)[0].env.obs_rms
        statistics.mean, statistics.var = np.float32([mean] * 2), np.float32([variance] * 2)
        statistics.count = 1e6
        return Skill.scripted(name, lambda row: 1 + (row[0] < 0.99), max_steps=20).made_for(env)


def test_each_skill_observes_under_its_own_statistics():
    skills = [make_threshold_skill("near", 3, 4), make_threshold_skill("far", 8, 16)]
    env = Task(make_env, skills).make_gymnasium()
    for skill_index, final_position in [(0, 5), (1, 12), (0, 5)]:
        env.reset()
        assert env.step(skill_index)[1] == np.minimum(np.arange(1, 21), final_position).sum()


def test_a_frozen_wrapper_gets_the_statistics_of_the_skill():
    def make_frozen_env():
        env = make_env()
        env.update_running_mean = False
        return env

    env = Task(make_frozen_env, [make_threshold_skill("near", 3, 4)]).make_gymnasium()
    np.testing.assert_allclose(env.reset()[0], [-1.5, -1])


def test_statistics_are_not_left_in_workers():
    env = SkillEnv(as_batch_env(make_env), [], Objective())
    with pytest.warns(TaskWarning, match="workers=2 samples in one process"):
        WorkerPool(env, 2)


def test_a_task_without_the_wrapper_is_refused():
    task = Task(lambda: TimeLimit(Line(), 20), [make_threshold_skill("near", 3, 4)])
    with pytest.raises(AsaError, match="'near' was trained on observations from NormalizeObs"):
        task.make_gymnasium()


def test_statistics_travel_with_the_run_and_its_skill_file(tmp_path):
    run = train(Task(make_env), tmp_path / "run", method="base", iterations=1, batch_size=200)
    lane_state = run.directory.read_snapshot()["task"]["carried"]["instances"]["0"]
    stored_count = (lane_state["rebound"] | lane_state["edited"])[".obs_rms.count"]
    with closing(run.make_env()) as env:
        assert env.obs_rms.count == stored_count > 40
        expected = env.reset(seed=0)[0]

    run.as_skill("agent", max_steps=20).save(tmp_path / "agent.skill")
    skill_env = Task(make_env).make_gymnasium(tmp_path / "agent.skill")
    for _ in range(2):  # The statistics do not drift between episodes.
        np.testing.assert_array_equal(skill_env.reset(seed=0)[0], expected)
        skill_env.step(0)

    skill = Skill.load(tmp_path / "agent.skill")
    corrupt = replace(skill, wrapper_state=[{"class_name": "Other", "attributes": {}}])
    with pytest.raises(AsaError, match="from Other"):
        Task(make_env, [corrupt]).make_gymnasium()
