"""Expose a `BatchEnv` through the Gymnasium interface."""

from typing import Any

import gymnasium

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.adapters.text import unwrap_text_members
from asa_garage.envs.batch import (
    FIRST_LANE,
    SUCCEEDED,
    TERMINATED,
    TRUNCATED,
    BatchEnv,
    EnumeratedActionSpace,
    encode_actions,
    make_action_validator,
)


def set_reset_options(env: BatchEnv, options: dict[str, Any] | None) -> None:
    """Make the following resets of `env` pass `options` to the task's environment.

    Raises:
        AsaError: If `options` is not empty, and `env` is batched and so takes none.
    """
    if isinstance(env, AdaptedEnv):
        env.reset_options = options
    elif options:
        raise AsaError(f"{type(env).__name__} takes no reset options, got options={options!r}.")


def get_first_lane_info(env: BatchEnv) -> dict[str, Any]:
    """Return a copy of the `info` of lane 0's last reset or step. A batched `env` has none."""
    return dict(env.get_instances(FIRST_LANE)[0].info) if isinstance(env, AdaptedEnv) else {}


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
    """A Gymnasium environment that runs lane 0 of a `BatchEnv` and enforces its `max_steps`.

    Args:
        env: The batched environment.
        render_mode: "rgb_array", or None to disable `render`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, env: BatchEnv, render_mode: str | None = None) -> None:
        self._env, self.render_mode = env, render_mode
        space = env.action_space
        self.action_space = (
            space.native_space if isinstance(space, EnumeratedActionSpace) else space
        )
        self.observation_space = unwrap_text_members(
            getattr(env, "native_observation_space", env.observation_space)
        )
        self._episode_steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and info."""
        super().reset(seed=seed)
        set_reset_options(self._env, options)
        self._env.reset(FIRST_LANE, self.np_random.integers(2**62, size=1))
        self._episode_steps = 0
        return self._env.observe_native(FIRST_LANE)[0], get_first_lane_info(self._env)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take one native action, clipping a `Box` action to its bounds.

        Returns:
            `(observation, reward, terminated, truncated, info)`. `info` has `is_success` if the
            environment reports success.

        Raises:
            ValueError: If the action is otherwise outside the action space.
        """
        space = self._env.action_space
        action_rows = encode_actions(space, [make_action_validator(space)(action)])
        step = self._env.step(FIRST_LANE, action_rows)
        self._episode_steps += 1
        status = int(step.status[0])
        if not status and self._episode_steps == self._env.max_steps:
            status = int(self._env.truncate(FIRST_LANE)[0])
        return (
            self._env.observe_native(FIRST_LANE)[0],
            float(step.rewards[0]),
            bool(status & TERMINATED),
            bool(status & TRUNCATED),
            get_first_lane_info(self._env)
            | ({"is_success": bool(status & SUCCEEDED)} if self._env.reports_success else {}),
        )

    def render(self) -> Any:
        """Return the current frame as an RGB array."""
        return self._env.render(0) if self.render_mode else None

    def close(self) -> None:
        """Release the environment's resources."""
        self._env.close()
