import gymnasium
import numpy as np
import pytest

from asa_garage.core.errors import AsaError
from asa_garage.tasks.catalogue import load_task
from asa_garage.tasks.rooms import (
    compute_shortest_path_length,
    find_marked_boxes,
    read_rooms,
    rooms,
)

NORTH, EAST, SOUTH, WEST = range(4)


@pytest.mark.parametrize(
    ("name", "max_steps", "moves", "state_count"),
    [
        ("Small", 1500, [WEST] * 2 + [SOUTH] * 9 + [WEST] * 20 + [NORTH] * 10, 6),
        ("Large", 5000, [SOUTH] * 8 + [EAST] * 41 + [SOUTH] * 28, 15),
    ],
)
def test_the_shortest_path_is_rewarded_only_at_its_end(name, max_steps, moves, state_count):
    env = gymnasium.make(f"asa_garage/Rooms{name}-v0")
    env.reset(seed=0)
    outcomes = [env.step(move)[1:3] for move in moves]
    assert outcomes == [(0, False)] * (len(moves) - 1) + [(1, True)]
    batch = load_task(f"rooms-{name}").env()
    (grid,) = batch.grids
    assert (batch.max_steps, compute_shortest_path_length(grid), len(find_marked_boxes(grid))) == (
        max_steps,
        len(moves),
        state_count,
    )


def test_the_large_map_has_coin_gatherers_walls():
    (large,), (coins,) = (load_task(name).env().grids for name in ("rooms-large", "coin-gatherer"))
    np.testing.assert_array_equal(large.walls, coins.walls)
    np.testing.assert_array_equal(large.get_mask("G"), coins.get_mask("D"))


def test_walls_and_edges_block_movement(make_env):
    env, lane = make_env(), np.zeros(1, np.int64)
    env.reset(lane, lane)
    for move in (NORTH, EAST, EAST, SOUTH):
        env.step(lane, np.array([[move]], np.float32))
    np.testing.assert_allclose(env.observe(lane), [[1 / 4, 2 / 6]])


def test_each_connected_region_of_a_digit_is_an_abstract_state(write_map):
    boxes = find_marked_boxes(read_rooms(write_map("1S2G1\n11221\n.....")))
    assert boxes == [[[0, 0], [0.5, 0.25]], [[0, 0.5], [0.5, 0.75]], [[0, 1], [0.5, 1]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("..G", "no start"),
        ("S..", "no finish"),
        ("SSG", "second start"),
        ("S#G", "finish is unreachable"),
        ("111S\n12.G", "line 2, column 2: the bounding box of this '2' region overlaps"),
    ],
)
def test_invalid_maps_raise_descriptive_errors(write_map, text, message):
    with pytest.raises(AsaError, match=message):
        rooms(write_map(text))
