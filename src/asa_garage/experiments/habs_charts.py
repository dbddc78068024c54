"""Charts of HABS on a map: learning curves, abstract states and a subpolicy's values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from asa_garage.envs.wrapper import Recorder
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.report.charts import AxesLayout, Line, LineChart
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.run import Run
from asa_garage.tasks.grid import Grid
from asa_garage.tasks.rendering import render_tiles
from asa_garage.tasks.rooms import RoomsEnv, normalize_positions

if TYPE_CHECKING:
    from asa_garage.algos.habs.habs import HABS

_BIN_COUNT, _SAMPLES_PER_BIN = 30, 50
#: As (row, column).
_NORTH_DIRECTION = (-1, 0)


@dataclass(frozen=True, eq=False)
class TileMapChart:
    """A `Chart` of a map with a color for each free tile, and optionally a path."""

    title: str
    grid: Grid
    #: (free tiles, 3): RGB in [0, 1], in row-major order.
    colors: np.ndarray
    #: (n, 2): row and column, in tiles.
    path: np.ndarray | None = None
    legend = ()

    @property
    def layout(self) -> AxesLayout:
        """The arrangement of the chart's axes."""
        row_count, column_count = self.grid.tiles.shape
        return AxesLayout(0.08, 0.08, 0.1, row_count / column_count)

    def draw(self, axes: Axes) -> Sequence[Artist]:
        """Draw the chart with Matplotlib."""
        image = render_tiles(self.grid)
        image[~self.grid.walls] = 255 * self.colors
        goal_mask = self.grid.get_mask("G")
        image[goal_mask] = render_tiles(self.grid)[goal_mask]
        axes.imshow(image, interpolation="none")
        if self.path is not None:
            axes.plot(*self.path.T[::-1], color="black", linewidth=1.3)
        axes.plot(*self.grid.find_tiles("S")[0, ::-1], "o", color="black", markerfacecolor="white")
        axes.set_axis_off()
        return []


def _list_finished_runs(sweep: SweepDirectory, arm: str) -> list[Run]:
    """Return the arm's finished runs, in ascending order of seed."""
    entries = [entry for entry in sweep.list_entries() if entry.arm == arm]
    entries.sort(key=lambda entry: entry.seed)
    return [Run(sweep.get_run_path(entry)) for entry in entries if sweep.read_result(entry)]


def compute_median_curve(
    logs: Sequence[dict[str, np.ndarray]], bin_edges: np.ndarray, failure_steps: int
) -> np.ndarray:
    """Return the median over runs of the mean greedy test length in each bin of training steps.

    Args:
        logs: Each run's progress columns. `Test/Steps` is forward-filled between tests.
        bin_edges: Primitive steps of training, of shape (bins + 1,).
        failure_steps: The value of a failed test, and the value before a run's first test.

    Returns:
        Primitive steps, of shape (bins,).
    """
    x = np.linspace(bin_edges[:-1], bin_edges[1:], _SAMPLES_PER_BIN, endpoint=False)
    curves = []
    for log in logs:
        test_steps = np.append(failure_steps, np.nan_to_num(log["Test/Steps"], nan=failure_steps))
        indices = np.searchsorted(log["TotalEnvSteps"], x, side="right")
        curves.append(test_steps[indices].mean(axis=0))
    return np.median(curves, axis=0)


def build_median_curve_chart(
    sweep: SweepDirectory, arms: Sequence[str], failure_steps: int
) -> LineChart:
    """Chart `compute_median_curve` for the `arms` that have a finished run. At least one must."""
    logs_by_arm = {arm: [run.progress for run in _list_finished_runs(sweep, arm)] for arm in arms}
    max_steps = max(log["TotalEnvSteps"][-1] for logs in logs_by_arm.values() for log in logs)
    bin_edges = np.linspace(0, max_steps, _BIN_COUNT + 1)
    bin_centers = (bin_edges[:-1] + bin_edges[1:]) / 2
    lines = [
        Line(arm.split()[0], bin_centers, compute_median_curve(logs, bin_edges, failure_steps))
        for arm, logs in logs_by_arm.items()
        if logs
    ]
    return LineChart("Median steps to the goal", lines, "Primitive steps of training")


def _restore_first_run(sweep: SweepDirectory, arm: str) -> "tuple[HABS, Grid, np.ndarray] | None":
    """Return the lowest seed's method, its map and the observation at each free tile, or None."""
    from asa_garage.algos.habs.habs import HABS  # Loads TensorFlow.

    if not (runs := _list_finished_runs(sweep, arm)):
        return None
    method, _ = runs[0].restore()
    assert isinstance(method, HABS) and isinstance(method.env, RoomsEnv)
    (grid,) = method.env.grids
    return method, grid, normalize_positions(grid, np.argwhere(~grid.walls)).astype(np.float32)


def build_abstract_state_chart(title: str, sweep: SweepDirectory, arm: str) -> TileMapChart | None:
    """Chart the abstract states and the greedy path of the arm's lowest finished seed, if any."""
    if not (restored := _restore_first_run(sweep, arm)):
        return None
    method, grid, observations = restored
    agent, recorder = method.make_agent(greedy=True), Recorder(method.env)
    assert isinstance(agent.env, SkillEnv)
    collect(agent.env.with_env(recorder), agent.policy, np.zeros(1, np.int64))
    path = np.multiply(recorder.recordings[0].observations, np.subtract(grid.tiles.shape, 1))
    states = method.frames.find_states(observations)
    # A golden-ratio hue increment gives consecutive state indices distinct colors.
    hues = matplotlib.colormaps["hsv"](0.618 * states % 1)[:, :3]
    saturation = 0.25 + 0.15 * (states % 3)[:, None]
    return TileMapChart(title, grid, 1 - saturation * (1 - hues), path)


def build_north_value_chart(title: str, sweep: SweepDirectory, arm: str) -> TileMapChart | None:
    """Chart the northward subpolicy's state values for the arm's lowest finished seed, if any."""
    if not (restored := _restore_first_run(sweep, arm)):
        return None
    method, grid, observations = restored
    subpolicy_index = int(np.argmax(method.classifier.prototypes @ _NORTH_DIRECTION))
    inputs = method.frames.normalize(observations, method.frames.find_states(observations))
    values = method.subpolicy_learners[subpolicy_index].compute_values(inputs).max(axis=1)
    return TileMapChart(title, grid, matplotlib.colormaps["Blues"](values.clip(0, 1))[:, :3])
