"""The input transforms of the top policy and the subpolicies, for given abstract states."""

from dataclasses import dataclass

import numpy as np

from asa_garage.algos.habs.abstraction import Abstraction
from asa_garage.policies.frames import CoarseView, Frames
from asa_garage.policies.normalizer import Normalizer


@dataclass(frozen=True, eq=False)
class ObservationLayout:
    """The indices of the P position features among an observation's D, and its normalizer."""

    position_indices: list[int]
    normalizer: Normalizer

    def embed_positions(self, positions: np.ndarray, fill_value: np.ndarray | float) -> np.ndarray:
        """Return observations (M, D) with `positions` (M, P), and `fill_value` elsewhere."""
        shape = len(positions), len(self.normalizer.shift)
        observations = np.full(shape, fill_value, np.float32)
        observations[:, self.position_indices] = positions
        return observations


def make_absolute_frames(layout: ObservationLayout, abstraction: Abstraction) -> Frames:
    """Return frames that apply `layout.normalizer` in every abstract state."""
    lows = layout.embed_positions(abstraction.lows, -np.inf)
    highs = layout.embed_positions(abstraction.highs, np.inf)
    origins = np.tile(layout.normalizer.shift, (len(lows), 1))
    scales = np.tile(layout.normalizer.scale, (len(lows), 1))
    return Frames(lows, highs, origins, scales)


def make_relative_frames(layout: ObservationLayout, abstraction: Abstraction) -> Frames:
    """Return frames that map each box to [-1, 1], so that subpolicies generalize across boxes."""
    absolute, normalizer = make_absolute_frames(layout, abstraction), layout.normalizer
    origins = layout.embed_positions(abstraction.centers, normalizer.shift)
    half_sides = (abstraction.highs - abstraction.lows) / 2
    half_sides = np.where(half_sides > 0, half_sides, normalizer.scale[layout.position_indices])
    scales = layout.embed_positions(half_sides, normalizer.scale)
    return Frames(absolute.lows, absolute.highs, origins, scales)


def make_top_view(layout: ObservationLayout, abstraction: Abstraction) -> CoarseView:
    """Return the top policy's transform, which replaces a position with the center of its box."""
    centers = layout.embed_positions(abstraction.centers, np.nan)
    return CoarseView(make_absolute_frames(layout, abstraction), centers)
