"""The table data class of pages and terminal output. This module must not import Matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """Rows of formatted cells, with one cell per heading."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    #: The number of leading columns that are left-aligned text. The rest are right-aligned.
    text_columns: int = 1
