"""Learning does not depend on units, offsets or episode length."""

from functools import partial

import numpy as np
import pytest
from acquisition.environments import LateSensor, make_doors_task, make_unrestorable
from hypothesis import given
from hypothesis import strategies as st
from toys import QUICK_SETTINGS, Line, dial, to_comparable

from asa_garage import ASA, Objective, Task, resume, train
from asa_garage.acquisition.settings import ASASettings
from asa_garage.acquisition.training.baselines import MacroTrainer
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.fitting import SQUARED_ERROR, Adam, predict
from asa_garage.numerics.network import make_glorot_network, pack_network, unpack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import CATEGORY_COUNT, CONSTANT_FEATURE_SCALE, Normalizer


@pytest.mark.parametrize("unit", [1e-6, 1000])
def test_an_initially_constant_feature_is_learned_in_any_unit(tmp_path, unit):
    task = Task(partial(LateSensor, unit), max_steps=24)
    run = train(task, tmp_path, method="base", iterations=45, batch_size=600)
    assert run.evaluate(100, greedy=True)["success_rate"] == 1


def test_adapting_the_normalizer_preserves_network_outputs():
    rng = np.random.default_rng(0)
    old = Normalizer(np.float32([1, 2, 3]), np.float32([1, 1, CONSTANT_FEATURE_SCALE]))
    observations = np.float32(rng.normal(size=(50, 3)) * [0.5, 300, 1e-3] + [1, 2, 3])
    new, network = old.adapt(old(observations)), make_glorot_network([3, 4, 2], rng)
    before = predict(network, old(observations))
    unpack_network(network)[0][:] *= new.compute_weight_factors(old)[:, None]
    assert predict(network, new(observations)) == pytest.approx(before, abs=1e-4)
    assert new.scale[0] == 1 and np.abs(new(observations)).max(axis=0)[1:] == pytest.approx([2, 2])
    assert new.adapt(new(observations)) is new


@given(st.lists(st.integers(-3, 40), min_size=2, max_size=2), st.integers(-5, 5))
def test_categorical_features_are_one_hot_and_invertible(categories, value):
    normalizer = Normalizer(
        np.float32([0, 1, 0]), np.float32([1, 2, 1]), np.array([True, False, True])
    )
    observations = np.float32([[categories[0], value, categories[1]]])
    inputs = normalizer(observations)
    assert inputs.shape == (1, 1 + 2 * CATEGORY_COUNT) and inputs[0, 0] == (value - 1) / 2
    assert np.count_nonzero(inputs[0, 1:]) == np.count_nonzero(categories)
    assert normalizer.invert(inputs) == pytest.approx(observations, abs=1e-5)


def test_only_small_integers_are_categorical():
    env = make_doors_task().make_env(Objective(one_hot_codes=True))
    assert env.normalizer.categorical.tolist() == [True, True, False]
    assert env.batch.skill_names == ["action 0", "action 1", "action 2"]
    assert make_doors_task().make_env().normalizer.categorical is None


def test_skipping_zero_inputs_does_not_change_the_fit():
    rng = np.random.default_rng(0)
    network, targets = make_glorot_network([400, 8, 2], rng), np.float32(rng.normal(size=(6, 2)))
    inputs = np.float32(rng.normal(size=(6, 400)) * (rng.random((6, 400)) < 0.03))
    batches, optimizers = (
        rng.integers(6, size=(20, 4)),
        [Adam.from_network(network.copy()) for _ in range(2)],
    )
    for optimizer, fit_inputs in zip(optimizers, (inputs, inputs + np.float32(1e-20)), strict=True):
        optimizer.fit(fit_inputs, targets, batches, 0.01, SQUARED_ERROR)
    assert optimizers[0].network == pytest.approx(optimizers[1].network, abs=1e-4)
    assert np.abs(optimizers[0].network - network).max() > 0.1


@pytest.mark.parametrize(("limit", "discount"), [(100, 0.995), (30_000, 1 - 1 / 3000)])
def test_discount_horizon_scales_with_the_episode_limit(limit, discount):
    assert (
        SkillEnv(as_batch_env(Line), [], Objective(max_steps=limit)).objective.step_discount
        == discount
    )


def test_training_does_not_depend_on_the_requested_iteration_count(corner_run, tmp_path):
    train("toys:corner", tmp_path, QUICK_SETTINGS, iterations=12)
    final_states = [
        run.directory.read_snapshot()["method"] for run in (corner_run, resume(tmp_path, 20))
    ]
    assert to_comparable(final_states[0]) == to_comparable(final_states[1])


class MinimalLearner:
    """A learner with a uniform policy, and none of the optional capabilities."""

    def __init__(self, spec):
        self.shape = spec.observation_space.flat_dim, spec.action_space.n

    def actor(self, greedy=False):
        return NetworkActor(pack_network([np.zeros(self.shape), np.zeros(self.shape[1])]))

    def update(self, iteration, batch):
        return {}

    def resized(self, spec):
        return MinimalLearner(spec)

    def get_state(self):
        return {}

    def set_state(self, state):
        pass

    def close(self):
        pass


def test_a_learner_needs_only_the_core_and_a_macro_needs_no_restore():
    env = Task(make_unrestorable(dial().env), dial().skills, max_steps=40).make_env()
    settings = ASASettings(trigger="fixed", trigger_at=[1], probation=0)
    method = ASA(env, MinimalLearner(env.spec), settings=settings, skill_trainer=MacroTrainer())
    rows = [method.run_iteration(iteration, 500) for iteration in range(2)]
    assert [row["ASA/Skills"] for row in rows] == [2, 3] and rows[1]["ASA/NewSkillUsage"] > 0.2
