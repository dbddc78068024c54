"""Chart data classes, and their layout and rendering with Matplotlib."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, PercentFormatter

#: The Okabe-Ito palette, which is safe for color-blind readers.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
BLUE, RED, GREEN = COLORS[:3]
_SPAN_COLORS = ("#fbe3b0", "#c5e8dc", "#ecd5e3")
_LINE_STYLES = ("-", "--", ":", "-.")
_RC_PARAMS = {
    # Labels contain user-defined names, so a dollar sign must not start mathtext.
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "svg.hashsalt": "asa-garage",
}
# In inches. Fixed margins take half the time of Matplotlib's automatic layout.
_CHART_WIDTH, _TITLE_HEIGHT, _LEGEND_ROW_HEIGHT = 4.4, 0.36, 0.21
_LEGEND_ROW_CHARACTERS = 54
#: Omitting the date makes the output files reproducible.
_METADATA_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class AxesLayout(NamedTuple):
    """The margins around a chart's axes in inches, and the axes' height divided by their width."""

    left_margin: float
    right_margin: float
    bottom_margin: float
    aspect_ratio: float


class Chart(Protocol):
    """A chart that `render` can lay out."""

    @property
    def title(self) -> str:
        """The text above the axes."""

    @property
    def legend(self) -> Sequence[str]:
        """The labels of the legend entries."""

    @property
    def layout(self) -> AxesLayout:
        """The margins and the aspect ratio of the axes."""

    def draw(self, axes: Axes) -> Sequence[Artist]:
        """Draw the chart on `axes`, and return one artist per entry of `legend`."""


@dataclass(frozen=True, eq=False)
class Line:
    """A data series, with `x` and `y` of shape (n,). An empty `label` omits it from the legend."""

    label: str
    x: np.ndarray
    y: np.ndarray
    #: The lower and upper bounds of a shaded band, each of shape (n,).
    band: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(frozen=True)
class LineChart:
    """Lines on shared axes. The y axis is logarithmic if the values are >= 1 and span a decade."""

    title: str
    lines: Sequence[Line]
    x_label: str = "Iteration"
    #: Whether y values are fractions, to be shown on an axis from 0% to 100%.
    is_percentage: bool = False
    #: The x position and the label of each vertical marker line.
    markers: Sequence[tuple[float, str]] = ()
    #: The start, the end and the legend label of each shaded interval of the x axis.
    spans: Sequence[tuple[float, float, str]] = ()
    layout = AxesLayout(0.62, 0.18, 0.52, 0.58)

    @property
    def legend(self) -> list[str]:
        """The legend's entries."""
        return [line.label for line in self.lines if line.label] + self._span_labels

    @property
    def _span_labels(self) -> list[str]:
        return sorted({label for _, _, label in self.spans})

    def draw(self, axes: Axes) -> Sequence[Artist]:
        """Draw the chart with Matplotlib."""
        line_handles = zip(self.lines, self._draw_lines(axes), strict=True)
        handles = [handle for line, handle in line_handles if line.label] + self._draw_spans(axes)
        for index, (x, label) in enumerate(self.markers):
            axes.axvline(x, color="#333333", linestyle="--", linewidth=0.8)
            axes.annotate(
                sanitize_label(label, 16),
                (x, 0.55 - 0.11 * (index % 5)),
                xytext=(3, 0),
                xycoords=axes.get_xaxis_transform(),
                textcoords="offset points",
                fontsize=8,
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 1},
            )
        axes.set_xlabel(self.x_label)
        axes.margins(x=0)
        axes.grid(axis="y", color="#e5e5e5", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="y", nbins=5)
        if self.is_percentage:
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        elif self._needs_log_scale:
            # On a linear axis, the long early episodes would hide a new skill's improvement.
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        return handles

    def _draw_spans(self, axes: Axes) -> list[Artist]:
        patches: dict[str, Artist] = {}
        for start, end, label in self.spans:
            color = _SPAN_COLORS[self._span_labels.index(label) % len(_SPAN_COLORS)]
            # The nonzero line width keeps a narrow span visible.
            patches[label] = axes.axvspan(start, end, color=color, linewidth=0.8, zorder=0)
        return [patches[label] for label in self._span_labels]

    @property
    def _needs_log_scale(self) -> bool:
        values = np.concatenate([line.y for line in self.lines])
        return bool(values.min() >= 1 and values.max() > 10 * values.min())

    def _draw_lines(self, axes: Axes) -> list[Artist]:
        handles: list[Artist] = []
        styles = itertools.cycle(itertools.product(_LINE_STYLES, COLORS))
        # The policy is not updated during a span, so interpolating across one would mislead.
        draw_style = "steps-post" if self.spans else "default"
        for line, (line_style, color) in zip(self.lines, styles, strict=False):
            handles += axes.plot(
                line.x,
                line.y,
                drawstyle=draw_style,
                color=color,
                linestyle=line_style,
                marker="o" if len(line.x) == 1 else "",
                linewidth=1.4,
            )
            if line.band:
                axes.fill_between(line.x, *line.band, color=color, alpha=0.15, linewidth=0)
        return handles


