"""`predict` gives the right action or an error."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill


class ActionLog(gymnasium.Env):
    """Records the actions of each episode of four steps."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        clock=spaces.Box(0, 4, (1,)), image=spaces.Box(0, 255, (2, 4, 3), np.uint8)
    )

    def __init__(self, clock_rate=1):
        self.clock_rate, self.episodes = clock_rate, []

    def observe(self):
        clock = np.float32([self.clock_rate * len(self.episodes[-1])])
        return {"clock": clock, "image": np.zeros((2, 4, 3), np.uint8)}

    def reset(self, *, seed=None, options=None):
        self.episodes.append([])
        return self.observe(), {}

    def step(self, action):
        self.episodes[-1].append(int(action))
        return self.observe(), 0.0, False, len(self.episodes[-1]) == 4, {}


def make_agent(clock_rate=1):
    skills = [Skill.from_actions("count", [0, 1, 2])]
    env = SkillEnv(as_batch_env(lambda: ActionLog(clock_rate)), skills, Objective())
    actor = NetworkActor(pack_network([np.zeros((25, 1)), np.zeros(1)]))
    return Agent(env, Policy(actor, Normalizer.identity(25)), ["count"], 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": np.zeros((3, 2, 4), np.uint8)}, r"\['image'\] has values of shape \(3, 2, 4\)"),
        ({"image": np.full((2, 4, 3), 0.5)}, "not integers"),
        ({"clock": np.float32([np.nan])}, "got nan at index 0"),
    ],
)
def test_an_observation_outside_the_space_is_refused(change, message):
    with pytest.raises(AsaError, match=message):
        make_agent().predict(ActionLog().reset()[0] | change)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("is_mode_given", [False, True])
def test_done_flags_start_each_episode_at_its_first_action(mode, is_mode_given):
    clock_rate = 0 if is_mode_given else 1  # With 0, all observations are equal.
    agent = make_agent(clock_rate)
    envs = SyncVectorEnv([lambda: ActionLog(clock_rate)] * 2, autoreset_mode=mode)
    observations, state, flags = envs.reset()[0], None, np.ones(2, bool)
    for _ in range(15):
        actions, state = agent.predict(
            observations, state, flags, autoreset_mode=mode if is_mode_given else None
        )
        observations, _, terminated, truncated, _ = envs.step(actions)
        flags = terminated | truncated
    assert envs.envs[1].episodes[:3] == [[0, 1, 2, 0]] * 3
