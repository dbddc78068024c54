"""The commands that run one acquisition stage: `asa mine`, `asa learn-skill`, `asa add-skill`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from asa_garage.cli.options import (
    AcceptChangedTaskOption,
    AssignmentsOption,
    JsonOption,
    RunArgument,
    RunTaskOption,
    SnapshotOption,
    collect_settings,
)
from asa_garage.cli.progress import show_training_progress
from asa_garage.cli.tables import print_table
from asa_garage.cli.terminal import console, quote_path
from asa_garage.core.formatting import format_number
from asa_garage.report.tables import Table

_MAX_TABLE_ROWS = 12

if TYPE_CHECKING:
    from asa_garage.runs.run import Run


def show_candidates(
    run_path: RunArgument, at: SnapshotOption = None, as_json: JsonOption = False
) -> None:
    """Show the sequences that a new skill could replace."""
    from asa_garage.runs import stages

    candidates = stages.mine(run_path, at)
    if as_json:
        print(json.dumps(candidates))
        return
    if not candidates:
        console.print("No sequence recurs often enough in this snapshot.")
        return
    headings = ("Sequence", "Count", "Score", "f-score", "Decisions saved", "Steps covered")
    rows = [
        [
            ",".join(candidate["sequence"]),
            str(candidate["count"]),
            format_number(candidate["score"], ".2f"),
            f"{candidate['f_score']:.3g}",
            f"{candidate['decisions_saved']:.0%}",
            f"{candidate['steps_covered']:.0%}",
        ]
        for candidate in candidates[:_MAX_TABLE_ROWS]
    ]
    print_table(Table(headings, rows))


def learn_skill(
    run_path: RunArgument,
    output_path: Annotated[Path, Option("--out", metavar="FILE", help="The skill file to write.")],
    at: SnapshotOption = None,
    sequence: Annotated[
        str | None,
        Option(metavar="NAME,NAME,...", help="The sequence. By default, the best candidate."),
    ] = None,
    assignments: AssignmentsOption = None,
    task: RunTaskOption = None,
    accept_changed_task: AcceptChangedTaskOption = False,
) -> None:
    """Train a skill from a snapshot, and write it to a skill file."""
    from asa_garage.runs import stages

    run, settings = _open_run(run_path, task, accept_changed_task, assignments)
    with show_training_progress(None, None):
        stages.learn_skill(
            run,
            output_path,
            at=at,
            sequence=None if sequence is None else sequence.split(","),
            settings=settings,
        )
    console.print(
        f"Add it with: asa add-skill {quote_path(run_path)} {quote_path(output_path)} --out NEW_RUN"
    )


def add_skill(
    run_path: RunArgument,
    skill_path: Annotated[Path, Argument(metavar="FILE", help="A skill file.")],
    output_directory: Annotated[
        Path, Option("--out", metavar="NEW_RUN", help="A new or empty directory.")
    ],
    at: SnapshotOption = None,
    scheme: Annotated[
        str | None, Option(metavar="NAME", help="The integration scheme. By default, the run's.")
    ] = None,
    assignments: AssignmentsOption = None,
    task: RunTaskOption = None,
    accept_changed_task: AcceptChangedTaskOption = False,
) -> None:
    """Branch a new run with one more skill. The original run is not modified."""
    from asa_garage.runs import stages

    run, settings = _open_run(run_path, task, accept_changed_task, assignments)
    with show_training_progress(None, None):
        branch = stages.add_skill(
            run, skill_path, output_directory, at=at, scheme=scheme, settings=settings
        )
    config = branch.config
    length = f"{config.steps:,} steps" if config.steps else f"{config.iterations} iterations"
    console.print(f"Train it to {length} with: asa resume {quote_path(output_directory)}")


def _open_run(
    run_path: Path, task: str | None, accept_changed_task: bool, assignments: list[str] | None
) -> tuple["Run", dict[str, Any]]:
    """Return the run and the settings in `assignments`, validated before TensorFlow loads."""
    from asa_garage.runs.changes import apply_overrides
    from asa_garage.runs.run import Run

    run = Run(run_path, task, accept_changed_task=accept_changed_task)
    settings = collect_settings(None, assignments)
    apply_overrides(run.config, settings)
    return run, settings
