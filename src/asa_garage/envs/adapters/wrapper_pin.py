"""Give a skill from another run the observations that it was trained on.

The first such skill *pins* the wrappers' state: every episode then starts from that skill's
statistics. A skill with other statistics gets its observations through a measured affine map.
"""

import contextlib
import json
from typing import Any, NamedTuple

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.instance_pool import InstancePool
from asa_garage.envs.adapters.introspection import find_layers, resolve_path
from asa_garage.envs.adapters.observations import flatten_observations
from asa_garage.envs.adapters.probe_episodes import sample_probe_actions
from asa_garage.envs.adapters.profile import EnvProfile
from asa_garage.envs.adapters.wrapper_state import (
    WrapperState,
    find_frozen_wrappers,
    read_wrapper_state,
    write_wrapper_state,
)

_PROBE_STEPS = 50
#: The largest residual of an affine map, as a fraction of the feature's range or of 1 if larger.
_MAX_RESIDUAL = 0.05
#: The offset added to raw observations, to measure the slope of a feature that does not vary.
_PERTURBATION = 0.01


class AffineMap(NamedTuple):
    """Maps flat observations to `observations * scale + shift`. Both are float32, shape (D,)."""

    scale: np.ndarray
    shift: np.ndarray


class WrapperPin:
    """The wrapper state from which each episode of one adapted environment starts, if any.

    Attributes:
        state: The pinned state, or None while the wrappers learn as usual.
        has_trained: Whether a stored policy depends on the wrappers' current state, so that a
            skill must not replace it.
    """

    def __init__(self, profile: EnvProfile) -> None:
        self._profile = profile
        self.state: WrapperState | None = None
        self.has_trained = False
        self._maps: dict[str, AffineMap | None] = {}

    def apply_state(self, instance: EnvInstance) -> None:
        """Write the pinned state, if any, into `instance`."""
        if self.state is not None:
            write_wrapper_state(instance.env, self._profile.stateful_wrappers, self.state)

    def get_current_state(self, pool: InstancePool) -> WrapperState | None:
        """Return the pinned state or that of the first lane, or None with no stateful wrapper."""
        if self.state is not None or not self._profile.stateful_wrappers:
            return self.state
        with contextlib.closing(pool.copy_first_instance(is_temporary=True)) as instance:
            return read_wrapper_state(instance.env, self._profile.stateful_wrappers)

    def adopt_state(
        self, state: WrapperState, pool: InstancePool, subject: str
    ) -> AffineMap | None:
        """Pin a state if none is pinned, and return the map to observations under `state`.

        Returns:
            None if the observations need no conversion.

        Raises:
            AsaError: If the environment has other wrappers, or no affine map exists. The message
                starts with `subject`.
        """
        if not self._profile.stateful_wrappers:
            with contextlib.closing(EnvInstance(self._profile)) as instance:
                self._profile.stateful_wrappers = find_frozen_wrappers(instance.env, state)
        actual = [wrapper.class_name for wrapper in self._profile.stateful_wrappers]
        check_wrapper_names(state, actual, subject)
        if self.state is None:
            self.state = self.get_current_state(pool) if self.has_trained else state
        assert self.state is not None
        keys = [
            json.dumps(each, sort_keys=True, default=np.ndarray.tolist)
            for each in (self.state, state)
        ]
        if (key := "".join(keys)) not in self._maps:
            self._maps[key] = None if keys[0] == keys[1] else self._fit_map(state, subject)
        return self._maps[key]

    def _fit_map(self, state: WrapperState, subject: str) -> AffineMap | None:
        inputs, targets = (self._observe_under(each) for each in (self.state, state))
        if np.array_equal(inputs, targets):
            return None
        if inputs.shape == targets.shape:
            input_deltas = self._observe_under(self.state, _PERTURBATION) - inputs
            target_deltas = self._observe_under(state, _PERTURBATION) - targets
            input_deltas = np.concatenate([input_deltas, inputs - inputs.mean(axis=0)])
            target_deltas = np.concatenate([target_deltas, targets - targets.mean(axis=0)])
            variance = (input_deltas**2).sum(axis=0)
            covariance = (input_deltas * target_deltas).sum(axis=0)
            scale = np.divide(covariance, variance, out=np.ones_like(variance), where=variance > 0)
            shift = (targets - inputs * scale).mean(axis=0)
            tolerance = _MAX_RESIDUAL * np.maximum(np.ptp(targets, axis=0), 1)
            if (np.abs(inputs * scale + shift - targets) <= tolerance).all():
                return AffineMap(scale.astype(np.float32), shift.astype(np.float32))
        raise AsaError(
            f"{subject} was trained under another state of {state[0]['class_name']} than this "
            "run's, and its observations cannot be converted. Use it in a new run, with skills "
            "from one run only."
        )

    def _observe_under(self, state: Any, offset: float = 0.0) -> np.ndarray:
        """Return the observations of fixed random actions, with `offset` added to the raw ones."""
        profile, observations = self._profile, []
        with contextlib.closing(EnvInstance(profile)) as instance:
            wrappers, status = profile.stateful_wrappers, 1
            if offset:
                _offset_observations(
                    find_layers(resolve_path(instance.env, wrappers[0].path))[1], offset
                )
            for index, action in enumerate(sample_probe_actions(profile, 0, _PROBE_STEPS)):
                if status:
                    write_wrapper_state(instance.env, wrappers, state)
                    instance.reset(index)
                write_wrapper_state(instance.env, wrappers, state)
                _, status = instance.step(action)
                instance.detach_observation()
                observations.append(instance.observation)
        return flatten_observations(profile.observation_space, observations).astype(float)


def check_wrapper_names(state: WrapperState, actual: list[str], subject: str) -> None:
    """Raise `AsaError`, starting with `subject`, unless `state` is for the wrappers `actual`."""
    if (expected := [stored["class_name"] for stored in state]) != actual:
        raise AsaError(
            f"{subject} was trained on observations from {', '.join(expected)}, but the task's "
            f"stateful observation wrappers are: {', '.join(actual) or 'none'}. "
            "Use the same wrappers."
        )


def _offset_observations(layer: Any, offset: float) -> None:
    step = layer.step

    def offset_step(action: Any) -> Any:
        result = step(action)
        if type(result) is tuple and isinstance(result[0], np.ndarray):
            return result[0] + offset, *result[1:]
        return result

    layer.step = offset_step
