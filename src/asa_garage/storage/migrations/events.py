"""Upgrade ASA's events from formats 1 and 2."""

import re
from typing import Any

_KINDS = ("found", "trained", "failed", "searched", "added", "kept", "removed")
#: The sentence that ends the text of a probation event if several skills were tested together.
_JOINT_TEST_PATTERN = re.compile(r" Those figures are for (.+) together\.$")


def migrate_event(event: Any) -> Any:
    """Return an event with every key of its kind, and None for a value that was not recorded.

    An event of a user's own method is returned unchanged.
    """
    kind = event.get("kind") if isinstance(event, dict) else None
    if kind not in _KINDS:
        return event
    defaults: dict[str, Any] = {"total_steps": None}
    if kind == "found":
        event = event | {"candidates": [migrate_candidate(each) for each in event["candidates"]]}
    elif kind in ("trained", "failed"):
        defaults |= {"family": [], "comparison": None, "reason": None}
    elif kind == "searched":
        defaults |= dict.fromkeys(("comparison", "source", "solution_count", "prior_agent"))
    elif kind in ("kept", "removed"):
        defaults |= {**_parse_probation_text(event), "usage": None}
    return event | {key: value for key, value in defaults.items() if key not in event}


def migrate_candidate(candidate: dict[str, Any]) -> dict[str, Any]:
    """Return a candidate with `members`, which format 1 lacks."""
    return candidate | {"members": candidate.get("members", [])}


def _parse_probation_text(event: dict[str, Any]) -> dict[str, Any]:
    """Recover the fields that those formats held only in the text "Kept NAME: REASON."."""
    text = event["text"].removeprefix(f"{event['kind'].capitalize()} {event['name']}: ")
    match = _JOINT_TEST_PATTERN.search(text)
    return {
        "reason": (text[: match.start()] if match else text).removesuffix("."),
        "tested_skills": match[1].split(" and ") if match else [event["name"]],
    }
