"""Turn the replay buffer into minibatches that are labeled for every effect skill."""

from collections.abc import Iterator, Sequence

import numpy as np

from asa_garage.acquisition.effects.discovery import label_effects
from asa_garage.data.replay_buffer import ReplayBuffer
from asa_garage.learners.effect_values import GoalMinibatch
from asa_garage.numerics.jit import jit
from asa_garage.policies.effects import Effect
from asa_garage.policies.sparse_encoder import SparseEncoder

MINIBATCH_SIZE = 256
#: A step k steps before an occurrence has this weight to the power k, down to the minimum.
_PROXIMITY_DECAY, _MIN_PROXIMITY = 0.8, 0.02
#: Keeps the first few occurrences of a new effect from filling its share of every minibatch.
_MIN_PROXIMITY_TOTAL = 30
#: A reward is high if it exceeds the median by this fraction of what the maximum does.
_HIGH_REWARD_FRACTION = 1 / 8


def label_goals(
    buffer: ReplayBuffer, effects: Sequence[Effect], discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Label each of the buffer's R rows for K skills: one that seeks reward, then the `effects`.

    A skill fails if its quantity moves the wrong way, so it cannot spend an item to collect it
    again. Another effect on the way costs one more `discount`, which deters needless ones and still
    allows those that are required.

    Returns:
        Whether the row achieves each goal, and the discount on the next value, both (R, K).
    """
    occurs, is_reversed = label_effects(buffer, effects)
    median = np.median(buffer.rewards[buffer.has_successor])
    margin = _HIGH_REWARD_FRACTION * (buffer.rewards[buffer.has_successor].max() - median)
    is_rewarded = buffer.has_successor & (buffer.rewards > median + margin)
    achieved = np.column_stack([is_rewarded, occurs])
    continues = buffer.has_successor & ~buffer.terminated
    continuations = np.float32(discount) * (continues[:, None] & ~achieved)
    continuations[:, 1:] *= ~is_reversed * np.where(occurs.any(axis=1), discount, 1)[:, None]
    return achieved, continuations


def sample_minibatches(
    buffer: ReplayBuffer,
    effects: Sequence[Effect],
    encoder: SparseEncoder,
    discount: float,
    count: int,
    rng: np.random.Generator,
) -> Iterator[GoalMinibatch]:
    """Yield `count` minibatches, labeled as `label_goals` does.

    Half of each is uniform. The other half lies shortly before an occurrence, and is shared equally
    among the skills however rare their effects are.
    """
    achieved, continuations = label_goals(buffer, effects, discount)
    proximity = compute_proximity(achieved, continuations)
    priorities = proximity @ (
        1 / np.maximum(proximity.sum(axis=0, dtype=float), _MIN_PROXIMITY_TOTAL)
    )
    shape = count, MINIBATCH_SIZE // 2
    transitions = np.flatnonzero(buffer.has_successor)
    uniform_rows = rng.choice(transitions, shape)
    # The buffer may have evicted every occurrence.
    priorities = priorities[transitions] + np.finfo(np.float32).tiny
    prioritized_rows = rng.choice(transitions, shape, p=priorities / priorities.sum())
    for rows in np.hstack([uniform_rows, prioritized_rows]):
        yield GoalMinibatch(
            *encoder(buffer.get_observations(rows)),
            *encoder(buffer.get_observations(rows + 1)),
            actions=buffer.actions[rows],
            action_masks=buffer.action_masks[rows],
            next_action_masks=buffer.action_masks[rows + 1],
            achieved=achieved[rows],
            continuations=continuations[rows],
            imitation_weights=proximity[rows],
        )


@jit
def compute_proximity(achieved: np.ndarray, continuations: np.ndarray) -> np.ndarray:
    """Return 1 where a goal is achieved, and a decaying weight on the steps that led there."""
    proximity = np.zeros(achieved.shape, np.float32)
    for row in range(len(achieved) - 2, -1, -1):
        for skill in range(achieved.shape[1]):
            if achieved[row, skill]:
                proximity[row, skill] = 1
            elif continuations[row, skill] and proximity[row + 1, skill] > _MIN_PROXIMITY:
                proximity[row, skill] = _PROXIMITY_DECAY * proximity[row + 1, skill]
    return proximity
