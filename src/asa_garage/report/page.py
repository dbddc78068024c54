"""The data model of a report, and its rendering as one self-contained HTML file."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from asa_garage.report.charts import Chart, render
from asa_garage.report.filmstrips import Filmstrip
from asa_garage.report.sweep_directory import make_file_name
from asa_garage.report.tables import Table
from asa_garage.storage.atomic import write_bytes


@dataclass(frozen=True)
class TimelineEntry:
    """A labeled line of a timeline, with an optional table that is initially collapsed."""

    label: str
    text: str
    table: Table | None = None


@dataclass(frozen=True)
class Card:
    """A titled box of labeled text rows, with optional filmstrips."""

    title: str
    rows: Mapping[str, str]
    filmstrips: Sequence[Filmstrip] = ()


@dataclass(frozen=True)
class Section:
    """A section of a page, rendered in the order text, tables, cards, timeline, charts."""

    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    timeline: Sequence[TimelineEntry] = ()
    cards: Sequence[Card] = ()


@dataclass(frozen=True)
class Page:
    """A report. All of its text is HTML-escaped when it is written."""

    title: str
    subtitle: str
    sections: Sequence[Section]
    #: The formatted values in the page header, by label.
    key_metrics: dict[str, str] = field(default_factory=dict)

    def write(self, directory: Path) -> Path:
        """Write `report.html` into `directory` with all images inlined, and return its path."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("asa_garage.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        html = environment.get_template("page.html").render(
            page=self, make_chart_url=_make_chart_url, make_data_url=_make_data_url
        )
        write_bytes(directory / "report.html", html.encode(errors="replace"))
        return directory / "report.html"

    def write_figures(self, directory: Path) -> None:
        """Write each chart as PNG and PDF into `directory / "figures"`."""
        (directory / "figures").mkdir(exist_ok=True)
        for stem, chart in self._iterate_named_charts():
            for file_format in ("png", "pdf"):
                content = render([[chart]], file_format, dpi=200)
                write_bytes(directory / "figures" / f"{stem}.{file_format}", content)

    def _iterate_named_charts(self) -> Iterator[tuple[str, Chart]]:
        for section in self.sections:
            for chart in section.charts:
                label = f"{section.title} {chart.title}".lower().replace(":", "").replace(",", "")
                yield make_file_name(label.replace(" ", "-")), chart


def _make_chart_url(chart: Chart) -> str:
    return _make_data_url(render([[chart]], "svg"), "svg+xml")


def _make_data_url(image: bytes, mime_subtype: str) -> str:
    return f"data:image/{mime_subtype};base64,{base64.b64encode(image).decode()}"
