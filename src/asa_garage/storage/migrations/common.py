"""Operations that several migrations use. None of them modifies its argument."""

from collections.abc import Mapping
from typing import Any


def rename_keys(record: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    """Return a shallow copy of `record` with each key of `new_names` renamed to its value."""
    return {new_names.get(key, key): value for key, value in record.items()}


def migrate_normalizer(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `NormalizerState` for a scaling of format 1 or 2."""
    return rename_keys(state, {"codes": "categorical"})
