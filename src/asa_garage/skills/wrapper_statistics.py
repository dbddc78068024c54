"""Run a skill on the observations that its training run's stateful wrappers would give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.adapters.wrapper_pin import AffineMap, check_wrapper_names
from asa_garage.envs.adapters.wrapper_state import WrapperState
from asa_garage.envs.batch import BatchEnv
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.skills.controller import Controller, PolicyRunner


def get_wrapper_state(env: BatchEnv) -> WrapperState | None:
    """Return what the observation wrappers of `env` have learned, or None if none learns."""
    adapted_env = _find_adapted_env(env)
    return None if adapted_env is None else adapted_env.get_wrapper_state()


def adopt_wrapper_state(state: WrapperState, env: BatchEnv, subject: str) -> AffineMap | None:
    """Prepare `env` for a skill trained under `state`, and return the map that the skill needs.

    Raises:
        AsaError: If `env` has other stateful wrappers. The message starts with `subject`.
    """
    if (adapted_env := _find_adapted_env(env)) is None:
        check_wrapper_names(state, [], subject)
        return None
    return adapted_env.adopt_wrapper_state(state, subject)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvertingController(Controller):
    """Runs `controller` on the environment's observations, mapped by `affine_map` if given."""

    controller: Controller
    affine_map: AffineMap | None

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        if isinstance(env, _ConvertedEnv):  # The map of an enclosing skill does not apply.
            env = env.env
        if self.affine_map is not None:
            env = _ConvertedEnv(env, self.affine_map)
        return self.controller.make_runner(env, lanes)


class _ConvertedEnv(BatchWrapper):
    def __init__(self, env: BatchEnv, affine_map: AffineMap) -> None:
        super().__init__(env)
        self._affine_map = affine_map

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        return self.env.observe(lanes) * self._affine_map.scale + self._affine_map.shift

    def observe_native(self, lanes: np.ndarray) -> Sequence[Any]:
        return [spaces.unflatten(self.observation_space, row) for row in self.observe(lanes)]


def _find_adapted_env(env: BatchEnv) -> AdaptedEnv | None:
    while isinstance(env, BatchWrapper):
        env = env.env
    return env if isinstance(env, AdaptedEnv) else None
