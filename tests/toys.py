"""Small tasks and batches with known results."""

import gymnasium
import numpy as np
from gymnasium import spaces

from asa_garage import Skill, Task
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import SUCCEEDED, TERMINATED
from asa_garage.tasks.maze_bot import FORWARD, LEFT, MAZES, RIGHT, maze_bot

#: Settings with which `corner` adds a skill at iteration 12, and ends its probation at 16.
QUICK_SETTINGS = {
    "iterations": 20,
    "batch_size": 1000,
    "objective.max_steps": 300,
    "top": {"hidden_sizes": [16], "entropy_iterations": 10, "max_state_kl": 0.5},
    "asa": {"trigger": "fixed", "trigger_at": [12], "probation": 4, "max_length": 5},
    "skill": {"budget": 100_000, "clone_steps": 1500},
    "snapshots.every": 3,
}


def corner():
    """Return Maze-bot in its two shortest mazes."""
    return maze_bot(MAZES[:2])


def corner_with_right():
    """Return `corner` with a right-turn skill from the start."""
    return maze_bot(MAZES[:2], skills=[FORWARD, LEFT, RIGHT])


class Line(gymnasium.Env):
    """Action 1 moves right and 0 stays. Step n has reward n, and reaching `end` is success."""

    observation_space = spaces.Box(0, 100, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, end=100):
        self.end = end

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position, self.steps = self.position + int(action), self.steps + 1
        done = self.position >= self.end
        observation = np.array([self.position], np.float32)
        return observation, float(self.steps), done, False, {"is_success": done}


class Dial(gymnasium.Env):
    """Turn a dial of 4 notches one notch down, twice, pressing after each. Steps cost 0.05."""

    action_space = spaces.Discrete(3)  # Up, down, press.
    observation_space = spaces.Box(0, 1, (10,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.notch = self.pressed = 0
        return self.observe(), {}

    def step(self, action):
        self.notch = (self.notch + (1, -1, 0)[action]) % 4
        self.pressed += action == 2 and self.notch == 3 - self.pressed
        done = bool(self.pressed == 2)
        return self.observe(), 1.0 if done else -0.05, done, False, {"is_success": done}

    def observe(self):
        return np.eye(10, dtype=np.float32)[[self.notch, 4 + self.pressed]].sum(axis=0)


def dial():
    """Return `Dial` with no skill that turns down, so that the agent turns up three times."""
    skills = [Skill.from_actions("up", [0]), Skill.from_actions("press", [2])]
    return Task(env=Dial, skills=skills, max_steps=40)


def make_transition_batch(
    skill_indices, rewards=None, observations=None, status=TERMINATED, durations=None
):
    """Return a batch with one episode for each list in `skill_indices`.

    `observations` holds the N observations of the decisions, then the E last observations; by
    default all are unique. `status` is one set of `envs.batch` flags, or one for each episode.
    """
    actions = np.concatenate(skill_indices)
    count, lengths = len(actions), np.array([len(episode) for episode in skill_indices])
    rewards = np.zeros(count) if rewards is None else np.array(rewards, float)
    if observations is None:
        observations = np.arange(count + len(lengths))[:, None]
    observations, status = np.array(observations, np.float32), np.broadcast_to(status, len(lengths))
    return TransitionBatch(
        observations=observations[:count],
        actions=actions.reshape(count, -1).astype(np.float32),
        rewards=rewards,
        durations=np.ones(count, np.int64) if durations is None else np.array(durations),
        discounted_rewards=rewards,
        discounts=np.ones(count),
        lengths=lengths,
        last_observations=observations[count:],
        terminated=(status & TERMINATED) > 0,
        succeeded=(status & SUCCEEDED) > 0,
    )


def to_comparable(tree):
    """Return nested state with each array as (shape, bytes), so that `==` compares it bitwise."""
    if isinstance(tree, dict):
        return {key: to_comparable(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [to_comparable(value) for value in tree]
    return (tree.shape, tree.tobytes()) if isinstance(tree, np.ndarray) else tree
