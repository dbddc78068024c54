"""The measurement behind the hint to try `top.memory=true`."""

import numpy as np

from asa_garage.acquisition.diagnosis import make_memory_hint
from asa_garage.data.transitions import TransitionBatch


def make_recall_batch(lag):
    """Return random episodes in which an action is rewarded if it names the cue `lag` steps ago."""
    cues, actions = np.random.default_rng(0).integers(3, size=(2, 1200))
    rewards, ones = (actions == np.roll(cues, lag)).astype(float), np.ones(1200, np.int64)
    observations, flags = np.eye(3, dtype=np.float32)[cues], np.ones(30, bool)
    steps = observations, actions[:, None].astype(np.float32), rewards, ones, rewards, np.ones(1200)
    return TransitionBatch(*steps, np.full(30, 40), observations[:30], flags, flags)


def test_the_hint_states_the_lag_that_predicts_the_reward():
    hint = make_memory_hint([13.0] * 10, make_recall_batch(3))
    assert "from 3 decisions earlier removed 100% of the error in predicting the reward" in hint
    assert hint.endswith("top.memory=true.")


def test_there_is_no_hint_if_observations_suffice_or_the_run_improved():
    assert make_memory_hint([13.0] * 10, make_recall_batch(0)) is None
    assert make_memory_hint([0.0] * 5 + [13.0] * 5, make_recall_batch(3)) is None
