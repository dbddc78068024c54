"""The report page of one run."""

import contextlib
from typing import Any

import numpy as np

from asa_garage.core.errors import AsaError, UserCodeError
from asa_garage.core.formatting import format_number
from asa_garage.report.filmstrips import render_filmstrips
from asa_garage.report.page import Card, Page, Section, TimelineEntry
from asa_garage.report.results import METRICS, Metric
from asa_garage.report.run_curves import (
    build_learning_charts,
    build_subrun_charts,
    build_usage_chart,
    compute_skill_usage,
)
from asa_garage.report.run_maps import build_map_charts
from asa_garage.report.skill_cards import build_run_cards, build_stored_cards
from asa_garage.report.tables import Table
from asa_garage.runs.run import Run
from asa_garage.runs.snapshots import is_asa_snapshot

_CHARTED_METRICS = ("return", "success_rate", "primitive_steps", "decisions", "discounted_return")


def build_run_page(run: Run) -> Page:
    """Build the report of `run` as of its latest snapshot. The run may be unfinished.

    Skill cards and map charts load the task and run evaluation episodes. If the task cannot be
    loaded, those sections contain the error message instead.

    Raises:
        AsaError: If the snapshot cannot be read, or the run has completed no iteration.
    """
    snapshot = run.directory.read_snapshot()
    if not snapshot["iteration"]:
        raise AsaError(f"{run.path} has not finished an iteration. Continue it with `asa resume`.")
    asa_state = snapshot["method"] if is_asa_snapshot(snapshot) else None
    events = asa_state["acquisition"]["events"] if asa_state else []
    added_skills = asa_state["acquisition"]["skills_added"] if asa_state else []
    progress = _read_progress_before(run, snapshot["iteration"])
    metric_values = {
        metric: values
        for metric in (METRICS[name] for name in _CHARTED_METRICS)
        if np.isfinite(values := progress.get(metric.column or "", np.zeros(0))).any()
    }
    key_metrics = {
        f"{metric.label}, last batch": format_number(values[-1], metric.format_spec)
        for metric, values in list(metric_values.items())[:3]
    }
    accepted_effect_count = _count_effects(asa_state) if _uses_effects(asa_state) else 0
    key_metrics |= {
        "Skills added": str(len(added_skills) + accepted_effect_count),
        "Training steps": f"{snapshot['total_primitive_steps']:,}",
    }
    sections = [
        _build_learning_section(progress, metric_values, events, added_skills),
        _build_cards_section(run, asa_state),
        _build_maps_section(run, added_skills),
        _build_usage_section(run, asa_state) if asa_state else None,
        _build_events_section(events),
        _build_changes_section(snapshot["changes"]),
    ]
    title, subtitle = _format_titles(run, snapshot)
    return Page(title, subtitle, [section for section in sections if section], key_metrics)


def shorten_task_name(task_name: str) -> str:
    """Strip the directory from a `file.py:function` name, so that reports hold no local paths."""
    return task_name.replace("\\", "/").rpartition("/")[2] if ".py:" in task_name else task_name


def _read_progress_before(run: Run, iteration: int) -> dict[str, np.ndarray]:
    log = run.progress if run.directory.progress_path.exists() else {}
    if "Iteration" not in log:
        return {}
    return {column: values[log["Iteration"] < iteration] for column, values in log.items()}


def _format_titles(run: Run, snapshot: dict[str, Any]) -> tuple[str, str]:
    """Return the page's title and subtitle."""
    length = _describe_run_length(run, snapshot)
    if not run.directory.config_path.exists():
        return run.path.resolve().name, f"From a launcher, {length}."
    config = run.config
    return (
        f"{config.method} on {shorten_task_name(config.task)}",
        f"Seed {config.seed}, {config.preset} preset, {length}.",
    )


def _describe_run_length(run: Run, snapshot: dict[str, Any]) -> str:
    iteration, is_finished = snapshot["iteration"], run.directory.summary_path.exists()
    if step_budget := snapshot["step_budget"]:
        if is_finished:
            return f"a budget of {step_budget:,} steps"
        return f"stopped at {snapshot['total_primitive_steps']:,} of {step_budget:,} steps"
    if is_finished or iteration >= snapshot["total_iterations"]:
        return f"{iteration} iterations"
    return f"stopped at iteration {iteration} of {snapshot['total_iterations']}"


def _build_learning_section(
    progress: dict[str, np.ndarray],
    metric_values: dict[Metric, np.ndarray],
    events: list[dict[str, Any]],
    added_skills: list[dict[str, Any]],
) -> Section | None:
    if not metric_values or "TotalEnvSteps" not in progress:
        return None
    charts = build_learning_charts(progress, metric_values, events, added_skills)
    text = "Means over each batch's episodes, against the run's total primitive steps."
    if "Effects/Sampled" in progress:
        text += " Each batch is from one of two branches, and the one that leads gets most."
    if charts[0].markers:
        text += " A dashed line marks each new skill."
        if any(event["kind"] in ("kept", "removed") for event in events):
            text += " The steps just before it trained the control branch of its probation."
    return Section("Learning", text, charts=charts)


