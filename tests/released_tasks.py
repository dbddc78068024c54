"""The tasks of the runs in `fixtures/`. Editing one makes its runs fail the task check."""

import gymnasium
import numpy as np
from gymnasium import spaces

from asa_garage import Skill, Task
from asa_garage.tasks.maze_bot import MAZES, maze_bot

BACKWARD, FORWARD, OPEN = range(3)
FLOOR, OPEN_DOOR, CLOSED_DOOR = 1, 2, 4


def room():
    return Task(
        env=lambda: gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0"),
        skills=[Skill.from_actions("forward", [2]), Skill.from_actions("left", [0])],
        success=lambda observation, info: info["reward"] > 0,
    )


class DoorCorridor(gymnasium.Env):
    """30 tiles with three doors. `view` is categorical: the current tile and the next."""

    observation_space = spaces.Dict(view=spaces.Box(0, 255, (2,), np.uint8), x=spaces.Box(0, 30))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.tiles = 0, [FLOOR] * 32
        for offset in (2, 11, 21):
            self.tiles[offset + int(self.np_random.integers(5))] = CLOSED_DOOR
        return self.get_observation(), {}

    def step(self, action):
        is_blocked = self.tiles[self.x + 1] == CLOSED_DOOR
        if action == OPEN and is_blocked:
            self.tiles[self.x + 1] = OPEN_DOOR
        elif action == FORWARD and not is_blocked:
            self.x += 1
        elif action == BACKWARD:
            self.x = max(0, self.x - 1)
        done = self.x == 30
        return self.get_observation(), float(done), done, False, {"is_success": done}

    def get_observation(self):
        return {"view": np.uint8(self.tiles[self.x : self.x + 2]), "x": np.float32([self.x])}


def corridor():
    """No skill opens a door, so only a search finds the reward."""
    skills = [Skill.from_actions("backward", [BACKWARD]), Skill.from_actions("forward", [FORWARD])]
    return Task(DoorCorridor, skills, max_steps=60)


def normalized_cartpole():
    """A wrapper whose statistics persist across episodes, and a skill that is code."""
    skills = [
        Skill.from_actions("left", [0]),
        Skill.scripted("balance", lambda observation: int(observation[3] > 0), max_steps=3),
    ]
    return Task(
        lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")),
        skills,
        max_steps=50,
    )


def short_mazes():
    """Maze-bot in its two shortest mazes."""
    return maze_bot(MAZES[:2])
