"""The `asa check` command."""

from rich.table import Column, Table
from rich.text import Text

from asa_garage.cli.options import TaskArgument
from asa_garage.cli.terminal import console
from asa_garage.core.errors import AsaError

_LEVEL_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


def run_checks(task: TaskArgument) -> None:
    """Test a task's spaces, seeding, state restore and skills, and explain any problem."""
    from asa_garage.tasks.catalogue import load_task
    from asa_garage.tasks.check import check_task

    results = check_task(load_task(task))
    table = Table(Column(), Column(), Column(overflow="fold"), box=None, show_header=False)
    for result in results:
        level = Text(result.level, _LEVEL_STYLES[result.level])
        table.add_row(level, result.subject, result.message)
    console.print(table, soft_wrap=False)
    if failed := [result.subject for result in results if result.level == "problem"]:
        raise AsaError(
            f"The task failed these checks: {', '.join(failed)}. Apply the fixes listed above."
        )
