"""Gymnasium's Taxi, with single moves as its only skills.

asa train examples/taxi.py:make_task
"""

import gymnasium

from asa_garage import Skill, Task

ACTIONS = ["south", "north", "east", "west", "pick up", "drop off"]


def make_task() -> Task:
    return Task(
        env=lambda: gymnasium.make("Taxi-v4"),
        skills=[Skill.from_actions(name, [action]) for action, name in enumerate(ACTIONS)],
        # Only a delivery terminates an episode.
        success=lambda observation, info: info["terminated"],
        settings={"iterations": 120, "batch_size": 5000},
    )
