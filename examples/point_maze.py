"""Gymnasium-Robotics' PointMaze, with no skill that pushes the ball straight down.

The ball can go down only in a zigzag, by the two diagonal skills.

asa train examples/point_maze.py:make_task
"""

import gymnasium

from asa_garage import Skill, Task

PUSHES = {
    "up": (0, 1),
    "left": (-1, 0),
    "right": (1, 0),
    "down left": (-1, -0.5),
    "down right": (1, -0.5),
}
STEPS = 10


def make_task() -> Task:
    return Task(
        # The environment reports success itself, in info["success"].
        env=lambda: gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3", continuing_task=False),
        skills=[Skill.from_actions(name, [push] * STEPS) for name, push in PUSHES.items()],
        spare_skills={"ideal": Skill.from_actions("down", [(0, -1)] * STEPS)},
        settings={"iterations": 60, "batch_size": 1000},
    )
