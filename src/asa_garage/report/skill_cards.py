"""Skill cards: each skill's origin, measured behavior and acceptance test result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.hierarchy.space_labels import format_action, get_action_names
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.report.effect_cards import (
    describe_success,
    find_enabling_skills,
    record_effect_invocations,
    select_successes,
)
from asa_garage.report.skill_descriptions import (
    describe_actions,
    describe_effect,
    describe_length,
    describe_usage,
    format_count,
    format_run_lengths,
)
from asa_garage.report.skill_invocations import Invocation, record_invocations
from asa_garage.runs.origins import get_learned_skills, get_skill_origins
from asa_garage.runs.run import Run
from asa_garage.skills.effect_policy import EffectPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import MAX_STEPS
from asa_garage.storage.archive import MALFORMED_DATA_ERRORS
from asa_garage.tasks.task import Task

#: A skill with no subgoal that takes more of the steps than this has replaced the top policy.
_REPLACEMENT_FRACTION = 0.85
_LOOP_DESCRIPTIONS = {
    "open": "open loop: actions do not depend on the observation",
    "closed": "closed loop: actions depend on the observation",
    None: "Python code",
}
#: In display order. docs/api.md documents these labels, which are also keys of `--json`.
_ROW_LABELS = (
    "Replaces",
    "Kind",
    "Actions",
    "Effect",
    "Enabled by",
    "Success",
    "Length",
    "Chosen",
    "Gain",
    "Probation",
    "Cost",
)


@dataclass(frozen=True, eq=False)
class SkillCard:
    """The stored and the measured facts about one skill."""

    name: str
    #: The result of `Skill.to_record`.
    record: dict[str, Any]
    #: `Skill.origin`, or an empty dict.
    origin: dict[str, Any]
    #: Whether the run loaded the skill from a library instead of learning it.
    from_library: bool = False
    #: The rows computed from `invocations`, by label. They override rows computed from `record`.
    measured_rows: dict[str, str] = field(default_factory=dict)
    invocations: Sequence[Invocation] = ()

    @property
    def title(self) -> str:
        """The skill's name, with a suffix for a library skill."""
        return f"{self.name} (from the library)" if self.from_library else self.name

    def format_rows(self) -> dict[str, str]:
        """Return the text of each nonempty row by label, in display order.

        Raises:
            AsaError: If `record` or `origin` is malformed.
        """
        try:
            rows = self._format_stored_rows() | self.measured_rows
        except MALFORMED_DATA_ERRORS as error:
            raise AsaError(f"The stored record of skill {self.name!r} is corrupt.") from error
        return {label: rows[label] for label in _ROW_LABELS if rows.get(label)}

    def to_json(self) -> dict[str, Any]:
        """Return the JSON-serializable object that `asa skills --json` prints for this skill.

        Raises:
            AsaError: If `record` or `origin` is malformed.
        """
        rows, comparison = self.format_rows(), self.origin.get("comparison")
        lengths = [len(invocation.actions) for invocation in self.invocations]
        return {
            "name": self.name,
            "kind": self.record["kind"],
            "loop": get_loop_type(self.record),
            "given": self.from_library,
            **self.origin,
            "gain_interval": _compute_confidence_interval(comparison) if comparison else None,
            "uses": len(lengths),
            "mean_steps": np.mean(lengths) if lengths else None,
            "card": rows,
        }

    def _format_stored_rows(self) -> dict[str, str]:
        record, origin = self.record, self.origin
        kind_prefix = "a whole agent, " if record["kind"] == "agent" else ""
        from_search = bool(origin.get("searched"))
        rows = {
            "Replaces": _describe_replaced_sequence(origin),
            "Kind": kind_prefix + _LOOP_DESCRIPTIONS[get_loop_type(record)],
            "Probation": origin.get("probation", ""),
        }
        if comparison := origin.get("comparison"):
            rows["Gain"] = _describe_comparison(comparison, from_search)
        if primitive_steps := origin.get("primitive_steps"):
            scope = " for the whole search" if from_search else ""
            rows["Cost"] = format_count(primitive_steps, "primitive step") + scope
        if record["kind"] == "actions":
            rows["Actions"] = format_run_lengths(map(format_action, record["actions"]))
            rows["Length"] = format_count(len(record["actions"]), "step")
        elif record["kind"] == "sequence":
            rows["Actions"] = format_run_lengths(skill["name"] for skill in record["skills"])
        elif record["kind"] != "code" and record["termination"]["max_steps"] < MAX_STEPS:
            rows["Length"] = f"at most {format_count(record['termination']['max_steps'], 'step')}"
        return rows


