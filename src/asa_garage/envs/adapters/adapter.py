"""Adapt an external environment to the `BatchEnv` interface."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from asa_garage.envs.adapters.copy_factory import CopyFactory
from asa_garage.envs.adapters.episode_bounds import search_for_episode_bound
from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.instance_pool import InstancePool
from asa_garage.envs.adapters.observations import (
    apply_origin,
    copy_observation,
    flatten_and_validate,
    get_numeric_subspace,
    get_origin,
)
from asa_garage.envs.adapters.probing import probe_env
from asa_garage.envs.adapters.profile import EnvProfile, SuccessPredicate
from asa_garage.envs.adapters.restorer import Restorer
from asa_garage.envs.adapters.vector_adapter import VectorAdapter
from asa_garage.envs.adapters.wrapper_pin import AffineMap, WrapperPin
from asa_garage.envs.adapters.wrapper_state import WrapperState
from asa_garage.envs.batch import BatchEnv, Step, decode_actions
from asa_garage.envs.success import SuccessEvidence

_LANE_COUNT = 64


def as_batch_env(
    env: Any, success: SuccessPredicate | None = None, observe_text: bool = True
) -> BatchEnv:
    """Return `env` as a `BatchEnv`, adapting it unless it already is one.

    Args:
        env: A Gymnasium, gym, garage, vector or batched environment, or a function returning one.
        success: `success(observation, info)`, evaluated after an episode's last step. It is
            ignored for a batched environment.
        observe_text: Whether text that can vary is encoded into the flat observations.

    Raises:
        AsaError: If the environment's type or spaces are unsupported, or if `env` is an instance
            that cannot be copied.
        UserCodeError: If the environment raises while it is created or probed.
    """
    is_factory = isinstance(env, type) or (callable(env) and not hasattr(env, "step"))
    if isinstance(env, VectorEnv):
        return VectorAdapter(env, None, success)
    if not is_factory:
        return (
            env
            if isinstance(env, BatchEnv)
            else AdaptedEnv(CopyFactory(env), success, None, observe_text)
        )
    created = EnvProfile(env, success).make_env()
    if isinstance(created, VectorEnv):
        created = VectorAdapter(created, env, success)
    batch_env = (
        created
        if isinstance(created, BatchEnv)
        else AdaptedEnv(env, success, created, observe_text)
    )
    batch_env.source_factory = env
    return batch_env


class AdaptedEnv(BatchEnv):
    """A Gymnasium, gym or garage environment, with one instance for each lane in use.

    `observation_space` omits non-numeric members. Scripted skills receive observations of the
    complete `native_observation_space`. A copy or a pickle of this object has no running episodes.

    Args:
        factory: A function that returns a new environment.
        success: `success(observation, info)`, evaluated after an episode's last step.
        unused_env: A result of `factory` that probing may consume, to save one call.
        observe_text: Whether text that can vary is encoded into the flat observations.
    """

    def __init__(
        self,
        factory: Callable[[], Any],
        success: SuccessPredicate | None = None,
        unused_env: Any = None,
        observe_text: bool = True,
    ) -> None:
        profile = EnvProfile(factory, success, observe_text)
        if success is not None:
            profile.success_evidence = SuccessEvidence.DECLARED
        probe_env(profile, unused_env)
        profile.infers_success = SuccessEvidence.DECLARED not in profile.success_evidence
        self._initialize_from(profile)

    def _initialize_from(self, profile: EnvProfile) -> None:
        self.profile, self.notes = profile, profile.notes
        self.action_space = profile.action_space
        self.lane_count = 1 if profile.shares_state else _LANE_COUNT
        self._set_observation_origin(get_origin(profile.observation_space))
        self._pool = InstancePool(profile)
        self._pin = WrapperPin(profile)
        #: The `options` that `reset` passes to the environment.
        self.reset_options: dict[str, Any] | None = None
        self._restorer: Restorer | None = None
        #: The instance that runs each lane's episode. It belongs to the pool or to the restorer.
        self._instances: dict[int, EnvInstance] = {}

    def _set_observation_origin(self, origin: np.ndarray | None) -> None:
        self.observation_origin = origin
        space = apply_origin(self.profile.observation_space, origin)
        self.native_observation_space = self.profile.observation_space = space
        numeric_space = get_numeric_subspace(space)
        assert numeric_space is not None
        self.observation_space = numeric_space

    def __getstate__(self) -> dict[str, Any]:
        profile = self.profile
        if profile.carries_state and profile.tracking_rules:
            profile.warn(
                f"{profile.name} keeps state between episodes, and that of its copies in workers "
                "is not stored, so resuming and evaluating will not be exact. Use workers=1."
            )
        first_instance = dict(list(self._pool.get_state().items())[:1])
        return {"profile": profile, "instances": first_instance, "pin": self._pin}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._initialize_from(state["profile"])
        self.profile.records_pre_reset_state = self.profile.carries_state
        self._pool.set_state(state["instances"])
        self._pin = state["pin"]

    def clone(self) -> "AdaptedEnv":
        """Return an adapter with new instances, which shares `profile` and so `steps_taken`."""
        clone = object.__new__(type(self))
        clone._initialize_from(self.profile)
        return clone

    def make_instance(self) -> EnvInstance:
        """Create an instance that belongs to no lane. The caller must close it."""
        return EnvInstance(self.profile)

    def make_native_env(self) -> Any:
        """Return the task's own environment with lane 0's state. The caller must close it."""
        instance = self._pool.copy_first_instance(is_temporary=False)
        self._pin.apply_state(instance)
        return instance.release_env()

    def get_wrapper_state(self) -> WrapperState | None:
        """Return what the observation wrappers have learned, or None if none of them learns."""
        return self._pin.get_current_state(self._pool)

    def adopt_wrapper_state(self, state: WrapperState, subject: str) -> AffineMap | None:
        """Prepare for a skill that was trained under `state`. See `WrapperPin.adopt_state`."""
        steps_taken = self.steps_taken
        affine_map = self._pin.adopt_state(state, self._pool, subject)
        self.steps_taken = steps_taken  # A resumed run repeats the probe, and must not differ.
        return affine_map

    @contextlib.contextmanager
    def discard_output(self) -> Iterator[None]:
        """Discard the logs and videos of instances created in this context. Close them on exit."""
        shared_logs, self.profile.shared_logs = self.profile.shared_logs, None
        try:
            yield
        finally:
            self.profile.shared_logs = shared_logs
            self.close()

    @cached_property
    def max_steps(self) -> int | None:  # type: ignore[override]
        """An upper bound on episode length, or None. The environment enforces its own limit."""
        profile = self.profile
        profile.episode_bound = profile.episode_bound or search_for_episode_bound(profile)
        return profile.episode_bound

    @property
    def steps_taken(self) -> int:
        """The total number of primitive steps taken."""
        return self.profile.steps_taken

    @steps_taken.setter
    def steps_taken(self, count: int) -> None:
        self.profile.steps_taken = count

    @property
    def reports_success(self) -> bool:
        """Whether the task defines success."""
        return self.profile.success_evidence.defines_success

    @reports_success.setter
    def reports_success(self, value: bool) -> None:
        self.profile.success_evidence = SuccessEvidence.DECLARED if value else SuccessEvidence.NONE

    @property
    def success_evidence(self) -> SuccessEvidence:
        return self.profile.success_evidence

    def add_success_evidence(self, evidence: SuccessEvidence) -> None:
        self.profile.success_evidence |= evidence

    @property
    def carries_state(self) -> bool:
        """Whether probing found state that persists across episodes, so their order matters."""
        return self.profile.carries_state

    @property
    def restorer(self) -> Restorer:
        """The `Restorer`, created lazily because selecting its strategy costs primitive steps."""
        if self._restorer is None:
            self._restorer = Restorer(self.profile)
        return self._restorer

    def carried_state(self) -> dict[str, Any]:
        return {
            "schema": "adapted_env",
            "instances": self._pool.get_state(),
            "observation_origin": self.observation_origin,
            "reports_success": SuccessEvidence.DECLARED in self.success_evidence,
            "success_evidence": int(self.success_evidence),
            "infers_success": self.profile.infers_success,
            "restorer": None if self._restorer is None else self._restorer.get_state(),
        } | ({} if self._pin.state is None else {"pinned_wrapper_state": self._pin.state})

    def load_carried_state(self, state: dict[str, Any] | None) -> None:
        self.close()
        self._set_observation_origin(None if state is None else state["observation_origin"])
        self._pin.has_trained = True
        if not (state and state.get("infers_success")):
            self.profile.infers_success = False
            self.profile.success_evidence &= SuccessEvidence.DECLARED
        if state is None:
            return
        self._pin.state = state.get("pinned_wrapper_state") or self._pin.state
        steps_taken = self.steps_taken
        self.add_success_evidence(SuccessEvidence(state.get("success_evidence", 0)))
        if state["reports_success"]:
            self.add_success_evidence(SuccessEvidence.DECLARED)
        self._pool.set_state(state["instances"])
        if state["restorer"] is not None:
            self.restorer.set_state(state["restorer"])
        self.steps_taken = steps_taken  # The stored run has already counted the restorer's probes.

    def get_instances(self, lanes: np.ndarray) -> list[EnvInstance]:
        """Return the instance of each running lane. Stepping one directly avoids batching costs."""
        return [self._instances[lane] for lane in lanes.tolist()]

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        profile, lane_indices = self.profile, lanes.tolist()
        layout = profile.pre_reset_layout if profile.records_pre_reset_state else None
        instances = self._pool.acquire_instances(lane_indices)
        for lane, instance, key in zip(lane_indices, instances, keys.tolist(), strict=True):
            self._pin.apply_state(instance)
            pre_reset_state = None
            if layout:
                with contextlib.suppress(Exception):  # A replay that needs it will mismatch.
                    pre_reset_state = instance.get_snapshotter(layout).take_snapshot()
            instance.reset(key, pre_reset_state, self.reset_options)
            self._instances[lane] = instance

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        rewards, status = np.empty(len(lanes)), np.empty(len(lanes), np.int64)
        native_actions = decode_actions(self.action_space, actions)
        for row, instance in enumerate(self.get_instances(lanes)):
            rewards[row], status[row] = instance.step(native_actions[row])
            instance.detach_observation()
        return Step(rewards, status)

    def truncate(self, lanes: np.ndarray) -> np.ndarray:
        status = [instance.end_episode(terminated=False) for instance in self.get_instances(lanes)]
        return np.array(status, np.int64)

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        observations = [instance.observation for instance in self.get_instances(lanes)]
        rows = flatten_and_validate(self.profile.name, self.native_observation_space, observations)
        for path, text in self.profile.constant_texts.items():
            if any(reduce(getitem, path, each) != text for each in observations):
                self.profile.warn(
                    f"{self.profile.name} changed its text {text!r}, which policies do not observe "
                    "because it was constant in probing. Declare it as a gymnasium.spaces.Text."
                )
        return rows

    def observe_native(self, lanes: np.ndarray) -> Sequence[Any]:
        return [copy_observation(instance.observation) for instance in self.get_instances(lanes)]

    def verify_restore(self) -> None:
        self.restorer.require_restorable()

    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        restorer = self.restorer
        return [restorer.save(instance) for instance in self.get_instances(lanes)]

    def save_lazily(self, lanes: np.ndarray) -> Sequence[Any]:
        restorer = self.restorer
        return [restorer.save_lazily(instance) for instance in self.get_instances(lanes)]

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        restorer = self.restorer
        for lane, handle, key in zip(lanes.tolist(), states, keys.tolist(), strict=True):
            self._instances[lane] = restorer.restore(lane, handle, key)

    def render(self, lane: int) -> np.ndarray:
        return self._instances[lane].render()

    def close(self) -> None:
        self._instances.clear()
        self._pool.close()
        if self._restorer:
            self._restorer.close()
