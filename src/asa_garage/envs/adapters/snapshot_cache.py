"""A memory-bounded LRU cache of the snapshots of saved states."""

import weakref
from collections import Counter, OrderedDict
from typing import Any, NamedTuple

from asa_garage.envs.adapters.instance import StateHandle
from asa_garage.envs.adapters.snapshots import Snapshot

MAX_CACHE_BYTES = 2**28
#: The estimated size of the Python objects in one entry, besides its data.
_ENTRY_OVERHEAD_BYTES = 1000


class CacheEntry(NamedTuple):
    """A snapshot, its native observation, and their size without shared buffers."""

    snapshot: Snapshot
    observation: Any
    byte_count: int


class SnapshotCache:
    """Maps state handles to snapshots, within `MAX_CACHE_BYTES`.

    An entry is evicted when its handle is garbage-collected, or when it is the least recently used.

    Args:
        observation_bytes: The size of one observation.
    """

    def __init__(self, observation_bytes: int) -> None:
        self._overhead_bytes = _ENTRY_OVERHEAD_BYTES + observation_bytes
        self._entries: OrderedDict[weakref.ref[StateHandle], CacheEntry] = OrderedDict()
        self._buffer_reference_counts: Counter[int] = Counter()
        self.byte_count = 0

    def get(self, handle: StateHandle) -> CacheEntry | None:
        """Return the entry of `handle` and mark it as recently used, or return None."""
        entry = self._entries.get(key := weakref.ref(handle))
        if entry is not None:
            self._entries.move_to_end(key)
        return entry

    def add(self, handle: StateHandle, snapshot: Snapshot, observation: Any) -> None:
        """Add an entry, and evict older ones until the cache is within its limit."""
        entry = CacheEntry(
            snapshot, observation, snapshot.unshared_byte_count + self._overhead_bytes
        )
        self._entries[weakref.ref(handle, self._evict_entry)] = entry
        self.byte_count += entry.byte_count
        for buffer in snapshot.shared_buffers:
            self._buffer_reference_counts[id(buffer)] += 1
            self.byte_count += len(buffer) * (self._buffer_reference_counts[id(buffer)] == 1)
        while self.byte_count > MAX_CACHE_BYTES and len(self._entries) > 1:
            self._evict_entry(next(iter(self._entries)))

    def clear(self) -> None:
        """Remove all entries."""
        self._entries.clear()
        self._buffer_reference_counts.clear()
        self.byte_count = 0

    def _evict_entry(self, key: "weakref.ref[StateHandle]") -> None:
        if (entry := self._entries.pop(key, None)) is None:
            return
        self.byte_count -= entry.byte_count
        for buffer in entry.snapshot.shared_buffers:
            self._buffer_reference_counts[id(buffer)] -= 1
            if not self._buffer_reference_counts[id(buffer)]:
                del self._buffer_reference_counts[id(buffer)]
                self.byte_count -= len(buffer)
