"""An unmodified MiniGrid task, for an agent that has no skill to turn right.

The agent starts in the top left corner, facing east, and has to get through gaps in three walls
to the bottom right corner. Each right turn on the way costs it three left turns.

asa train examples/minigrid_no_right_turn.py:make_task
"""

import gymnasium
from minigrid.core.actions import Actions

from asa_garage import Skill, Task


def make_task() -> Task:
    return Task(
        env=lambda: gymnasium.make("minigrid:MiniGrid-SimpleCrossingS9N3-v0"),
        skills=[
            Skill.from_actions("forward", [Actions.forward]),
            Skill.from_actions("left", [Actions.left]),
        ],
        spare_skills={"ideal": Skill.from_actions("right", [Actions.right])},
        # MiniGrid gives a reward only at the goal.
        success=lambda observation, info: info["reward"] > 0,
        settings={"iterations": 160, "batch_size": 3000},
    )
