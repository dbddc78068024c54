import numpy as np
import pytest
from toys import make_transition_batch

from asa_garage import train
from asa_garage.acquisition.search.reward_monitor import RewardMonitor
from asa_garage.envs.batch import TERMINATED, TRUNCATED
from asa_garage.learners.trpo.fine_control import (
    compute_dispersion_advantages,
    has_constant_step_cost,
    is_fine_control,
)


def make_batch(rewards=(-1,) * 4, status=TRUNCATED, **columns):
    return make_transition_batch([[0, 0], [0, 0]], rewards, status=status, **columns)


@pytest.mark.parametrize(
    ("episodes", "is_fine", "is_constant_cost"),
    [
        (make_batch(), True, True),
        (make_batch([1] * 4), True, False),
        (make_batch([-1, -1, -1, -2]), True, False),
        (make_batch(status=[TRUNCATED, TERMINATED]), True, False),
        (make_batch([0, 0, 0, 1]), False, False),
        (make_batch(durations=[1, 1, 1, 2]), False, False),
        (make_batch(observations=[[0], [1], [0], [2], [3], [4]]), False, False),
    ],
    ids=["cost", "bonus", "varying", "terminated", "sparse", "skills", "recurring"],
)
def test_fine_control_and_constant_cost_detection(episodes, is_fine, is_constant_cost):
    assert (is_fine_control(episodes), has_constant_step_cost(episodes)) == (
        is_fine,
        is_constant_cost,
    )


def test_dispersion_advantages_match_hand_computed_values():
    # The mean is 0 and the std 2, so the distances are 0, 1, 1.5 and then 1.5, 0.5, 0.5.
    observations = [[0], [2], [3], [-3], [-1], [-1], [9], [9]]
    advantages = compute_dispersion_advantages(
        make_transition_batch([[0] * 3] * 2, observations=observations)
    )
    np.testing.assert_allclose(advantages, [1 + 0.9 * 0.5, 0.5, 0, -1, 0, 0], atol=1e-6)


def test_search_is_deferred_during_dispersion_exploration():
    monitor, absent_flags = RewardMonitor(), []
    for _ in range(8):
        monitor.record_batch(make_batch(), False, 10)
        absent_flags.append(monitor.is_reward_absent)
    assert absent_flags == [False] * 7 + [True]


def test_dispersion_advantages_reach_the_mountain_car_goal_without_search(tmp_path):
    run = train("MountainCar-v0", tmp_path, method="base", steps=10_000)
    assert run.progress["Evaluation/AverageReturn"].max() > -195
