"""The baselines' actor: a manager selects a latent for a period, and that latent's network acts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from asa_garage.numerics.jit import jit
from asa_garage.numerics.network import (
    add_gaussian_noise,
    forward,
    get_layer_sizes,
    get_scratch_size,
    pack_network,
    sample_category,
    unpack_network,
)
from asa_garage.numerics.streams import split_key

# The columns that follow each action. The time left is a fraction of the longest period.
LATENT_COLUMN, TIME_LEFT_COLUMN, DECISION_COLUMN = -3, -2, -1
_EXTRA_COLUMN_COUNT = 3
_INFINITE_PERIOD = 2**40

#: The manager, the skill networks, a buffer for the inputs, and one for the layers' outputs.
LatentNetworks = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
#: The minimum and maximum period, whether actions are Gaussian, and whether they are greedy.
LatentOptions = tuple[int, int, bool, bool]


@dataclass(eq=False)
class LatentActor:
    """`skills` has a packed network in each row. All take the observation and the time left."""

    manager: np.ndarray
    skills: np.ndarray
    min_period: int
    max_period: int
    gaussian: bool
    greedy: bool = False

    def __post_init__(self) -> None:
        input_size, *_, output_size = get_layer_sizes(self.skills[0])
        scratch_size = max(map(get_scratch_size, (self.manager, self.skills[0])))
        buffers = np.empty(input_size, np.float32), np.empty(scratch_size, np.float32)
        self.networks = (self.manager, self.skills, *buffers)
        self.options = (self.min_period, self.max_period, self.gaussian, self.greedy)
        self.column_count = (output_size if self.gaussian else 1) + _EXTRA_COLUMN_COUNT

    @classmethod
    def from_flat_policy(cls, network: np.ndarray, gaussian: bool, greedy: bool) -> Self:
        """Wrap a flat policy's `network` as one latent that never ends and ignores the time."""
        kernel, *other_weights = unpack_network(network)
        skill = pack_network([np.pad(kernel, ((0, 1), (0, 0))), *other_weights])
        manager = pack_network([np.zeros((len(kernel) + 1, 1)), np.zeros(1)])
        return cls(manager, skill[None], _INFINITE_PERIOD, _INFINITE_PERIOD, gaussian, greedy)

    def begin(self, count: int) -> None:
        """Start episodes on the first `count` lanes."""
        self._states = np.zeros((count, 2), np.int64)

    def restart(self, lanes: np.ndarray) -> None:
        """End the current period of `lanes`."""
        self._states[lanes] = 0

    def act(self, lanes: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return one action row for each of `lanes`, given its observation and random key."""
        actions = np.empty((len(lanes), self.column_count), np.float32)
        _sample_lanes(self.networks, self.options, self._states, lanes, observations, keys, actions)
        return actions


@jit
def sample_latent_action(
    networks: LatentNetworks,
    options: LatentOptions,
    state: np.ndarray,
    observation: np.ndarray,
    key: int,
    action: np.ndarray,
) -> None:
    """Fill `action` for one lane, and update its `state`: the latent and the steps left."""
    manager, skills, inputs, scratch = networks
    min_period, max_period, gaussian, greedy = options
    latent, steps_left = state[0], state[1]
    is_decision = steps_left == 0
    if is_decision:
        steps_left = min_period + split_key(key, 0) % (max_period - min_period + 1)
    for column in range(len(observation)):
        inputs[column] = observation[column]
    inputs[-1] = steps_left / max_period
    if is_decision:
        latent = sample_category(forward(manager, inputs, scratch), split_key(key, 1), greedy)
    outputs = forward(skills[latent], inputs, scratch)
    if gaussian:
        add_gaussian_noise(outputs, skills[latent], split_key(key, 2), greedy)
        for column in range(len(outputs)):
            action[column] = outputs[column]
    else:
        action[0] = sample_category(outputs, split_key(key, 2), greedy)
    action[LATENT_COLUMN], action[TIME_LEFT_COLUMN] = latent, inputs[-1]
    action[DECISION_COLUMN] = is_decision
    state[0], state[1] = latent, steps_left - 1


@jit
def _sample_lanes(
    networks: LatentNetworks,
    options: LatentOptions,
    states: np.ndarray,
    lanes: np.ndarray,
    observations: np.ndarray,
    keys: np.ndarray,
    actions: np.ndarray,
) -> None:
    for row, lane in enumerate(lanes):
        sample_latent_action(
            networks, options, states[lane], observations[row], keys[row], actions[row]
        )