def _build_cards_section(run: Run, asa_state: dict[str, Any] | None) -> Section | None:
    effect_count = _count_effects(asa_state)
    has_new_skills = effect_count or (asa_state and asa_state["new_skills"])
    if not has_new_skills and not run.directory.library_path.exists():
        return None
    try:
        agent = run.agent()
        with contextlib.closing(agent.env):
            skill_cards = build_run_cards(run, agent)
            filmstrips = render_filmstrips(run, agent, skill_cards)
        text = "Behavior is measured on the final policy's first evaluation episodes."
        if effect_count:
            text += " Effect skills are instead started at random, wherever they may start."
            if not _uses_effects(asa_state):
                text += " The final policy does not use them, as they brought no significant gain."
    except Exception as error:  # A failure here must not fail a run that has finished training.
        skill_cards, filmstrips = build_stored_cards(asa_state) if asa_state else [], {}
        text = f"The skills could not be executed. {_format_error(error, run)}"
    cards = [
        Card(card.title, card.format_rows(), filmstrips.get(card.name, ())) for card in skill_cards
    ]
    return Section("Skill cards", text, cards=cards)


def _uses_effects(asa_state: dict[str, Any] | None) -> bool:
    return bool(asa_state and asa_state["effects"] and asa_state["effects"]["accepted"])


def _count_effects(asa_state: dict[str, Any] | None) -> int:
    actor = asa_state and asa_state["effects"] and asa_state["effects"]["actor"]
    return len(actor["effects"]) if actor else 0


def _format_error(error: Exception, run: Run) -> str:
    """Return the error's message without the run's local path."""
    return str(error).replace(f"{run.path} ", "The run ", 1)


def _build_maps_section(run: Run, added_skills: list[dict[str, Any]]) -> Section | None:
    if not run.directory.config_path.exists():
        return None
    try:
        charts = build_map_charts(run, added_skills)
    except (AsaError, UserCodeError) as error:
        return Section("On the map", f"The maps could not be rendered. {_format_error(error, run)}")
    text = (
        "The first evaluation episode on each map. If the agent has a heading, the line tracks a "
        "point just ahead of its center, so a rotation in place appears as a loop."
    )
    return Section("On the map", text, charts=charts) if charts else None


def _build_usage_section(run: Run, asa_state: dict[str, Any]) -> Section:
    names, added_skills = asa_state["skill_names"], asa_state["acquisition"]["skills_added"]
    starting_names = names[: len(names) - len(asa_state["new_skills"])]
    usage = compute_skill_usage(starting_names, asa_state["acquisition"])
    last_batch = np.flatnonzero(np.sum(list(usage.values()), axis=0))[-1]
    added_by_name = {skill["name"]: skill for skill in added_skills}
    rows = [
        [
            name,
            _format_replaced_sequence(added_by_name.get(name)),
            str(added_by_name[name]["iteration"]) if name in added_by_name else "",
            f"{usage[name][last_batch]:.0%}",
        ]
        for name in names
    ]
    table = Table(["Skill", "Replaces", "Added at", "Usage, last batch"], rows, text_columns=2)
    charts = [build_usage_chart(usage, starting_names, added_skills), *build_subrun_charts(run)]
    text = "This is the branch without effect skills." if _count_effects(asa_state) else ""
    return Section("Skills", text, tables=[table], charts=charts)


def _format_replaced_sequence(added_skill: dict[str, Any] | None) -> str:
    if not added_skill:
        return "(a starting skill)"
    return ", ".join(added_skill["sequence"]) or "(no sequence)"


def _build_events_section(events: list[dict[str, Any]]) -> Section | None:
    timeline = [
        TimelineEntry(f"Iteration {event['iteration']}", event["text"], _tabulate_candidates(event))
        for event in events
    ]
    return Section("Acquisition events", timeline=timeline) if timeline else None


def _tabulate_candidates(event: dict[str, Any]) -> Table | None:
    rows = [
        [
            ", ".join(candidate["sequence"]),
            str(candidate["count"]),
            format_number(candidate["score"], ".2f"),
            f"{candidate['decisions_saved']:.0%}",
            f"{candidate['steps_covered']:.0%}",
        ]
        for candidate in event.get("candidates", [])
    ]
    headings = ["Sequence", "Count", "Score", "Decisions saved", "Steps covered"]
    return Table(headings, rows) if rows else None


def _build_changes_section(changes: list[dict[str, Any]]) -> Section | None:
    timeline = [
        TimelineEntry(f"Iteration {change['iteration']}", _describe_change(change))
        for change in changes
    ]
    return Section("Setting changes", timeline=timeline) if timeline else None


def _describe_change(change: dict[str, Any]) -> str:
    sentences = [
        f"{name} changed from {values['old']} to {values['new']}."
        for name, values in change.get("settings", {}).items()
    ]
    if change.get("accepted_changed_task"):
        sentences.append("Any change to the task was accepted.")
    if skill_change := change.get("skill_trained_with"):
        sentences.append(f"For the added skill's training: {_describe_change(skill_change)}")
    return " ".join(sentences)
