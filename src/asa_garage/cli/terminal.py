"""Terminal output. It contains user-defined names, so markup and control characters are inert."""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_characters(text: str) -> str:
    """Return `text` without control characters, except tab and newline."""
    return _CONTROL_CHARACTERS.sub("", text)


class _SanitizingConsole(Console):
    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            if segment.control:
                yield segment
            else:
                yield segment._replace(text=strip_control_characters(segment.text))


console = _SanitizingConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_to_stderr(text: str) -> None:
    """Print `text` to standard error, without control characters."""
    print(strip_control_characters(text), file=sys.stderr)


def quote_path(path: Path) -> str:
    """Quote `path` for a shell command."""
    return shlex.quote(str(path))
