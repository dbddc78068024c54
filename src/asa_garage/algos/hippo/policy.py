"""HiPPO's weights: a manager that selects a latent, and one network shared by all skills."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from asa_garage.algos.hippo.settings import HiPPOSettings
from asa_garage.numerics.network import get_layer_sizes, make_glorot_network, unpack_network
from asa_garage.policies.latent_actor import LatentActor


@dataclass(frozen=True, eq=False)
class HiPPOWeights:
    """The weights of both levels, or a gradient with respect to them.

    Both levels take the observation and the time left. The skill network also takes the latent and
    its outer product with those inputs. For a one-hot latent that equals adding one row of
    `offsets` to the first layer, so the product is never computed.
    """

    manager: np.ndarray  # A packed network.
    shared: np.ndarray  # A packed network.
    offsets: np.ndarray  # (latents, size of the first kernel and bias of `shared`)

    @classmethod
    def initialize(
        cls,
        observation_size: int,
        output_size: int,
        gaussian: bool,
        settings: HiPPOSettings,
        rng: np.random.Generator,
    ) -> Self:
        """Return random initial weights.

        Args:
            observation_size: The size of a normalized observation.
            output_size: The number of discrete actions, or the size of a continuous action.
            gaussian: Whether actions are continuous, which adds log standard deviations.
            settings: The layer sizes, the latent count and `spread`.
            rng: Draws the weights.
        """
        input_size, hidden_sizes = observation_size + 1, settings.skill_sizes
        manager = make_glorot_network([input_size, *settings.manager_sizes, settings.latents], rng)
        shared = make_glorot_network([input_size, *hidden_sizes, output_size], rng)
        unpack_network(manager)[-2][:] *= 0.1
        unpack_network(shared)[-2][:] *= settings.spread
        limit = np.sqrt(6 / (input_size + 1 + hidden_sizes[0]))
        offsets = rng.uniform(-limit, limit, (settings.latents, (input_size + 1) * hidden_sizes[0]))
        log_stds = np.zeros(output_size * gaussian, np.float32)
        return cls(manager, np.append(shared, log_stds), offsets.astype(np.float32))

    @property
    def first_layer_slice(self) -> slice:
        """The indices of the first kernel and bias in `shared`."""
        start = len(get_layer_sizes(self.shared)) + 1
        return slice(start, start + self.offsets.shape[1])

    def make_skill_networks(self) -> np.ndarray:
        """Return one packed network per latent, shape (latents, len(shared))."""
        networks = np.tile(self.shared, (len(self.offsets), 1))
        networks[:, self.first_layer_slice] += self.offsets
        return networks

    def make_actor(self, settings: HiPPOSettings, gaussian: bool, greedy: bool) -> LatentActor:
        """Return an actor with a copy of these weights, and the periods of `settings`."""
        networks = self.manager.copy(), self.make_skill_networks()
        return LatentActor(*networks, settings.min_period, settings.max_period, gaussian, greedy)

    def flatten(self) -> np.ndarray:
        """Return a copy of all weights as one vector."""
        return np.concatenate([self.manager, self.shared, self.offsets.ravel()])

    def unflatten(self, flat_weights: np.ndarray) -> Self:
        """Return weights of the same shapes that are views of `flat_weights`."""
        split_indices = np.cumsum([self.manager.size, self.shared.size])
        manager, shared, offsets = np.split(flat_weights, split_indices)
        return type(self)(manager, shared, offsets.reshape(self.offsets.shape))
