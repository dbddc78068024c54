"""Print tables within the terminal width, without breaking words."""

import re
from collections.abc import Iterable

import rich.table
from rich.console import JustifyMethod

from asa_garage.cli.terminal import console
from asa_garage.report.tables import Table

_COLUMN_PADDING = 2
#: A column's index in its table, and its cells, heading first.
_Column = tuple[int, list[str]]


def print_table(table: Table) -> None:
    """Print `table`. One that is too wide is split by column, and each part repeats column 0."""
    (_, labels), *columns = enumerate(map(list, zip(table.headings, *table.rows, strict=True)))
    available_width = console.width - _get_min_table_width(columns) - _COLUMN_PADDING
    label_width = max(available_width, console.width // 3)
    label_column = 0, [_wrap_at_commas(label, label_width) for label in labels]
    groups = [[label_column]]
    for column in columns:
        if _get_min_table_width([*groups[-1], column]) > console.width and len(groups[-1]) > 1:
            groups.append([label_column])
        groups[-1].append(column)
    for group in groups:
        _print_columns(group, table.text_columns)


def _wrap_at_commas(text: str, width: int) -> str:
    """Wrap a comma-separated list, which has no spaces so that it can be pasted into a command."""
    if _get_max_word_length([text]) <= width:
        return text
    lines = [""]
    for item in re.split(r"(?<=,)(?=\D)", text):
        if lines[-1] and len(lines[-1] + item) > width:
            lines.append("")
        lines[-1] += item
    return "\n".join(lines)


def _get_max_word_length(cells: Iterable[str]) -> int:
    return max((len(word) for cell in cells for word in cell.split()), default=0)


def _get_min_table_width(columns: list[_Column]) -> int:
    return sum(_get_max_word_length(cells) + _COLUMN_PADDING for _, cells in columns)


def _print_columns(columns: list[_Column], text_column_count: int) -> None:
    remaining_width = console.width - _get_min_table_width(columns)
    rich_table = rich.table.Table(box=None)
    for index, (heading, *cells) in columns:
        min_width = _get_max_word_length([heading, *cells])
        max_width = max((len(line) for cell in cells for line in cell.splitlines()), default=0)
        extra_width = max(0, min(remaining_width, max_width - min_width))
        remaining_width -= extra_width
        justify: JustifyMethod = "left" if index < text_column_count else "right"
        width = min_width + extra_width
        rich_table.add_column(heading, justify=justify, overflow="fold", width=width)
    for row in zip(*(cells[1:] for _, cells in columns), strict=True):
        rich_table.add_row(*row)
    console.print(rich_table, soft_wrap=False)
