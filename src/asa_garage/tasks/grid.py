"""Map files: text with one character for each tile."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from asa_garage.core.errors import AsaError
from asa_garage.storage.text import read_text

MAPS_DIRECTORY = Path(__file__).parent / "maps"
MAX_SIDE_LENGTH = 1000
WALL, FLOOR = "#", "."


@dataclass(frozen=True, eq=False)
class Grid:
    """A parsed map. Positions are (row, column) from the top left, and the outside is wall."""

    #: Upper-case characters, shape (rows, columns).
    tiles: np.ndarray
    path: Path
    #: The line number in the file of each row.
    line_numbers: list[int]

    @property
    def walls(self) -> np.ndarray:
        """The mask of wall tiles, shape (rows, columns)."""
        return self.get_mask(WALL)

    def get_mask(self, characters: str) -> np.ndarray:
        """Return the mask of the tiles that hold any of `characters`, shape (rows, columns)."""
        return np.isin(self.tiles, list(characters))

    def find_tiles(self, characters: str) -> np.ndarray:
        """Return the positions that hold any of `characters` in row-major order, shape (n, 2)."""
        return np.argwhere(self.get_mask(characters))

    def require_tile(self, characters: str, label: str, unique: bool = False) -> None:
        """Check that the map has a tile with one of `characters`.

        Args:
            characters: The characters that mark the tile.
            label: The tile's name in the error message.
            unique: Whether a second such tile is an error.

        Raises:
            AsaError: If there is no such tile, or several and `unique` is set.
        """
        positions = self.find_tiles(characters)
        if not len(positions):
            raise AsaError(f"{self.path} has no {label}. Mark it with {characters[0]!r}.")
        if unique and len(positions) > 1:
            row, column = positions[1]
            raise self.make_error(row, column, f"a second {label}. Keep only one")

    def require_reachable(self, starts: str, goals: str, goal_label: str) -> None:
        """Check that all start and goal tiles lie in one connected component.

        Args:
            starts: The characters that mark start tiles.
            goals: The characters that mark goal tiles.
            goal_label: A goal tile's name in the error message.

        Raises:
            AsaError: If one of them cannot be reached from the first start tile.
        """
        components, _ = ndimage.label(~self.walls)
        unreachable = components != components[tuple(self.find_tiles(starts)[0])]
        for characters, label in ((starts, "start"), (goals, goal_label)):
            for row, column in np.argwhere(self.get_mask(characters) & unreachable)[:1]:
                message = f"this {label} is unreachable from the first start"
                raise self.make_error(row, column, message)

    def make_error(self, row: int, column: int, message: str) -> AsaError:
        """Return an error that prefixes `message` with the tile's file, line and column."""
        line_number = self.line_numbers[row]
        return AsaError(f"{self.path}, line {line_number}, column {column + 1}: {message}.")


def read_grid(path: Path | str, legend: Mapping[str, str]) -> Grid:
    """Read a map file, ignoring letter case, blank lines and trailing white space.

    Args:
        path: A UTF-8 text file.
        legend: The label of each character that is allowed besides wall and floor.

    Raises:
        AsaError: If the file is unreadable, empty, too large or not rectangular, or has a
            character outside `legend`.
    """
    path = Path(path)
    text = read_text(path, max_length=2 * MAX_SIDE_LENGTH**2)
    lines = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1)]
    rows = {number: line for number, line in lines if line}
    if not rows:
        raise AsaError(f"{path} is empty. A map has one character for each tile.")
    width = len(next(iter(rows.values())))
    if max(len(rows), width) > MAX_SIDE_LENGTH:
        raise AsaError(
            f"{path} has {len(rows)} rows and {width} columns. The limit is {MAX_SIDE_LENGTH} "
            "tiles on each side."
        )
    labels = {WALL: "wall", FLOOR: "floor", **legend}
    allowed = set("".join(labels)) | set("".join(labels).lower())
    for number, line in rows.items():
        if not allowed.issuperset(line):
            column = next(index for index, character in enumerate(line) if character not in allowed)
            available = ", ".join(f"{character} {label}" for character, label in labels.items())
            raise AsaError(
                f"{path}, line {number}, column {column + 1}: unknown character "
                f"{line[column]!r}. Use {available}."
            )
        if len(line) != width:
            raise AsaError(
                f"{path}, line {number}, column {min(len(line), width) + 1}: this row has "
                f"{len(line)} tiles and the first has {width}. Make them equal."
            )
    return Grid(np.array([list(line.upper()) for line in rows.values()]), path, list(rows))
