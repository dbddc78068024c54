"""Detect changes to large nested containers that rarely change, such as Taxi's transition table.

Checking that a table is unchanged takes a tenth of the time of copying it.
"""

import pickle
import sys
from typing import Any

import numpy as np

_MIN_TABLE_BYTES = 2**12
_CONTAINER_TYPES = (list, dict, set)
_SCALAR_TYPES = (type(None), int, float, str, np.generic)


def try_pickle_table(value: Any) -> bytes | None:
    """Pickle `value` if it is large nested lists, dicts and sets of immutables; else None."""
    if _list_containers(value) is None:
        return None
    pickled = pickle.dumps(value)
    return pickled if len(pickled) > _MIN_TABLE_BYTES else None


class TableMonitor:
    """Detects whether one instance's table still has its initial value.

    Args:
        attributes: The `__dict__` of the layer that holds the table.
        name: The table's attribute name.
        pickled: The initial value, from `try_pickle_table`.
    """

    def __init__(self, attributes: dict[str, Any], name: str, pickled: bytes) -> None:
        self._name, self._pickled = name, pickled
        containers, initial = _list_containers(attributes.get(name)), pickle.loads(pickled)
        self._set_table(attributes[name] if containers and containers[0] == initial else initial)

    def is_unchanged(self, attributes: dict[str, Any]) -> bool:
        """Return whether the table has its initial value and no outside references into it.

        A snapshot would copy such a reference separately, and so break the aliasing.
        """
        containers = self._containers
        # Four references each: its parent, the parent's copy, this list and the call's argument.
        # The root's parent has no copy.
        return (
            attributes.get(self._name) is containers[0]
            and sum(map(sys.getrefcount, containers)) == 4 * len(containers) - 1
            and _are_equal(containers, self._shallow_copies)
        )

    def restore_initial_value(self, attributes: dict[str, Any]) -> None:
        """Set the table in `attributes` to its initial value, unpickling it only if necessary."""
        attributes[self._name] = self._containers[0]
        if not self.is_unchanged(attributes):
            self._set_table(pickle.loads(self._pickled))
            attributes[self._name] = self._containers[0]

    def _set_table(self, table: Any) -> None:
        self._containers = _list_containers(table) or []
        self._shallow_copies = [container.copy() for container in self._containers]


def _are_equal(containers: list[Any], copies: list[Any]) -> bool:
    try:
        return containers == copies
    except ValueError:  # An array has been inserted.
        return False


def _list_containers(table: Any) -> list[Any] | None:
    """Return all containers, root first, or None if one is aliased or holds another mutable."""
    if type(table) not in _CONTAINER_TYPES:
        return None
    containers, visited_ids = [table], {id(table)}
    for container in containers:
        for member in container.values() if type(container) is dict else container:
            if type(member) in _CONTAINER_TYPES and id(member) not in visited_ids:
                visited_ids.add(id(member))
                containers.append(member)
            elif not _is_immutable(member):
                return None
    return containers


def _is_immutable(value: Any) -> bool:
    if isinstance(value, _SCALAR_TYPES):
        return True
    return type(value) is tuple and all(map(_is_immutable, value))
