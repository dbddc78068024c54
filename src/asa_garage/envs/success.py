"""Whether an environment has a success rate, from what its episodes have shown so far."""

from enum import IntFlag, auto


class SuccessEvidence(IntFlag):
    """Facts that only accumulate, so those of several processes merge with `|` in any order."""

    NONE = 0
    #: The task has a `success` function, or the environment has reported a success flag.
    DECLARED = auto()
    #: An episode's first non-zero reward was positive, and terminated it.
    TERMINAL_REWARD = auto()
    #: A step had a non-zero reward and did not terminate its episode.
    INTERMEDIATE_REWARD = auto()

    @property
    def is_inferred(self) -> bool:
        """Whether success means a positive terminal reward, as no other step has had a reward."""
        return self == SuccessEvidence.TERMINAL_REWARD

    @property
    def defines_success(self) -> bool:
        """Whether every episode that ended without the SUCCEEDED flag has failed."""
        return SuccessEvidence.DECLARED in self or self.is_inferred
