"""Restore saved states from snapshots where those are correct, and otherwise by replay.

States are restored into dedicated instances, so that a search never rewinds or advances the
carried state, such as a curriculum, of the instances that run complete episodes.
"""

import contextlib
from typing import Any, NoReturn

from gymnasium import spaces

from asa_garage.core.errors import RestoreError
from asa_garage.envs.adapters.instance import ActionHistory, EnvInstance, StateHandle
from asa_garage.envs.adapters.introspection import find_paths
from asa_garage.envs.adapters.observations import get_numeric_subspace
from asa_garage.envs.adapters.probe_episodes import (
    open_instances,
    run_actions,
    run_interleaved,
    run_probe_episode,
    sample_probe_actions,
)
from asa_garage.envs.adapters.profile import EnvProfile
from asa_garage.envs.adapters.snapshot_cache import SnapshotCache
from asa_garage.envs.adapters.snapshots import SnapshotLayout, has_state_methods

#: Fastest first. A strategy that fails falls back to the next. These names are stored.
RESTORE_STRATEGIES = ("state_methods", "copy", "replay", "none")
#: The episode steps at which a strategy's probes save a state, and the steps that they compare.
_PROBE_SAVE_STEPS, _PROBE_STEPS = (0, 6, 24), 12
#: The steps that a periodic check compares with a replay.
_CHECK_STEPS = 20
#: The fraction of all steps spent on checks, and the most steps for which that budget accumulates.
_CHECK_STEP_FRACTION, _MAX_ACCUMULATED_STEPS = 0.03, 20_000
#: `save` always takes a snapshot up to this size. It takes a larger one only after a restore.
_MAX_SAVE_BYTES = 2**14
#: A snapshot up to this size costs about one step, so `save_lazily` takes it too.
_MAX_LAZY_SAVE_BYTES = 2**11
#: The lane of the instance that replays episodes for checks.
_CHECK_LANE = -1


class _MismatchError(Exception):
    def __init__(self, from_reset: bool) -> None:
        #: Whether the replay started at a reset, in which case no snapshot caused the mismatch.
        self.from_reset = from_reset


