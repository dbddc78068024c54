"""Act in a loop that the user owns: one primitive action for each observation given."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.observations import copy_observation, flatten_observations
from asa_garage.envs.adapters.text import TextBox
from asa_garage.envs.batch import BatchEnv, decode_actions
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.episode_starts import AutoresetTracker, InitialObservations
from asa_garage.hierarchy.skill_env import UNLIMITED
from asa_garage.numerics.streams import ACTION_STREAM, SKILL_STREAM, split_keys, split_keys_by_row
from asa_garage.policies.policy import Policy
from asa_garage.skills.agent_controllers import HierarchyController, PolicyController
from asa_garage.skills.controller import Controller, PolicyRunner
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import Termination

#: A member of an observation: its key path, its shape, and whether its values are integers.
_Member = tuple[tuple[Any, ...], tuple[int, ...], bool]


class _EpisodePolicyController(PolicyController):
    """Uses the random keys that `rollout.collect` does."""

    def get_action_keys(self, runner: PolicyRunner, slots: np.ndarray) -> np.ndarray:
        return split_keys_by_row(split_keys(runner.keys, ACTION_STREAM), runner.steps, slots)


class _EpisodeHierarchyController(HierarchyController):
    """Uses the random keys that `SkillEnv` does."""

    def get_skill_keys(
        self, runner: PolicyRunner, top_runner: PolicyRunner, slots: np.ndarray
    ) -> np.ndarray:
        return split_keys_by_row(split_keys(runner.keys, SKILL_STREAM), runner.steps, slots)


class _ProxyEnv(BatchWrapper):
    """Represents the user's environments: each lane holds the observation last provided."""

    def __init__(self, env: BatchEnv, action_size: int) -> None:
        super().__init__(env)
        self._action_size = action_size
        self.native_observations: Sequence[Any] = ()
        self.flat_observations = np.zeros((0, 0), np.float32)

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        return self.flat_observations[lanes]

    def observe_native(self, lanes: np.ndarray) -> Sequence[Any]:
        return [copy_observation(self.native_observations[lane]) for lane in lanes.tolist()]

    @property
    def action_size(self) -> int:
        return self._action_size


class PredictionState:
    """The running skill, and that skill's own state, in each of `count` environments."""

    def __init__(
        self, controller: Controller, proxy: _ProxyEnv, count: int, autoreset: AutoresetTracker
    ) -> None:
        self.proxy, self.slots, self.autoreset = proxy, np.arange(count), autoreset
        #: The random key of each slot's episode.
        self.keys = np.zeros(count, np.int64)
        self.runner = controller.make_runner(proxy, self.slots)


