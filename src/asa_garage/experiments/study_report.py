"""The report of studies: tables from per-seed CSV files, and charts from the runs.

A `results_directory` contains one `TASK-PRESET.csv` per setup. An `output_directory` is the `--out`
of `asa reproduce`, and contains one sweep per setup.
"""

from collections.abc import Sequence
from pathlib import Path

from asa_garage.experiments.reproduce import Setup, list_setups
from asa_garage.experiments.studies import STUDIES
from asa_garage.experiments.study import Claim, Study
from asa_garage.report.charts import Chart
from asa_garage.report.page import Page, Section
from asa_garage.report.results import MissingArmError, Results
from asa_garage.report.sweep_curves import (
    ITERATION_COLUMN,
    STEPS_COLUMN,
    SweepLogs,
    build_curve_chart,
)
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.report.sweep_page import build_summary_table
from asa_garage.report.tables import Table
from asa_garage.runs.run import EVALUATION_EPISODES

NOT_MEASURED = "not measured"


def _read_results(results_directory: Path, setup: Setup) -> Results:
    return Results.read(results_directory / f"{setup.name}.csv")


def build_claims_table(study: Study, results_directory: Path) -> Table:
    """Tabulate the published value, the measurement and the verdict of each claim and preset."""
    rows = [
        [
            claim.text,
            claim.task,
            claim.published,
            preset,
            *_evaluate_claim(claim, preset, results_directory),
        ]
        for claim in study.claims
        for preset in study.presets
    ]
    headings = ["Claim", "Task", "Published", "Preset", "Ours", "Verdict", "Seeds"]
    return Table(headings, rows, text_columns=6)


def build_verdicts_table(study: Study, results_directory: Path) -> Table:
    """Tabulate only the verdicts, with a row per claim and a column per preset."""
    rows = [
        [
            claim.text,
            claim.task,
            *(_evaluate_claim(claim, preset, results_directory)[1] for preset in study.presets),
        ]
        for claim in study.claims
    ]
    preset_headings = [f"With the {preset} preset" for preset in study.presets]
    headings = ["Claim", "Task", *(preset_headings if len(preset_headings) > 1 else ["Verdict"])]
    return Table(headings, rows, text_columns=len(headings))


def _evaluate_claim(claim: Claim, preset: str, results_directory: Path) -> list[str]:
    """Return the table cells for the measurement, the verdict and the seed count."""
    results = _read_results(results_directory, Setup(claim.task, preset))
    try:
        measurement, verdict, seed_count = claim.test(results)
    except MissingArmError:
        return ["", NOT_MEASURED, ""]
    return [measurement, verdict if seed_count > 1 else "too few seeds", str(seed_count)]


def build_arms_table(study: Study, setup: Setup, results_directory: Path) -> Table | None:
    """Tabulate the results of the study's arms in `setup`. Return None if none has results."""
    results = _read_results(results_directory, setup)
    arms = [arm.name for arm in study.build_arms(setup.task) if arm.name in results.arms]
    if not arms:
        return None
    if study.build_table:
        return study.build_table(results, arms)
    return build_summary_table(results, arms, study.metric_names)


def build_study_charts(study: Study, setup: Setup, output_directory: Path) -> list[Chart]:
    """Return the charts of the study's panels in `setup`, followed by its extra charts."""
    sweep = SweepDirectory(setup.get_directory(output_directory))
    # Baselines do not depend on the preset. They run under the default one, and appear in both.
    default_sweep = SweepDirectory(Setup(setup.task, "default").get_directory(output_directory))
    logs, default_logs = SweepLogs(sweep), SweepLogs(default_sweep)
    arm_names = {arm.name for arm in study.build_arms(setup.task)}
    charts: list[Chart] = []
    for panel in study.build_panels(setup.task):
        chart = build_curve_chart(
            panel.title,
            panel.metric,
            [(logs if arm in arm_names else default_logs, arm) for arm in panel.arms],
            STEPS_COLUMN if panel.by_steps else ITERATION_COLUMN,
        )
        # A panel that compares several arms is omitted until two of them have results.
        if chart and len(chart.lines) >= min(2, len(panel.arms)):
            charts.append(chart)
    return [*charts, *(study.build_extra_charts(sweep) if study.build_extra_charts else [])]


def _is_study_registered(study: Study, output_directory: Path) -> bool:
    """Return True if the sweep of any of the study's setups lists all the arms of that setup."""

    def has_all_arms(setup: Setup) -> bool:
        entries = SweepDirectory(setup.get_directory(output_directory)).list_entries()
        registered_arms = {entry.arm for entry in entries}
        return all(arm.name in registered_arms for arm in study.build_arms(setup.task))

    return any(map(has_all_arms, list_setups(study)))


def write_study_report(studies: Sequence[Study], output_directory: Path) -> Path:
    """Write `results/`, `figures/` and `report.html` into `output_directory`.

    Args:
        studies: Members of `STUDIES`. Other studies with runs in the directory are included too.
        output_directory: An existing directory.

    Returns:
        The path of `report.html`.

    Raises:
        AsaError: If a sweep's file is corrupt, or a run changed after its evaluation.
    """
    studies = [
        study
        for study in STUDIES.values()
        if study in studies or _is_study_registered(study, output_directory)
    ]
    results_directory = output_directory / "results"
    results_directory.mkdir(exist_ok=True)
    for setup in {setup for study in studies for setup in list_setups(study)}:
        results = Results.from_sweep(SweepDirectory(setup.get_directory(output_directory)))
        if results.rows:
            results.write(results_directory / f"{setup.name}.csv")
    sections = []
    for study in studies:
        if study.claims:
            claims_table = build_claims_table(study, results_directory)
            sections.append(Section(study.title, tables=[claims_table]))
        for setup in list_setups(study):
            if table := build_arms_table(study, setup, results_directory):
                title = f"{study.title.partition(' (')[0]}: {setup.task}, {setup.preset} preset"
                charts = build_study_charts(study, setup, output_directory)
                sections.append(Section(title, study.caption, [table], charts))
    title = "Our results"
    subtitle = f"Unless noted, each run is evaluated on {EVALUATION_EPISODES:,} held-out episodes. "
    if any(study.claims for study in studies):
        title = "Published claims, and our results"
        subtitle += (
            "In claims, an arm's value is its interquartile mean over seeds, differences are means "
            "paired by seed, and brackets contain 95% bootstrap intervals. "
        )
    page = Page(title, f"{subtitle}The results directory has the per-seed values.", sections)
    page.write_figures(output_directory)
    return page.write(output_directory)
