"""The report page of a sweep."""

from collections import Counter
from collections.abc import Container, Sequence

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.report.page import Page, Section, TimelineEntry
from asa_garage.report.results import METRICS, MissingArmError, Results
from asa_garage.report.run_page import shorten_task_name
from asa_garage.report.sweep_curves import (
    CURVES_CAPTION,
    ITERATION_COLUMN,
    STEPS_COLUMN,
    SweepLogs,
    build_curve_chart,
)
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.report.tables import Table
from asa_garage.runs.run import Run
from asa_garage.storage.text import read_text

_COMPARED_METRICS = ("return", "success_rate", "primitive_steps", "decisions", "discounted_return")
_DECISION_METRICS = ("decisions", "discounted_return")
_FLAT_METHODS = ("flat", "hippo", "dqn", "advantage")
_MAX_ERROR_FILE_LENGTH = 10**7


def build_summary_table(
    results: Results, arms: Sequence[str], metric_names: Sequence[str]
) -> Table:
    """Tabulate interquartile means with intervals: a row per arm and a column per metric.

    Raises:
        MissingArmError: If one of `arms` has no results.
    """
    rows = [
        [
            arm,
            str(len(results.get_values_by_seed(arm, "return"))),
            *(_format_summary_cell(results, arm, metric) for metric in metric_names),
        ]
        for arm in arms
    ]
    return Table(["Arm", "Seeds", *(METRICS[metric].label for metric in metric_names)], rows)


def _format_summary_cell(results: Results, arm: str, metric: str) -> str:
    if metric != "skills_added":
        return results.estimate_interquartile_mean(arm, metric).format(METRICS[metric].format_spec)
    # An interquartile mean of such small counts would hide the seeds that added no skill.
    counts = results.get_paired_values(metric, arm)[0]
    return f"{counts.sum():.0f} on {np.count_nonzero(counts)} seeds"


def build_differences_table(
    results: Results, reference: str, flat_arms: Container[str] = ()
) -> Table:
    """Tabulate each arm's mean paired differences from `reference`, if they share a seed.

    Args:
        results: The per-seed results.
        reference: The arm to subtract.
        flat_arms: The arms that count every primitive step as a decision. Between one of them
            and another arm, the metrics that depend on decisions are not compared.
    """
    rows = []
    for arm in (arm for arm in results.arms if arm != reference):
        try:
            differences = {
                metric: results.estimate_difference(arm, reference, metric)
                for metric in _COMPARED_METRICS
            }
        except MissingArmError:
            continue
        has_same_unit = (arm in flat_arms) == (reference in flat_arms)
        cells = (
            difference.format(f"+{METRICS[metric].format_spec}")
            if has_same_unit or metric not in _DECISION_METRICS
            else "not comparable"
            for metric, difference in differences.items()
        )
        rows.append([arm, str(differences["return"].seed_count), *cells])
    return Table(["Arm", "Seeds", *(METRICS[metric].label for metric in _COMPARED_METRICS)], rows)


def build_sweep_page(sweep: SweepDirectory, results: Results) -> Page:
    """Build the report of `sweep` from its logs and from `Results.from_sweep(sweep)`.

    Raises:
        AsaError: If no run has finished.
    """
    if not results.rows:
        raise AsaError(f"No run of {sweep.path} has finished. Run the sweep again.")
    arms, entries = results.arms, sweep.list_entries()
    reference = next((arm for arm in arms if arm.split()[0] == "base"), arms[0])
    finished = {entry: result for entry in entries if (result := sweep.read_result(entry))}
    settings = next(iter(finished.values()))["settings"]
    flat_arms = {
        entry.arm
        for entry, result in finished.items()
        if result["settings"]["method"] in _FLAT_METHODS
    }
    episode_counts = {result.get("evaluation_episodes") for result in finished.values()}
    count_text = " or ".join(f"{count:,}" for count in sorted(filter(None, episode_counts)))
    episodes = "held-out episodes" if None in episode_counts else f"{count_text} held-out episodes"
    metric_names = [*_COMPARED_METRICS, "skills_added", "total_primitive_steps"]
    sections = [
        _build_unfinished_section(sweep),
        Section(
            "Final policies",
            f"Each run is evaluated on {episodes}. Values are "
            "interquartile means over seeds, with 95% bootstrap intervals. "
            "seeds.csv has the per-seed values.",
            [build_summary_table(results, arms, metric_names)],
        ),
        Section(
            f"Differences from {reference}",
            "Mean differences paired by seed, with 95% bootstrap intervals.",
            [build_differences_table(results, reference, flat_arms)],
        )
        if len(arms) > 1
        else None,
        # With a step budget, seeds have equal step counts but different iteration counts.
        _build_learning_section(
            sweep, arms, STEPS_COLUMN if settings.get("steps") else ITERATION_COLUMN
        ),
    ]
    return Page(
        f"Sweep on {shorten_task_name(settings['task'])}",
        f"{len(results.rows)} of {len(entries)} runs have finished.{_describe_releases(sweep)}",
        [section for section in sections if section],
    )


def _describe_releases(sweep: SweepDirectory) -> str:
    """Return a sentence that counts the finished runs by release, if there are several releases."""
    counts = Counter(
        "{asa-garage} (format {format})".format_map(
            Run(sweep.get_run_path(entry)).summary["versions"]
        )
        for entry in sweep.list_entries()
        if sweep.read_result(entry)
    )
    releases = ", ".join(f"{count} from {release}" for release, count in sorted(counts.items()))
    return f" They come from different releases of asa-garage: {releases}." * (len(counts) > 1)


def _build_learning_section(sweep: SweepDirectory, arms: Sequence[str], x_column: str) -> Section:
    logs = SweepLogs(sweep)
    arm_logs = [(logs, arm) for arm in arms]
    charts = [
        build_curve_chart(METRICS[metric].label, metric, arm_logs, x_column)
        for metric in _COMPARED_METRICS
    ]
    if x_column != STEPS_COLUMN:
        charts.append(build_curve_chart("Return at equal steps", "return", arm_logs, STEPS_COLUMN))
    return Section("Learning", CURVES_CAPTION, charts=[chart for chart in charts if chart])


def _build_unfinished_section(sweep: SweepDirectory) -> Section | None:
    timeline = []
    for entry in sweep.list_entries():
        if not sweep.read_result(entry):
            path = sweep.get_error_path(entry)
            error_text = read_text(path, _MAX_ERROR_FILE_LENGTH) if path.exists() else ""
            reason = error_text.partition("\n")[0]
            status = f"Failed. {reason}" if reason else "Not finished yet."
            timeline.append(TimelineEntry(str(entry), status))
    text = "The results below exclude these runs, which may bias them toward arms that often fail."
    return Section("Unfinished runs", text, timeline=timeline) if timeline else None
