"""Upgrade the whole content of a file to the current format.

Format 2 only added keys to format 1, and a run resumed in format 2 may still hold records that
lack them. So one step upgrades both formats. The next format adds its step after that one.
"""

from typing import Any

from asa_garage.storage.migrations.common import rename_keys
from asa_garage.storage.migrations.events import migrate_event
from asa_garage.storage.migrations.methods import migrate_method
from asa_garage.storage.migrations.settings import find_implied_settings
from asa_garage.storage.migrations.skill_records import migrate_skill_record
from asa_garage.storage.migrations.task import migrate_task


def migrate_snapshot(content: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the content of a snapshot of format `version` in the current format."""
    if version < 3:
        method = migrate_method(content["method"])
        defaults: dict[str, Any] = {
            "step_budget": 0,
            "truncated_iteration": None,
            "changes": [],
            "objective": None,
            # Format 1 does not say. If the policy is of another kind, its shapes are rejected.
            "has_mlp_top_policy": isinstance(method, dict) and method.get("schema") == "asa",
        }
        renames = {"cut_at": "truncated_iteration", "plain_top": "has_mlp_top_policy"}
        task = content["task"] and migrate_task(content["task"])
        content = defaults | rename_keys(content, renames) | {"task": task, "method": method}
        if content["objective"]:
            content["objective"] = (
                content["objective"] | find_implied_settings(content)["objective"]
            )
    return content


def migrate_skill_file(content: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the content of a skill file of format `version` in the current format."""
    if version < 3:
        content = content | {"skill": migrate_skill_record(content["skill"])}
    return content


def migrate_summary(content: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the content of a `summary.json` of format `version` in the current format."""
    if version < 3 and "events" in content:
        content = content | {"events": [migrate_event(event) for event in content["events"]]}
    return content
