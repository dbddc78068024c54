"""Skills move between tasks whose mission is constant in only one."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage import Objective, Skill
from asa_garage.acquisition.search.library_prior import find_library_prior
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.agent_skill import make_agent_skill
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.fitting import predict
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy

SKILLS = [Skill.from_actions("left", [0]), Skill.from_actions("right", [1])]


class Signal(gymnasium.Env):
    """One step, whose reward is 1 if the action equals `side`."""

    observation_space = spaces.Dict(mission=spaces.Space(), side=spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def __init__(self, missions):
        self.missions = missions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mission, side = str(self.np_random.choice(self.missions)), int(self.np_random.integers(2))
        self.observation = {"mission": mission, "side": side}
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.observation["side"]), True, False, {}


@pytest.mark.parametrize("missions", [(["go"], ["go", "run"]), (["go", "run"], ["go"])])
def test_an_agent_acts_and_guides_a_search_in_the_other_task(missions):
    source, target = (as_batch_env(lambda each=each: Signal(each)) for each in missions)
    objective, size = Objective(max_steps=1), source.observation_size
    network = pack_network([np.eye(size)[:, -2:], np.zeros(2)])
    policy = Policy(NetworkActor(network, greedy=True), Normalizer.identity(size))
    agent = Agent(SkillEnv(source, SKILLS, objective), policy, ["left", "right"], 1.0)
    env = SkillEnv(target, [*SKILLS, make_agent_skill(agent, "agent", max_steps=1)], objective)
    lanes = np.arange(8)
    env.reset(lanes, lanes)
    observations = env.observe(lanes)
    assert env.observation_size != size
    assert env.step(lanes, np.full((8, 1), 2, np.float32)).rewards.all()

    normalizer = Normalizer.identity(env.observation_size)
    prior = find_library_prior(env, normalizer, range(2, 3), [env.observation_size])
    logits = predict(prior.network, prior.normalizer(observations))
    np.testing.assert_array_equal(logits[:, :2], observations[:, -2:])
