"""Small sparse-reward environments with known solutions."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces

from asa_garage import Objective, Skill, Task
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.skill_env import SkillEnv

BACK, AHEAD, OPEN = range(3)
FLOOR, OPEN_DOOR, CLOSED_DOOR = 1, 2, 4
MOVE_SKILLS = [Skill.from_actions("back", [BACK]), Skill.from_actions("ahead", [AHEAD])]


class Doors(gymnasium.Env):
    """A corridor of 30 tiles with three doors. `view` has the categories of this and the next."""

    observation_space = spaces.Dict(view=spaces.Box(0, 255, (2,), np.uint8), x=spaces.Box(0, 30))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.tiles = 0, [FLOOR] * 32
        for min_position in (2, 11, 21):
            self.tiles[min_position + int(self.np_random.integers(5))] = CLOSED_DOOR
        return self.observe(), {}

    def step(self, action):
        if action == OPEN and self.tiles[self.x + 1] == CLOSED_DOOR:
            self.tiles[self.x + 1] = OPEN_DOOR
        elif action == AHEAD and self.tiles[self.x + 1] != CLOSED_DOOR:
            self.x += 1
        elif action == BACK:
            self.x = max(0, self.x - 1)
        done = self.x == 30
        return self.observe(), float(done), done, False, {"is_success": done}

    def observe(self):
        return {"view": np.uint8(self.tiles[self.x : self.x + 2]), "x": np.float32([self.x])}


def make_doors_task(skills=(), env=Doors):
    return Task(env, skills, max_steps=60, settings={"top.hidden_sizes": [16], "batch_size": 600})


def make_doors_task_without_open():
    return make_doors_task(MOVE_SKILLS)


def make_doors_env(skills=MOVE_SKILLS):
    return SkillEnv(as_batch_env(Doors), skills, Objective(max_steps=60))


def make_expert_episodes(episode_count):
    env, episodes = Doors(), []
    for seed in range(episode_count):
        observations, actions, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            actions.append(OPEN if observations[-1]["view"][1] == CLOSED_DOOR else AHEAD)
            observation, _, done, *_ = env.step(actions[-1])
            observations.append(observation)
        episodes.append({"observations": observations, "actions": actions})
    return episodes


def make_unrestorable(env_class):
    """Return a subclass with reward noise that neither a seed nor a copy reproduces."""

    class Unrestorable(env_class):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward * (1 + 1e-6 * random.SystemRandom().random()), *rest

    return Unrestorable


class Lottery(gymnasium.Env):
    """Each step advances with probability 0.6, whatever the action, or else ends the episode."""

    observation_space, action_space = spaces.Box(0, 12, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return np.float32([0]), {}

    def step(self, action):
        advanced = self.np_random.random() < 0.6
        self.x += advanced
        return np.float32([self.x]), float(self.x == 12), not advanced or self.x == 12, False, {}


class LateSensor(gymnasium.Env):
    """A feature is 0 until x = 12, where it is `unit` times the number of the correct door."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)

    def __init__(self, unit):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.door = 0, int(self.np_random.integers(1, 3))
        return np.float32([0, 0]), {}

    def step(self, action):
        previous_x, selected_door = self.x, self.x == 12 and action > 0
        self.x = int(np.clip(self.x + (-1 if action else 1), 0, 12))
        observation = np.float32([self.x, self.unit * self.door * (self.x == 12)])
        is_correct = bool(selected_door and action == self.door)
        reward = float(is_correct) if selected_door else 0.02 * (self.x - previous_x) - 0.001
        return observation, reward, bool(selected_door), False, {"is_success": is_correct}
