"""Agents outside their run: `predict`, and export as a skill."""

import functools
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from toys import Dial, Line, dial

from asa_garage import AsaError, Objective, Skill, Task
from asa_garage.algos.habs.agent import load_habs_agent
from asa_garage.algos.stored_agents import load_flat_agent, load_hippo_agent, load_value_agent
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.agent_skill import make_agent_skill
from asa_garage.hierarchy.evaluation import Agent, make_evaluation_keys
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network, pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run

pytestmark = pytest.mark.filterwarnings("ignore:Environment Field has state")
LIMIT = 30


def make_single_skill_policy(size=6):
    return Policy(
        NetworkActor(pack_network([np.zeros((size, 1)), np.zeros(1)])), Normalizer.identity(size)
    )


class Field(gymnasium.Env):
    """Walk on a 9x9 field. Each episode's actions are recorded in `log`."""

    observation_space = spaces.Dict(
        at=spaces.Box(0, 8, (2,), np.float32), last=spaces.Discrete(4), say=spaces.Space()
    )
    action_space = spaces.Discrete(4, start=1)
    log = []  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.actions = np.full(2, 4, np.float32), []
        self.log.append(self.actions)
        return {"at": self.at.copy(), "last": 0, "say": "go"}, {}

    def step(self, action):
        self.actions.append(int(action))
        self.at[action % 2] = np.clip(self.at[action % 2] + (1 if action > 2 else -1), 0, 8)
        observation, done = (
            {"at": self.at.copy(), "last": action - 1, "say": "go"},
            self.at.sum() >= 12,
        )
        return observation, float(done), bool(done), False, {"is_success": bool(done)}


def make_field():
    return gymnasium.wrappers.TimeLimit(Field(), LIMIT)


def cycle_actions(observations, state):
    state = np.zeros(len(observations["at"]), int) if state is None else state + 1
    return 1 + (state + observations["last"]) % 4, state


PAIR, RANDOM_WALK = Skill.from_actions("pair", [3, 4]), Skill.random("dither", 3)
DATA_SKILLS = [
    PAIR,
    RANDOM_WALK,
    Skill.sequence("macro", [RANDOM_WALK, Skill.from_actions("back", [1]), PAIR]),
]
CODE_SKILLS = [
    Skill.scripted(
        "edge",
        lambda observation: len(observation["say"]),
        lambda t: t.observations[-1]["at"][0] < 3,
    ),
    Skill.from_policy("count", cycle_actions, max_steps=4),
]
METHODS = ["flat", "hippo", "dqn", "advantage", "habs-relative"]


@functools.cache
def train_method(method):
    settings = {"method": method, "value.exploration_steps": 50, "habs.top.exploration_steps": 5}
    task, config = configure_run(Task(make_field, [PAIR]), settings)
    algo = build_method(task, config)[0]
    if method not in ("flat", "hippo"):
        for iteration in range(2):
            algo.run_iteration(iteration, 200)
    return algo, config


def make_agent(name, greedy=False):
    if name in METHODS:
        return train_method(name)[0].make_agent(greedy)
    skills = (
        DATA_SKILLS
        if name == "data"
        else [*DATA_SKILLS, *CODE_SKILLS, make_agent_skill(make_agent("data"), "inner", 2)]
    )
    env = SkillEnv(as_batch_env(make_field), skills, Objective())
    network = make_glorot_network([6, 8, len(skills)], np.random.default_rng(3))
    network[4:] /= 2
    policy = Policy(NetworkActor(network, greedy=greedy), Normalizer.identity(6))
    return Agent(env, policy, env.skill_names, 1.0)


def record_evaluation(agent, episodes):
    Field.log.clear()
    collect(agent.env, agent.policy, make_evaluation_keys(episodes, 0))
    return Field.log[-episodes:]


def run_predict_loop(agent, deterministic=False):
    env, state, done = make_field(), None, False
    observation, _ = env.reset()
    while not done:
        action, state = agent.predict(observation, state, deterministic=deterministic)
        assert env.action_space.contains(action)
        observation, _, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
    return env.unwrapped.actions


@pytest.mark.parametrize("name", ["hierarchy", *METHODS])
def test_a_plain_loop_takes_the_actions_of_evaluation(name):
    agent, (greedy,) = make_agent(name), record_evaluation(make_agent(name, greedy=True), 1)
    assert [run_predict_loop(agent, deterministic=True) for _ in range(2)] == [greedy] * 2
    sampled = record_evaluation(agent, 6)
    assert [run_predict_loop(agent) for _ in range(6)] == sampled
    assert len(set(map(tuple, sampled))) > 1


@pytest.mark.parametrize("name", ["hierarchy", "hippo", "habs-relative"])
def test_vectorized_episodes_run_and_restart_independently(name):
    agent, count = make_agent(name), 4
    expected = record_evaluation(agent, 30)
    envs = gymnasium.vector.SyncVectorEnv([make_field] * count, autoreset_mode="SameStep")
    Field.log.clear()
    (observations, _), state, starts = envs.reset(), None, np.ones(count, bool)
    for _ in range(3 * LIMIT):
        actions, state = agent.predict(observations, state, starts)
        observations, _, terminated, truncated, _ = envs.step(actions)
        starts = terminated | truncated
    # Inferring the autoreset mode resets a separate instance, which logs episodes with no actions.
    episodes = [actions for actions in Field.log if actions]
    assert episodes[: 2 * count] == expected[: 2 * count]


