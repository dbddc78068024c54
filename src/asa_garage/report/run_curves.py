"""Charts of one run's logs: learning curves, skill usage and skill-training subruns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from asa_garage.report.charts import Line, LineChart, StackedAreaChart
from asa_garage.report.results import METRICS, Metric
from asa_garage.runs.progress import read_progress
from asa_garage.runs.run import Run

_MAX_POINTS = 1000
#: Starting skills beyond this number are merged into one area of the usage chart.
_MAX_LABELED_STARTING_SKILLS = 5


def build_learning_charts(
    progress: Mapping[str, np.ndarray],
    metric_values: Mapping[Metric, np.ndarray],
    events: Sequence[dict[str, Any]],
    added_skills: Sequence[dict[str, Any]],
) -> list[LineChart]:
    """Chart each metric against primitive steps, marking new skills, attempts and searches.

    Args:
        progress: The columns of `progress.csv`, including `Iteration` and `TotalEnvSteps`.
        metric_values: The values to chart, each of shape (iterations,).
        events: The acquisition events, in chronological order.
        added_skills: The `skills_added` records.
    """
    event_steps = list(zip(events, _compute_event_steps(events, progress), strict=True))
    spans = [
        (
            end - event["primitive_steps"],
            end,
            "Search" if event["kind"] == "searched" else "Skill attempt",
        )
        for event, end in event_steps
        if event.get("primitive_steps")
    ]
    added_at = {event["name"]: step for event, step in event_steps if event["kind"] == "added"}
    names = [skill["name"] for skill in added_skills]
    markers = [(added_at[name], name) for name in names if name in added_at]
    return [
        LineChart(
            metric.label,
            _make_branch_lines(values, progress),
            "Primitive steps of training",
            metric.is_percentage,
            markers,
            spans,
        )
        for metric, values in metric_values.items()
    ]


def _make_branch_lines(values: np.ndarray, progress: Mapping[str, np.ndarray]) -> list[Line]:
    """Return one line, or one for each branch if any batch was sampled with effect skills."""
    steps, has_effects = (
        progress["TotalEnvSteps"],
        progress.get("Effects/Sampled", np.zeros(0)) == 1,
    )
    if not has_effects.any():
        return [_make_line("", values, steps)]
    masks = {"With effect skills": has_effects, "Without": ~has_effects}
    return [_make_line(label, values[mask], steps[mask]) for label, mask in masks.items()]


def _compute_event_steps(
    events: Sequence[dict[str, Any]], progress: Mapping[str, np.ndarray]
) -> Iterator[float]:
    """Yield the run's primitive step count at each event.

    Where `total_steps` is None, it is estimated from the preceding batch and the previous event.
    """
    steps = 0.0
    for event in events:
        if event["total_steps"] is not None:
            steps = event["total_steps"]
        else:
            batch_ends = progress["TotalEnvSteps"][progress["Iteration"] < event["iteration"]]
            steps = batch_ends.max(initial=steps) + (event.get("primitive_steps") or 0)
        yield steps


def compute_skill_usage(
    starting_names: Sequence[str], acquisition_state: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Return each skill's fraction of decisions per iteration, including removed skills.

    Args:
        starting_names: The names of the skills at iteration 0.
        acquisition_state: The stored `skill_counts`, `skill_usage` and `events`.

    Returns:
        Arrays of shape (iterations,) by skill name. A value is 0 where the skill did not exist.
    """
    skill_counts, events_by_iteration = acquisition_state["skill_counts"], defaultdict(list)
    for event in acquisition_state["events"]:
        events_by_iteration[event["iteration"]].append(event)
    usage: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(skill_counts)))
    names = list(starting_names)
    batch_fractions = np.split(acquisition_state["skill_usage"], np.cumsum(skill_counts)[:-1])
    for iteration, fractions in enumerate(batch_fractions):
        for event in events_by_iteration[iteration]:
            if event["kind"] == "added":
                names.append(event["name"])
            elif event["kind"] == "removed":
                names.remove(event["name"])
        for name, fraction in zip(names, fractions, strict=True):
            usage[name][iteration] = fraction
    return usage


def build_usage_chart(
    usage: Mapping[str, np.ndarray],
    starting_names: Sequence[str],
    added_skills: Sequence[dict[str, Any]],
) -> StackedAreaChart:
    """Chart skill usage by iteration, with a marker at each new skill.

    Args:
        usage: The result of `compute_skill_usage`.
        starting_names: The starting skills. Those beyond the five most used share one area.
        added_skills: The `skills_added` records.
    """
    ranked_names = sorted(starting_names, key=lambda name: -usage[name].sum())
    merged_names = ranked_names[_MAX_LABELED_STARTING_SKILLS:]
    # Iterations of the effect branch have no usage, and are left out.
    iterations = np.flatnonzero(np.sum(list(usage.values()), axis=0))
    lines = [
        _make_line(name, values[iterations], iterations)
        for name, values in usage.items()
        if name not in merged_names
    ]
    if merged_names:
        label = merged_names[0] if len(merged_names) == 1 else f"{len(merged_names)} more"
        lines.append(
            _make_line(
                label,
                np.sum([usage[name] for name in merged_names], axis=0)[iterations],
                iterations,
            )
        )
    markers = [(skill["iteration"], skill["name"]) for skill in added_skills]
    return StackedAreaChart("Fraction of decisions", lines, is_percentage=True, markers=markers)


def build_subrun_charts(run: Run) -> list[LineChart]:
    """Chart the success rate and the episode length of the run's skill-training subruns."""
    paths = sorted(run.path.glob("skills/*/progress.csv"), key=lambda path: (len(str(path)), path))
    logs = {path.parent.name: read_progress(path) for path in paths}
    charts = []
    for metric in (METRICS["success_rate"], METRICS["primitive_steps"]):
        lines = [
            _make_line(name, log[metric.column])
            for name, log in logs.items()
            if metric.column and np.isfinite(log.get(metric.column, ())).any()
        ]
        if lines:
            title = f"Subruns: {metric.label.lower()}"
            charts.append(LineChart(title, lines, "Iteration of the subrun", metric.is_percentage))
    return charts


def _make_line(label: str, values: np.ndarray, x: np.ndarray | None = None) -> Line:
    """Return a line subsampled to `_MAX_POINTS`, to bound the page size. `x` defaults to index."""
    indices = np.unique(np.linspace(0, len(values) - 1, _MAX_POINTS).astype(int))
    return Line(label, indices if x is None else x[indices], values[indices])
