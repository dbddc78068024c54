"""Skill policies that ignore the observation: a fixed list of actions, and random actions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.action_bounds import get_action_bounds, has_integer_actions
from asa_garage.envs.batch import BatchEnv, EnumeratedActionSpace, encode_actions
from asa_garage.numerics.streams import sample_uniform, split_key
from asa_garage.skills.controller import Controller
from asa_garage.skills.kernel_controller import KernelController
from asa_garage.skills.policy import SkillLoader, SkillPolicy
from asa_garage.skills.termination import Termination


@dataclass(frozen=True, eq=False)
class FixedActions(SkillPolicy):
    """Takes native `actions`, shape (T, ...), in order, and ends after the last."""

    kind = "actions"
    actions: np.ndarray

    def check_termination(self, name: str, termination: Termination) -> None:
        if not len(self.actions):
            raise AsaError(f"Skill {name!r} needs at least one action.")
        super().check_termination(name, termination)

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        space = env.action_space
        for action in self.actions:
            if not _contains_action(space, action):
                raise AsaError(f"Skill {name!r} takes action {action}, which is not in {space}.")
        rows = encode_actions(space, list(self.actions))
        max_steps = min(len(rows), termination.max_steps or len(rows))
        return [
            KernelController(
                name=name,
                termination=replace(termination, max_steps=max_steps),
                kernel=_replay_action,
                parameters=rows.ravel(),
                open_loop=True,
            )
        ]

    def to_record(self) -> dict[str, Any]:
        return {"actions": self.actions}

    @classmethod
    def from_record(cls, record: dict[str, Any], load_skill: SkillLoader) -> "FixedActions":
        return cls(np.array(list(record["actions"])))


def _contains_action(space: spaces.Space[Any], action: np.ndarray) -> bool:
    if isinstance(space, spaces.Box) and action.size == space.low.size:
        action = action.reshape(space.shape).astype(space.dtype)
    elif isinstance(space, spaces.Discrete) and not isinstance(space, EnumeratedActionSpace):
        # `Discrete.contains` rejects any dtype that is wider than its own.
        is_integer = action.shape == () and action.dtype.kind in "iu"
        return is_integer and 0 <= int(action) - int(space.start) < space.n
    return space.contains(action)


def _replay_action(
    actions: np.ndarray, _observation: Any, _memory: Any, step: int, _key: int, action: np.ndarray
) -> bool:
    for index in range(len(action)):
        action[index] = actions[step * len(action) + index]
    return True


@dataclass(frozen=True)
class RandomActions(SkillPolicy):
    """Samples each action uniformly from the action space."""

    kind = "random"

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        space = env.action_space
        # One row (low, high, is_integer) for each action dimension.
        if isinstance(space, spaces.Discrete):
            ranges = np.array([[0, space.n, 1]])
        else:
            assert isinstance(space, spaces.Box)
            (low, high), is_integer = get_action_bounds(space), has_integer_actions(space)
            ranges = np.stack([low, high + is_integer, np.full_like(low, is_integer)], axis=1)
        return [
            KernelController(
                name=name,
                termination=termination,
                kernel=_sample_action,
                parameters=ranges.astype(np.float32).ravel(),
                open_loop=True,
            )
        ]

    def to_record(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_record(cls, record: dict[str, Any], load_skill: SkillLoader) -> "RandomActions":
        return cls()


def _sample_action(
    ranges: np.ndarray, _observation: Any, _memory: Any, step: int, key: int, action: np.ndarray
) -> bool:
    for index in range(len(action)):
        low, high, is_integer = ranges[3 * index], ranges[3 * index + 1], ranges[3 * index + 2]
        value = low + (high - low) * sample_uniform(split_key(key, step), index)
        action[index] = np.floor(value) if is_integer else value
    return True
