"""Charts on a task's maps: episode trajectories, and the endpoints of a skill sequence."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from asa_garage.acquisition.decision_log import find_occurrences
from asa_garage.hierarchy.evaluation import Agent, make_evaluation_keys
from asa_garage.hierarchy.rollout import collect
from asa_garage.report.charts import BLUE, GREEN, RED, AxesLayout
from asa_garage.report.playback import collect_with_step_callback, find_map_renderer
from asa_garage.tasks.grid import Grid
from asa_garage.tasks.rendering import TILE_COLORS, render_tiles

MAX_MAPS = 6
_ENDPOINT_EPISODES = 24
_MAX_OCCURRENCES = 200
#: A trajectory tracks a point this many tiles ahead of the agent's center, so rotations show.
_HEADING_OFFSET = 0.3


@dataclass(frozen=True)
class MapCanvas:
    """Several maps laid out in rows on one image, with one pixel per tile."""

    #: The maps by their index in the task.
    grids: dict[int, Grid]

    @cached_property
    def offsets(self) -> dict[int, np.ndarray]:
        """The (row, column) of each map's top left tile, leaving a margin for its caption."""
        offsets, top = {}, 0
        column_count, map_indices = math.ceil(math.sqrt(len(self.grids))), list(self.grids)
        for start in range(0, len(map_indices), column_count):
            row, left = map_indices[start : start + column_count], 1
            for index in row:
                offsets[index] = np.array([top + 3, left])
                left += self.grids[index].tiles.shape[1] + 3
            top += max(len(self.grids[index].tiles) for index in row) + 4
        return offsets

    @cached_property
    def image(self) -> np.ndarray:
        """The RGB image, of shape (rows, columns, 3) and dtype uint8."""
        ends = [self.offsets[index] + grid.tiles.shape for index, grid in self.grids.items()]
        image = np.full((*(np.max(ends, axis=0) + 1), 3), 255, np.uint8)
        for (index, grid), (bottom, right) in zip(self.grids.items(), ends, strict=True):
            top, left = self.offsets[index]
            image[top - 1 : bottom + 1, left - 1 : right + 1] = TILE_COLORS["#"]
            image[top:bottom, left:right] = render_tiles(grid)
        return image

    @property
    def layout(self) -> AxesLayout:
        """The axes layout that keeps tiles square."""
        return AxesLayout(0.08, 0.08, 0.1, self.image.shape[0] / self.image.shape[1])

    def draw(self, axes: Axes) -> None:
        """Draw the maps as the background of `axes`, and fix the axis limits."""
        row_count, column_count, _ = self.image.shape
        axes.imshow(self.image, extent=(0, column_count, row_count, 0), interpolation="none")
        axes.set_axis_off()
        axes.set_autoscale_on(False)

    def to_canvas_coordinates(self, map_index: int, positions: np.ndarray) -> np.ndarray:
        """Convert (row, column) `positions` on one map, of shape (..., 2), to canvas (x, y)."""
        return (positions + self.offsets[map_index])[..., ::-1]


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The positions of one episode of T primitive steps."""

    map_index: int
    #: (T + 1, 2): row and column, in tiles.
    positions: np.ndarray
    #: (T,): whether a new skill took each step.
    new_skill_mask: np.ndarray
    succeeded: bool


@dataclass(frozen=True)
class TrajectoryChart:
    """A `Chart` of trajectories on maps, with the steps of new skills in a second color."""

    title: str
    canvas: MapCanvas
    trajectories: Sequence[Trajectory]

    @property
    def legend(self) -> list[str]:
        """The legend's entries."""
        uses_new_skill = any(trajectory.new_skill_mask.any() for trajectory in self.trajectories)
        return ["starting skills", "new skill"] if uses_new_skill else []

    @property
    def layout(self) -> AxesLayout:
        """The arrangement of the chart's axes."""
        return self.canvas.layout

    def draw(self, axes: Axes) -> Sequence[Artist]:
        """Draw the chart with Matplotlib."""
        self.canvas.draw(axes)
        for trajectory in self.trajectories:
            points = self.canvas.to_canvas_coordinates(trajectory.map_index, trajectory.positions)
            segments = np.stack([points[:-1], points[1:]], axis=1)
            colors = np.where(trajectory.new_skill_mask, RED, BLUE).tolist()
            axes.add_collection(
                LineCollection(list(segments), colors=colors, linewidths=1.3, capstyle="round")
            )
            caption = f"{len(segments)} steps{'' if trajectory.succeeded else ', failed'}"
            x, y = self.canvas.to_canvas_coordinates(trajectory.map_index, np.array([-1.4, -1]))
            axes.text(x, y, caption, fontsize=9)
        return [Line2D([], [], color=color) for color in (BLUE, RED)]


