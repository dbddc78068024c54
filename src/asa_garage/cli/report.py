"""The `asa report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from asa_garage.cli.options import AcceptChangedTaskOption, RunTaskOption
from asa_garage.cli.terminal import console


def write_reports(
    directories: Annotated[list[Path], Argument(metavar="RUN_OR_SWEEP...")],
    task: RunTaskOption = None,
    accept_changed_task: AcceptChangedTaskOption = False,
) -> None:
    """Write report.html into each directory, and its figures as PNG and PDF."""
    from asa_garage.report.writing import write_report

    for directory in directories:
        report_path = write_report(directory, task=task, accept_changed_task=accept_changed_task)
        console.print(f"Report: {report_path}")
