"""The `asa skills` command."""

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asa_garage.cli.options import AcceptChangedTaskOption, JsonOption
from asa_garage.cli.terminal import console, print_to_stderr, quote_path
from asa_garage.core.errors import AsaError

if TYPE_CHECKING:
    from asa_garage.report.skill_cards import SkillCard

_MAX_LINE_WIDTH, _LABEL_WIDTH = 80, 11


def show_skills(
    source: Annotated[
        Path, Argument(metavar="RUN_OR_FILE", help="A run directory, a skill file or a library.")
    ],
    as_json: JsonOption = False,
    export: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write a skill file for each learned skill, and for the agent."),
    ] = None,
    task: Annotated[
        str | None,
        Option(
            "--task",
            metavar="TASK",
            help="The task to run a skill file in, or the task of a moved or a launcher's run.",
        ),
    ] = None,
    accept_changed_task: AcceptChangedTaskOption = False,
) -> None:
    """Show the behavior and measured effect of each skill of a run, or export the skills."""
    from asa_garage.report.export import export_skills
    from asa_garage.report.skill_cards import build_run_cards
    from asa_garage.runs.directory import RunDirectory
    from asa_garage.runs.run import Run

    exported_paths = []
    if source.is_file() or (
        any(source.glob("*.skill")) and not RunDirectory(source).list_snapshots()
    ):
        if export:
            raise AsaError(f"--export needs a run, and {source} is not one. Pass a run directory.")
        cards = _build_file_cards(source, task)
    else:
        run = Run(source, task, accept_changed_task=accept_changed_task)
        exported_paths = export_skills(run, export) if export else []
        cards = build_run_cards(run, run.agent())
        if not cards and not as_json:
            is_finished = run.directory.summary_path.exists()
            reason = run.summary.get("why_no_skill", "") if is_finished else ""
            console.print(textwrap.fill(f"The run added no skill. {reason}", _MAX_LINE_WIDTH))
    if as_json:
        print(json.dumps([card.to_json() for card in cards]))
    elif cards:
        console.print("\n\n".join(map(_format_card, cards)))
    for path in exported_paths:
        (print_to_stderr if as_json else console.print)(f"Wrote {path}")
    if export and not as_json:
        console.print(f"Start a run from them with: asa train TASK --skills {quote_path(export)}")


def _build_file_cards(source: Path, task_name: str | None) -> "list[SkillCard]":
    from asa_garage.report.skill_cards import build_file_card
    from asa_garage.skills.files import list_skill_files, read_skill
    from asa_garage.tasks.catalogue import load_task

    task = load_task(task_name) if task_name else None
    task_skills = [*task.skills, *task.spare_skills.values()] if task else []
    return [
        build_file_card(read_skill(path, None, task_skills)[0], task)
        for path in list_skill_files(source)
    ]


def _format_card(card: "SkillCard") -> str:
    width = max(min(_MAX_LINE_WIDTH, console.width), 3 * _LABEL_WIDTH)
    rows = [
        textwrap.fill(
            text,
            width,
            initial_indent=f"  {label:<{_LABEL_WIDTH}}",
            subsequent_indent=" " * (_LABEL_WIDTH + 2),
            break_on_hyphens=False,
        )
        for label, text in card.format_rows().items()
    ]
    return "\n".join([textwrap.fill(card.title, width), *rows])