def get_loop_type(record: dict[str, Any]) -> str | None:
    """Return `open` or `closed` for a skill record, or None if Python code determines it."""
    kind = record["kind"]
    if kind == "sequence":
        loop_types = {get_loop_type(skill) for skill in record["skills"]}
        return next(loop_type for loop_type in ("closed", None, "open") if loop_type in loop_types)
    if kind in ("actions", "random") or (kind == "neural" and _ignores_observations(record)):
        return "open"
    return None if kind == "code" else "closed"


def _ignores_observations(record: dict[str, Any]) -> bool:
    """Return True if a neural skill scales every input to zero and terminates on none."""
    normalizer, termination = record["normalizer"], record["termination"]
    if not normalizer or termination["condition"] or termination["stall_timeout"]:
        return False
    return bool(np.isinf(normalizer["scale"]).all())


def _describe_replaced_sequence(origin: dict[str, Any]) -> str:
    if not origin.get("sequence"):
        return "no sequence: it was cloned from solutions" if origin.get("searched") else ""
    text, other_count = ", ".join(origin["sequence"]), len(origin.get("family") or ()) - 1
    if other_count > 0:
        text += f", and {format_count(other_count, 'more sequence')} of its family"
    return text


def _compute_confidence_interval(comparison: dict[str, Any]) -> list[float]:
    """Return Student's 95% confidence interval for the mean paired difference."""
    margin = float(stdtrit(max(1, comparison["episodes"] - 1), 0.975)) * comparison["error"]
    return [comparison["gain"] - margin, comparison["gain"] + margin]


def _describe_comparison(comparison: dict[str, Any], from_search: bool) -> str:
    low, high = _compute_confidence_interval(comparison)
    returns, steps = comparison["returns"], comparison["steps"]
    scope = ", for the search's cloned policy and all its skills" if from_search else ""
    limit = comparison.get("truncated_at")
    episodes = f"paired episodes, truncated at {limit:,} steps" if limit else "paired episodes"
    return (
        f"{comparison['gain']:+.3g} in the objective (95% interval {low:+.3g} to {high:+.3g})"
        f"{scope}. Over {comparison['episodes']} {episodes}, the return changed from "
        f"{returns[1]:.4g} to {returns[0]:.4g}, and the steps from {steps[1]:.1f} to {steps[0]:.1f}"
    )


def build_stored_cards(asa_state: dict[str, Any]) -> list[SkillCard]:
    """Build cards for the new skills in `ASA.get_state()`, without loading the task."""
    origins = get_skill_origins(asa_state["acquisition"])
    return [
        SkillCard(record["name"], record, origins[record["name"]])
        for record in asa_state["new_skills"]
    ]


