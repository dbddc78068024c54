"""Upgrade what a snapshot records of its task from formats 1 and 2."""

from typing import Any

from asa_garage.storage.migrations.common import rename_keys
from asa_garage.storage.migrations.skill_records import migrate_skill_traits

#: The keys that identify an adapted environment's carried state. Any other is a user's own.
_ADAPTED_ENV_KEYS = {"instances", "origin", "reports_success", "restore", "format_1"}
_RESTORE_STRATEGY_RENAMES = {"own methods": "state_methods", "copying": "copy"}


def migrate_task(task: dict[str, Any]) -> dict[str, Any]:
    """Return the `TaskRecord` for a snapshot's `task`."""
    record = {"spaces": task["spaces"], "skills": task["skills"]}
    if "traits" not in task:
        # Format 1 holds episode statistics instead, which only that release's seeding reproduces.
        return record | {"traits": None, "carried": None}
    traits = {
        subject: migrate_skill_traits(digests) if subject.startswith("skill ") else digests
        for subject, digests in task["traits"].items()
    }
    carried = _migrate_carried_state(task["carried"])
    # Only a task that was loaded by its Gymnasium id had this wrapper, and an inferred success.
    if any("SuccessFromReward" in digests for digests in traits.values()):
        carried = carried and carried | {"infers_success": True}
    return record | {"traits": traits, "carried": carried}


def _migrate_carried_state(state: Any) -> Any:
    if not isinstance(state, dict) or set(state) != _ADAPTED_ENV_KEYS:
        return state
    return {
        "schema": "adapted_env",
        "instances": _migrate_encoded_values(state["instances"]),
        "observation_origin": state["origin"],
        "reports_success": bool(state["reports_success"]),
        "restorer": state["restore"] and _migrate_restorer(state["restore"]),
    }


def _migrate_restorer(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "strategy": _RESTORE_STRATEGY_RENAMES.get(state["way"], state["way"]),
        "next_check_step": int(state["next_check"]),
    }


def _migrate_encoded_values(value: Any) -> Any:
    """Rename the maximum length of each encoded deque, at any depth."""
    if isinstance(value, list):
        return [_migrate_encoded_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    migrated = {key: _migrate_encoded_values(item) for key, item in value.items()}
    is_deque = isinstance(value.get("kind"), str) and value["kind"] == "deque"
    return rename_keys(migrated, {"most": "maxlen"}) if is_deque else migrated
