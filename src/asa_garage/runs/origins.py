"""A run's learned skills, each with the origin that the run's events record."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asa_garage.hierarchy.effect_agent import make_effect_skills
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.runs.agents import load_effect_actor
from asa_garage.runs.snapshots import is_asa_snapshot, wrap_snapshot_errors
from asa_garage.skills.skill import Skill
from asa_garage.tasks.task import Task


def get_learned_skills(snapshot: dict[str, Any], agent: Agent, task: Task) -> list[Skill]:
    """Return the skills that ASA learned in `task`, or HABS's subpolicies, ready to `save`."""
    env = agent.primitive_env
    with wrap_snapshot_errors():
        if not is_asa_snapshot(snapshot):
            return [skill.made_for(env) for skill in agent.greedy_skills]
        state, available = snapshot["method"], [*task.skills, *task.library]
        origins = get_skill_origins(state["acquisition"])
        available += [*agent.skills, *task.spare_skills.values()]
        added = [Skill.from_record(record, available) for record in state["new_skills"]]
        skills = [replace(skill.made_for(env), origin=origins[skill.name]) for skill in added]
        if state["effects"] and state["effects"]["actor"]:
            actor, discount = load_effect_actor(snapshot, env), state["effects"]["discount"]
            skills += make_effect_skills(actor, discount, env, task.skills)
    return skills


def get_skill_origins(history: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the origin of each added skill, by name, as a skill file stores it.

    Skills that come from one search share that search's cost and acceptance test.

    Args:
        history: A run's summary, or any mapping with its `skills_added` and `events`.
    """
    events = history["events"]
    origins = {added["name"]: _make_origin(added, events) for added in history["skills_added"]}
    for event in events:
        if event["kind"] == "kept" and event["name"] in origins:
            origins[event["name"]]["probation"] = _format_probation_result(event)
    return origins


def _make_origin(added: dict[str, Any], events: list[dict[str, Any]]) -> dict[str, Any]:
    origin = {key: added[key] for key in ("sequence", "success_rate", "iteration")}
    source = next((event for event in reversed(events) if _is_source_event(event, added)), None)
    if source is None:  # It was added by `add_skill`.
        return origin | {"primitive_steps": 0}
    origin |= {key: source[key] for key in ("primitive_steps", "comparison")}
    if source["kind"] == "searched":
        return origin | {"searched": True}
    return origin | {"family": source["family"]}


def _is_source_event(event: dict[str, Any], added: dict[str, Any]) -> bool:
    """Return whether `event` is the search or the training that produced the `added` skill."""
    if event["iteration"] != added["iteration"]:
        return False
    if event["kind"] == "searched":
        return bool(event["passed"]) and not added["sequence"]
    return event["kind"] == "trained" and event["name"] == added["name"]


def _format_probation_result(event: dict[str, Any]) -> str:
    text, names = f"kept, as {event['reason']}", event["tested_skills"]
    if len(names) > 1:
        return f"{text}. Those figures are for {' and '.join(names)} together"
    return text
