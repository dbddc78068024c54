"""The `asa reproduce` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asa_garage.cli.options import RayAddressOption, SweepDirectoryOption, SweepWorkersOption
from asa_garage.cli.progress import show_sweep_progress
from asa_garage.cli.sweep import require_no_failures
from asa_garage.cli.tables import print_table
from asa_garage.cli.terminal import console

if TYPE_CHECKING:
    from asa_garage.experiments.study import Study


def reproduce_experiment(
    experiment: Annotated[
        str,
        Argument(
            metavar="EXPERIMENT",
            help="overall, skill-quality, integration, thesis (those three), baselines, "
            "habs-advantage, habs-dqn, habs-large or habs (those three), "
            "public-skills, public-search, public-transfer or public (those three).",
        ),
    ],
    output_directory: SweepDirectoryOption,
    seeds: Annotated[
        str | None,
        Option(help="Such as 1-8 or 1,3,5. By default, the study's seeds, from 11."),
    ] = None,
    task: Annotated[str | None, Option(help="Run only this task of the experiment.")] = None,
    preset: Annotated[str | None, Option(help="Run only this preset: default or thesis.")] = None,
    arms: Annotated[str | None, Option(metavar="NAME,...", help="Run only these arms.")] = None,
    workers: SweepWorkersOption = None,
    address: RayAddressOption = None,
) -> None:
    """Reproduce a published experiment, and test its claims."""
    from asa_garage.experiments.arms import parse_seeds
    from asa_garage.experiments.reproduce import plan_sweeps, select_arms
    from asa_garage.experiments.studies import find_studies
    from asa_garage.experiments.sweep import sweep

    studies = find_studies(experiment)
    sweeps = plan_sweeps(studies, task, preset, None if seeds is None else parse_seeds(seeds))
    failure_count = 0
    with show_sweep_progress() as observer:
        for setup, available_arms, sweep_seeds in sweeps:
            failures = sweep(
                setup.task,
                select_arms(available_arms, arms),
                sweep_seeds,
                setup.get_directory(output_directory),
                workers=workers,
                address=address,
                observer=observer,
            )
            failure_count += len(failures)
    _report_results(studies, output_directory)
    require_no_failures(failure_count)


def _report_results(studies: "list[Study]", output_directory: Path) -> None:
    from asa_garage.experiments.reproduce import list_setups
    from asa_garage.experiments.study_report import (
        build_arms_table,
        build_claims_table,
        write_study_report,
    )

    report_path = write_study_report(studies, output_directory)
    results_directory = output_directory / "results"
    for study in studies:
        console.print(f"\n{study.title}")
        claims = build_claims_table(study, results_directory)
        for claim, task, published, preset, measured, result, _ in claims.rows:
            console.print(f"  {claim} ({task}, {preset} preset): {result}")
            if measured:
                console.print(f"    published: {published}. Ours: {measured}")
        for setup in () if study.claims else list_setups(study):
            if table := build_arms_table(study, setup, results_directory):
                console.print(f"\n{setup.task}")
                print_table(table)
    console.print(f"\nReport: {report_path}")
