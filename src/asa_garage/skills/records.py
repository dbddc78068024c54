"""Convert a skill's policy, termination and initiation set to and from its stored record."""

from typing import Any

from asa_garage.skills.initiation import EVERYWHERE, Everywhere, InitiationSet
from asa_garage.skills.kinds import CONDITION_KINDS, INITIATION_KINDS, POLICY_KINDS
from asa_garage.skills.policy import SkillLoader, SkillPolicy
from asa_garage.skills.termination import Termination, TerminationCondition


def encode_components(
    policy: SkillPolicy, termination: Termination, initiation: InitiationSet
) -> dict[str, Any] | None:
    """Return every key of a skill's record but `name`, or None if a component is Python code."""
    condition, is_everywhere = termination.condition, isinstance(initiation, Everywhere)
    policy_record = _encode_component(policy)
    condition_record = None if condition is None else _encode_component(condition)
    initiation_record = None if is_everywhere else _encode_component(initiation)
    if (
        policy_record is None
        or termination.stop is not None
        or (condition is not None and condition_record is None)
        or (not is_everywhere and initiation_record is None)
    ):
        return None
    termination_record = {
        "max_steps": termination.max_steps,
        "condition": condition_record,
        "last_action": termination.last_action,
        "max_abs_input": termination.max_abs_input,
        "stall_timeout": termination.stall_timeout,
    }
    return policy_record | {"termination": termination_record, "initiation": initiation_record}


def _encode_component(
    component: SkillPolicy | TerminationCondition | InitiationSet,
) -> dict[str, Any] | None:
    fields = component.to_record()
    return None if fields is None else {"kind": component.kind, **fields}


def decode_components(
    record: dict[str, Any], load_skill: SkillLoader
) -> tuple[SkillPolicy, Termination, InitiationSet]:
    """Rebuild the components of a skill that is data.

    Args:
        record: The skill's record.
        load_skill: Rebuilds any child skill from its record.

    Raises:
        AsaError: If a component's kind is unknown, or its values are invalid.
    """
    name = record["name"]
    policy = POLICY_KINDS.get_class(record["kind"], name).from_record(record, load_skill)
    criteria, condition = record["termination"], None
    if (stored := criteria["condition"]) is not None:
        condition = CONDITION_KINDS.get_class(stored["kind"], name).from_record(stored)
    termination = Termination(
        criteria["max_steps"],
        condition=condition,
        last_action=criteria["last_action"],
        max_abs_input=criteria["max_abs_input"],
        stall_timeout=criteria["stall_timeout"],
    )
    initiation: InitiationSet = EVERYWHERE
    if (stored := record["initiation"]) is not None:
        initiation = INITIATION_KINDS.get_class(stored["kind"], name).from_record(stored)
    return policy, termination, initiation
