"""Make the top policy select a new skill (thesis section 4.5 and chapter 6).

A *layer* has one column for each skill: the weights w_i of its output unit, then the bias b_i.
Each `make_*_unit` takes the old skills' layer, and returns the new skill's column.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from asa_garage.acquisition.decision_log import find_occurrences
from asa_garage.acquisition.learner import HasOutputLayer, HasPreferences, Learner
from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch

#: The weight of a sequence's last skill in `make_smoothed_skills_unit`, relative to its first.
LAST_SKILL_WEIGHT = 0.01
_COPY_NOISE_STD = 0.01


@dataclass(frozen=True)
class IntegrationContext:
    """The input of an integrator: the new skill's origin, and a batch of the policy without it."""

    #: The indices of the skills that it replaces. It may be empty.
    sequence: tuple[int, ...]
    #: How often it has the effect of that sequence, if that was measured.
    success_rate: float | None
    #: A batch of the old policy, with normalized observations.
    episodes: TransitionBatch
    #: The old policy's preferences at each decision of `episodes`, shape (N, old skills).
    preferences: np.ndarray
    rng: np.random.Generator
    #: If it replaces a family of sequences: the skills that those begin with.
    first_skills: Sequence[int] = ()

    def find_starts(self, disjoint: bool) -> np.ndarray:
        """Return the indices of the decisions in `episodes` that the new skill would replace.

        Args:
            disjoint: Whether to skip overlapping occurrences of `sequence`. A family ignores it.
        """
        if self.first_skills:
            return np.flatnonzero(np.isin(self.episodes.skill_indices, self.first_skills))
        if not self.sequence:
            return np.zeros(0, np.int64)
        return find_occurrences(
            self.sequence, self.episodes.skill_indices, self.episodes.lengths, disjoint
        )


class Integrator(Protocol):
    """The part of ASA that initializes the top policy for a new skill."""

    def integrate(self, learner: Learner, context: IntegrationContext) -> None:
        """Modify `learner`, whose last output is the new skill's and is still zero."""


def make_random_unit(layer: np.ndarray, context: IntegrationContext) -> np.ndarray:
    """Eq. 4.7: normal, with the old units' mean and standard deviation in each dimension."""
    return context.rng.normal(layer.mean(axis=1), layer.std(axis=1))


def make_bias_boosted_unit(layer: np.ndarray, context: IntegrationContext) -> np.ndarray:
    """Eq. 4.8: random weights, and the highest bias plus the biases' range."""
    return np.append(make_random_unit(layer, context)[:-1], layer[-1].max() + np.ptp(layer[-1]))


def make_start_states_unit(layer: np.ndarray, context: IntegrationContext) -> np.ndarray:
    """Eqs. 4.9 and 4.10: old units, weighted by their preference where the sequence starts."""
    starts = context.find_starts(disjoint=False)
    if not len(starts):
        return make_first_skill_unit(layer, context)
    coefficients = context.preferences[starts].sum(axis=0)
    return layer @ (coefficients / coefficients.sum())


def make_first_skill_unit(layer: np.ndarray, context: IntegrationContext) -> np.ndarray:
    """Eq. 4.11: the first skill's unit, with a little noise."""
    return layer[:, _require_sequence(context)[0]] + context.rng.normal(
        0, _COPY_NOISE_STD, len(layer)
    )


def make_all_skills_unit(layer: np.ndarray, context: IntegrationContext) -> np.ndarray:
    """Eq. 4.12: the mean of the sequence's units."""
    return layer[:, _require_sequence(context)].mean(axis=1)


def make_smoothed_skills_unit(layer: np.ndarray, context: IntegrationContext) -> np.ndarray:
    """Eqs. 4.13 and 4.14: the sequence's units, with geometrically decaying weights."""
    sequence = _require_sequence(context)
    weights = np.geomspace(1, LAST_SKILL_WEIGHT, len(sequence))
    return layer[:, sequence] @ (weights / weights.sum())


def _require_sequence(context: IntegrationContext) -> Sequence[int]:
    if not context.sequence:
        raise AsaError(
            "This scheme needs the sequence that the skill replaces, and none is known among this "
            "run's skills. Use rehearsal, random or bias-boosted."
        )
    return list(context.sequence)


@dataclass(frozen=True)
class OutputUnitInitializer:
    """A scheme of the thesis: it sets the new output unit, and changes no other weight."""

    make_unit: Callable[[np.ndarray, IntegrationContext], np.ndarray]

    def integrate(self, learner: Learner, context: IntegrationContext) -> None:
        """Set the last output unit of `learner`, which must implement `HasOutputLayer`."""
        assert isinstance(learner, HasOutputLayer)
        layer = learner.output_layer()
        layer[:, -1] = self.make_unit(layer[:, :-1], context)
        learner.set_output_layer(layer)


@dataclass(frozen=True)
class Rehearsal:
    """Fits the resized policy to the old one, with the new skill where the sequence starts.

    The lower the skill's success rate, the closer it gets to a uniform probability everywhere.
    """

    #: The new skill's probability where the sequence starts, at a success rate of 1.
    start_probability: float = 0.95
    #: Its minimum probability at any decision.
    min_probability: float = 0.002

    def compute_targets(self, context: IntegrationContext) -> np.ndarray:
        """Return the target distribution at each decision, shape (N, old skills + 1)."""
        old, starts = context.preferences, context.find_starts(disjoint=True)
        rate = 1.0 if context.success_rate is None else context.success_rate
        confidence = rate if len(starts) else 0.0
        probabilities = np.full(
            len(old), self.min_probability + (1 - confidence) ** 2 / (old.shape[1] + 1)
        )
        probabilities[starts] = np.maximum(
            probabilities[starts], self.start_probability * confidence
        )
        return np.column_stack([old * (1 - probabilities[:, None]), probabilities])

    def integrate(self, learner: Learner, context: IntegrationContext) -> None:
        """Fit `learner` to the targets. One without `HasPreferences` is left unchanged."""
        if isinstance(learner, HasPreferences):
            learner.fit_preferences(context.episodes, self.compute_targets(context))


SCHEMES: dict[str, Integrator] = {
    "rehearsal": Rehearsal(),
    "random": OutputUnitInitializer(make_random_unit),
    "bias-boosted": OutputUnitInitializer(make_bias_boosted_unit),
    "start-states": OutputUnitInitializer(make_start_states_unit),
    "first-skill": OutputUnitInitializer(make_first_skill_unit),
    "all-skills": OutputUnitInitializer(make_all_skills_unit),
    "smoothed-skills": OutputUnitInitializer(make_smoothed_skills_unit),
}


def add_logit_bias(learner: Learner, bias: float) -> None:
    """Add `bias` to the newest skill's logit, for forced exploration.

    The bias is part of the policy, so an on-policy learner's batches stay on-policy.
    """
    assert isinstance(learner, HasOutputLayer)
    layer = learner.output_layer()
    layer[-1, -1] += bias
    learner.set_output_layer(layer)
