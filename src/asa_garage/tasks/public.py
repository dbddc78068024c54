"""Public environments, each with simple starting skills that repeat one action.

They need the `examples` extra. Train one with `asa train asa_garage.tasks.public:acrobot`.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from asa_garage.skills.skill import Skill
from asa_garage.tasks.task import Task

_COMPASS_ACTIONS = {"east": (1, 0), "west": (-1, 0), "north": (0, 1), "south": (0, -1)}
_GRID_ACTIONS = {"left": 0, "right": 1, "forward": 2, "pickup": 3, "toggle": 5}


def _make_repeat_skills(actions: Mapping[str, Any], repeat_count: int) -> list[Skill]:
    return [Skill.from_actions(name, [action] * repeat_count) for name, action in actions.items()]


def _enumerate_actions(*names: str) -> dict[str, int]:
    return {name: action for action, name in enumerate(names)}


def _make_axis_skills(action_size: int) -> list[Skill]:
    directions = {"+": 1, "-": -1}
    moves = {
        axis + sign: direction * np.eye(action_size)[index]
        for index, axis in enumerate("xyz")
        for sign, direction in directions.items()
    }
    return _make_repeat_skills(moves, 1)


def _is_terminated(observation: Any, info: dict[str, Any]) -> bool:
    return bool(info["terminated"])


def _has_positive_reward(observation: Any, info: dict[str, Any]) -> bool:
    return bool(info["reward"] > 0)


def _make_env_factory(name: str, **options: Any) -> Any:
    return partial(gymnasium.make, name, **options)


class Reach(gymnasium.Env[Any, Any]):
    """FetchReach with no physics, for speed. A straight path to the goal averages 2.54 steps."""

    _position_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    observation_space = spaces.Dict(
        observation=_position_space, achieved_goal=_position_space, desired_goal=_position_space
    )
    action_space = spaces.Box(-1, 1, (3,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Start an episode, and return its first observation and info."""
        super().reset(seed=seed)
        self.hand, self.goal = np.zeros(3), self.np_random.uniform(-0.15, 0.15, 3)
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        """Apply `action`, and return the transition in Gymnasium's five-value format."""
        self.hand = self.hand + 0.033 * action
        reached = bool(np.linalg.norm(self.hand - self.goal) < 0.05)
        return self._observe(), reached - 1.0, reached, False, {"is_success": reached}

    def _observe(self) -> dict[str, np.ndarray]:
        return {
            "observation": self.hand.copy(),
            "achieved_goal": self.hand.copy(),
            "desired_goal": self.goal.copy(),
        }


def reach() -> Task:
    """Return `Reach`, with a one-step skill for each direction along each axis."""
    return Task(Reach, _make_axis_skills(3), max_steps=50)


def fetch_reach() -> Task:
    """Return FetchReach, with a skill for each direction along each axis and one to hold still."""
    skills = [*_make_axis_skills(4), Skill.from_actions("hold", [np.zeros(4)] * 5)]
    return Task(_make_env_factory("gymnasium_robotics:FetchReach-v4"), skills)


def point_maze() -> Task:
    """Return the medium PointMaze, with a 15-step skill for each compass direction."""
    env = _make_env_factory("gymnasium_robotics:PointMaze_Medium-v3", continuing_task=False)
    return Task(env, _make_repeat_skills(_COMPASS_ACTIONS, 15))


def acrobot() -> Task:
    """Return Acrobot, with a 4-step skill for each direction of torque."""
    return Task(
        _make_env_factory("Acrobot-v1"),
        _make_repeat_skills({"back": 0, "ahead": 2}, 4),
        success=_is_terminated,
    )


def mountain_car() -> Task:
    """Return MountainCar, with a 10-step skill for each direction."""
    skills = _make_repeat_skills({"back": 0, "ahead": 2}, 10)
    return Task(_make_env_factory("MountainCar-v0"), skills, success=_is_terminated)


def lander() -> Task:
    """Return LunarLander, with a 4-step skill for each action."""
    return Task(
        _make_env_factory("LunarLander-v3"),
        _make_repeat_skills(_enumerate_actions("coast", "left", "main", "right"), 4),
    )


def frozen_lake() -> Task:
    """Return the 8x8 FrozenLake, with a one-step skill for each action."""
    skills = _make_repeat_skills(_enumerate_actions("left", "down", "right", "up"), 1)
    return Task(_make_env_factory("FrozenLake8x8-v1"), skills, success=_has_positive_reward)


def cliff() -> Task:
    """Return CliffWalking, with a one-step skill for each action."""
    skills = _make_repeat_skills(_enumerate_actions("up", "right", "down", "left"), 1)
    return Task(_make_env_factory("CliffWalking-v1"), skills, max_steps=200, success=_is_terminated)


def breakout() -> Task:
    """Return MinAtar's Breakout, with a one-step skill for each action."""
    from minatar.gym import BaseEnv

    env = partial(BaseEnv, "breakout", use_minimal_action_set=True)
    return Task(
        env, _make_repeat_skills(_enumerate_actions("stay", "left", "right"), 1), max_steps=500
    )


def _make_minigrid_task(name: str, *action_names: str) -> Task:
    skills = _make_repeat_skills({action: _GRID_ACTIONS[action] for action in action_names}, 1)
    return Task(
        _make_env_factory(f"minigrid:MiniGrid-{name}-v0"), skills, success=_has_positive_reward
    )


def door_key_with_no_right_turn() -> Task:
    """Return MiniGrid's 6x6 DoorKey, with no skill that turns right."""
    return _make_minigrid_task("DoorKey-6x6", "left", "forward", "pickup", "toggle")


def door_key_with_no_hands() -> Task:
    """Return MiniGrid's 8x8 DoorKey, with only movement skills, which cannot solve it."""
    return _make_minigrid_task("DoorKey-8x8", "left", "right", "forward")


def rooms_with_no_hands() -> Task:
    """Return MiniGrid's MultiRoom-N4-S5, with only movement skills, which cannot solve it."""
    return _make_minigrid_task("MultiRoom-N4-S5", "left", "right", "forward")


def pendulum() -> Task:
    """Return Pendulum, with 4-step skills for minimum, zero and maximum torque."""
    return Task(
        _make_env_factory("Pendulum-v1"),
        _make_repeat_skills({"left": [-2], "rest": [0], "right": [2]}, 4),
    )


def swimmer() -> Task:
    """Return Swimmer, with a 10-step skill for each combination of extreme torques."""
    torques = {"left": -1, "right": 1}
    actions = {
        f"{front}-{back}": [torques[front], torques[back]] for front in torques for back in torques
    }
    return Task(_make_env_factory("Swimmer-v5"), _make_repeat_skills(actions, 10))
