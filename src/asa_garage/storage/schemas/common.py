"""Records that occur in both snapshots and skill files."""

from typing import Literal

from asa_garage.storage.schemas.base import Array, Record, SparseRecord


class NormalizerState(Record):
    """`(observation - shift) / scale`, and a mask of the values to one-hot encode instead."""

    shift: Array
    scale: Array
    categorical: Array | None = None


class InputBlockRecord(Record):
    """Consecutive network inputs that one encoder reads."""

    kind: Literal["image", "text"]
    start: int
    shape: list[int]


class ArchitectureRecord(Record):
    """The layers of a policy network with encoders or memory."""

    input_size: int
    blocks: list[InputBlockRecord]
    hidden_sizes: list[int]
    memory_size: int
    gaussian: bool


class SpaceSizes(Record):
    """The sizes of an environment's spaces as text, such as `"7 discrete actions"`."""

    observations: str
    actions: str


class ComparisonRecord(SparseRecord):
    """The result of a paired test. Each list holds the mean with the skill, then without it."""

    episodes: int
    gain: float
    error: float
    returns: list[float]
    steps: list[float]
    #: The primitive steps at which the test truncated episodes, if before the task's limit.
    truncated_at: int | None = None