def test_invalid_input_raises_a_clear_error():
    agent, (observation, _) = make_agent("data"), make_field().reset()
    batch = {"at": np.ones((3, 2)), "last": np.zeros(3, int)}
    actions, state = agent.predict(batch)
    assert actions.shape == (3,)
    for arguments, message in [
        ([np.zeros(6)], "task's own observations"),
        ([observation | {"at": np.zeros(3)}], r"shape \(3,\)"),
        ([observation, state], "for 1 environments"),
        ([batch, state, [True]], "each of 3"),
    ]:
        with pytest.raises(AsaError, match=message):
            agent.predict(*arguments)


@pytest.mark.parametrize("name", METHODS)
def test_a_stored_state_gives_the_methods_agent(name):
    algo, config = train_method(name)
    stored = algo.get_state(), as_batch_env(make_field), algo.objective
    if name == "flat":
        agent = load_flat_agent(*stored, False)
    elif name == "hippo":
        agent = load_hippo_agent(*stored, config.hippo, False)
    elif name == "habs-relative":
        agent = load_habs_agent(*stored, algo.variant, config.habs)
    else:
        agent = load_value_agent(*stored, config.value, name == "advantage", False)
    assert record_evaluation(agent, 3) == record_evaluation(algo.make_agent(), 3)


@pytest.mark.parametrize("name", ["data", *METHODS])
def test_an_agent_round_trips_through_a_skill_file(name, tmp_path):
    skill = make_agent_skill(make_agent(name), "all")
    skill.save(tmp_path / "all.skill")
    limit, episodes = skill.termination.max_steps, []
    assert 4 <= limit <= 2 * LIMIT
    for variant in (skill, Skill.load(tmp_path / "all.skill")):
        env = SkillEnv(as_batch_env(Field), [variant], Objective(max_decisions=1))
        episodes.append(record_evaluation(Agent(env, make_single_skill_policy(), ["all"], 1.0), 8))
    assert episodes[0] == episodes[1] and max(map(len, episodes[0])) <= limit
    with pytest.raises(AsaError, match="does not fit"):
        Skill("other", skill.policy, skill.termination).bind(as_batch_env(Dial))


def test_an_exported_agent_acts_as_before_and_stops_at_its_timeout():
    agent = make_agent("hippo", greedy=True)
    env = SkillEnv(
        as_batch_env(make_field), [make_agent_skill(agent, "all", max_steps=4)], Objective()
    )
    env.max_steps = 1
    (actions,) = record_evaluation(Agent(env, make_single_skill_policy(), ["all"], 1.0), 1)
    assert len(actions) == 4 and actions[0] == record_evaluation(agent, 1)[0][0]


def test_an_agent_with_code_in_it_is_not_saved(tmp_path):
    with pytest.raises(AsaError, match="'edge' is Python code"):
        make_agent_skill(make_agent("hierarchy"), "all", 5).save(tmp_path / "all.skill")


def test_a_skill_file_predicts_and_steps_with_no_tensorflow(tmp_path):
    env = SkillEnv(as_batch_env(lambda: gymnasium.make("CartPole-v1")), [RANDOM_WALK], Objective())
    make_agent_skill(Agent(env, make_single_skill_policy(4), ["dither"], 1.0), "all", 2).save(
        tmp_path / "all.skill"
    )
    program = f"""
import sys, gymnasium
from asa_garage import Task
import asa_garage.algos.stored_agents, asa_garage.algos.habs.agent
env = Task(lambda: gymnasium.make("CartPole-v1")).make_gymnasium({str(tmp_path)!r})
env.reset(seed=0)
print(env.step(0)[4]["duration"], "tensorflow" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["6", "False"], done.stderr


@pytest.mark.parametrize("task", [dial(), Task(make_field, DATA_SKILLS)])
def test_the_gymnasium_environment_passes_gymnasiums_check(task):
    env = task.make_gymnasium()
    check_env(env, skip_render_check=True)
    assert env.action_space.n == len(task.skills)


def test_the_gymnasium_environment_reports_durations_and_limits():
    task, three = Task(Line, max_steps=5), Skill.from_actions("three", [1] * 3)
    env = task.make_gymnasium(skills=[three])
    env.reset()
    steps = [env.step(0)[1:] for _ in range(2)]
    assert [(*step[:3], step[3]["duration"]) for step in steps] == [
        (6, False, False, 3),
        (9, False, True, 2),
    ]
    env = replace(task, max_decisions=1).make_gymnasium([three])
    env.reset()
    with pytest.raises(AsaError, match="no skill 1"):
        env.step(1)
    assert env.step(0)[3]
