"""Choose an encoder for each member of an observation space."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.adapters.text import TextBox
from asa_garage.policies.architecture import InputBlock
from asa_garage.policies.normalizer import CATEGORY_COUNT, Normalizer

#: An MLP learns faster than convolutions on an image with at most this many values.
_MAX_SMALL_IMAGE_SIZE = 1024
_MIN_IMAGE_SIDE = 5
#: A channel's scale is at least this fraction of its declared range, in case it was nearly
#: constant during calibration.
_MIN_SCALE_FRACTION = 1 / 32


def list_members(
    space: spaces.Space[Any], name: str = "observation", start: int = 0
) -> Iterator[tuple[str, spaces.Space[Any], slice]]:
    """Yield the name, space and flat feature range of each leaf of a numeric `space`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield name, space, slice(start, start + spaces.flatdim(space))
        return
    for key, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from list_members(member, f"{name}[{key!r}]", start)
        start += spaces.flatdim(member)


def get_image_shape(space: spaces.Space[Any]) -> tuple[int, ...] | None:
    """Return (frames, height, width, channels) if `space` is an image or a grid, or else None.

    That is an array of 2 to 4 axes whose values all have the same finite bounds. Of three axes, the
    shorter of the first and the last holds the channels.
    """
    if isinstance(space, spaces.Box):
        if not space.is_bounded() or any(x.min() != x.max() for x in (space.low, space.high)):
            return None
    elif not isinstance(space, spaces.MultiBinary):
        return None
    shape = tuple(map(int, space.shape))
    if len(shape) == 2:
        shape = (1, *shape, 1)
    elif len(shape) == 3:
        shape = (*shape, 1) if shape[0] < shape[2] else (1, *shape)
    return shape if len(shape) == 4 and min(shape[1:3]) >= _MIN_IMAGE_SIDE else None


def needs_encoders(space: spaces.Space[Any]) -> bool:
    """Return whether `space` has a large image, for which an MLP alone is a poor fit.

    Text alone does not count: an MLP's first layer embeds its features.
    """
    shapes = (get_image_shape(member) or () for _, member, _ in list_members(space))
    return any(math.prod(shape) > _MAX_SMALL_IMAGE_SIZE for shape in shapes)


def describe_encoders(space: spaces.Space[Any]) -> list[str]:
    """Return a phrase for each encoder that `space` gets by default, which may be none."""
    return [
        f"{'a word embedding' if isinstance(member, TextBox) else 'convolutions'} for {name}"
        for name, member, _ in list_members(space)
        if isinstance(member, TextBox) or (needs_encoders(space) and get_image_shape(member))
    ]


def select_encoders(
    space: spaces.Space[Any], normalizer: Normalizer, half_ranges: np.ndarray
) -> tuple[tuple[InputBlock, ...], Normalizer]:
    """Assign an encoder to each image and text of `space`.

    Args:
        space: The numeric observation space.
        normalizer: The calibrated normalizer, with one shift and scale per feature.
        half_ranges: Half of each feature's range during calibration, shape (D,).

    Returns:
        The blocks, and the normalizer whose outputs they index. It has one shift and scale for each
        channel of an image, as convolutions require, and leaves text features unchanged.
    """
    shift, scale, blocks = normalizer.shift.copy(), normalizer.scale.copy(), []
    categorical = normalizer.categorical
    if categorical is None:
        categorical = np.zeros(len(shift), bool)
    for _, member, part in list_members(space):
        categories_before = int(categorical[: part.start].sum())
        start = part.start - categories_before
        if isinstance(member, TextBox):
            shift[part], scale[part] = 0, 1
            blocks.append(InputBlock("text", start, member.shape))
        elif (shape := get_image_shape(member)) and categorical[part.start]:
            start = int((~categorical).sum()) + CATEGORY_COUNT * categories_before
            blocks.append(InputBlock("image", start, (*shape[:3], shape[3] * CATEGORY_COUNT)))
        elif shape:
            declared = float(np.max(getattr(member, "high", 1))) - float(
                np.min(getattr(member, "low", 0))
            )
            ranges = 2 * half_ranges[part].reshape(shape).max(axis=(1, 2), keepdims=True)
            ranges = np.where(
                ranges > 0, ranges.clip(_MIN_SCALE_FRACTION * declared), declared or 1
            )
            means = shift[part].reshape(shape).mean(axis=(1, 2), keepdims=True)
            shift[part], scale[part] = (np.broadcast_to(x, shape).ravel() for x in (means, ranges))
            blocks.append(InputBlock("image", start, shape))
    return tuple(blocks), replace(normalizer, shift=shift, scale=scale)
