"""The `asa sweep` command."""

from typing import Annotated

from typer import Option

from asa_garage.cli.options import (
    AcceptChangedTaskOption,
    AssignmentsOption,
    ConfigOption,
    IterationsOption,
    PresetOption,
    RayAddressOption,
    SkillFilesOption,
    StepsOption,
    SweepDirectoryOption,
    SweepWorkersOption,
    TaskArgument,
    collect_settings,
)
from asa_garage.cli.progress import show_sweep_progress
from asa_garage.cli.tables import print_table
from asa_garage.cli.terminal import console
from asa_garage.core.errors import AsaError

_SUMMARY_METRICS = ("return", "success_rate", "primitive_steps")


def run_sweep(
    task: TaskArgument,
    output_directory: SweepDirectoryOption,
    seeds: Annotated[str, Option(help="Numbers and ranges, such as 1-8 or 1,3,5.")] = "1-8",
    methods: Annotated[str, Option(metavar="NAME,NAME,...")] = "asa,base",
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Run each of these values of a setting.")
    ] = None,
    preset: PresetOption = None,
    iterations: IterationsOption = None,
    steps: StepsOption = None,
    skills: SkillFilesOption = None,
    workers: SweepWorkersOption = None,
    address: RayAddressOption = None,
    config: ConfigOption = None,
    assignments: AssignmentsOption = None,
    accept_changed_task: AcceptChangedTaskOption = False,
) -> None:
    """Train and evaluate methods and settings on many seeds, and compare them."""
    from asa_garage.experiments.arms import build_grid_arms, parse_grid, parse_seeds
    from asa_garage.experiments.sweep import sweep
    from asa_garage.report.results import Results
    from asa_garage.report.sweep_directory import SweepDirectory

    settings = collect_settings(
        config,
        assignments,
        preset=preset,
        iterations=iterations,
        steps=steps,
        skills=skills or None,
    )
    arms = build_grid_arms(methods.split(","), parse_grid(grid or []), settings)
    with show_sweep_progress() as observer:
        failures = sweep(
            task,
            arms,
            parse_seeds(seeds),
            output_directory,
            workers=workers,
            address=address,
            observer=observer,
            shared_settings=settings,
            accept_changed_task=accept_changed_task,
        )
    results = Results.from_sweep(SweepDirectory(output_directory))
    if results.rows:
        from asa_garage.report.sweep_page import build_summary_table
        from asa_garage.report.writing import write_report

        print_table(build_summary_table(results, results.arms, _SUMMARY_METRICS))
        console.print(f"Report: {write_report(output_directory)}")
    require_no_failures(len(failures))


def require_no_failures(failure_count: int) -> None:
    """Raise an `AsaError` that says how to retry, if `failure_count` is not 0."""
    if failure_count:
        raise AsaError(
            f"{failure_count} of the runs failed, and each wrote a .error.txt file. "
            "Fix the error, then repeat the command to retry only those runs."
        )
