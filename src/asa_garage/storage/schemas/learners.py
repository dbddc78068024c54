"""The states of the built-in learners."""

from typing import TYPE_CHECKING, Any, TypeAlias

from asa_garage.storage.schemas.base import Array, OpenRecord, Record, make_tagged_union
from asa_garage.storage.schemas.common import ArchitectureRecord


class AdamState(Record):
    """A packed network, with its Adam moments and update count."""

    network: Array
    moments: Array
    steps: int


class CriticState(Record):
    """A value network, and the statistics that standardize its targets."""

    optimizer: AdamState
    return_mean: float
    return_std: float


class TRPOState(OpenRecord):
    """The state of this package's TRPO. An MLP policy has no `architecture`."""

    policy: list[Array]
    architecture: ArchitectureRecord | None = None
    critic: CriticState
    entropy_schedule_progress: float
    seed: int


class GarageAlgorithmState(OpenRecord):
    """The state of one of garage's algorithms. `variables` are keyed by TensorFlow name."""

    policy: list[Array]
    variables: dict[str, Array]
    linear_baseline: Array | None
    seed: int


class ValueLearnerState(OpenRecord):
    """The state of advantage learning, and the base of other action-value learners' states."""

    network: Array
    steps_since_first_reward: int


class PrioritizedReplayState(Record):
    """The filled rows of a prioritized replay buffer."""

    rows: Array
    priorities: Array
    max_priority: float
    added_count: int


class DoubleDQNState(ValueLearnerState):
    """The state of double DQN."""

    target_network: Array
    mean_squared_gradients: Array
    replay: PrioritizedReplayState
    update_count: int
    random_key: int


class TopDQNState(DoubleDQNState):
    """The state of double DQN as ASA's top learner."""

    has_new_actions: bool


LEARNER_SCHEMAS: dict[str, type[Record]] = {
    "trpo": TRPOState,
    "garage": GarageAlgorithmState,
    "advantage": ValueLearnerState,
    "double_dqn": DoubleDQNState,
    "top_dqn": TopDQNState,
}
if TYPE_CHECKING:
    LearnerState: TypeAlias = Any
else:
    LearnerState = make_tagged_union("schema", LEARNER_SCHEMAS)
