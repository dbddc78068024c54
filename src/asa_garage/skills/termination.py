"""When a skill ends: a timeout, a stop rule on its trace, or a condition on observations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from asa_garage.core.errors import UserCodeError
from asa_garage.envs.batch import BatchEnv, decode_actions

#: The largest timeout, in primitive steps. Kernel parameters are float32, which holds it exactly.
MAX_STEPS = 10**7


@dataclass
class Trace:
    """A skill's native observations and actions since it started (the argument of thesis eq. 4.1).

    The last observation is the one after the last action.
    """

    observations: list[Any]
    actions: list[Any] = field(default_factory=list)

    def add(self, action: Any, observation: Any) -> None:
        """Append an action and the observation that followed it."""
        self.actions.append(action)
        self.observations.append(observation)


#: Returns True to end a skill. It is evaluated after each step.
StopRule = Callable[[Trace], bool]


def start_traces(env: BatchEnv, lanes: np.ndarray) -> list[Trace]:
    """Return a new trace for each of `lanes`, holding its current observation."""
    return [Trace([observation]) for observation in env.observe_native(lanes)]


def extend_traces(
    traces: Sequence[Trace], env: BatchEnv, lanes: np.ndarray, actions: np.ndarray
) -> None:
    """Append to `traces` the step that `lanes` (N,) have just taken with `actions` (N, A)."""
    native_actions = decode_actions(env.action_space, actions)
    observations = env.observe_native(lanes)
    for trace, action, observation in zip(traces, native_actions, observations, strict=True):
        trace.add(action, observation)


def evaluate_stop_rule(skill_name: str, stop: StopRule, trace: Trace) -> bool:
    """Return `stop(trace)`.

    Raises:
        UserCodeError: If `stop` raises. The message names `skill_name`.
    """
    try:
        return bool(stop(trace))
    except Exception as error:
        raise UserCodeError(f"The stop rule of skill {skill_name!r}", error) from error


class TerminationCondition(ABC):
    """A batched predicate on the current observation and the one at the skill's start.

    To make a subclass storable, set `kind`, override `to_record` and `from_record`, and register it
    in `kinds.CONDITION_KINDS`.
    """

    kind: ClassVar[str]

    @abstractmethod
    def is_met(self, start_observations: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """Evaluate the condition.

        Args:
            start_observations: The raw flat observations at the skill's start, shape (N, D).
            observations: The current ones, shape (N, D).

        Returns:
            A boolean mask, shape (N,), that is True where the skill ends.
        """

    def accepts_size(self, observation_size: int) -> bool:
        """Return True if the condition is defined on observations of `observation_size` values."""
        return True

    def to_record(self) -> dict[str, Any] | None:
        """Return the fields as arrays and JSON values, or None if the condition is Python code."""
        return None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "TerminationCondition":
        """Rebuild a condition from the result of `to_record`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class EndRegions(TerminationCondition):
    """Met inside any of M open boxes around end observations (thesis eqs. 4.6 and 4.15).

    Attributes:
        centers: Shape (M, D).
        tolerance: The boxes' half-widths, shape (D,).
    """

    kind = "end_regions"
    centers: np.ndarray
    tolerance: np.ndarray

    def is_met(self, start_observations: np.ndarray, observations: np.ndarray) -> np.ndarray:
        distances = np.abs(observations[:, None] - self.centers.astype(np.float32))
        return np.any((distances < self.tolerance.astype(np.float32)).all(axis=2), axis=1)

    def accepts_size(self, observation_size: int) -> bool:
        return self.tolerance.shape == self.centers.shape[1:] == (observation_size,)

    def to_record(self) -> dict[str, Any]:
        return {"centers": self.centers, "tolerance": self.tolerance}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "EndRegions":
        return cls(record["centers"], record["tolerance"])


@dataclass(frozen=True)
class Termination:
    """The criteria that end a skill. The first to hold ends it, though never before its first step.

    A policy may also end its skill, as a network with a stop output does. The last three criteria
    are evaluated in the kernel of a `NeuralPolicy`, and other policies reject them.

    Attributes:
        max_steps: The timeout in primitive steps. None only for a macro, whose parts have theirs.
        stop: A Python predicate on the skill's trace. A skill that has one cannot be stored.
        condition: A batched predicate on the current and start observations.
        last_action: End after taking this discrete action. A negative value means None.
        max_abs_input: End when a normalized observation value exceeds this magnitude, and so is
            outside the training distribution.
        stall_timeout: End when the normalized observation is unchanged at this many consecutive
            evaluations of the network. 0 disables it.
    """

    max_steps: int | None = None
    stop: StopRule | None = None
    condition: TerminationCondition | None = None
    last_action: int | None = None
    max_abs_input: float | None = None
    stall_timeout: int = 0

    def __post_init__(self) -> None:
        if self.last_action is not None:  # Callers pass NumPy scalars, and -1 for none.
            index = int(self.last_action)
            object.__setattr__(self, "last_action", index if index >= 0 else None)

    @property
    def needs_python(self) -> bool:
        """Whether a criterion must be evaluated in Python after each step."""
        return self.stop is not None or self.condition is not None

    @property
    def needs_neural_policy(self) -> bool:
        """Whether a criterion is set that only a `NeuralPolicy` evaluates."""
        return (self.last_action, self.max_abs_input, self.stall_timeout) != (None, None, 0)