class Restorer:
    """Saves and restores states with the fastest strategy that has not failed.

    Construction probes the strategies, which adds to `profile.steps_taken`.
    """

    def __init__(self, profile: EnvProfile) -> None:
        self._profile = profile
        numeric_space = get_numeric_subspace(profile.observation_space)
        assert numeric_space is not None
        self.cache = SnapshotCache(4 * spaces.flatdim(numeric_space))
        self._instances: dict[int, EnvInstance] = {}
        self._discarded_instances: list[EnvInstance] = []
        self._mismatch_count = self._next_check_step = 0
        self._select_strategy("none" if profile.is_exclusive else RESTORE_STRATEGIES[0])
        profile.records_pre_reset_state = True

    @property
    def takes_snapshots(self) -> bool:
        """Whether the current strategy uses snapshots, rather than only replay."""
        return self._layout is not None

    @property
    def strategy_description(self) -> str:
        """The current strategy, as a phrase for messages."""
        return self._layout.description if self._layout else "replaying the seed and the actions"

    def get_state(self) -> dict[str, Any]:
        """Return the strategy and the check schedule, as JSON values."""
        return {"strategy": self._strategy, "next_check_step": self._next_check_step}

    def set_state(self, state: dict[str, Any]) -> None:
        """Load a result of `get_state`. This never switches to a faster strategy."""
        if RESTORE_STRATEGIES.index(state["strategy"]) > RESTORE_STRATEGIES.index(self._strategy):
            self._select_strategy(state["strategy"])
        self._next_check_step = int(state["next_check_step"])

    def require_restorable(self) -> None:
        """Raise `RestoreError` if every strategy has failed."""
        if self._profile.is_exclusive:
            raise RestoreError(
                f"{self._profile.name} cannot be restored, because only one instance can be open "
                "at a time. Give each instance its own device, port or lock file."
            )
        if self._strategy == "none":
            raise RestoreError(
                f"{self._profile.name} cannot be restored: the same state and actions gave "
                "different steps. Draw all its random numbers from `self.np_random`, or give it "
                "`get_state()` and `set_state(state)` that cover all its mutable state."
            )

    def is_check_due(self, steps_taken: int) -> bool:
        """Return whether a restore at step count `steps_taken` is checked against a replay."""
        is_checkable = self.takes_snapshots and self._profile.is_replayable
        return is_checkable and self._next_check_step <= steps_taken

    def save(self, instance: EnvInstance) -> StateHandle:
        """Return a handle to the state of `instance`. Raises `RestoreError` if unrestorable."""
        is_restored = instance.history.parent is not None
        return self._make_handle(instance, self._snapshot_bytes <= _MAX_SAVE_BYTES or is_restored)

    def save_lazily(self, instance: EnvInstance) -> StateHandle:
        """Like `save`, but take a snapshot only if it is very small or replay is impossible."""
        return self._make_handle(instance, self._snapshot_bytes <= _MAX_LAZY_SAVE_BYTES)

    def restore(self, lane: int, handle: StateHandle, key: int) -> EnvInstance:
        """Return the instance for `lane`, set to the state `handle` and reseeded with `key`.

        Raises:
            RestoreError: If a check or a replay mismatches, or `handle` cannot be restored.
        """
        self.require_restorable()
        history = handle.history
        if history.parent is not None and history.mismatch_count < self._mismatch_count:
            raise RestoreError(
                "The saved state derives from a state that was restored incorrectly."
            )
        try:
            if self.is_check_due(self._profile.steps_taken):
                self._check_against_replay(lane, handle)
            instance = self._load_state(lane, handle)
        except _MismatchError as mismatch:
            self._handle_mismatch(mismatch.from_reset)
        instance.start_branch(handle, key)
        instance.history.mismatch_count = self._mismatch_count
        return instance

    def close(self) -> None:
        """Close all instances. Later restores create new ones."""
        self._discard_instances()
        while self._discarded_instances:
            self._discarded_instances.pop().close()

    def _make_handle(self, instance: EnvInstance, with_snapshot: bool) -> StateHandle:
        self.require_restorable()
        handle = instance.make_handle()
        if (with_snapshot and not instance.has_rendered) or not self._profile.is_replayable:
            self._cache_snapshot(instance, handle)
        return handle

    def _acquire_instance(self, lane: int) -> EnvInstance:
        if lane in self._instances and self._instances[lane].has_rendered:
            self._instances.pop(lane).close()  # Its window and surfaces cannot be copied.
        if lane not in self._instances:
            instance = self._instances[lane] = EnvInstance(self._profile)
            instance.reset(0)  # The environment's `set_state` may require a previous reset.
            instance.history = ActionHistory(0)
        return self._instances[lane]

    def _load_state(self, lane: int, handle: StateHandle) -> EnvInstance:
        """Start from the nearest available ancestor of `handle`, and replay the remaining steps."""
        instance, handles_to_replay = self._acquire_instance(lane), []
        ancestor: StateHandle | None = handle
        while ancestor is not None and not self._is_in_state(instance, ancestor):
            if self._layout and (entry := self.cache.get(ancestor)):
                try:
                    instance.get_snapshotter(self._layout).load_snapshot(entry.snapshot)
                except Exception as error:
                    self._fall_back(f"raised {type(error).__name__}: {error}")
                    return self._load_state(lane, handle)
                instance.observation = entry.observation
                break
            handles_to_replay.append(ancestor)
            ancestor = ancestor.history.parent
        if ancestor is None and not self._profile.is_replayable:
            raise RestoreError(
                f"{self._profile.name} is not replayable, and the saved state's snapshot has been "
                "evicted from the cache."
            )
        if handles_to_replay:
            instance = self._replay_handles(lane, handles_to_replay[::-1])
            self._cache_snapshot(instance, handle)
        return instance

    def _is_in_state(self, instance: EnvInstance, handle: StateHandle) -> bool:
        history, action_count = instance.history, len(instance.history.actions)
        is_just_saved = history is handle.history and action_count == handle.action_count
        is_just_restored = history.parent is handle and not action_count
        return (is_just_saved or is_just_restored) and not self._profile.shares_state

    def _replay_handles(self, lane: int, handles: list[StateHandle]) -> EnvInstance:
        """Replay a parent-first chain, starting in the state of the first handle's parent."""
        profile, instance = self._profile, self._acquire_instance(lane)
        for handle in handles:
            if _try_replay(instance, handle):
                continue
            from_reset = handle.history.parent is None
            if from_reset and profile.pre_reset_layout and not profile.carries_state:
                # Loading the pre-reset state may have caused the mismatch, so retry without it.
                profile.pre_reset_layout = None
                self._discarded_instances.append(self._instances.pop(lane))
                return self._replay_handles(lane, handles)
            raise _MismatchError(from_reset)
        return instance

    def _check_against_replay(self, lane: int, handle: StateHandle) -> None:
        """Compare a restored state with a replay from the reset, over `_CHECK_STEPS` more steps."""
        profile, steps_before, lineage = self._profile, self._profile.steps_taken, [handle]
        while (parent := lineage[-1].history.parent) is not None:
            lineage.append(parent)
        actions = handle.history.actions[handle.action_count : handle.action_count + _CHECK_STEPS]
        actions += sample_probe_actions(profile, handle.episode_steps, _CHECK_STEPS - len(actions))
        expected = _run_branch(self._replay_handles(_CHECK_LANE, lineage[::-1]), handle, actions)
        # Move the instance away from `handle`, so that the second load must use a snapshot.
        _run_branch(self._load_state(lane, handle), handle, actions[::-1])
        if _run_branch(self._load_state(lane, handle), handle, actions) != expected:
            raise _MismatchError(from_reset=False)
        due_step = max(self._next_check_step, profile.steps_taken - _MAX_ACCUMULATED_STEPS)
        check_steps = profile.steps_taken - steps_before
        self._next_check_step = due_step + round(check_steps / _CHECK_STEP_FRACTION)

    def _cache_snapshot(self, instance: EnvInstance, handle: StateHandle) -> None:
        if self._layout is None:
            return
        try:
            snapshot = instance.get_snapshotter(self._layout).take_snapshot()
            self.cache.add(handle, snapshot, instance.observation)
        except Exception as error:  # Copying a user's object may raise any exception.
            self._fall_back(f"raised {type(error).__name__}: {error}")

    def _handle_mismatch(self, from_reset: bool) -> NoReturn:
        self._mismatch_count += 1
        if from_reset or self._layout is None:
            self._select_strategy("none")
            self._profile.warn(
                f"{self._profile.name} is not replayable, so state restore is disabled."
            )
            self.require_restorable()
        raise RestoreError(self._fall_back("gave an incorrect state"))

    def _fall_back(self, failure: str) -> str:
        """Switch to the next strategy that works, emit a warning, and return its message."""
        failed_strategy = self.strategy_description
        self._select_strategy(RESTORE_STRATEGIES[RESTORE_STRATEGIES.index(self._strategy) + 1])
        self.require_restorable()
        message = (
            f"{self._profile.name}: restoring by {failed_strategy} {failure}. From now on it is "
            f"restored by {self.strategy_description}."
        )
        self._profile.warn(message)
        return message

    def _select_strategy(self, fastest: str) -> None:
        """Select the first strategy, from `fastest` on, that passes its probe."""
        self.cache.clear()
        self._discard_instances()
        self._layout: SnapshotLayout | None = None
        self._snapshot_bytes = 0
        for strategy in RESTORE_STRATEGIES[RESTORE_STRATEGIES.index(fastest) :]:
            self._strategy = strategy
            if strategy == "none" or (strategy == "replay" and self._profile.is_replayable):
                return
            if strategy != "replay" and self._try_snapshot_strategy(strategy == "state_methods"):
                return

    def _discard_instances(self) -> None:
        """Stop using instances that may be corrupt. They close later, as callers may hold them."""
        self._discarded_instances += self._instances.values()
        self._instances = {}

    def _try_snapshot_strategy(self, use_state_methods: bool) -> bool:
        """Probe a snapshot strategy, adopt its layout if it passes, and return whether it did."""
        # Copying a user's object may raise any exception.
        with contextlib.suppress(Exception), open_instances(self._profile, 2) as (source, target):
            if use_state_methods and not find_paths(source.env, has_state_methods):
                return False
            run_probe_episode(source, 1, _PROBE_STEPS)
            layout = SnapshotLayout(source.env, use_state_methods)
            if all(_probe_layout(layout, source, target, step) for step in _PROBE_SAVE_STEPS):
                snapshot = source.get_snapshotter(layout).take_snapshot()
                shared_bytes = sum(map(len, snapshot.shared_buffers))
                self._snapshot_bytes = snapshot.unshared_byte_count + shared_bytes
                self._layout = layout
        return self._layout is not None


