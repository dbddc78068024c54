"""Learning curves of a sweep's arms, aggregated over seeds."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from asa_garage.report.charts import Line, LineChart
from asa_garage.report.results import METRICS
from asa_garage.report.statistics import compute_interquartile_mean
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.run import Run

ITERATION_COLUMN, STEPS_COLUMN = "Iteration", "TotalEnvSteps"
CURVES_CAPTION = "Interquartile means over seeds, with the interquartile range shaded."
_MAX_POINTS = 300


class SweepLogs:
    """The `progress.csv` logs of the finished runs of `sweep`, read on first use."""

    def __init__(self, sweep: SweepDirectory) -> None:
        self._sweep = sweep

    @cached_property
    def _logs_by_arm(self) -> dict[str, list[dict[str, np.ndarray]]]:
        logs: dict[str, list[dict[str, np.ndarray]]] = {}
        for entry in filter(self._sweep.read_result, self._sweep.list_entries()):
            logs.setdefault(entry.arm, []).append(Run(self._sweep.get_run_path(entry)).progress)
        return logs

    def compute_line(self, arm: str, metric: str, x_column: str) -> Line | None:
        """Aggregate an arm's learning curves over the x range that all its seeds cover.

        Args:
            arm: The arm's name.
            metric: A key of `METRICS`.
            x_column: `ITERATION_COLUMN` or `STEPS_COLUMN`.

        Returns:
            The interquartile mean, with the interquartile range as its band. None if the arm has
            no finished run or does not log the metric.
        """
        logs, column = self._logs_by_arm.get(arm), METRICS[metric].column
        if not logs or column is None or not all(column in log for log in logs):
            return None
        start, end = max(log[x_column][0] for log in logs), min(log[x_column][-1] for log in logs)
        point_count = min(len(log[x_column]) for log in logs) if end > start else 1
        x = np.linspace(start, end, min(point_count, _MAX_POINTS))
        # Forward-fill rather than interpolate: the policy is constant while a skill is trained.
        values = np.array(
            [log[column][np.searchsorted(log[x_column], x, "right") - 1] for log in logs]
        )
        if np.isnan(values).all():
            return None
        low, high = np.percentile(values, [25, 75], axis=0)
        return Line(arm, x, compute_interquartile_mean(values, axis=0), (low, high))


def build_curve_chart(
    title: str, metric: str, arms: Sequence[tuple[SweepLogs, str]], x_column: str
) -> LineChart | None:
    """Chart the aggregated learning curves of several arms.

    Args:
        title: The chart's title.
        metric: A key of `METRICS`. Arms that do not log it are omitted.
        arms: For each arm, the logs of its sweep and its name.
        x_column: `ITERATION_COLUMN` or `STEPS_COLUMN`.

    Returns:
        The chart, or None if no arm logs the metric.
    """
    lines = [line for logs, arm in arms if (line := logs.compute_line(arm, metric, x_column))]
    x_label = "Primitive steps of training" if x_column == STEPS_COLUMN else x_column
    return LineChart(title, lines, x_label, METRICS[metric].is_percentage) if lines else None
