"""Run a user's policy as a skill, and return what the environment received."""

import gymnasium
import numpy as np
from gymnasium import spaces
from toys import Line

from asa_garage import Objective, Skill, Task
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor

UNIT_BOX = spaces.Box(-1, 1, (1,))
KEYS = np.arange(6)


def collect_positions(skill, keys=KEYS, wrap=lambda env: env):
    """Return each episode's position after each of two runs of `skill`."""
    env = SkillEnv(wrap(as_batch_env(Line)), [skill], Objective(max_decisions=2))
    episodes = collect(env, NetworkActor(pack_network([np.zeros((1, 1)), np.zeros(1)])), keys)
    return episodes.next_observations.reshape(len(keys), 2).tolist()


def assert_episodes_are_independent(skill):
    batched = collect_positions(skill)
    assert (
        batched
        == collect_positions(skill)
        == [collect_positions(skill, key)[0] for key in KEYS[:, None]]
    )
    assert len(set(map(tuple, batched))) > 1


class CounterEnv(gymnasium.Env):
    """Observes the step index, or the constant `observation`."""

    def __init__(self, action_space=UNIT_BOX, observation_space=None, observation=None):
        self.action_space, self.observation = action_space, observation
        self.observation_space = observation_space or spaces.Box(0, 100, (1,))

    def get_observation(self):
        return np.float32([self.step_index]) if self.observation is None else self.observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_index = 0
        return self.get_observation(), {}

    def step(self, action):
        self.step_index += 1
        return self.get_observation(), 0.0, False, self.step_index >= 20, {}


def collect_actions(policy, make_env=CounterEnv, steps=3, deterministic=True):
    """Return the native actions of one use of `policy` as a skill."""
    actions = []

    def record_action(trace):
        actions.append(np.asarray(trace.actions[-1]).tolist())
        return len(actions) == steps

    skill = Skill.from_policy("policy", policy, record_action, steps + 1, deterministic)
    with Task(make_env, [skill]).make_gymnasium() as env:
        env.reset(seed=0)
        env.step(0)
    return actions
