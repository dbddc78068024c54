"""Render environments whose agent moves on a map."""

from abc import ABC, abstractmethod

import numpy as np
from PIL import Image, ImageDraw

from asa_garage.tasks.grid import Grid

TILE_COLORS = {
    "#": (52, 58, 70),
    "S": (253, 226, 190),
    "*": (253, 226, 190),
    "G": (116, 198, 140),
    "D": (116, 198, 140),
}
FLOOR_COLOR, AGENT_COLOR, COIN_COLOR = (246, 246, 243), (31, 119, 180), (240, 185, 20)
_IMAGE_SIDE_PIXELS = 480


class MapRenderer(ABC):
    """A mixin that implements `BatchEnv.render` from the agent's position on a map.

    Positions are (row, column) in tiles, and a tile's center is at +0.5.
    """

    grids: list[Grid]

    @abstractmethod
    def get_positions(self, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each lane's index into `grids`, shape (n,), and agent position, shape (n, 2)."""

    def get_heading(self, lane: int) -> float | None:
        """Return the agent's heading in radians counterclockwise from up; None if it has none."""
        return None

    def get_coin_positions(self, lane: int) -> np.ndarray:
        """Return the positions of the coins that are not yet delivered, shape (n, 2)."""
        return np.zeros((0, 2))

    def render(self, lane: int) -> np.ndarray:
        """Return an RGB image of the lane's map, agent and coins, shape (height, width, 3)."""
        (index,), (position,) = self.get_positions(np.array([lane]))
        # All of a task's maps share one canvas, so that a video's frames have one size.
        shape = np.max([grid.tiles.shape for grid in self.grids], axis=0) + 2  # A wall border.
        tile_pixels = max(1, _IMAGE_SIDE_PIXELS // int(shape.max()))
        canvas = np.full((*shape, 3), TILE_COLORS["#"], np.uint8)
        offset = (shape - self.grids[index].tiles.shape) // 2
        tiles = render_tiles(self.grids[index])
        canvas[offset[0] :, offset[1] :][: len(tiles), : tiles.shape[1]] = tiles
        image = Image.fromarray(canvas.repeat(tile_pixels, axis=0).repeat(tile_pixels, axis=1))
        draw, radius = ImageDraw.Draw(image), max(0.3 * tile_pixels, 5)
        center = (offset + position)[::-1] * tile_pixels
        draw.circle(tuple(center), radius, fill=AGENT_COLOR)
        for coin in self.get_coin_positions(lane):
            draw.circle(tuple((offset + coin)[::-1] * tile_pixels), 0.7 * radius, fill=COIN_COLOR)
        if (heading := self.get_heading(lane)) is not None:
            front = center - radius * np.array([np.sin(heading), np.cos(heading)])
            draw.line([tuple(center), tuple(front)], fill="white", width=3)
        return np.asarray(image)


def render_tiles(grid: Grid) -> np.ndarray:
    """Return the map with one RGB pixel for each tile, shape (rows, columns, 3)."""
    image = np.full((*grid.tiles.shape, 3), FLOOR_COLOR, np.uint8)
    for character, color in TILE_COLORS.items():
        image[grid.get_mask(character)] = color
    return image
