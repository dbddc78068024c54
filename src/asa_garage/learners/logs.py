"""Log messages, and dowel outputs that preserve column order and can be resumed."""

import contextlib
import csv
import io
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dowel
import numpy as np
import tensorflow as tf
from dowel import TabularInput

from asa_garage.core.errors import AsaError
from asa_garage.storage.atomic import wrap_write_errors, write_bytes


class LogMessage(str):
    """A log line that reports a method's result or decision to the user."""

    __slots__ = ()


def log_message(text: str) -> None:
    """Log `text` as a `LogMessage`. Does nothing if no output accepts it, as dowel would warn."""
    if any(issubclass(LogMessage, output.types_accepted) for output in dowel.logger._outputs):
        dowel.logger.log(LogMessage(text))


class ProgressCsv(dowel.LogOutput):
    """A CSV output whose columns are in the order in which they were first recorded.

    Args:
        path: The file, which is overwritten.
        existing_text: CSV lines to start the file with, header first.

    Raises:
        AsaError: From any method, if the file cannot be written.
    """

    types_accepted = (TabularInput,)

    def __init__(self, path: Path, existing_text: str = "") -> None:
        self._file: Any = None
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._rewrite_file(existing_text)
        self._columns = next(csv.reader(existing_text.splitlines()[:1]), [])

    def _rewrite_file(self, text: str) -> None:
        write_bytes(self._path, text.encode())
        self._file = self._path.open("a", newline="", encoding="utf-8")

    def record(self, data: TabularInput, prefix: str = "") -> None:
        """Write one row of dowel's tabular `data`."""
        row = data.as_primitive_dict
        if new_columns := [key for key in row if key not in self._columns]:
            self._add_columns(new_columns)
        with wrap_write_errors(self._path):
            csv.writer(self._file, lineterminator="\n").writerow(
                row.get(key, "") for key in self._columns
            )
        data.mark_all()

    def _add_columns(self, new_columns: list[str]) -> None:
        self._file.close()
        with self._path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file))[1:]
        self._columns += new_columns
        padded_rows, buffer = [row + [""] * len(new_columns) for row in rows], io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows([self._columns, *padded_rows])
        self._rewrite_file(buffer.getvalue())

    def dump(self, step: int | None = None) -> None:
        """Flush the recorded rows to disk."""
        with wrap_write_errors(self._path):
            self._file.flush()

    def sync(self) -> None:
        """Flush and fsync the file. Call it before writing a snapshot that depends on its rows."""
        with wrap_write_errors(self._path):
            self._file.flush()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file."""
        if self._file and not self._file.closed:
            with wrap_write_errors(self._path):
                self._file.close()


class TensorBoardEvents(dowel.LogOutput):
    """A TensorBoard output with one event per row. dowel's writes one event per value.

    Args:
        directory: Where a new event file is created.
        first_iteration: The TensorBoard step of the first recorded row.

    Raises:
        AsaError: From any method, if the file cannot be written.
    """

    types_accepted = (TabularInput,)

    def __init__(self, directory: Path, first_iteration: int) -> None:
        self._writer: Any = None
        self._step = first_iteration
        self._path = directory / f"events.out.tfevents.{time.time_ns()}"
        #: True if `directory` has no other event file that holds the earlier iterations.
        self.is_first_file = not any(directory.glob("events.out.tfevents.*"))
        with self._wrap_write_errors():
            self._writer = tf.io.TFRecordWriter(str(self._path))
        self._write_event(self._step, file_version="brain.Event:2")
        # START makes TensorBoard discard what an interrupted run logged after its last snapshot.
        start = tf.compat.v1.SessionLog(status=tf.compat.v1.SessionLog.START)
        self._write_event(0 if self.is_first_file else self._step, session_log=start)

    @contextlib.contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            reason = error.message.rpartition("; ")[2]
            raise AsaError(f"Cannot write {self._path}: {reason}.") from error

    def _write_event(self, step: int, **fields: Any) -> None:
        event = tf.compat.v1.Event(wall_time=time.time(), step=step, **fields)
        with self._wrap_write_errors():
            self._writer.write(event.SerializeToString())

    def _write_row(self, step: int, row: Mapping[str, Any]) -> None:
        values = [
            {"tag": key, "simple_value": value}
            for key, value in row.items()
            if not isinstance(value, str)
        ]
        self._write_event(step, summary={"value": values})

    def write_history(self, columns: Mapping[str, np.ndarray]) -> None:
        """Write the rows that precede `first_iteration`, such as those that a branch inherits.

        Args:
            columns: One array per column of `progress.csv`, including "Iteration".
        """
        for row, iteration in enumerate(columns.get("Iteration", ())):
            self._write_row(int(iteration), {key: values[row] for key, values in columns.items()})

    def record(self, data: TabularInput, prefix: str = "") -> None:
        """Write one row of dowel's tabular `data`."""
        self._write_row(self._step, data.as_primitive_dict)
        self._step += 1

    def dump(self, step: int | None = None) -> None:
        """Flush the recorded rows to disk."""
        with self._wrap_write_errors():
            self._writer.flush()

    def close(self) -> None:
        """Close the event file."""
        writer, self._writer = self._writer, None
        if writer:
            with self._wrap_write_errors():
                writer.close()
