"""Functional JAX environments, on a small one with gymnax's interface."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from asa_garage import AsaError, Objective, Skill, load_task
from asa_garage.envs.adapters.jax_env import JaxEnv
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.evaluation import Agent, summarize_achievements
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy

UNIFORM = Policy(
    NetworkActor(pack_network([np.zeros((1, 2)), np.zeros(2)])), Normalizer.identity(1)
)


class NoisyWalk:
    """Action 1 advances by 1 or 2. Reaching 6 terminates, and is the one achievement."""

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=7, shape=(1,))

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset_env(self, key, params):
        position = jax.random.randint(key, (), 0, 2)
        return position[None], {"position": position, "time": 0}

    def step_env(self, key, state, action, params):
        position = state["position"] + action * jax.random.randint(key, (), 1, 3)
        state, is_goal = {"position": position, "time": state["time"] + 1}, position >= 6
        done = is_goal | (state["time"] >= params.max_steps_in_episode)
        return position[None], state, 1.0 * is_goal, done, {"Achievements/goal": 100.0 * is_goal}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("jax")))
    return JaxEnv(lambda: (NoisyWalk(), SimpleNamespace(max_steps_in_episode=8)))


def test_episodes_that_share_lanes_equal_those_run_alone(env):
    steps_before, keys = env.steps_taken, np.arange(20)
    together = collect(env, UNIFORM, keys)
    assert env.steps_taken - steps_before == len(together)
    alone = type(together).concatenate([collect(env, UNIFORM, key[None]) for key in keys])
    np.testing.assert_equal(vars(together), vars(alone))
    assert together.terminated.tolist() == (together.lengths < 8).tolist()
    assert 0 < together.terminated.sum() < 20


def test_interleaved_skills_equal_those_run_in_turn(env):
    skills = [Skill.from_actions("wait and go", [0, 1]), Skill.random("random", 3)]
    interleaved = collect(SkillEnv(env, skills, Objective()), UNIFORM, np.arange(12))
    wrapper = BatchWrapper(env)
    wrapper.has_fixed_width = False
    in_turn = collect(SkillEnv(wrapper, skills, Objective()), UNIFORM, np.arange(12))
    np.testing.assert_equal(vars(interleaved), vars(in_turn))


def test_a_restored_state_continues_under_its_key_in_any_lane(env):
    lanes, forward = np.array([0, 5]), np.ones((2, 1), np.float32)
    env.reset(lanes[:1], np.array([3]))
    env.step(lanes[:1], forward[:1])
    expected, states = env.observe(lanes[:1])[0, 0], env.save(lanes[:1])
    env.step(lanes[:1], forward[:1])
    env.restore(lanes, 2 * list(states), np.array([7, 7]))
    assert env.observe(lanes)[:, 0].tolist() == [expected, expected]
    env.step(lanes, forward)
    first, second = env.observe(lanes)[:, 0]
    assert first == second > expected


def test_evaluation_reports_achievements_and_their_score(env):
    metrics = Agent(env, UNIFORM, (), 0.99).evaluate(20, seed=0)
    assert metrics["achievements"] == {"goal": pytest.approx(100 * metrics["return"])}
    summary = summarize_achievements({"Achievements/a": 99, "Achievements/b": 0, "score": 5})
    assert summary == {"score": pytest.approx(9), "achievements": {"a": 99, "b": 0}}


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(AsaError, match=r"Install asa-garage\[gymnax\]"):
        load_task("gymnax:CartPole-v1")
