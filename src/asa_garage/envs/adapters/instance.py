"""One instance of an external environment, and the action history that can replay its state."""

import contextlib
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import gymnasium
import numpy as np

from asa_garage.core.errors import AsaError, UserCodeError
from asa_garage.envs.adapters.atari import cache_rom_loading, is_atari_layer
from asa_garage.envs.adapters.conversion import to_gymnasium
from asa_garage.envs.adapters.introspection import find_layers
from asa_garage.envs.adapters.observations import copy_observation, flatten_and_validate
from asa_garage.envs.adapters.output_files import OutputGuard, guard_video_recorder
from asa_garage.envs.adapters.profile import SUCCESS_KEYS, EnvProfile
from asa_garage.envs.adapters.randomness import PrivateGlobals, reseed_generators
from asa_garage.envs.adapters.snapshots import Snapshot, SnapshotLayout, Snapshotter
from asa_garage.envs.adapters.tables import TableMonitor
from asa_garage.envs.adapters.time_limits import DEFAULT_MAX_STEPS
from asa_garage.envs.batch import RUNNING, SUCCEEDED, TERMINATED, TRUNCATED
from asa_garage.envs.success import SuccessEvidence
from asa_garage.numerics.streams import DYNAMICS_STREAM, split_key


@dataclass(eq=False, slots=True)
class ActionHistory:
    """The actions since a reset with `key`, or since `parent` was restored with `key`."""

    key: int
    parent: "StateHandle | None" = None
    pre_reset_state: Snapshot | None = None
    #: The number of restore mismatches that had been detected when `parent` was restored.
    mismatch_count: int = 0
    actions: list[Any] = field(default_factory=list)


@dataclass(eq=False, slots=True, weakref_slot=True)
class StateHandle:
    """A saved state, identified by the first `action_count` actions of `history`."""

    history: ActionHistory
    action_count: int
    #: Primitive steps since the last reset, including those before any restore.
    episode_steps: int
    #: Whether `info["success"]` has been true at any step of the episode.
    succeeded: bool
    #: A hash of the observation and the return so far, which a replay must reproduce.
    checksum: int
    #: Whether the episode has had a non-zero reward that did not terminate it.
    has_reward: bool = False


