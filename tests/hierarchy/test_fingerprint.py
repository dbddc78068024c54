import copy
import os

import pytest
from envs import quirks
from envs.test_adapter import RIGHT, collect_episodes

from asa_garage.core.errors import TaskChangedError, TaskWarning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import FIRST_LANE
from asa_garage.hierarchy.fingerprint import Fingerprint
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.hierarchy.task_traits import find_differences
from asa_garage.tasks.catalogue import load_task
from asa_garage.tasks.task import Task

TASK = '''
import numpy as np
from envs.quirks import Walk
from gymnasium.wrappers import TimeLimit, TransformReward
from asa_garage import Skill, Task

TURN, LOG, rng = 70, [], np.random.default_rng()

class Long(Walk):
    length = 80

    def __init__(self, goal_reward):
        self.goal_reward, self.start = goal_reward, 0

    def reset(self, **options):
        """Start other."""
        super().reset(**options)
        self.x = self.start
        return np.float32([self.x]), {}

    def step(self, action):
        observation, reward, done, *rest = super().step(action)
        if done:
            LOG.append(reward)
        return observation, self.goal_reward if done else 1e-6, done, *rest

    def render(self):
        return None

def make_task():
    goal_reward = 5
    skills = [
        Skill.scripted("run", lambda observation: int(observation[0] < TURN), max_steps=90),
        Skill.scripted("toss", lambda observation: rng.integers(2), max_steps=2),
        Skill.from_actions("on", [1] * 80),
    ]
    env = lambda: TimeLimit(TransformReward(Long(goal_reward), lambda reward: reward), 200)
    return Task(env, skills, max_steps=100, success=lambda observation, info: observation[0] > 75)
'''


def make_fingerprint(task):
    # A run's settings hold its limit, whatever the task says by then.
    env = SkillEnv(as_batch_env(task.env, task.success), task.skills, Objective(max_steps=100))
    return Fingerprint(env, {"max_steps": task.max_steps}), env


@pytest.fixture
def load_source(tmp_path):
    def load(text):
        path = tmp_path / f"task_{os.urandom(4).hex()}.py"
        path.write_text(text)
        return load_task(f"{path}:make_task")

    return load


def copy_state(fingerprint):
    return copy.deepcopy(fingerprint.get_state())


@pytest.mark.parametrize(
    ("old_text", "new_text", "subject"),
    [
        ("observation[0] > 75", "observation[0] > 76", "`success`"),
        ("max_steps=100", "max_steps=150", "`max_steps`"),
        ("else 1e-6", "else -1e-6", "the environment"),
        ("reward: reward", "reward: min(reward, 1)", "the environment"),
        ("goal_reward = 5", "goal_reward = 6", "the environment"),
        ("length = 80", "length = 81", "the environment"),
        ("reward), 200", "reward), 90", "the environment"),
        ("= 70", "= 71", "skill 'run'"),
        ("integers(2)", "integers(1)", "skill 'toss'"),
        ("[1] * 80", "[1] * 79 + [0]", "skill 'on'"),
    ],
)
def test_an_edit_is_detected_and_can_be_accepted(old_text, new_text, subject, load_source):
    state = copy_state(make_fingerprint(load_source(TASK))[0])
    edited, _ = make_fingerprint(load_source(TASK.replace(old_text, new_text)))
    with pytest.raises(TaskChangedError, match=rf"an edit in {subject}\. .*--accept-changed-task"):
        edited.check(state)
    edited.check(state, accept_changes=True)


def test_a_moved_file_with_other_comments_and_rendering_is_the_same_task(load_source):
    task = load_source(TASK)
    fingerprint, env = make_fingerprint(task)
    collect_episodes(env.env, task.skills[2:], 2, max_steps=100)
    state = copy_state(fingerprint)
    reformatted = "# Mine.\n" + TASK.replace("Start other", "Begin").replace(
        "return None", "return 0"
    )
    for same_task in (task, load_source(reformatted)):
        other, _ = make_fingerprint(same_task)
        other.check(state)
        assert other.get_state()["carried"] == fingerprint.get_state()["carried"]


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("goal_reward, 0", "goal_reward, np.random.default_rng().random()"),
        ("goal_reward = 5", "goal_reward = np.random.default_rng().random()"),
        ("= 70", "= np.random.default_rng().random()"),
    ],
)
def test_an_unseeded_layout_is_no_edit_and_hides_none(old_text, new_text, load_source):
    unseeded = TASK.replace(old_text, new_text)
    with pytest.warns(TaskWarning, match="built differently each time"):
        state = copy_state(make_fingerprint(load_source(unseeded))[0])
        make_fingerprint(load_source(unseeded))[0].check(state)
        with pytest.raises(TaskChangedError, match=r"an edit in `success`\."):
            make_fingerprint(load_source(unseeded.replace("> 75", "> 76")))[0].check(state)


@pytest.mark.filterwarnings("error::asa_garage.core.errors.TaskWarning")
def test_random_text_that_no_episode_shows_gets_no_warning(load_source):
    text = TASK.replace(
        "goal_reward, 0", "goal_reward, 0\n        self.mission = str(rng.random())"
    )
    state = copy_state(make_fingerprint(load_source(text))[0])
    other = make_fingerprint(load_source(text))[0]
    assert find_differences(state["traits"], other.get_state()["traits"])
    other.check(state)


def test_accepting_an_edit_keeps_the_curriculum_and_the_edit():
    def make_task(wind):
        def make_env():
            env = quirks.Curriculum()
            env.wind = wind
            return env

        return Task(make_env, [RIGHT])

    fingerprint, env = make_fingerprint(make_task(wind=1))
    for _ in range(16):
        collect_episodes(env.env, [RIGHT], 1, max_steps=30)
    resumed, env = make_fingerprint(make_task(wind=2))
    resumed.check(copy_state(fingerprint), accept_changes=True)
    assert collect_episodes(env.env, [RIGHT], 1, max_steps=30).lengths == [9]
    assert env.env.get_instances(FIRST_LANE)[0].env.wind == 2
