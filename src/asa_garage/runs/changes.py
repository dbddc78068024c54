"""Validate and record changes to the settings of a stored run."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.runs.config import Config, merge_settings, validate_config

#: Every other top-level setting identifies the run.
_MUTABLE_TOP_LEVEL_SETTINGS = {"iterations", "steps", "batch_size", "batch_episodes", "workers"}
#: These determine the shapes or the meaning of a snapshot's arrays.
_IMMUTABLE_SETTING_PATTERNS = (
    "objective.*",
    "top.learner",
    "top.encoder",
    "top.memory",
    "top.*_sizes",
    "effects.enabled",
    "effects.max_effects",
    "effects.hidden_size",
    "hippo.latents",
    "hippo.*_sizes",
    "hippo.spread",
    *(
        f"{group}.{name}"
        for group in ("value", "habs.top", "habs.sub")
        for name in ("hidden_sizes", "capacity", "centres", "width")
    ),
    "habs.learner",
    "habs.subpolicies",
    "habs.position",
    "habs.boxes",
    "habs.construct*",
)


def diff_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return `{dotted_name: {"old": value, "new": value}}` for each setting that differs."""
    differences: dict[str, dict[str, Any]] = {}
    for name in {**old, **new}:
        old_value, new_value = old.get(name), new.get(name)
        if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
            nested = diff_settings(old_value, new_value)
            differences |= {f"{name}.{key}": values for key, values in nested.items()}
        elif old_value != new_value:
            differences[name] = {"old": old_value, "new": new_value}
    return differences


def diff_configs(old: Config, new: Config) -> dict[str, dict[str, Any]]:
    """Return `diff_settings` of two configs, with JSON values."""
    return diff_settings(old.model_dump(mode="json"), new.model_dump(mode="json"))


def apply_overrides(config: Config, *layers: Mapping[str, Any] | None) -> Config:
    """Return a stored run's `config` with `layers` of settings applied. Later layers win.

    Raises:
        AsaError: If a setting is invalid, or cannot change once a run has begun.
    """
    overrides = merge_settings(filter(None, layers))
    # Setting `iterations` removes the step budget, unless `steps` is set too.
    implied = {"steps": 0} if "iterations" in overrides else {}
    new_config = validate_config(merge_settings([config.model_dump(), implied, overrides]))
    for name in diff_configs(config, new_config):
        if not _is_mutable(name):
            raise AsaError(
                f"{name} cannot change once a run has begun, because the stored state depends on "
                "it. Start a new run with `asa train`."
            )
    return new_config


def make_change_record(old: Config, new: Config, accept_changed_task: bool) -> dict[str, Any]:
    """Return an entry for a run's `changes`. It is empty if only the run's length changed."""
    settings = {
        name: values
        for name, values in diff_configs(old, new).items()
        if name not in ("iterations", "steps")
    }
    record = {"settings": settings, "accepted_changed_task": accept_changed_task}
    return {key: value for key, value in record.items() if value}


def _is_mutable(name: str) -> bool:
    if "." not in name:
        return name in _MUTABLE_TOP_LEVEL_SETTINGS
    return not any(fnmatchcase(name, pattern) for pattern in _IMMUTABLE_SETTING_PATTERNS)
