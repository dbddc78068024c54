"""Attach a run's `progress.csv` and TensorBoard file to dowel's logger."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import dowel
from dowel import logger, tabular

from asa_garage.learners.logs import ProgressCsv, TensorBoardEvents, log_message
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.progress import read_progress
from asa_garage.storage.atomic import get_backup_path, wrap_write_errors


@contextlib.contextmanager
def open_log_outputs(
    directory: RunDirectory, source: RunDirectory, iteration: int, snapshot_interval: int
) -> Iterator[ProgressCsv]:
    """Log to `directory` within the block, continuing the logs of `source`.

    The outputs replace the two that garage's `wrap_experiment` adds for the same files.

    Args:
        directory: The run that is about to train.
        source: The run whose snapshot was restored. It is `directory` unless this is a branch.
        iteration: The first iteration to train. Rows from that iteration on are dropped.
        snapshot_interval: The iterations between snapshots, or 0.

    Yields:
        The output for `progress.csv`.

    Raises:
        AsaError: If the source's log is corrupt, or a log cannot be written.
    """
    existing_text = source.read_progress_prefix(iteration)
    _remove_garage_outputs()
    subrun_logs = source.path / "skills"
    if subrun_logs.is_dir() and not source.path.samefile(directory.path):
        shutil.copytree(subrun_logs, directory.path / "skills", dirs_exist_ok=True)
    _back_up_longer_log(directory.progress_path, iteration, snapshot_interval)
    with contextlib.ExitStack() as stack:
        progress_csv = ProgressCsv(directory.progress_path, existing_text)
        stack.callback(progress_csv.close)
        tensorboard = TensorBoardEvents(directory.path, iteration)
        stack.callback(tensorboard.close)
        if tensorboard.is_first_file:
            tensorboard.write_history(read_progress(directory.progress_path))
        logger.add_output(progress_csv)
        logger.add_output(tensorboard)
        try:
            yield progress_csv
        finally:
            logger.remove_output_type((ProgressCsv, TensorBoardEvents))
            tabular.mark_all()
            tabular.clear()


def _remove_garage_outputs() -> None:
    for output in logger._outputs:
        if isinstance(output, dowel.CsvOutput):
            output.close()
            path = Path(output._filename)
            if not path.stat().st_size:
                path.unlink()
    logger.remove_output_type((dowel.CsvOutput, dowel.TensorBoardOutput))


def _back_up_longer_log(path: Path, iteration: int, snapshot_interval: int) -> None:
    """Copy a log that extends past the next due snapshot.

    A killed process cannot leave such a log, so the later snapshots must have been lost.
    """
    max_line_count = 1 + iteration + max(snapshot_interval, 1)
    if path.exists() and path.read_bytes().count(b"\n") > max_line_count:
        backup_path = get_backup_path(path)
        with wrap_write_errors(backup_path):
            shutil.copy(path, backup_path)
        log_message(
            f"Training again from iteration {iteration}. The longer log is kept as {backup_path}."
        )
