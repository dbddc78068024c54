"""Find effects in a replay buffer: changes that the agent causes, that last, and that take work.

An *event* is a change of one feature under one action. It becomes an effect if it passes four
tests:

1. Precondition: the action changes the feature in a minority of states. This rejects movement.
2. Causation: the event is far more frequent under the action than under most others. This rejects
   clocks, noise and whatever happens by itself.
3. Persistence: the feature is slow, or it changes whenever the action has any result. The second
   form covers an object in an egocentric view, which stays changed although the view moves on.
4. Novelty: known effects do not already mark most of its occurrences.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from asa_garage.acquisition.effects.settings import EffectSettings
from asa_garage.data.replay_buffer import ReplayBuffer
from asa_garage.policies.effects import Effect, EffectDetector

#: The background rate omits the actions with the highest rates, up to this fraction of steps,
#: since several actions may cause the same change.
_TRIMMED_FRACTION = 0.25
#: An event must be significantly above this multiple of the background rate.
_MIN_RATE_RATIO = 2
#: Repeats within one trajectory are not independent evidence.
_MIN_TRAJECTORIES = 3


@dataclass(frozen=True)
class _Candidate:
    effect: Effect
    rows: np.ndarray
    is_slow: bool

    @property
    def priority(self) -> tuple[float, ...]:
        """Of events that occur together, the one that sorts first names the effect."""
        is_loss = self.effect.change < 0 and not self.effect.is_categorical
        return -len(self.rows), is_loss, not self.is_slow, self.effect.feature


def discover_effects(
    buffer: ReplayBuffer,
    known_effects: Sequence[Effect],
    is_categorical: np.ndarray,
    settings: EffectSettings,
) -> list[Effect]:
    """Return `known_effects`, in order and perhaps with more actions, followed by any new ones.

    Args:
        buffer: The transitions to examine.
        known_effects: The effects found earlier.
        is_categorical: Whether each of the D features is a category, shape (D,).
        settings: The thresholds of the tests, and the maximum number of effects.
    """
    effects = list(known_effects)
    is_marked = np.asarray(label_effects(buffer, effects)[0].any(axis=1))
    candidates = _find_candidates(buffer, is_categorical, settings)
    for candidate in sorted(candidates, key=lambda candidate: candidate.priority):
        if is_marked[candidate.rows].mean() >= settings.overlap:
            continue
        if candidate.is_slow and _is_confounded(buffer, candidate, settings.significance):
            continue
        new = candidate.effect
        # A gain is the same subgoal whichever action brings it. A loss depends on what it buys.
        for index, old in enumerate(effects):
            if new.change > 0 and (old.feature, old.change) == (new.feature, new.change):
                effects[index] = replace(old, actions=tuple(sorted({*old.actions, *new.actions})))
                break
        else:
            if len(effects) == settings.max_effects:
                continue
            effects.append(new)
        is_marked[candidate.rows] = True
    return effects


def _is_confounded(buffer: ReplayBuffer, candidate: _Candidate, significance: float) -> bool:
    """Repeat the causation test on the rows whose feature has a value that the event starts from.

    Waking up looks caused if the policy prefers one action while asleep. Among the steps asleep,
    it does not. The test is for slow features only, since any movement changes the others.
    """
    effect, (action,) = candidate.effect, candidate.effect.actions
    values = buffer.observations[:, [effect.feature]].toarray()[:, 0]
    changes = np.diff(values, append=0)
    is_eligible = buffer.has_successor & np.isin(values, values[candidate.rows])
    is_event = is_eligible & (np.sign(changes) == np.sign(effect.change))
    step_counts, event_counts = (
        np.bincount(buffer.actions[mask], minlength=buffer.action_count)
        for mask in (is_eligible, is_event)
    )
    expected_count = count_background(event_counts[:, None], step_counts, action)[0]
    return bool(special.pdtrc(event_counts[action] - 1, expected_count) >= significance)


def label_effects(buffer: ReplayBuffer, effects: Sequence[Effect]) -> tuple[np.ndarray, np.ndarray]:
    """Return where each of K effects occurs, and where it is reversed: masks of shape (R, K)."""
    detector = EffectDetector(effects, buffer.action_count)
    changes = buffer.compute_changes(detector.features).toarray()
    return detector.detect(changes, buffer.actions), detector.detect_reversals(changes)


def _find_candidates(
    buffer: ReplayBuffer, is_categorical: np.ndarray, settings: EffectSettings
) -> Iterator[_Candidate]:
    """Yield the events that pass the precondition, causation and persistence tests."""
    all_changes = buffer.compute_changes()
    slowness = compute_slowness(buffer.observations, all_changes)
    # An expert acts only where an action works, which hides its precondition. A feature that
    # seldom changes, whatever the actions, has one all the same.
    is_rare = _average_over_changes(all_changes != 0) < settings.max_slowness
    trajectory_ids = np.cumsum(~buffer.has_successor)
    legal_fractions = buffer.action_masks[buffer.has_successor].mean(axis=0)
    action_rows = [
        np.flatnonzero(buffer.has_successor & (buffer.actions == action))
        for action in range(buffer.action_count)
    ]
    step_counts = np.array([len(rows) for rows in action_rows])
    action_changes = [all_changes[rows] for rows in action_rows]
    event_counts = np.array([_count_events(changes) for changes in action_changes])
    for action in np.flatnonzero(event_counts.any(axis=(1, 2))).tolist():
        counts, changes = event_counts[action], action_changes[action].tocsc()
        expected_counts = _MIN_RATE_RATIO * count_background(event_counts, step_counts, action)
        is_caused = special.pdtrc(counts - 1, expected_counts) < settings.significance
        has_precondition = is_rare | (
            legal_fractions[action] * counts.sum(axis=0)
            < settings.max_frequency * step_counts[action]
        )
        is_slow = (slowness < settings.max_slowness) & ~is_caused.all(axis=0)
        result_count = len(np.unique(changes[:, (counts > expected_counts).any(axis=0)].indices))
        is_characteristic = counts.sum(axis=0) >= settings.overlap * result_count
        is_caused &= has_precondition & (is_slow | is_characteristic)
        for feature in np.flatnonzero(is_caused.any(axis=0)).tolist():
            entries = changes[:, [feature]]
            kinds = entries.data if is_categorical[feature] else np.sign(entries.data)
            for change in np.unique(kinds).astype(int).tolist():
                rows = action_rows[action][entries.indices[kinds == change]]
                trajectory_count = len(np.unique(trajectory_ids[rows]))
                if is_caused[int(change < 0), feature] and trajectory_count >= _MIN_TRAJECTORIES:
                    effect = Effect(feature, change, bool(is_categorical[feature]), (action,))
                    yield _Candidate(effect, rows, bool(is_slow[feature]))


def compute_slowness(observations: sparse.csr_array, changes: sparse.csr_array) -> np.ndarray:
    """Return E[(x' - x)²] / (2 Var x) for each feature: near 0 if it lasts, 1 for white noise.

    Each transition is weighted by the number of features that it changes. A feature therefore
    has to last while the agent moves, and gains nothing from actions with no result.

    Args:
        observations: Shape (R, D).
        changes: The next observation minus each one, shape (R, D), with no stored zeros.
    """
    values = observations.astype(np.float64)
    variances = values.power(2).mean(axis=0) - values.mean(axis=0) ** 2
    squared_changes = _average_over_changes(changes.astype(np.float64).power(2))
    return np.divide(squared_changes, 2 * variances, np.ones_like(variances), where=variances > 0)


def _average_over_changes(values: sparse.csr_array) -> np.ndarray:
    """Return the mean of each column, with rows weighted by their number of stored values."""
    weights = np.diff(values.indptr)
    return np.asarray(weights @ values / max(weights.sum(), 1))


def _count_events(changes: sparse.csr_array) -> np.ndarray:
    """Return the rises and the falls of each feature, shape (2, D)."""
    size = changes.shape[1]
    events = changes.indices + size * (changes.data < 0)
    return np.bincount(events, minlength=2 * size).reshape(2, size)


def count_background(event_counts: np.ndarray, step_counts: np.ndarray, action: int) -> np.ndarray:
    """Return how often each event would occur under `action` at the rate of the other actions.

    The rate is pooled over the actions with the lowest rates, with one pseudo-count.

    Args:
        event_counts: The occurrences of each event under each of A actions, shape (A, ...).
        step_counts: How often each action was taken, shape (A,).
        action: The action to leave out of the pool.

    Returns:
        Expected counts, shape (...). They are infinite for events absent under `action`.
    """
    is_present = event_counts[action] > 0
    is_other = (step_counts > 0) & (np.arange(len(step_counts)) != action)
    counts, steps = event_counts[:, is_present][is_other], step_counts[is_other]
    order = np.argsort(counts / steps[:, None], axis=0, kind="stable")
    counts, sorted_steps = np.take_along_axis(counts, order, axis=0), steps[order]
    is_pooled = sorted_steps.cumsum(axis=0) - sorted_steps < (1 - _TRIMMED_FRACTION) * steps.sum()
    rates = ((counts * is_pooled).sum(axis=0) + 1) / ((sorted_steps * is_pooled).sum(axis=0) + 1)
    expected_counts = np.full(is_present.shape, np.inf)
    expected_counts[is_present] = rates * step_counts[action]
    return expected_counts
