"""A Gymnasium environment whose actions are skills, for other libraries to train on."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.gymnasium_adapter import get_first_lane_info, set_reset_options
from asa_garage.envs.batch import FIRST_LANE, SUCCEEDED, TERMINATED, TRUNCATED
from asa_garage.hierarchy.skill_env import SkillEnv


class GymnasiumSkillEnv(gymnasium.Env[np.ndarray, Any]):
    """Observations are flattened but not normalized. A reward is the sum over the skill's steps.

    `reset` passes its `options` on, and `info` extends that of the last primitive step.

    Args:
        env: The skills in their environment.
        render_mode: None or "rgb_array".

    Raises:
        AsaError: For any other `render_mode`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, env: SkillEnv, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise AsaError(f"render_mode must be None or 'rgb_array', got {render_mode!r}.")
        self._env, self.render_mode, self.skill_names = env, render_mode, env.skill_names
        flat_space = spaces.flatten_space(env.env.observation_space)
        assert isinstance(flat_space, spaces.Box)
        with np.errstate(over="ignore"):
            self.observation_space = spaces.Box(
                flat_space.low.astype(np.float32), flat_space.high.astype(np.float32)
            )
        self.action_space = spaces.Discrete(len(env.skills))
        #: None between episodes.
        self._decision_count: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode, and return its first observation and info."""
        super().reset(seed=seed)
        set_reset_options(self._env.env, options)
        self._env.reset(FIRST_LANE, self.np_random.integers(2**62, size=1))
        self._decision_count = 0
        return self._env.observe(FIRST_LANE)[0], self._get_primitive_info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Run the skill with index `action` to its end, and return Gymnasium's five values."""
        if self._decision_count is None:
            raise gymnasium.error.ResetNeeded("No episode is running. Call `reset` first.")
        skill_index, skill_count = np.asarray(action).item(), len(self.skill_names)
        if skill_index not in range(skill_count):
            raise AsaError(f"There is no skill {action}: choose from 0 to {skill_count - 1}.")
        step = self._env.step(FIRST_LANE, np.array([[skill_index]], np.float32))
        assert step.durations is not None
        status = int(step.status[0])
        if not status and self._decision_count + 1 == self._env.max_steps:
            status = int(self._env.truncate(FIRST_LANE)[0])
        self._decision_count = None if status else self._decision_count + 1
        info = self._get_primitive_info() | {"duration": int(step.durations[0])}
        if self._env.reports_success:
            info["is_success"] = bool(status & SUCCEEDED)
        terminated, truncated = bool(status & TERMINATED), bool(status & TRUNCATED)
        return self._env.observe(FIRST_LANE)[0], float(step.rewards[0]), terminated, truncated, info

    def _get_primitive_info(self) -> dict[str, Any]:
        """Return the last primitive `info`, without its mask, which is over primitive actions."""
        info = get_first_lane_info(self._env.env)
        info.pop("action_mask", None)
        return info

    def render(self) -> Any:
        """Return the current frame as an RGB array."""
        return self._env.render(0) if self.render_mode else None

    def close(self) -> None:
        """Release the environment's resources."""
        self._env.close()
