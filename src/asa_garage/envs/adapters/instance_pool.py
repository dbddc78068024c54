"""The instances that run complete episodes, and the state that they carry between episodes."""

from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.change_tracking import ChangeTracker
from asa_garage.envs.adapters.exclusive import register_exclusive_pool
from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.probing import WARM_UP_KEY, warn_about_unstored_state
from asa_garage.envs.adapters.profile import EnvProfile
from asa_garage.storage.archive import MALFORMED_DATA_ERRORS


class InstancePool:
    """One lazily created instance per lane, each with its own state, as in a vector environment.

    A lane's first instance starts with the carried state of the lowest lane in use. One that is
    recreated after `close` starts with its lane's previous state.
    """

    def __init__(self, profile: EnvProfile) -> None:
        self._profile = profile
        self._instances: dict[int, EnvInstance] = {}
        self._trackers: dict[int, ChangeTracker] = {}
        #: The carried state of each lane whose instance is closed.
        self._closed_states: dict[int, Any] = {}
        #: The lanes from `set_state` that have had no instance since.
        self._pending_lanes: list[int] = []
        if profile.is_exclusive:
            register_exclusive_pool(self, profile.name)

    @property
    def is_open(self) -> bool:
        """Whether any lane has an open instance."""
        return bool(self._instances)

    def copy_first_instance(self, is_temporary: bool) -> EnvInstance:
        """Return a new instance with the lowest lane's carried state. The caller must close it."""
        rules, state = self._profile.tracking_rules, self._get_first_state()
        instance = EnvInstance(self._profile, is_temporary=is_temporary)
        if rules is not None and state is not None:
            tracker = ChangeTracker(instance.env, rules)
            instance.reset(WARM_UP_KEY)
            self._apply_state(tracker, state)
        return instance

    def acquire_instances(self, lanes: list[int]) -> list[EnvInstance]:
        """Return the instance of each lane, creating any that are missing."""
        if self._pending_lanes:
            pending_lanes, self._pending_lanes = self._pending_lanes, []
            self._create_instances(pending_lanes)  # Together: they may share a curriculum.
        if missing_lanes := [lane for lane in lanes if lane not in self._instances]:
            self._create_instances(missing_lanes)
        return [self._instances[lane] for lane in lanes]

    def get_state(self) -> dict[str, Any]:
        """Return each lane's serialized changes, keyed by its index as a string."""
        states = self._closed_states | {lane: self._serialize_lane(lane) for lane in self._trackers}
        return {str(lane): states[lane] for lane in sorted(states)}

    def set_state(self, state: dict[str, Any]) -> None:
        """Close all instances. The next ones, created lazily, hold a result of `get_state`."""
        self._trackers.clear()
        self.close()
        self._closed_states = {int(lane): changes for lane, changes in state.items()}
        self._pending_lanes = list(self._closed_states)

    def close(self) -> None:
        """Close all instances, and keep their carried state."""
        for lane, tracker in self._trackers.items():
            self._closed_states[lane], _ = tracker.serialize_changes()
        self._trackers.clear()
        while self._instances:
            self._instances.popitem()[1].close()

    def _get_first_state(self) -> Any:
        first_lane = min([*self._trackers, *self._closed_states], default=None)
        if first_lane is None:
            return None
        return self._closed_states.get(first_lane) or self._serialize_lane(first_lane)

    def _apply_state(self, tracker: ChangeTracker, state: dict[str, Any]) -> None:
        try:
            tracker.apply_changes(state)
        except MALFORMED_DATA_ERRORS as error:
            raise AsaError(
                f"The stored state of {self._profile.name} is corrupt, or is for another task."
            ) from error

    def _create_instances(self, lanes: list[int]) -> None:
        rules, default_state = self._profile.tracking_rules, self._get_first_state()
        states = {lane: self._closed_states.pop(lane, default_state) for lane in lanes}
        for lane in lanes:
            instance = self._instances[lane] = EnvInstance(self._profile, is_temporary=False)
            if rules is not None:
                self._trackers[lane] = ChangeTracker(instance.env, rules)
                if states[lane] is not None:
                    instance.reset(WARM_UP_KEY)
        for lane, state in states.items():
            if rules is not None and state is not None:
                self._apply_state(self._trackers[lane], state)

    def _serialize_lane(self, lane: int) -> dict[str, Any]:
        changes, unserializable_paths = self._trackers[lane].serialize_changes()
        if not self._instances[lane].has_rendered:
            warn_about_unstored_state(self._profile, unserializable_paths)
        return changes
