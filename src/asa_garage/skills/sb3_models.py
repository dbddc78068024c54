"""Give a Stable-Baselines3 model the observations of its training, or report the difference."""

import contextlib
import copy
import inspect
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.introspection import find_layers
from asa_garage.envs.batch import BatchEnv, EnumeratedActionSpace
from asa_garage.skills.batched_policy import QueryResult
from asa_garage.skills.policy_inputs import check_policy_space, observe_in_space

#: The `VecEnvWrapper`s that change neither observations nor actions.
_TRANSPARENT_VEC_WRAPPERS = {"VecCheckNan", "VecMonitor", "VecVideoRecorder"}
_CONVERTING_WRAPPERS = (gymnasium.ObservationWrapper, gymnasium.ActionWrapper)
#: `observe_in_space` has the effect of these.
_REPRODUCED_WRAPPERS = (wrappers.FilterObservation, wrappers.FlattenObservation)
_CONVERSION_ADVICE = "Pass a function that converts the observations and calls `model.predict`."


@dataclass(frozen=True, eq=False)
class ModelInterface:
    """What lies between a model and the environment on which it was trained.

    Attributes:
        observation_space: That of the environment, before any vector wrapper. None if unknown.
        action_space: The model's, or None if it declares none.
        transforms: The class name and the parameters of each vector wrapper, innermost first.
        env_wrappers: The class name and any observation statistics of each Gymnasium wrapper that
            converts observations or actions.
        takes_masks: Whether `predict` takes `action_masks`.
    """

    observation_space: Any
    action_space: Any
    transforms: list[tuple[str, Any]]
    env_wrappers: dict[str, np.ndarray | None]
    takes_masks: bool

    @classmethod
    def from_model(cls, model: Any) -> "ModelInterface":
        """Inspect `model` and its `env`.

        Raises:
            AsaError: If it was trained under a vector wrapper that cannot be reproduced.
        """
        space, transforms = getattr(model, "observation_space", None), []
        env = getattr(model, "env", None)
        while "venv" in getattr(env, "__dict__", {}):
            wrapper: Any = env
            if type(wrapper).__name__ not in _TRANSPARENT_VEC_WRAPPERS:
                transforms.append(_describe_vec_wrapper(wrapper))
            env, space = wrapper.venv, wrapper.venv.observation_space
        # Only training under VecNormalize sets this attribute, and `save` keeps it.
        was_normalized = getattr(model, "_last_original_obs", None) is not None
        if was_normalized and "VecNormalize" not in dict(transforms):
            raise AsaError(
                "policy was trained under VecNormalize, and has no statistics. Load it with them: "
                f"`{type(model).__name__}.load(path, env=VecNormalize.load(statistics_path, env))`."
            )
        instances = getattr(env, "__dict__", {}).get("envs", [])
        return cls(
            space,
            getattr(model, "action_space", None),
            transforms[::-1],
            _describe_env_wrappers(instances[0]) if instances else {},
            "action_masks" in inspect.signature(model.predict).parameters,
        )

    def check_env(self, name: str, env: BatchEnv) -> None:
        """Raise `AsaError`, naming skill `name`, if `env` differs from the training environment."""
        check_policy_space(name, "action", self.action_space, env.action_space)
        check_policy_space(name, "observation", self.observation_space, env.observation_space)
        if not self.env_wrappers:
            return
        task_wrappers = _describe_task_wrappers(env)
        for wrapper_name, statistics in self.env_wrappers.items():
            if wrapper_name not in task_wrappers:
                raise AsaError(
                    f"Skill {name!r} was trained under the wrapper {wrapper_name}, which the task "
                    f"lacks. Add it to the task. Or: {_CONVERSION_ADVICE}"
                )
            if not np.array_equal(statistics, task_wrappers[wrapper_name]):  # type: ignore[arg-type]
                raise AsaError(
                    f"Skill {name!r} was trained under a {wrapper_name} with other statistics than "
                    f"the task's. {_CONVERSION_ADVICE}"
                )


