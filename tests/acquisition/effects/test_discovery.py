from functools import partial

import gymnasium
import numpy as np
import pytest
from acquisition.effects.workshop import CHOP, CRAFT, TOOL, WOOD, Workshop, record_random_steps

from asa_garage.acquisition.effects.discovery import (
    compute_slowness,
    count_background,
    discover_effects,
)
from asa_garage.acquisition.effects.settings import EffectSettings
from asa_garage.policies.effects import Effect

EXPECTED = [Effect(WOOD, 1, False, (CHOP,)), Effect(TOOL, 1, False, (CRAFT,))]


def discover(buffer, known=(), **settings):
    is_categorical = np.zeros(buffer.observations.shape[1], bool)
    return discover_effects(buffer, known, is_categorical, EffectSettings(**settings))


@pytest.mark.parametrize(
    "options",
    [{}, {"extra": "clock"}, {"extra": "noise"}, {"extra": "weather"}, {"slip": 0.1}],
    ids=str,
)
def test_only_the_subgoals_are_effects(options):
    # Spending wood coincides with gaining a tool, and moving has no precondition.
    assert discover(record_random_steps(partial(Workshop, **options))) == EXPECTED


def test_known_effects_keep_their_order_and_the_maximum_holds():
    buffer = record_random_steps(Workshop)
    assert discover(buffer, EXPECTED[::-1]) == EXPECTED[::-1]
    assert discover(buffer, max_effects=1) == EXPECTED[:1]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MountainCar-v0", "FrozenLake-v1"])
def test_a_task_with_no_subgoals_has_no_effects(env_id):
    assert discover(record_random_steps(partial(gymnasium.make, env_id), 60)) == []


def test_the_background_rate_omits_the_other_cause():
    # Action 1 is a second cause, and falls in the trimmed quarter: (2 + 1) / (300 + 1) * 100.
    event_counts = np.array([[30], [40], [1], [0], [1]])
    expected_count = count_background(event_counts, np.full(5, 100), action=0)
    assert expected_count == pytest.approx([300 / 301])


def test_slowness_equals_a_dense_computation():
    buffer = record_random_steps(partial(Workshop, extra="noise"), 10)
    observations = buffer.observations.toarray().astype(float)
    changes = np.diff(observations, axis=0)[buffer.has_successor[:-1]]
    weights = np.count_nonzero(changes, axis=1)
    expected = np.average(changes**2, axis=0, weights=weights) / (2 * observations.var(axis=0))
    actual = compute_slowness(buffer.observations, buffer.compute_changes())
    assert actual == pytest.approx(expected, rel=1e-4)
    assert actual[-1] == pytest.approx(1, abs=0.2)