class StackedAreaChart(LineChart):
    """A stacked area chart of fractions that sum to 1. All lines must have the same `x`."""

    def _draw_lines(self, axes: Axes) -> list[Artist]:
        colors = [*COLORS, *matplotlib.color_sequences["Set3"]]
        fractions = [line.y for line in self.lines]
        return list(axes.stackplot(self.lines[0].x, fractions, colors=colors, linewidth=0))


def sanitize_label(text: str, max_length: int = _LEGEND_ROW_CHARACTERS - 6) -> str:
    """Return `text` elided to `max_length`, with spaces for characters that are invalid in SVG."""
    text = "".join(character if character.isprintable() else " " for character in text)
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"


def render(rows: Sequence[Sequence[Chart]], file_format: str, dpi: int = 150) -> bytes:
    """Render a grid of charts as one figure, and return the content of the image file.

    Args:
        rows: The charts, row by row. No row may be empty.
        file_format: `svg`, `png` or `pdf`.
        dpi: The raster resolution. Each chart is 4.4 inches wide.
    """
    heights = [max(map(_compute_height, row)) for row in rows]
    width, top = _CHART_WIDTH * max(map(len, rows)), sum(heights)
    with _use_report_style():
        figure = Figure((width, top))
        for row, height in zip(rows, heights, strict=True):
            for column, chart in enumerate(row):
                _add_chart(figure, chart, column * _CHART_WIDTH, top)
            top -= height
        buffer = io.BytesIO()
        metadata = _METADATA_WITHOUT_DATE.get(file_format)
        figure.savefig(buffer, format=file_format, dpi=dpi, metadata=metadata)
    return buffer.getvalue()


@contextlib.contextmanager
def _use_report_style() -> Iterator[None]:
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _count_legend_columns(chart: Chart) -> int:
    max_length = max((len(sanitize_label(label)) for label in chart.legend), default=1)
    return max(1, min(4, _LEGEND_ROW_CHARACTERS // (max_length + 5)))


def _compute_height(chart: Chart) -> float:
    """Return the chart's height in inches, including its title and legend."""
    left_margin, right_margin, bottom_margin, aspect_ratio = chart.layout
    axes_height = aspect_ratio * (_CHART_WIDTH - left_margin - right_margin)
    legend_height = _LEGEND_ROW_HEIGHT * math.ceil(len(chart.legend) / _count_legend_columns(chart))
    return _TITLE_HEIGHT + axes_height + bottom_margin + legend_height + 0.08


def _add_chart(figure: Figure, chart: Chart, left: float, top: float) -> None:
    """Draw `chart` with its top left corner at (`left`, `top`), in inches."""
    left_margin, right_margin, bottom_margin, aspect_ratio = chart.layout
    axes_width, inches = _CHART_WIDTH - left_margin - right_margin, figure.dpi_scale_trans
    bottom = top - _TITLE_HEIGHT - aspect_ratio * axes_width
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes(
        (
            (left + left_margin) / figure_width,
            bottom / figure_height,
            axes_width / figure_width,
            aspect_ratio * axes_width / figure_height,
        )
    )
    handles = chart.draw(axes)
    title = sanitize_label(chart.title, 46)
    figure.text(left + 0.08, top - 0.24, title, transform=inches, weight="bold")
    if chart.legend:
        figure.legend(
            handles,
            # Matplotlib omits a label that starts with "_", so each is prefixed with a space.
            [f" {sanitize_label(label)}" for label in chart.legend],
            loc="upper center",
            bbox_to_anchor=(left + _CHART_WIDTH / 2, bottom - bottom_margin + 0.08),
            bbox_transform=inches,
            ncols=_count_legend_columns(chart),
            frameon=False,
            fontsize=9,
            handlelength=1.4,
            handletextpad=0.2,
            columnspacing=1,
        )
