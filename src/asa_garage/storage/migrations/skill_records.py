"""Upgrade skill records, and the digests of a task's skills, from formats 1 and 2.

Format 3 separates a skill's termination from its policy, and merges the kinds `network`, `option`
and `subpolicy` into `neural`.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from asa_garage.storage.migrations.common import migrate_normalizer, rename_keys

_Record = dict[str, Any]

#: The new attribute path for each old one below `behaviour`. The digests at other paths are of
#: this package's classes or of data whose representation changed, and are dropped.
_ATTRIBUTE_PATHS = {
    "act": "policy.act",
    "actions": "policy.actions",
    "actor": "policy.policy.actor",
    "familiar": "termination.max_abs_input",
    "greedy": "policy.greedy",
    "hold": "policy.action_repeat",
    "kernel": "policy.kernel",
    "max_decisions": "policy.max_decisions",
    "max_steps": "termination.max_steps",
    "memory_size": "policy.memory_size",
    "network": "policy.network",
    "parameters": "policy.parameters",
    "policy": "policy.query",
    "skills": "policy.skills",
    "stop": "termination.stop",
}
_OLD_PATH = re.compile(r"behaviour\.(\w+)(.*)", re.DOTALL)
_CHILD_PATH = re.compile(r"(\[\d+\]\.)(.*)", re.DOTALL)


def migrate_skill_record(record: _Record) -> _Record:
    """Return a skill record of format 1 or 2, with any records within it, in format 3."""
    if record["kind"] == "code":
        return record
    migrate = _MIGRATIONS.get(record["kind"], _migrate_user_kind)
    return {"name": record["name"], "kind": record["kind"], **migrate(record), "initiation": None}


def migrate_skill_traits(traits: dict[str, Any]) -> dict[str, Any]:
    """Return one skill's digests under the attribute paths of format 3, and any `episodes`."""
    paths = {path: path if path == "episodes" else _migrate_path(path) for path in traits}
    return {new_path: traits[path] for path, new_path in paths.items() if new_path}


def _migrate_path(path: str) -> str | None:
    match = _OLD_PATH.fullmatch(path)
    if not match or match[1] not in _ATTRIBUTE_PATHS:
        return None
    attribute, suffix = match.groups()
    if attribute == "skills" and (child := _CHILD_PATH.fullmatch(suffix)):
        child_path = child[2] if child[2] == "name" else _migrate_path(child[2])
        return child_path and f"policy.skills{child[1]}{child_path}"
    return _ATTRIBUTE_PATHS[attribute] + suffix


def _make_termination(max_steps: int | None, **criteria: Any) -> _Record:
    defaults = {"condition": None, "last_action": None, "max_abs_input": None, "stall_timeout": 0}
    return {"max_steps": max_steps, **defaults, **criteria}


def _make_neural_record(
    network: np.ndarray, head: _Record, termination: _Record, **fields: Any
) -> _Record:
    return {
        "kind": "neural",
        "network": network,
        "normalizer": None,
        "frames": None,
        "head": head,
        "greedy": False,
        "action_repeat": 1,
        "self_stopping": False,
        "termination": termination,
    } | fields


def _migrate_network(record: _Record) -> _Record:
    head: _Record = {"kind": "gaussian", "rescale": False}
    if record["menu"] is not None:
        head = {"kind": "categorical", "action_set": record["menu"]}
    condition = None
    if regions := record["regions"]:
        condition = {"kind": "end_regions", **rename_keys(regions, {"centres": "centers"})}
    return _make_neural_record(
        record["network"],
        head,
        _make_termination(record["max_steps"], condition=condition),
        normalizer={"shift": record["shift"], "scale": record["scale"], "categorical": None},
        greedy=bool(record["greedy"]),
        self_stopping=bool(record["self_stopping"]),
    )


def _migrate_option(record: _Record) -> _Record:
    head: _Record = {"kind": "categorical", "action_set": None}
    if _has_log_stds(record["network"]):
        head = {"kind": "gaussian", "rescale": True}
    last_action = int(record["last_action"])
    termination = _make_termination(
        record["max_steps"],
        last_action=last_action if last_action >= 0 else None,
        max_abs_input=float(record["familiar"]),
        stall_timeout=1,
    )
    return _make_neural_record(
        record["network"],
        head,
        termination,
        normalizer={"categorical": None} | migrate_normalizer(record["scaler"]),
        greedy=bool(record["greedy"]),
        action_repeat=max(1, int(record["hold"])),
    )


def _has_log_stds(network: np.ndarray) -> bool:
    """Return True if values follow the last bias. An `option` record did not state its head."""
    sizes = [int(size) for size in network[1 : int(network[0]) + 2]]
    weight_count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    return len(network) > 1 + len(sizes) + weight_count


def _migrate_subpolicy(record: _Record) -> _Record:
    fields = record["subpolicy"]
    head = {
        "kind": "action_values",
        "radial": bool(fields["radial"]),
        "exploration": float(fields["exploration"]),
    }
    termination = _make_termination(fields["max_steps"], stall_timeout=fields["patience"])
    return _make_neural_record(fields["network"], head, termination, frames=fields["frames"])


def _migrate_agent(record: _Record) -> _Record:
    actor = record["actor"]
    if view := actor.get("view"):
        actor = actor | {"view": rename_keys(view, {"centres": "centers"})}
    normalizer = {"categorical": None} | migrate_normalizer(record["scaling"])
    return {
        "policy": {"actor": actor, "normalizer": normalizer},
        "skills": list(map(migrate_skill_record, record["skills"])),
        "observation_size": record["observation_size"],
        "max_decisions": record["max_decisions"],
        "termination": _make_termination(record["max_steps"]),
    }


def _migrate_actions(record: _Record) -> _Record:
    actions = np.array(list(record["actions"]))
    return {"actions": actions, "termination": _make_termination(len(actions))}


def _migrate_random(record: _Record) -> _Record:
    return {"termination": _make_termination(record["max_steps"])}


def _migrate_sequence(record: _Record) -> _Record:
    skills = list(map(migrate_skill_record, record["skills"]))
    return {"skills": skills, "termination": _make_termination(None)}


def _migrate_user_kind(record: _Record) -> _Record:
    return record | {"termination": _make_termination(record.get("max_steps"))}


_MIGRATIONS: dict[str, Callable[[_Record], _Record]] = {
    "actions": _migrate_actions,
    "agent": _migrate_agent,
    "network": _migrate_network,
    "option": _migrate_option,
    "random": _migrate_random,
    "sequence": _migrate_sequence,
    "subpolicy": _migrate_subpolicy,
}