@dataclass(frozen=True, eq=False)
class EndpointChart:
    """A `Chart` of the positions at which the occurrences of a skill sequence start and end."""

    title: str
    canvas: MapCanvas
    #: (n, 2, 2): each occurrence's start and end, as canvas (x, y).
    points: np.ndarray
    legend = ("starts", "ends")

    @property
    def layout(self) -> AxesLayout:
        """The arrangement of the chart's axes."""
        return self.canvas.layout

    def draw(self, axes: Axes) -> Sequence[Artist]:
        """Draw the chart with Matplotlib."""
        self.canvas.draw(axes)
        starts, ends = self.points[:, 0], self.points[:, 1]
        return [
            axes.scatter(starts[:, 0], starts[:, 1], s=26, c=GREEN, linewidths=0),
            axes.scatter(ends[:, 0], ends[:, 1], s=16, c=RED, marker="x", linewidths=1.2),
        ]


def build_trajectory_chart(
    title: str,
    agent: Agent,
    new_skills: Sequence[str] = (),
    map_indices: Sequence[int] = range(MAX_MAPS),
) -> TrajectoryChart:
    """Run and chart the first evaluation episode on each map, whether or not it succeeds.

    Args:
        title: The chart's title.
        agent: An agent whose environment is, or wraps, a `MapRenderer`.
        new_skills: The names of the skills to highlight.
        map_indices: The maps to draw. Indices beyond the task's maps are ignored.
    """
    renderer = find_map_renderer(agent.env)
    assert renderer is not None
    keys = make_evaluation_keys(min(len(renderer.grids), agent.env.lane_count), seed=0)
    steps_by_lane = defaultdict(list)

    def record_step(lanes: np.ndarray, skill_indices: np.ndarray) -> None:
        rows = zip(lanes, *renderer.get_positions(lanes), skill_indices, strict=True)
        for lane, map_index, position, skill_index in rows:
            if (heading := renderer.get_heading(lane)) is not None:
                direction = np.array([math.cos(heading), math.sin(heading)])
                position = position - _HEADING_OFFSET * direction
            steps_by_lane[lane].append((map_index, position, skill_index))

    batch = collect_with_step_callback(agent, keys, record_step)
    new_skill_indices = [agent.skill_names.index(name) for name in new_skills]
    trajectories = {}
    for lane in reversed(range(len(keys))):
        lane_maps, positions, skill_indices = map(np.array, zip(*steps_by_lane[lane], strict=True))
        map_index, mask = int(lane_maps[0]), np.isin(skill_indices[1:], new_skill_indices)
        trajectories[map_index] = Trajectory(map_index, positions, mask, batch.succeeded[lane])
    canvas = _make_canvas(renderer.grids, map_indices)
    visible = [trajectories[index] for index in canvas.grids if index in trajectories]
    return TrajectoryChart(title, canvas, visible)


def build_endpoint_chart(title: str, agent: Agent, sequence: Sequence[str]) -> EndpointChart:
    """Chart where a skill sequence starts and ends in evaluation episodes (thesis figure 5.5).

    Args:
        title: The chart's title.
        agent: An agent whose environment is, or wraps, a `MapRenderer`.
        sequence: Skill names from `agent.skill_names`.
    """
    renderer = find_map_renderer(agent.env)
    assert renderer is not None
    episode_count = min(_ENDPOINT_EPISODES, agent.env.lane_count)
    positions_by_lane = defaultdict(list)

    def record_positions(lanes: np.ndarray, _: np.ndarray | None = None) -> None:
        for lane, position in zip(lanes, renderer.get_positions(lanes)[1], strict=True):
            positions_by_lane[lane].append(position)

    keys = make_evaluation_keys(episode_count, seed=0)
    batch = collect(agent.env, agent.policy, keys, callback=record_positions)
    record_positions(np.arange(episode_count))
    map_indices = renderer.get_positions(np.arange(episode_count))[0]
    skill_indices = [agent.skill_names.index(name) for name in sequence]
    start_rows = find_occurrences(skill_indices, batch.skill_indices, batch.lengths, disjoint=True)
    canvas, points = _make_canvas(renderer.grids, range(MAX_MAPS)), []
    for row in start_rows[:: len(start_rows) // _MAX_OCCURRENCES + 1]:
        lane = np.searchsorted(batch.starts, row, side="right") - 1
        decision, positions = row - batch.starts[lane], positions_by_lane[lane]
        if map_indices[lane] in canvas.grids:
            endpoints = np.array([positions[decision], positions[decision + len(sequence)]])
            points.append(canvas.to_canvas_coordinates(map_indices[lane], endpoints))
    return EndpointChart(title, canvas, np.reshape(points, (-1, 2, 2)))


def _make_canvas(grids: Sequence[Grid], map_indices: Sequence[int]) -> MapCanvas:
    return MapCanvas({index: grids[index] for index in map_indices if index < len(grids)})
