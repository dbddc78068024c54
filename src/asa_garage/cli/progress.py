"""Progress bars for training and for sweeps, and the messages that follow an interrupt."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from asa_garage.cli.terminal import console, print_to_stderr, quote_path
from asa_garage.core.errors import AsaError
from asa_garage.core.formatting import format_number

if TYPE_CHECKING:
    from asa_garage.experiments.sweep import SweepObserver
    from asa_garage.runs.config import Config


@contextlib.contextmanager
def show_training_progress(run_directory: Path | None, config: "Config | None") -> Iterator[None]:
    """Show a progress bar and the method's log messages while the block trains.

    Args:
        run_directory: The run to name in the resume hint after an interrupt or an error, if any.
        config: The run's settings, which give the bar's total. None if it is unknown.

    Raises:
        SystemExit: With status 128 plus the signal number, if a signal interrupts training.
    """
    from asa_garage.report.progress_monitor import monitor_progress
    from asa_garage.runs.signals import TrainingInterrupted

    progress = _make_progress_bar(TextColumn("{task.description}"))
    total = (config.steps or config.iterations) if config else None
    task_id = progress.add_task("starting", total=total)
    resume_command = f"asa resume {quote_path(run_directory)}" if run_directory else None

    def update_progress(completed: int, status: str) -> None:
        progress.update(task_id, completed=completed, description=status)

    try:
        with monitor_progress(config, console.print, update_progress), progress:
            yield
    except TrainingInterrupted as interrupt:
        print_to_stderr(
            f"Stopped. Continue with: {resume_command}" if run_directory else "Stopped."
        )
        raise SystemExit(128 + interrupt.signal_number) from None
    except Exception as error:
        has_started = run_directory is not None and (run_directory / "progress.csv").exists()
        if has_started and not isinstance(error, AsaError):
            print_to_stderr(f"Fix the error, then continue with: {resume_command}")
        raise


@contextlib.contextmanager
def show_sweep_progress() -> "Iterator[SweepObserver]":
    """Yield an observer that shows a progress bar and prints one line per run.

    Raises:
        SystemExit: With status 128 plus the signal number, on SIGINT or SIGTERM.
    """
    from asa_garage.experiments.sweep import SweepObserver

    progress = _make_progress_bar()
    task_id = progress.add_task("")

    class TerminalObserver(SweepObserver):
        def on_start(self, directory: Any, finished_count: int, total_count: int) -> None:
            pending_count = total_count - finished_count
            console.print(f"{directory.path}: {pending_count} of {total_count} runs to do")
            progress.reset(task_id, total=total_count, completed=finished_count)

        def on_run_finished(self, directory: Any, entry: Any) -> None:
            metrics = directory.read_result(entry)["evaluation"]
            success_rate = metrics["success_rate"]
            success_text = "" if success_rate is None else f", success {success_rate:.0%}"
            console.print(
                f"{entry}: return {format_number(metrics['return'], '.2f')}{success_text}, "
                f"{metrics['primitive_steps']:.0f} steps"
            )
            progress.advance(task_id)

        def on_worker_lost(self, entry: Any) -> None:
            console.print(f"{entry}: its worker died, so it will run again")

        def on_run_failed(self, entry: Any, failure: Any) -> None:
            console.print(f"{entry}: failed. {failure.reason}")
            progress.advance(task_id)

    previous_handler = signal.signal(signal.SIGTERM, _handle_sigterm)
    try:
        with progress:
            yield TerminalObserver()
    except KeyboardInterrupt as interrupt:
        print_to_stderr("Stopped. The same command continues with the missing runs.")
        raise SystemExit(128 + getattr(interrupt, "signal_number", signal.SIGINT)) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _make_progress_bar(*extra_columns: ProgressColumn) -> Progress:
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), *extra_columns
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


class _SigtermInterrupt(KeyboardInterrupt):
    signal_number = signal.SIGTERM


def _handle_sigterm(signal_number: int, frame: object) -> None:
    raise _SigtermInterrupt
