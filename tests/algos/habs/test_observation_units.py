"""Value learners and HABS with loose bounds, unusual units and one-hot positions."""

import numpy as np
import pytest
from gymnasium import spaces

from asa_garage.algos.flat_value import FlatValueLearning
from asa_garage.algos.habs.habs import HABS
from asa_garage.core.errors import AsaError
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.tasks.rooms import rooms_small


class ObservationTransform(BatchWrapper):
    def __init__(self, env, space, transform):
        super().__init__(env)
        self.observation_space, self._transform = space, transform

    def observe(self, lanes):
        return self._transform(super().observe(lanes)).astype(np.float32)


@pytest.mark.parametrize("bounds", [(300, 360), (-1000, 1000), (-np.inf, np.inf)])
def test_habs_learns_in_bounds_far_wider_than_the_room(bounds):
    env = ObservationTransform(
        rooms_small().env(), spaces.Box(*bounds, (2,)), lambda rows: 20 * rows + 300
    )
    method = HABS(env, seed=1)
    rows = [method.run_iteration(iteration, 1000) for iteration in range(14)]
    assert rows[-1]["HABS/AbstractStates"] > 9 and rows[-1]["Evaluation/SuccessRate"] == 1
    assert rows[-1]["Evaluation/AveragePrimitiveSteps"] < 150
    resumed = HABS(env, seed=1)
    resumed.set_state(method.get_state())
    assert resumed.run_iteration(14, 100) == method.run_iteration(14, 100)


def test_the_unit_does_not_change_what_a_value_learner_learns(make_env):
    networks = []
    for unit in (2**-10, 2**10):
        env = ObservationTransform(
            make_env(), spaces.Box(-np.inf, np.inf, (2,)), lambda rows, u=unit: u * rows
        )
        method = FlatValueLearning(env, seed=1)
        for iteration, steps in enumerate([1, 300, 300]):
            method.run_iteration(iteration, steps)
        networks.append(method.learner.network)
    np.testing.assert_array_equal(*networks)


@pytest.mark.parametrize("space", [spaces.Discrete(7), spaces.Box(0, 1, (7,))])
def test_a_one_hot_position_raises_a_descriptive_error(make_env, space):
    env = ObservationTransform(
        make_env(), space, lambda rows: np.eye(7)[np.rint(6 * rows[:, 1]).astype(int)]
    )
    with pytest.raises(AsaError, match=r"one-hot encoding\. HABS needs coordinates"):
        HABS(env).run_iteration(0, 2000)