def _try_replay(instance: EnvInstance, handle: StateHandle) -> bool:
    """Replay the history of `handle`, and return whether that reproduces its checksum."""
    history, layout = handle.history, instance.profile.pre_reset_layout
    try:
        if history.parent is not None:
            instance.start_branch(history.parent, history.key)
        else:
            if layout and history.pre_reset_state:
                instance.get_snapshotter(layout).load_snapshot(history.pre_reset_state)
            instance.reset(history.key)
        for action in history.actions[: handle.action_count]:
            instance.step(action)
        instance.detach_observation()
        if history.parent is not None and not handle.action_count:
            return True
        return instance.compute_checksum() == handle.checksum
    except Exception:  # The original episode did not raise, so this is a mismatch.
        return False


def _run_branch(instance: EnvInstance, handle: StateHandle, actions: list[Any]) -> Any:
    """Take `actions` from the state `handle`. Return the step records, or the exception type."""
    instance.start_branch(handle, 0)
    try:
        return run_actions(instance, actions)
    except Exception as error:  # Both a correct and an incorrect state may raise.
        return type(error)


def _probe_layout(
    layout: SnapshotLayout, source: EnvInstance, target: EnvInstance, save_step: int
) -> bool:
    """Return whether a snapshot of `source` at `save_step` restores exactly into both instances."""
    profile, key = source.profile, 10 + save_step
    run_probe_episode(target, key + 200, _PROBE_STEPS // 2)
    while run_probe_episode(source, key, save_step)[-1].status:  # It ended before `save_step`.
        save_step //= 2
    handle, snapshot = source.make_handle(), source.get_snapshotter(layout).take_snapshot()
    actions = sample_probe_actions(profile, key + 100, _PROBE_STEPS)
    source.start_branch(handle, key)
    expected = run_actions(source, actions)
    for instance in (target, source):
        instance.get_snapshotter(layout).load_snapshot(snapshot)
        instance.start_branch(handle, key)
        if profile.shares_state and run_actions(instance, actions) != expected:
            return False
    return profile.shares_state or run_interleaved(target, source, actions) == expected
