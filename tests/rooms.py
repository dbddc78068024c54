"""Fixtures for small Rooms maps."""

import pytest

from asa_garage.tasks.rooms import RoomsEnv, read_rooms

# Four abstract states. The shortest path goes south, east and north, in 11 steps.
TWO_ROOMS = """
1S1#22G
111#222
111#222
3333444
3333444
"""


@pytest.fixture
def write_map(tmp_path):
    """A function that writes a map's text to a file, and returns its path."""

    def write(text):
        path = tmp_path / "map.txt"
        path.write_text(text)
        return path

    return write


@pytest.fixture
def make_env(write_map):
    """A function that makes a `RoomsEnv` from a map's text."""
    return lambda text=TWO_ROOMS, max_steps=200: RoomsEnv(read_rooms(write_map(text)), max_steps)


@pytest.fixture
def two_rooms(write_map):
    """The path of a file that holds `TWO_ROOMS`."""
    return write_map(TWO_ROOMS)
