"""Variants of the built-in tasks, with other starting skills or another map.

asa train examples/variants.py:no_left_turn
"""

from pathlib import Path

from asa_garage import Task
from asa_garage.tasks.coin_gatherer import coin_gatherer
from asa_garage.tasks.maze_bot import FORWARD, LEFT, RIGHT, maze_bot


def no_left_turn() -> Task:
    return maze_bot(skills=[FORWARD, RIGHT])


def both_turns() -> Task:
    return maze_bot(skills=[FORWARD, LEFT, RIGHT])


def other_coin_map() -> Task:
    return coin_gatherer(Path(__file__).parent / "other-coin-map.txt")