class EnvInstance:
    """One external environment, with keyed seeding, output validation and an action history.

    Args:
        profile: The properties that all instances of this environment share.
        env: An unused result of `profile.make_env()`. By default a new one is created.
        is_temporary: Whether it only probes or replays, so that its logs and videos are discarded.
    """

    def __init__(self, profile: EnvProfile, env: Any = None, is_temporary: bool = True) -> None:
        self.profile = profile
        shared_logs = None if is_temporary else profile.shared_logs
        guard = self._guard = OutputGuard(shared_logs)
        with profile.wrap_user_errors():
            env = to_gymnasium(profile.make_env(guard) if env is None else env)
            #: Closes the environment if this object is garbage-collected while it is open.
            self._finalizer = weakref.finalize(self, _close_quietly, env, guard)
            for layer in find_layers(env):
                guard_video_recorder(layer, shared_logs)
                if is_atari_layer(layer):
                    cache_rom_loading(layer)
            self._copies_actions = not isinstance(env.action_space, gymnasium.spaces.Discrete)
        self.env: gymnasium.Env[Any, Any] = PrivateGlobals(env) if profile.uses_global_rngs else env
        self._step_env: Callable[[Any], Any] = self.env.step
        if profile.guards_steps:
            self._step_env = partial(_step_with_guard, self.env, guard)
        self.history = ActionHistory(0)
        #: Until `detach_observation` is called, the environment's next step may overwrite it.
        self.observation: Any = None
        self.info: dict[str, Any] = {}
        self.has_rendered = self._succeeded = self._has_reward = False
        self._last_reward, self._total_reward, self._steps_before_restore = 0.0, 0.0, 0
        self._snapshotters: dict[SnapshotLayout, Snapshotter] = {}
        self._table_monitors: dict[Any, TableMonitor] = {}

    @property
    def episode_steps(self) -> int:
        """Primitive steps since the last reset, including those before any restore."""
        return self._steps_before_restore + len(self.history.actions)

    def get_snapshotter(self, layout: SnapshotLayout) -> Snapshotter:
        """Return this instance's cached `Snapshotter` for `layout`."""
        if layout not in self._snapshotters:
            self._snapshotters[layout] = Snapshotter(layout, self.env, self._table_monitors)
        return self._snapshotters[layout]

    def reset(self, key: int, pre_reset_state: Snapshot | None = None, options: Any = None) -> None:
        """Start an episode.

        Args:
            key: Seeds the environment and every generator that it holds.
            pre_reset_state: A snapshot of this instance's current state, kept for replay.
            options: The `options` of the environment's `reset`.

        Raises:
            AsaError: If the environment's `reset` does not return `observation, info`.
            UserCodeError: If it raises.
        """
        profile = self.profile
        try:
            reseed_generators(
                self.env, profile.generator_paths, key, fast_paths=profile.replaced_generator_paths
            )
            arguments = {"seed": split_key(key, DYNAMICS_STREAM) % 2**32}
            if options is not None:
                arguments["options"] = options
            result = self._guard.call(self.env.reset, owner=self.env, **arguments)
        except Exception:
            with profile.wrap_user_errors():  # Entered only here, as it costs as much as a step.
                raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise AsaError(
                f"{profile.name} must return `observation, info` from `reset`, but returned a "
                f"value of type {type(result).__name__}."
            )
        self.observation, self.info = copy_observation(result[0]), result[1]
        self.history, self._steps_before_restore = ActionHistory(key, None, pre_reset_state), 0
        self._total_reward, self._succeeded, self._has_reward = 0.0, False, False

    def start_branch(self, handle: StateHandle, key: int) -> None:
        """Start a new history at `handle`, the current state: reseed with `key`, reset timers."""
        paths = self.profile.generator_paths
        reseed_generators(self.env, paths, key, fast_paths=paths)
        for time_limit in self.profile.time_limits:
            time_limit.reset_counter(self.env)
        self.history, self.info = ActionHistory(key, handle), {}
        self._steps_before_restore = handle.episode_steps
        self._total_reward, self._succeeded = 0.0, handle.succeeded
        self._has_reward = handle.has_reward

    def make_handle(self) -> StateHandle:
        """Return a handle to the current state. It holds no snapshot."""
        history, checksum = self.history, self.compute_checksum()
        return StateHandle(
            history,
            len(history.actions),
            self.episode_steps,
            self._succeeded,
            checksum,
            self._has_reward,
        )

    def compute_checksum(self) -> int:
        """Hash the observation and the return since the last reset or restore."""
        return hash((self.get_observation_bytes(), self._total_reward))

    def get_observation_bytes(self) -> bytes:
        """Return the flattened observation as bytes, for exact comparison."""
        name, space = self.profile.name, self.profile.observation_space
        return flatten_and_validate(name, space, [self.observation]).tobytes()

    def step(self, action: Any) -> tuple[float, int]:
        """Take one native action, and return the reward and the status flags.

        Raises:
            AsaError: If the reward is not one finite number.
            UserCodeError: If the environment or the `success` function raises.
        """
        self.history.actions.append(action)
        self.profile.steps_taken += 1
        try:
            self.observation, reward, terminated, truncated, info = self._step_env(
                action.copy() if self._copies_actions else action
            )
            done = bool(terminated or truncated)
            if info and "success" in info and info["success"]:
                self._succeeded = True
        except Exception as error:
            if self._is_past_original_limit(self.episode_steps - 1):
                return 0.0, TRUNCATED  # The environment cannot step past its original time limit.
            raise UserCodeError(self.profile.name, error) from error
        try:
            reward = float(reward)
        except (TypeError, ValueError):
            reward = self._extract_scalar_reward(reward)
        self._last_reward, self.info = reward, info
        self._total_reward += reward
        if reward - reward:  # True for NaN and for infinity.
            raise AsaError(
                f"{self.profile.name} returned a reward of {reward} at step {self.episode_steps} "
                "of an episode. Rewards must be finite."
            )
        if reward and not (self._has_reward or terminated):
            self._has_reward = True
            self.profile.success_evidence |= SuccessEvidence.INTERMEDIATE_REWARD
        if not done or (not terminated and self._is_past_original_limit(self.episode_steps)):
            return reward, RUNNING
        return reward, self._compute_final_status(bool(terminated))

    def detach_observation(self) -> None:
        """Replace `observation` with a copy that the environment's next step cannot overwrite."""
        self.observation = copy_observation(self.observation)

    def end_episode(self, terminated: bool) -> int:
        """Return the final status flags of an episode that the caller ends after the last step.

        Warns if the estimated `episode_bound` truncates an episode that would have continued.
        """
        profile, steps = self.profile, self.episode_steps
        is_at_bound = self.history.parent is None and steps == profile.episode_bound
        is_at_bound = is_at_bound and all(
            steps < limit.get_limit(self.env) for limit in profile.time_limits
        )
        if is_at_bound or (not profile.time_limits and steps >= DEFAULT_MAX_STEPS):
            profile.shortened_episode_count += 1
        if is_at_bound:
            profile.warn(
                f"{profile.name} would have continued an episode that was truncated at {steps} "
                "steps. If you did not choose that limit, give the Task a larger `max_steps`."
            )
        return self._compute_final_status(terminated)

    def render(self) -> np.ndarray:
        """Return an RGB image: uint8, shape (height, width, 3).

        Raises:
            AsaError: If the environment does not support rendering.
            UserCodeError: If its `render` raises.
        """
        # Most environments read `render_mode` only in `render`, so the task need not set it.
        layers = [vars(layer) for layer in find_layers(self.env) if "render_mode" in vars(layer)]
        original_modes = [attributes["render_mode"] for attributes in layers]
        self.has_rendered = True
        try:
            for attributes in layers:
                attributes["render_mode"] = "rgb_array"
            image: Any = self.env.render()
        except NotImplementedError:
            image = None
        except Exception as error:
            raise UserCodeError(self.profile.name, error) from error
        finally:
            for attributes, mode in zip(layers, original_modes, strict=True):
                attributes["render_mode"] = mode
        if np.ndim(image) != 3:
            raise AsaError(
                f"{self.profile.name} does not support rendering. Give it a `render` method that "
                "returns an RGB array."
            )
        return np.array(image, np.uint8)

    def close(self) -> None:
        """Close the environment, unless it is already closed."""
        if self._finalizer.detach():
            self._step_env = _raise_closed_error
            with self.profile.wrap_user_errors():
                self._guard.call(self.env.close, owner=self.env)
            self.profile.writes_files |= self._guard.write_count > 0

    def release_env(self) -> gymnasium.Env[Any, Any]:
        """Return the environment as the task built it. The caller must close it."""
        self._finalizer.detach()
        return self.env.env if isinstance(self.env, PrivateGlobals) else self.env

    def _compute_final_status(self, terminated: bool) -> int:
        status, profile = TERMINATED if terminated else TRUNCATED, self.profile
        if profile.success is None:
            # Stable-Baselines3 reads `is_success` at the last step; garage, `success` at any step.
            has_success_key = not self.info.keys().isdisjoint(SUCCESS_KEYS)
            if self._succeeded or has_success_key:
                profile.success_evidence |= SuccessEvidence.DECLARED
                return status | SUCCEEDED * bool(self.info.get("is_success", self._succeeded))
            # This depends only on the episode, so replays and workers give the same status.
            is_only_reward = terminated and self._last_reward > 0 and not self._has_reward
            if is_only_reward and profile.infers_success:
                profile.success_evidence |= SuccessEvidence.TERMINAL_REWARD
                return status | SUCCEEDED
            return status
        info = {"reward": self._last_reward, "terminated": terminated, **self.info}
        try:
            return status | SUCCEEDED * bool(profile.success(self.observation, info))
        except Exception as error:
            raise UserCodeError("The task's `success` function", error) from error

    def _is_past_original_limit(self, episode_steps: int) -> bool:
        """Return whether a time limit has expired only because the restore could not reset it."""
        if self.history.parent is None:
            return False
        limits = [
            time_limit.get_limit(self.env)
            for time_limit in self.profile.time_limits
            if not time_limit.is_resettable
        ]
        limit = min([*limits, self.profile.undeclared_time_limit or math.inf])
        return episode_steps - self._steps_before_restore < limit <= episode_steps

    def _extract_scalar_reward(self, reward: Any) -> float:
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise AsaError(
                f"{self.profile.name} returned the reward {reward!r}. A reward must be a scalar."
            ) from None


def _step_with_guard(env: Any, guard: OutputGuard, action: Any) -> Any:
    return guard.call(env.step, action, owner=env)  # Probing may replace `step` on the instance.


def _close_quietly(env: Any, guard: OutputGuard) -> None:
    with contextlib.suppress(Exception):  # A finalizer has no caller to report to.
        guard.call(env.close, owner=env)


def _raise_closed_error(action: Any) -> NoReturn:
    raise RuntimeError("the instance was closed during this episode. Call `reset` first.")
