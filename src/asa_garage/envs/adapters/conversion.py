"""Convert gym and garage environments to the Gymnasium interface.

The wrappers' class and attribute names occur in stored attribute paths, so they must stay stable.
"""

import inspect
import sys
from typing import Any

import gymnasium
from gymnasium import spaces

from asa_garage.core.errors import AsaError


def to_gymnasium(env: Any) -> gymnasium.Env[Any, Any]:
    """Return `env` if it is a Gymnasium environment, or else a wrapper with that interface.

    Raises:
        AsaError: If `env` is not an environment, or has an unsupported space.
    """
    if isinstance(env, gymnasium.Env):
        return env
    # Importing garage loads TensorFlow. If it is not imported yet, `env` cannot be its subclass.
    if "garage" in sys.modules and isinstance(env, sys.modules["garage"].Environment):
        return FromGarage(env)
    for name in ("reset", "step", "observation_space", "action_space"):
        if not hasattr(env, name):
            raise AsaError(
                f"The task's `env` returned a {type(env).__name__}, which has no `{name}`. "
                "Return a Gymnasium, gym, garage or batched environment."
            )
    return FromGym(env)


def get_env_name(env: gymnasium.Env[Any, Any]) -> str:
    """Return the registry id of the innermost environment, or else its class name."""
    innermost = env.unwrapped
    if isinstance(innermost, _CompatibilityWrapper):
        innermost = getattr(innermost.env, "unwrapped", innermost.env)
    return str(getattr(getattr(innermost, "spec", None), "id", type(innermost).__name__))


class _CompatibilityWrapper(gymnasium.Env[Any, Any]):
    """The space conversion, seeding and rendering that the gym and garage wrappers share."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = _convert_space(env.observation_space)
        self.action_space = _convert_space(env.action_space)

    def _apply_seed(self, seed: int | None) -> None:
        if seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)

    def render(self) -> Any:
        takes_mode = "mode" in inspect.signature(self.env.render).parameters
        return self.env.render(mode="rgb_array") if takes_mode else self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class FromGym(_CompatibilityWrapper):
    """Wraps any version of the gym API, which changed `reset` and `step` in different releases.

    Each of shimmy's wrappers supports only one version, and the older requires a `seed` method.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        parameters = inspect.signature(getattr(env, "unwrapped", env).reset).parameters
        self._reset_takes_seed = "seed" in parameters or "kwargs" in parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and info."""
        self._apply_seed(seed)
        arguments = {"seed": seed} if self._reset_takes_seed else {}
        result = self.env.reset(**arguments, **({"options": options} if options else {}))
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        return result if has_info and self._reset_takes_seed else (result, {})

    def step(self, action: Any) -> Any:
        """Apply `action`, and return the transition in Gymnasium's five-value format."""
        result = self.env.step(action)
        if len(result) == 5:
            return result
        observation, reward, done, info = result
        truncated = done and info.get("TimeLimit.truncated", False)
        return observation, reward, done and not truncated, truncated, info


class FromGarage(_CompatibilityWrapper):
    """Wraps a garage environment, and truncates at its spec's limit as garage's workers do."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._max_episode_steps, self._elapsed_steps = env.spec.max_episode_length, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and info."""
        if options:
            raise AsaError(f"A garage environment's `reset` takes no options, got {options!r}.")
        self._apply_seed(seed)
        self._elapsed_steps = 0
        observation, info = self.env.reset()
        return observation, info

    def step(self, action: Any) -> Any:
        """Apply `action`, and return the transition in Gymnasium's five-value format."""
        step = self.env.step(action)
        self._elapsed_steps += 1
        truncated = step.timeout or self._elapsed_steps == self._max_episode_steps
        return step.observation, step.reward, step.terminal, truncated, step.env_info


def _convert_space(space: Any) -> spaces.Space[Any]:
    if isinstance(space, spaces.Space):
        return space
    from shimmy.openai_gym_compatibility import _convert_space as convert

    try:
        return convert(space)
    except NotImplementedError:
        raise AsaError(
            f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete, Tuple or Dict."
        ) from None
