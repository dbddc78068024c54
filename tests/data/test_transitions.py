from dataclasses import replace

import numpy as np
import pytest

from asa_garage.data.transitions import TransitionBatch
from asa_garage.policies.normalizer import Normalizer

BATCH = TransitionBatch(
    observations=np.float32([[0], [1], [5]]),
    actions=np.float32([[1], [0], [1]]),
    rewards=np.array([1.0, 2.0, 4.0]),
    durations=np.array([1, 2, 1]),
    discounted_rewards=np.array([1.0, 1.5, 4.0]),
    discounts=np.array([0.5, 0.25, 0.5]),
    lengths=np.array([2, 1]),
    last_observations=np.float32([[2], [6]]),
    terminated=np.array([True, False]),
    succeeded=np.array([True, False]),
)


def test_derived_columns_respect_episode_boundaries():
    assert BATCH.next_observations[:, 0].tolist() == [1, 2, 6]
    assert BATCH.encode_previous_actions(2).tolist() == [[0, 0], [0, 1], [0, 0]]
    assert BATCH.compute_cumulative_discounts().tolist() == [1, 0.5, 1]
    assert BATCH.compute_objective_returns() == pytest.approx([1 + 0.5 * 1.5, 4])
    assert BATCH.zero_final_discounts().discounts.tolist() == [0.5, 0, 0]


def test_normalize_leaves_the_raw_batch_unchanged():
    normalized = BATCH.normalize(Normalizer(np.float32([1]), np.float32([2])))
    assert normalized.next_observations[:, 0].tolist() == [0, 0.5, 2.5]
    assert BATCH.observations[:, 0].tolist() == [0, 1, 5]


def test_concatenate_keeps_the_optional_fields_that_are_present():
    masked = replace(BATCH, action_masks=np.eye(3, 2, dtype=bool))
    joined = TransitionBatch.concatenate([masked, masked])
    assert joined.starts.tolist() == [0, 2, 3, 5]
    assert joined.action_masks.shape == (6, 2) and joined.policy_states is None
