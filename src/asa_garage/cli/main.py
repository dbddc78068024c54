"""The `asa` entry point. Commands import lazily, so that help and usage errors are fast.

A command function's docstring is its help text, and its annotations document its parameters.
"""

import atexit
import gc
import sys
import traceback
from collections.abc import Callable
from importlib import metadata
from typing import Annotated

import typer

from asa_garage.cli import check, report, reproduce, skills, stages, sweep, training
from asa_garage.cli.terminal import print_to_stderr, strip_control_characters
from asa_garage.core.errors import AsaError, UserCodeError
from asa_garage.core.process import check_bundled_garage

_COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.train_agent,
    "eval": training.evaluate_run,
    "resume": training.resume_training,
    "skills": skills.show_skills,
    "mine": stages.show_candidates,
    "learn-skill": stages.learn_skill,
    "add-skill": stages.add_skill,
    "check": check.run_checks,
    "sweep": sweep.run_sweep,
    "reproduce": reproduce.reproduce_experiment,
    "report": report.write_reports,
    "settings": training.show_settings,
}

app = typer.Typer(
    help="Adaptive Skill Acquisition: train a hierarchical agent that adds the skills it lacks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"asa-garage {metadata.version('asa-garage')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. A user error exits non-zero with a one-line message."""
    # At the default threshold, garbage collection takes a fifth of the startup time.
    gc.set_threshold(50_000)
    # The collections at interpreter exit take seconds, to free memory that the OS reclaims anyway.
    atexit.register(gc.freeze)
    try:
        check_bundled_garage()
        app()
    except (AsaError, UserCodeError, OSError) as error:
        if isinstance(error, UserCodeError):
            print_to_stderr("".join(traceback.format_exception(error.__cause__ or error)).rstrip())
        sys.exit(strip_control_characters(f"Error: {error}"))
