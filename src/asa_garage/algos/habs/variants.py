"""The variants of HABS."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from asa_garage.algos.habs.abstraction import Abstraction
from asa_garage.algos.habs.classifier import Classifier, LazyClassifier
from asa_garage.algos.habs.views import (
    ObservationLayout,
    make_absolute_frames,
    make_relative_frames,
)
from asa_garage.policies.frames import Frames


@dataclass(frozen=True)
class Variant:
    """A choice of HABS components. Derive a new one with `dataclasses.replace`."""

    #: The class that assigns behaviors to subpolicies.
    classifier: type[Classifier]
    #: If True, a timeout is a penalized terminal transition. A subpolicy does not observe time, so
    #: the penalty falls on an arbitrary last step. If False, the last step bootstraps.
    penalizes_timeouts: bool
    #: Whether a subpolicy times out early when the observation stops changing.
    detects_stalls: bool
    #: Builds the subpolicies' input normalization for each abstract state.
    frames: Callable[[ObservationLayout, Abstraction], Frames]
    #: The steps of a segment that the other subpolicies also train on, each with its own reward.
    shared_steps: slice


NO_STEPS, ALL_STEPS, FINAL_STEP = slice(0), slice(None), slice(-1, None)

ORIGINAL = Variant(
    classifier=Classifier,
    penalizes_timeouts=True,
    detects_stalls=False,
    frames=make_absolute_frames,
    shared_steps=NO_STEPS,
)
FIXED = replace(ORIGINAL, classifier=LazyClassifier, penalizes_timeouts=False, detects_stalls=True)
RELATIVE = replace(FIXED, frames=make_relative_frames)

VARIANTS = {
    "habs": ORIGINAL,
    "habs-fixed": FIXED,
    "habs-relative": RELATIVE,
    "habs-train-all": replace(RELATIVE, shared_steps=ALL_STEPS),
    "habs-train-final": replace(RELATIVE, shared_steps=FINAL_STEP),
}
