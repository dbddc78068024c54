"""The batched environment interface, and its encoding of actions as float32 rows."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.action_bounds import decode_box_actions, get_action_origin, has_integer_actions
from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.success import SuccessEvidence

#: Episode status flags. SUCCEEDED is always combined with TERMINATED or TRUNCATED.
RUNNING, TERMINATED, TRUNCATED, SUCCEEDED = 0, 1, 2, 4
#: The `lanes` argument for a batch of one.
FIRST_LANE = np.zeros(1, np.int64)
MAX_COMBINATIONS = 1024


class EnumeratedActionSpace(spaces.Discrete):
    """A `MultiDiscrete` or `MultiBinary` space as a `Discrete` space over all its actions.

    It contains both the arrays of `native_space` and their indices into `actions`.

    Raises:
        AsaError: If `native_space` has more than `MAX_COMBINATIONS` actions.
    """

    def __init__(self, native_space: spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        if isinstance(native_space, spaces.MultiBinary):
            sizes = [2] * math.prod(native_space.shape)
        else:
            sizes = native_space.nvec.ravel().tolist()
        if (count := math.prod(sizes)) > MAX_COMBINATIONS:
            raise AsaError(
                f"The action space {native_space} has {count:,} combinations, and at most "
                f"{MAX_COMBINATIONS:,} are supported. Select some with a gymnasium.ActionWrapper."
            )
        super().__init__(count)
        offsets = np.indices(sizes).reshape(len(sizes), count).T.reshape(count, *native_space.shape)
        self.native_space = native_space
        self.actions = offsets.astype(native_space.dtype) + getattr(native_space, "start", 0)
        self._indices = {
            tuple(action.ravel().tolist()): index for index, action in enumerate(self.actions)
        }

    def get_index(self, action: Any) -> int | None:
        """Return the index of `action`, an array or an index, or None if it is not in the space."""
        values = np.asarray(action)
        if values.ndim:
            return self._indices.get(tuple(values.ravel().tolist()))
        return int(values) if values.item() in range(self.n) else None

    def contains(self, action: Any) -> bool:
        """Return whether `action` is in this space."""
        return self.get_index(action) is not None

    def __repr__(self) -> str:
        return repr(self.native_space)


class Step(NamedTuple):
    """The result of `BatchEnv.step`. Each array has shape (len(lanes),).

    The last three fields are set only by environments whose actions are skills.

    Attributes:
        rewards: Undiscounted float64 rewards.
        status: int64 status flags.
        durations: The number of primitive steps that each skill took.
        discounted_rewards: Each skill's rewards, discounted to its first primitive step.
        discounts: The discount factor on all later rewards.
    """

    rewards: np.ndarray
    status: np.ndarray
    durations: np.ndarray | None = None
    discounted_rewards: np.ndarray | None = None
    discounts: np.ndarray | None = None


class BatchEnv(ABC):
    """An environment with numbered lanes, each of which runs one episode.

    In every method, `lanes` is an int64 array of distinct indices below `lane_count`, and `keys`
    has one non-negative int64 random key per lane. An episode may depend only on its key, its
    actions and `carried_state`.

    The caller enforces `max_steps`, so that a restored state starts with a full time limit.
    """

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    max_steps: int | None = None
    lane_count: int = 256
    #: Whether a step costs as much for one lane as for all. Rollouts then keep every lane busy.
    has_fixed_width: bool = False
    #: The name of each discrete action, if it has names.
    action_names: Sequence[str] = ()
    #: Whether success is defined. If so, an episode that ends without SUCCEEDED has failed.
    reports_success: bool = False
    #: The total number of primitive steps, for any purpose. `step` increments it.
    steps_taken: int = 0
    #: The messages of the `TaskWarning`s emitted for this environment.
    notes: Sequence[str] = ()
    #: The offset subtracted from each flattened observation, to preserve precision in float32.
    observation_origin: np.ndarray | None = None
    #: The function that created this environment, if known. It is not pickled.
    source_factory: Callable[[], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "source_factory"}

    @abstractmethod
    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        """Start a new episode in each lane, seeded by its key."""

    @abstractmethod
    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        """Advance each lane by one step.

        Args:
            lanes: The lanes to step.
            actions: float32, shape (len(lanes), action_size). A row is a flattened `Box` action,
                or the zero-based index of a `Discrete` action.

        Returns:
            The reward and status of each lane.
        """

    @abstractmethod
    def observe(self, lanes: np.ndarray) -> np.ndarray:
        """Return a new float32 array of flat observations, shape (len(lanes), observation_size)."""

    @abstractmethod
    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        """Return an opaque handle to each lane's simulator state, for `restore`."""

    def save_lazily(self, lanes: np.ndarray) -> Sequence[Any]:
        """Like `save`, for states that are rarely restored: restoring one may replay steps."""
        return self.save(lanes)

    @abstractmethod
    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        """Set each lane to a saved state.

        Args:
            lanes: The destination lanes, which need not be those that were saved.
            states: One handle from `save` or `save_lazily` per lane.
            keys: They seed all randomness after the restore.

        Raises:
            RestoreError: If restoring fails; `save` may raise it too. Discard all results derived
                from restored states, then call `verify_restore` to decide whether to retry.
        """

    @property
    def success_evidence(self) -> SuccessEvidence:
        """What `reports_success` derives from. A worker's copy sends it to the run."""
        return SuccessEvidence.DECLARED if self.reports_success else SuccessEvidence.NONE

    def add_success_evidence(self, evidence: SuccessEvidence) -> None:
        """Merge the `success_evidence` of a copy of this environment."""
        self.reports_success |= evidence.defines_success

    def carried_state(self) -> dict[str, Any] | None:
        """Return the state that persists across episodes, as arrays and JSON values, or None."""
        return None

    def load_carried_state(self, state: dict[str, Any] | None) -> None:  # noqa: B027
        """Load a result of `carried_state`. `state` is None if the snapshot stored none."""

    def truncate(self, lanes: np.ndarray) -> np.ndarray:
        """Return the final status flags of episodes that the caller's time limit ends now.

        Where reaching the goal does not terminate an episode, this is when success is evaluated.
        """
        return np.full(len(lanes), TRUNCATED)

    def verify_restore(self) -> None:  # noqa: B027
        """Check that `restore` is reliable. This may change the state of any lane.

        By default, a subclass's own `restore` is assumed to be correct.

        Raises:
            RestoreError: If states cannot be restored.
        """

    def action_masks(self, lanes: np.ndarray) -> np.ndarray | None:
        """Return each lane's legal discrete actions, shape (len(lanes), n), or None if all are."""
        return None

    def observe_native(self, lanes: np.ndarray) -> Sequence[Any]:
        """Return each lane's unflattened observation, as scripted skills receive it."""
        return [spaces.unflatten(self.observation_space, row) for row in self.observe(lanes)]

    def render(self, lane: int) -> np.ndarray:
        """Return an RGB image of `lane`: uint8, shape (height, width, 3).

        Raises:
            AsaError: If the environment does not support rendering.
        """
        raise AsaError(
            f"{type(self).__name__} does not support rendering. Give it a `render(lane)` method "
            "that returns an RGB array."
        )

    def close(self) -> None:  # noqa: B027
        """Release the resources of all lanes."""

    @property
    def observation_size(self) -> int:
        """The length of a flattened observation."""
        return spaces.flatdim(self.observation_space)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The input shape of policies: a `Box` keeps its shape, and other spaces are flattened."""
        space = self.observation_space
        if isinstance(space, spaces.Box) and space.shape:
            return space.shape
        return (self.observation_size,)

    @property
    def action_size(self) -> int:
        """The length of an action row."""
        return get_action_size(self.action_space)


def get_action_size(space: spaces.Space[Any]) -> int:
    """Return the length of an action row: 1 for `Discrete`, or the flattened size of a `Box`."""
    return 1 if isinstance(space, spaces.Discrete) else spaces.flatdim(space)


def enumerate_discrete_actions(space: spaces.Space[Any]) -> np.ndarray | None:
    """Return all action rows as float32, shape (space.n, 1), or None if `space` is continuous."""
    if not isinstance(space, spaces.Discrete):
        return None
    return np.arange(space.n, dtype=np.float32)[:, None]


def encode_actions(space: spaces.Space[Any], actions: Sequence[Any]) -> np.ndarray:
    """Convert native actions to float32 rows, shape (len(actions), action_size).

    Raises:
        ValueError: If an action has the wrong size, or is not in an `EnumeratedActionSpace`.
    """
    if isinstance(space, EnumeratedActionSpace):
        actions = [_require_action_index(space, action) for action in actions]
    values: Any = actions
    if isinstance(space, spaces.Discrete) and space.start:
        values = [np.asarray(action).item() - int(space.start) for action in actions]
    elif isinstance(space, spaces.Box) and (origin := get_action_origin(space)) is not None:
        values = np.array(actions, space.dtype).reshape(len(actions), *space.shape) - origin
    return np.array(values, np.float32).reshape(len(actions), get_action_size(space))


def decode_actions(space: spaces.Space[Any], rows: np.ndarray) -> list[Any]:
    """Convert rows of shape (n, action_size) to n native actions, clipping `Box` actions."""
    if isinstance(space, EnumeratedActionSpace):
        return list(space.actions[rows[:, 0].astype(np.int64)])
    if isinstance(space, spaces.Discrete):
        indices, start = rows[:, 0].astype(np.int64).tolist(), int(space.start)
        return [start + index for index in indices] if start else indices
    assert isinstance(space, spaces.Box)
    actions = decode_box_actions(space, rows)
    # Iteration gives scalars for a `Box` of shape (), which contains only arrays.
    return list(actions) if space.shape else list(map(np.asarray, actions))


def make_action_validator(space: spaces.Space[Any]) -> Callable[[Any], Any]:
    """Build a function that validates one native action.

    Returns:
        A function that returns its action as `encode_actions` and then `decode_actions` would.
        It clips a `Box` action to its bounds, and raises `ValueError` for any other invalid action.
    """
    if isinstance(space, EnumeratedActionSpace):
        return lambda action: space.actions[_require_action_index(space, action)].copy()
    if isinstance(space, spaces.Discrete):
        valid_actions = range(int(space.start), int(space.start) + int(space.n))

        def validate_discrete(action: Any) -> int:
            value = action if type(action) is int else np.asarray(action).item()
            if value not in valid_actions:
                raise ValueError(f"the action {action!r} is not in {space}")
            return int(value)

        return validate_discrete
    assert isinstance(space, spaces.Box)
    low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    shape, dtype = space.shape, space.dtype

    def validate_by_encoding(action: Any) -> np.ndarray:
        if np.size(action) != len(low) or np.isnan(action).any():
            raise ValueError(f"the action {action!r} is not in {space}")
        clipped = np.clip(np.reshape(action, shape), space.low, space.high)
        return decode_actions(space, encode_actions(space, [clipped]))[0]

    def validate_continuous(action: Any) -> np.ndarray:
        array = np.array(action, np.float32)
        # On a few elements, Python's comparisons are several times faster than NumPy's.
        values = array.ravel().tolist()
        if len(values) != len(low) or math.isnan(sum(values)):
            raise ValueError(f"the action {action!r} is not in {space}")
        if any(map(operator.lt, values, low)) or any(map(operator.gt, values, high)):
            return decode_actions(space, array)[0]
        matches_space = array.shape == shape and array.dtype == dtype
        return array if matches_space else array.reshape(shape).astype(dtype)

    is_direct = get_action_origin(space) is None and not has_integer_actions(space)
    return validate_continuous if is_direct else validate_by_encoding


def sample_random_actions(
    space: spaces.Space[Any], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample uniform action rows as float32, shape (count, action_size).

    A `Box` dimension with an infinite bound is sampled within `get_action_bounds`.
    """
    if isinstance(space, spaces.Discrete):
        return rng.integers(space.n, size=(count, 1)).astype(np.float32)
    scale = ActionScale.from_space(space)
    assert scale is not None
    return scale.to_actions(rng.uniform(-1, 1, (count, scale.action_size)))


def _require_action_index(space: EnumeratedActionSpace, action: Any) -> int:
    if (index := space.get_index(action)) is None:
        raise ValueError(f"the action {action!r} is not in {space}")
    return index
