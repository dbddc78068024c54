"""Read `progress.csv`, which a killed process may have truncated or a spreadsheet rewritten."""

import csv
import io
from pathlib import Path

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.storage.text import read_text

_MAX_FILE_LENGTH = 10**9


def read_progress(path: Path) -> dict[str, np.ndarray]:
    """Return each column of a log as a float array, sorted by iteration. Empty cells are NaN.

    Raises:
        AsaError: If the file is unreadable or corrupt.
    """
    header, rows = _read_table(path)
    values = np.array([_parse_row(row) for row in rows]).reshape(len(rows), len(header))
    return dict(zip(header, values.T, strict=True))


def read_rows_before(path: Path, iteration: int) -> str:
    """Return the header and the rows before `iteration`, as the CSV that a resumed log starts with.

    Raises:
        AsaError: If the file is corrupt, or those rows are not consecutive up to `iteration - 1`.
    """
    header, rows = _read_table(path)
    if "Iteration" not in header:
        raise AsaError(f"{path} has no column Iteration. Restore it, or move the file away.")
    column = header.index("Iteration")
    numbered_rows = [(float(row[column] or "nan"), row) for row in rows]
    # The negation keeps rows whose iteration is NaN, so that the check below rejects them.
    earlier_rows = [(number, row) for number, row in numbered_rows if not number >= iteration]
    # The first rows may be missing, because a log that was moved away restarts.
    expected = list(range(iteration - len(earlier_rows), iteration))
    if not earlier_rows or [number for number, _ in earlier_rows] != expected:
        raise AsaError(
            f"{path} must have one row for each iteration up to {iteration - 1}. Restore the "
            "rows, or move the file away to begin a new log."
        )
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(row for _, row in earlier_rows)])
    return text.getvalue()


def _read_table(path: Path) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows, sorted by iteration. A truncated last row is dropped."""
    text = read_text(path, _MAX_FILE_LENGTH)
    try:
        header, *rows = [row for row in csv.reader(io.StringIO(text)) if any(row)] or [[]]
    except csv.Error as error:
        raise _make_corrupt_file_error(path) from error
    if rows and not text.endswith("\n") and not _is_valid_row(rows[-1], header):
        rows.pop()
    if not all(_is_valid_row(row, header) for row in rows):
        raise _make_corrupt_file_error(path)
    if "Iteration" in header:
        column = header.index("Iteration")
        rows.sort(key=lambda row: float(row[column] or "inf"))
    return header, rows


def _parse_row(row: list[str]) -> list[float]:
    return [float(cell or "nan") for cell in row]


def _is_valid_row(row: list[str], header: list[str]) -> bool:
    try:
        return len(_parse_row(row)) == len(header)
    except ValueError:
        return False


def _make_corrupt_file_error(path: Path) -> AsaError:
    return AsaError(
        f"{path} is corrupt. It must be UTF-8, with one comma-separated number for each column."
    )