def build_run_cards(run: Run, agent: Agent) -> list[SkillCard]:
    """Build cards for the run's learned skills, followed by its library skills.

    Args:
        run: Provides the skills and their origins.
        agent: The run's final agent. Its first evaluation episodes are run to measure the skills.
    """
    learned_skills = get_learned_skills(run.directory.read_snapshot(), agent, run.task)
    effect_skills = [skill for skill in learned_skills if isinstance(skill.policy, EffectPolicy)]
    other_skills = [skill for skill in learned_skills if skill not in effect_skills]
    env, cards = agent.primitive_env, []
    learned_names = {skill.name for skill in learned_skills}
    starting_skills = [skill for skill in agent.skills if skill.name not in learned_names]
    action_names = get_action_names(env, starting_skills or run.task.skills)
    # An agent whose top policy selects effect skills runs none of the others.
    is_measured = bool(agent.skills and (other_skills or run.task.library))
    all_invocations = record_invocations(agent) if is_measured else []
    total_steps = sum(len(call.actions) for call in all_invocations)
    for index, skill in enumerate([*other_skills, *run.task.library]):
        invocations = [call for call in all_invocations if call.skill_name == skill.name]
        other_invocations = [call for call in all_invocations if call.skill_name != skill.name]
        rows = _describe_behavior(invocations, env, action_names)
        if is_measured:
            rows["Chosen"] = describe_usage(invocations, other_invocations, env)
        record, from_library = skill.to_record(), index >= len(other_skills)
        steps = sum(len(call.actions) for call in invocations)
        if record["kind"] == "neural" and steps > _REPLACEMENT_FRACTION * total_steps:
            rows["Kind"] = (
                f"a replacement policy with no subgoal: it takes {steps / total_steps:.0%} of steps"
            )
        cards.append(
            SkillCard(skill.name, record, skill.origin or {}, from_library, rows, invocations)
        )
    if effect_skills:
        has_config = run.directory.config_path.exists()
        objective = run.task.resolve_objective(run.config.objective if has_config else None)
        cards += _build_effect_cards(effect_skills, env, objective, action_names)
    return cards


def _build_effect_cards(
    skills: Sequence[Skill], env: BatchEnv, objective: Objective, action_names: Sequence[str]
) -> list[SkillCard]:
    invocations, cards = record_effect_invocations(skills, env, objective), []
    successes = [select_successes(skill, invocations, env) for skill in skills]
    all_successes = [call for calls in successes for call in calls]
    for skill, calls in zip(skills, successes, strict=True):
        start_count = sum(call.skill_name == skill.name for call in invocations)
        rows = _describe_behavior(calls, env, action_names) | {
            "Success": describe_success(len(calls), start_count),
            "Enabled by": "; ".join(find_enabling_skills(skill, all_successes)),
        }
        cards.append(SkillCard(skill.name, skill.to_record(), {}, False, rows, calls))
    return cards


def build_file_card(skill: Skill, task: Task | None = None) -> SkillCard:
    """Build the card of a skill that belongs to no run.

    Args:
        skill: The skill.
        task: If provided, the skill's behavior is measured in this task, under a top policy that
            selects uniformly among `skill` and the task's skills.

    Raises:
        AsaError: If the skill's spaces do not match the task's.
    """
    rows, invocations = {}, []
    if task is not None:
        env = SkillEnv(as_batch_env(task.env, task.success), task.skills, task.resolve_objective())
        other_skills = [other for other in env.skills if other.name != skill.name]
        env.set_skills([*other_skills, skill])
        agent = Agent(env, _make_uniform_policy(env), env.skill_names, 1.0)
        invocations = [call for call in record_invocations(agent) if call.skill_name == skill.name]
        rows = _describe_behavior(invocations, env.env, get_action_names(env.env, other_skills))
        env.close()
    return SkillCard(skill.name, skill.to_record(), skill.origin or {}, False, rows, invocations)


def _make_uniform_policy(env: SkillEnv) -> Policy:
    input_size, skill_count = env.observation_size, len(env.skills)
    network = pack_network([np.zeros((input_size, skill_count)), np.zeros(skill_count)])
    return Policy(NetworkActor(network), Normalizer.identity(input_size))


def _describe_behavior(
    invocations: Sequence[Invocation], env: BatchEnv, action_names: Sequence[str]
) -> dict[str, str]:
    if not invocations:
        return {}
    return {
        "Actions": describe_actions(invocations, env, action_names),
        "Effect": describe_effect(invocations, env),
        "Length": describe_length(invocations),
    }