def query_model(
    model: Any,
    greedy: bool,
    env: BatchEnv,
    lanes: np.ndarray,
    state: Any,
    keys: np.ndarray,
    *,
    interface: ModelInterface,
) -> QueryResult:
    """A `PolicyQuery` whose state is the model's own, and the frames of each `VecFrameStack`."""
    observations = observe_in_space(env, lanes, interface.observation_space)
    model_state = None if state is None else state[0]
    stacks: dict[int, Any] = {} if state is None else state[1]
    for index, (kind, parameters) in enumerate(interface.transforms):
        if kind == "VecNormalize":
            observations = parameters.normalize_obs(observations)
        elif kind == "VecExtractDictObs":
            observations = observations[parameters]
        elif kind == "VecTransposeImage":
            observations = _transpose_images(observations, parameters)
        else:
            observations = stacks[index] = _push_frame(observations, stacks.get(index), parameters)
    options = {}
    if interface.takes_masks and (masks := env.action_masks(lanes)) is not None:
        options["action_masks"] = _factorize_masks(masks, env.action_space)
    if getattr(model, "exploration_rate", 0) and not greedy:
        # DQN explores with the generator of its action space, which belongs to the user.
        model = copy.copy(model)
        model.action_space = copy.copy(model.action_space)
        model.action_space.seed(int(keys[0]))
    actions, model_state = model.predict(
        observations,
        state=_swap_axes(model_state),
        episode_start=np.full(len(lanes), state is None),
        deterministic=greedy,
        **options,
    )
    has_state = model_state is not None or bool(stacks)
    return actions, (_swap_axes(model_state), stacks) if has_state else None


def _describe_vec_wrapper(wrapper: Any) -> tuple[str, Any]:
    """Return the wrapper's kind, and parameters that can be pickled."""
    class_names = [cls.__name__ for cls in type(wrapper).__mro__]
    if "VecNormalize" in class_names:
        return "VecNormalize", wrapper
    kind = class_names[0]
    if kind == "VecExtractDictObs":
        return kind, wrapper.key
    if kind == "VecTransposeImage":
        image_keys = vars(wrapper).get("image_space_keys", True)
        return kind, not wrapper.skip and image_keys
    if kind == "VecFrameStack":
        return kind, _describe_stack(wrapper.stacked_obs)
    raise AsaError(
        f"policy was trained under {kind}, which a skill cannot reproduce. {_CONVERSION_ADVICE}"
    )


def _describe_stack(stack: Any) -> Any:
    """Return the frame count and the axis of a `StackedObservations`, by key for a `Dict`."""
    if members := getattr(stack, "sub_stacked_observations", None):
        return {key: _describe_stack(member) for key, member in members.items()}
    return stack.n_stack, stack.stack_dimension


def _push_frame(frame: Any, stack: Any, layout: Any) -> Any:
    """Return `stack` with `frame` in place of its oldest frame. A None `stack` is all zeros."""
    if isinstance(layout, dict):
        return {key: _push_frame(frame[key], stack and stack[key], layout[key]) for key in layout}
    frame_count, axis = layout
    frames = [0 * frame] * frame_count if stack is None else np.split(stack, frame_count, axis)
    return np.concatenate([*frames[1:], frame], axis)


def _transpose_images(observations: Any, image_keys: bool | list[str]) -> Any:
    if isinstance(image_keys, bool):
        return observations.transpose(0, 3, 1, 2) if image_keys else observations
    return {key: _transpose_images(value, key in image_keys) for key, value in observations.items()}


def _swap_axes(state: Any) -> Any:
    """Convert a recurrent state between shapes (layers, N, width) and (N, layers, width)."""
    if isinstance(state, tuple):
        return tuple(map(_swap_axes, state))
    return np.ascontiguousarray(state.swapaxes(0, 1)) if np.ndim(state) == 3 else state


def _factorize_masks(masks: np.ndarray, space: spaces.Space[Any]) -> np.ndarray:
    """Convert masks over combinations to sb3-contrib's layout: one mask for each dimension."""
    if not isinstance(space, EnumeratedActionSpace):
        return masks
    columns = space.actions.reshape(len(space.actions), -1).T
    return np.column_stack(
        [masks[:, column == value].any(axis=1) for column in columns for value in np.unique(column)]
    )


def _describe_env_wrappers(env: Any) -> dict[str, np.ndarray | None]:
    descriptions = {}
    for layer in find_layers(env):
        if isinstance(layer, _CONVERTING_WRAPPERS) and not isinstance(layer, _REPRODUCED_WRAPPERS):
            statistics: Any = vars(layer).get("obs_rms")
            descriptions[type(layer).__name__] = (
                np.array([statistics.mean, statistics.var]) if hasattr(statistics, "var") else None
            )
    return descriptions


def _describe_task_wrappers(env: Any) -> dict[str, np.ndarray | None]:
    while not hasattr(env, "make_instance"):
        if not isinstance(env := getattr(env, "env", None), BatchEnv):
            return {}
    with contextlib.closing(env.make_instance()) as instance:
        return _describe_env_wrappers(instance.env)