class Predictor:
    """Implements `Agent.predict`.

    Args:
        env: The task's own environment, which provides the spaces and is never stepped.
        policy: The top policy, or the only one.
        skills: The skills that it selects from, or none if it takes primitive actions.
        keys: The random key of each episode that it starts, in order.
    """

    def __init__(
        self, env: BatchEnv, policy: Policy, skills: Sequence[Skill], keys: Iterator[int]
    ) -> None:
        names, termination = [skill.name for skill in skills], Termination(UNLIMITED)
        top = _EpisodePolicyController(
            name="agent", termination=termination, policy=policy, skill_names=names
        )
        self._controller: Controller = top
        if skills:
            self._controller = _EpisodeHierarchyController(
                name="agent",
                termination=termination,
                top=top,
                skills=[skill.bind(env) for skill in skills],
            )
        self._env, self._keys, self._action_size = env, keys, env.action_size
        # A dictionary may come without the members that no network reads.
        space = env.observation_space
        if not isinstance(space, spaces.Dict):
            space = getattr(env, "native_observation_space", space)
        self._space = space
        self._members = list(_find_numeric_members(space))
        self._initial_observations = InitialObservations(env)

    def __call__(
        self,
        observation: Any,
        state: PredictionState | None,
        episode_start: Any,
        autoreset_mode: AutoresetMode | str | None = None,
    ) -> tuple[Any, PredictionState]:
        """Return the action and the next state. `Agent.predict` describes the arguments."""
        native_observations, rows, is_batch = self._parse_observation(observation)
        count, is_next_step = len(rows), _parse_autoreset_mode(autoreset_mode)
        if state is not None and (
            not isinstance(state, PredictionState) or len(state.slots) != count
        ):
            raise AsaError(
                f"This is not a state that `predict` returned for {count} environments. "
                "Pass back its last one, or None to start."
            )
        is_new_state = False
        if state is None or state.runner.controller is not self._controller:
            proxy = _ProxyEnv(self._env, self._action_size)
            state = PredictionState(
                self._controller, proxy, count, AutoresetTracker(self._initial_observations)
            )
            starting, is_new_state = state.slots, True
        elif episode_start is None:
            starting = state.slots[:0]
        elif (flags := np.asarray(episode_start, bool).ravel()).size == count:
            starting = state.slots[flags]
        else:
            raise AsaError(
                f"`episode_start` needs a flag for each of {count} environments, got {flags.size}."
            )
        state.proxy.native_observations, state.proxy.flat_observations = native_observations, rows
        if not is_new_state:
            delayed = state.autoreset.find_delayed_starts(rows, starting, is_next_step)
            if len(delayed):
                state.runner.start(delayed, state.keys[delayed])
        if len(starting):
            state.keys[starting] = list(islice(self._keys, len(starting)))
            state.runner.start(starting, state.keys[starting])
        slots, actions = state.runner.act(state.slots)
        if not is_batch:
            return decode_actions(self._env.action_space, actions)[0], state
        return np.array(decode_actions(self._env.action_space, actions[slots.argsort()])), state

    def _parse_observation(self, observation: Any) -> tuple[Sequence[Any], np.ndarray, bool]:
        """Return the separate observations, their flat rows, and whether they were a batch."""
        try:
            batch_shape = _check_members(observation, self._members)
            observations = _unstack(observation, *batch_shape) if batch_shape else [observation]
            rows = flatten_observations(self._space, observations)
        except (LookupError, TypeError, ValueError) as error:
            raise AsaError(
                f"`predict` takes an observation of {self._space}, or a batch of them, and this is "
                f"neither ({error}). Give it the task's own observations."
            ) from error
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise AsaError(
                f"`predict` takes finite observations, got {rows[row, column]} at index {column} "
                f"of observation {row}."
            )
        return observations, rows, bool(batch_shape)


def _parse_autoreset_mode(mode: AutoresetMode | str | None) -> bool | None:
    """Return whether `mode` resets one step after an episode ends, or None if it is not given."""
    try:
        return None if mode is None else AutoresetMode(mode) is AutoresetMode.NEXT_STEP
    except ValueError:
        choices = ", ".join(repr(choice.value) for choice in AutoresetMode)
        raise AsaError(f"autoreset_mode must be one of {choices}, got {mode!r}.") from None


def _check_members(observation: Any, members: Sequence[_Member]) -> tuple[int, ...]:
    """Return `(batch_size,)`, or `()` for one observation.

    Raises:
        ValueError: If a member has another shape than its space, or has fractions for integers.
    """
    batch_shape = None
    for path, expected_shape, is_integer in members:
        values = np.asarray(reduce(getitem, path, observation))
        if batch_shape is None:
            batch_shape = () if values.shape == expected_shape else values.shape[:1]
        problem = None
        if values.shape != batch_shape + expected_shape or batch_shape == (0,):
            problem = f"values of shape {values.shape}"
        elif is_integer and values.dtype.kind == "f" and (values % 1 > 0).any():
            problem = "values that are not integers"
        if problem:
            subject = "observation" + "".join(f"[{key!r}]" for key in path) if path else "it"
            raise ValueError(f"{subject} has {problem}")
    return batch_shape or ()


def _find_numeric_members(
    space: spaces.Space[Any],
) -> Iterator[_Member]:
    """Yield each member of `space` that has a shape."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            for path, shape, is_integer in _find_numeric_members(member):
                yield (key, *path), shape, is_integer
    elif isinstance(space, TextBox):
        yield (), (), False
    elif space.shape is not None:
        yield (), space.shape, space.dtype is not None and space.dtype.kind in "iub"


def _unstack(batch: Any, count: int) -> Sequence[Any]:
    if isinstance(batch, dict):
        members = {key: _unstack(member, count) for key, member in batch.items()}
        return [{key: member[row] for key, member in members.items()} for row in range(count)]
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return list(zip(*(_unstack(member, count) for member in batch), strict=True))
    return batch
