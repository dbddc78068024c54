"""Inputs for skill trainers, with a scripted top policy."""

import numpy as np

from asa_garage import Objective
from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.training.context import SkillTrainingContext
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy


class CyclicActor:
    """Repeats a list of skill indices."""

    def __init__(self, *skill_indices):
        self.skill_indices = skill_indices

    def begin(self, count):
        self.step = -1

    def act(self, lanes, observations, keys):
        self.step += 1
        skill_index = self.skill_indices[self.step % len(self.skill_indices)]
        return np.full((len(lanes), 1), skill_index, np.float32)


def make_context(env, skills, actor, max_decisions, allowance=30_000):
    skill_env = SkillEnv(as_batch_env(env), skills, Objective(max_decisions=max_decisions))
    policy = Policy(actor, Normalizer.identity(skill_env.observation_size))
    return SkillTrainingContext(
        env=skill_env,
        actor=policy,
        greedy_actor=policy,
        episode_steps=50,
        batch_episodes=16,
        name="new",
        folder=None,
        rng=np.random.default_rng(0),
        allowance=allowance,
        limit=10**9,
    )


def make_candidate(*sequence):
    return Candidate(sequence, 10, 1, 0.5, 0.9, 10, 0, 0.5)
