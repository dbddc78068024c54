"""Encoder selection, and inference with encoders and memory."""

import numpy as np
import pytest
from gymnasium import spaces

from asa_garage.envs.adapters.text import TextBox
from asa_garage.policies.architecture import Architecture, InputBlock
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.encoder_network import EncoderNetwork
from asa_garage.policies.encoder_selection import get_image_shape, needs_encoders, select_encoders
from asa_garage.policies.normalizer import CATEGORY_COUNT, Normalizer


def make_byte_box(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def make_actor(gaussian=False):
    blocks = InputBlock("image", 2, (2, 9, 7, 1)), InputBlock("text", 128, (5,))
    architecture = Architecture(133, blocks, (8,), 4, gaussian)
    weights = architecture.make_weights(3, np.random.default_rng(0))
    return EncoderActor(EncoderNetwork(architecture, weights))


@pytest.mark.parametrize(
    ("space", "shape", "is_large"),
    [
        (make_byte_box(84, 84, 4), (1, 84, 84, 4), True),
        (make_byte_box(4, 84, 84), (4, 84, 84, 1), True),
        (make_byte_box(2, 64, 48, 3), (2, 64, 48, 3), True),
        (spaces.Box(0, 1, (40, 40)), (1, 40, 40, 1), True),
        (make_byte_box(7, 7, 3), (1, 7, 7, 3), False),
        (make_byte_box(4, 500), None, False),
        (spaces.Box(-np.inf, np.inf, (40, 40)), None, False),
    ],
)
def test_only_large_images_need_encoders(space, shape, is_large):
    assert get_image_shape(space) == shape
    assert needs_encoders(space) == is_large


def test_blocks_index_the_normalized_inputs():
    members = (
        make_byte_box(5, 5),
        spaces.Discrete(2),
        TextBox(spaces.Text(3)),
        make_byte_box(5, 5, 2),
    )
    rng, size = np.random.default_rng(0), 25 + 2 + 256 + 50
    calibrated = Normalizer(*rng.uniform(1, 2, (2, size)).astype(np.float32), np.arange(size) < 25)
    half_ranges = np.concatenate([np.ones(size - 50), np.tile([50, 0], 25)])
    (grid, text, image), normalizer = select_encoders(
        spaces.Tuple(members), calibrated, half_ranges
    )
    observation = np.concatenate([np.full(25, 3), [0, 1], np.arange(256) % 2, np.full(50, 200)])
    (inputs,) = normalizer(observation[None].astype(np.float32))
    cells = inputs[grid.start : grid.stop].reshape(25, CATEGORY_COUNT)
    assert (cells == np.eye(CATEGORY_COUNT)[2]).all()
    assert (inputs[text.start : text.stop] == np.arange(256) % 2).all()
    pixels = inputs[image.start : image.stop].reshape(25, 2)
    assert not np.ptp(pixels, axis=0).any()
    np.testing.assert_allclose(pixels[0], [198.5 / 100, 198.5 / 255], rtol=0.01)


@pytest.mark.parametrize("gaussian", [False, True])
def test_a_lane_acts_the_same_in_any_batch_and_after_a_restart(gaussian):
    actor, inputs = make_actor(gaussian), np.random.default_rng(1).random((6, 5, 133), np.float32)
    actor.begin(5)
    together = [
        actor.act(np.arange(5), rows, np.arange(5) + 9 * t) for t, rows in enumerate(inputs)
    ]
    lane = np.array([1])
    actor.restart(lane)
    alone = [actor.act(lane, rows[3:4], np.array([3 + 9 * t])) for t, rows in enumerate(inputs)]
    np.testing.assert_array_equal(np.array(alone)[:, 0], np.array(together)[:, 3])


def test_masked_actions_are_never_sampled():
    actor, lanes = make_actor(), np.arange(200)
    actor.begin(200)
    masks = np.tile([True, False, True], (200, 1))
    actions = actor.act(lanes, np.ones((200, 133), np.float32), lanes, action_masks=masks)
    assert set(actions[:, 0]) == {0, 2}


def test_corrupt_weights_are_rejected():
    network = make_actor().network
    record, weights = network.architecture.to_record(), list(network.weights.values())
    with pytest.raises(ValueError, match="shapes"):
        EncoderActor.from_weights(record, weights[1:], False)
    with pytest.raises(ValueError, match="invalid for an input size of 100"):
        EncoderActor.from_weights(record | {"input_size": 100}, weights, False)
