"""`EncoderPolicy`: a garage policy whose encoders follow the observation space, with memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import akro
import numpy as np
from garage import EnvSpec
from garage.experiment.deterministic import get_seed
from garage.np.policies import Policy as GaragePolicy

from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.architecture import MEMORY_SIZE, Architecture, InputBlock
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.encoder_network import EncoderNetwork
from asa_garage.policies.encoder_selection import needs_encoders, select_encoders


class EncoderPolicy(GaragePolicy):
    """Convolutions for images, embeddings for text, an optional recurrent layer, and an MLP.

    Its weights are NumPy arrays, so it needs no session. Only `asa_garage.TRPO` trains it.

    Args:
        env: The environment. Its `normalizer` is replaced by one that scales images by channel.
        hidden_sizes: The MLP's hidden layer sizes.
        memory: Whether the policy has a recurrent state.
        use_encoders: Whether images, grids and text have encoders, instead of entering the MLP
            directly. By default they do if there is a large image.
        seed: Seeds the initial weights. By default, garage's global seed.
        env_spec: Replaces `env.spec`, for a policy over primitive actions.

    Attributes:
        network: The current network. Assigning weights replaces it, so actors stay frozen.
    """

    name = "EncoderPolicy"
    #: The state of the episodes that garage's workers run through `get_actions`.
    _actor: EncoderActor | None = None
    _lane_count = 0

    def __init__(
        self,
        env: HierarchizedEnv,
        hidden_sizes: Sequence[int] = (64, 64),
        *,
        memory: bool = False,
        use_encoders: bool | None = None,
        seed: int | None = None,
        env_spec: EnvSpec | None = None,
    ) -> None:
        self._env_spec = spec = env_spec or env.spec
        blocks: tuple[InputBlock, ...] = ()
        space = env.batch.env.observation_space
        if needs_encoders(space) if use_encoders is None else use_encoders:
            blocks, env.normalizer = select_encoders(
                space,
                env.calibration.normalizer,
                env.calibration.half_ranges,
            )
        architecture = Architecture(
            env.normalizer.output_size,
            blocks,
            tuple(hidden_sizes),
            MEMORY_SIZE if memory else 0,
            gaussian=not isinstance(spec.action_space, akro.Discrete),
        )
        rng = make_generator(seed if seed is not None else get_seed() or 0, "policy")
        weights = architecture.make_weights(int(spec.action_space.flat_dim), rng)
        self.network = EncoderNetwork(architecture, weights)

    @classmethod
    def from_network(cls, env_spec: EnvSpec, network: EncoderNetwork) -> Self:
        """Return a policy whose current weights are those of `network`."""
        policy = cls.__new__(cls)
        policy._env_spec, policy.network = env_spec, network
        return policy

    @property
    def env_spec(self) -> EnvSpec:
        """The observation and action spaces of the policy."""
        return self._env_spec

    def make_actor(self, greedy: bool = False) -> EncoderActor:
        """Return a frozen inference backend, which takes the mode if `greedy`."""
        return EncoderActor(self.network, greedy)

    def get_weights(self) -> list[np.ndarray]:
        """Return a copy of each weight array, in stored order."""
        return [array.copy() for array in self.network.weights.values()]

    def set_weights(self, arrays: Sequence[np.ndarray]) -> None:
        """Assign all weights from arrays in the layout of `get_weights`."""
        self.set_param_values(np.concatenate([array.ravel() for array in arrays]))

    def get_param_values(self) -> np.ndarray:
        """Return the policy's weights, as `set_param_values` takes them."""
        return np.concatenate([array.ravel() for array in self.network.weights.values()])

    def set_param_values(self, params: np.ndarray) -> None:
        """Load weights from `get_param_values`."""
        old = self.network.weights
        chunks = np.split(params, np.cumsum([array.size for array in old.values()])[:-1])
        weights = {
            name: chunk.reshape(array.shape).astype(np.float32)
            for (name, array), chunk in zip(old.items(), chunks, strict=True)
        }
        self.network = replace(self.network, weights=weights)

    def copy_with_spec(self, env_spec: EnvSpec) -> Self:
        """Return a policy with the same layers and zero weights, for the actions of `env_spec`."""
        architecture = self.network.architecture
        shapes = architecture.get_weight_shapes(int(env_spec.action_space.flat_dim))
        weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return self.from_network(env_spec, replace(self.network, weights=weights))

    def reset(self, do_resets: Any = None) -> None:
        """Clear the memory of each environment whose flag in `do_resets` is set, or of one."""
        flags = np.asarray([True] if do_resets is None else do_resets)
        if self._actor is None or len(flags) != self._lane_count:
            self._actor, self._lane_count = self.make_actor(), len(flags)
            self._actor.begin(len(flags))
        self._actor.restart(np.flatnonzero(flags))

    def get_action(self, observation: np.ndarray) -> tuple[Any, dict[str, Any]]:
        """Return an action and its agent info for one observation."""
        return self.get_actions([observation])[0][0], {}

    def get_actions(self, observations: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the actions and their agent infos for a batch of observations."""
        count = len(observations)
        if self._actor is None or count != self._lane_count:
            self.reset(np.ones(count, bool))
        assert self._actor is not None
        self._actor.network = self.network
        # garage's `set_seed` and its workers seed NumPy's global generator.
        keys = np.random.randint(2**62, size=count, dtype=np.int64)
        inputs = np.asarray(observations, np.float32).reshape(count, -1)
        actions = self._actor.act(np.arange(count), inputs, keys)
        return actions if self.network.architecture.gaussian else actions[:, 0].astype(np.int64), {}
