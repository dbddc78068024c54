from dataclasses import fields, replace

import gymnasium
import numpy as np
import pytest
import threadpoolctl
from algos.hippo.toys import EPISODE_LENGTH, make_sign_task

from asa_garage.api import train
from asa_garage.core.errors import AsaError
from asa_garage.hierarchy.rollout import collect
from asa_garage.numerics.network import make_glorot_network, pack_network, unpack_network
from asa_garage.policies.latent_actor import (
    DECISION_COLUMN,
    LATENT_COLUMN,
    TIME_LEFT_COLUMN,
    LatentActor,
)
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run, resume_run
from asa_garage.tasks.task import Task


@pytest.fixture(autouse=True)
def limit_to_one_thread():
    """Limit BLAS to one thread, as `Trainer` does."""
    with threadpoolctl.threadpool_limits(1):
        yield


def make_method(task, **settings):
    return build_method(*configure_run(task, settings))[0]


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
@pytest.mark.parametrize("method", ["flat", "hippo"])
def test_a_toy_task_is_solved(method, actions):
    learner = make_method(make_sign_task(actions), method=method, top={"entropy": 0})
    assert learner.make_agent().evaluate(200, 0)["return"] < 0.75 * EPISODE_LENGTH
    for iteration in range(40):
        learner.run_iteration(iteration, 600)
    assert learner.make_agent().evaluate(200, 0)["return"] > 0.95 * EPISODE_LENGTH
    assert learner.make_agent(greedy=True).evaluate(20, 0)["return"] == EPISODE_LENGTH


@pytest.mark.parametrize("method", ["flat", "hippo"])
def test_a_resumed_run_equals_an_uninterrupted_one(method, tmp_path):
    settings = {"method": method, "batch_size": 500, "objective.max_steps": 100}
    uninterrupted = train("maze-bot", tmp_path / "uninterrupted", settings, iterations=4)
    resumed = resume_run(train("maze-bot", tmp_path / "resumed", settings, iterations=2), 4)
    snapshots = [
        run.directory.get_snapshot_path(4).read_bytes() for run in (uninterrupted, resumed)
    ]
    assert snapshots[0] == snapshots[1]
    log = uninterrupted.progress
    sampled = log["Evaluation/NumEpisodes"] * log["Evaluation/AveragePrimitiveSteps"]
    np.testing.assert_allclose(np.diff(log["TotalEnvSteps"]), sampled[1:])


@pytest.mark.parametrize("task", ["maze-bot", "coin-gatherer"])
def test_the_compiled_loop_gives_the_lockstep_episodes(task):
    hippo, keys = make_method(task, method="hippo", objective={"max_steps": 300}), np.arange(230)
    before = hippo.steps_taken
    compiled = collect(hippo.env, hippo.make_policy(), keys)
    assert hippo.steps_taken - before == len(compiled)
    lockstep = collect(hippo.env, hippo.make_policy(), keys, callback=lambda *_: None)
    for field in fields(compiled):
        np.testing.assert_array_equal(getattr(compiled, field.name), getattr(lockstep, field.name))


def test_the_latent_is_constant_while_its_period_counts_down():
    hippo = make_method("coin-gatherer", method="hippo", objective={"max_steps": 3000})
    rows = collect(hippo.env, hippo.make_policy(), np.arange(1)).actions
    periods = np.split(rows, np.flatnonzero(rows[:, DECISION_COLUMN])[1:])[:-1]
    assert {len(period) for period in periods} == set(range(5, 16))
    for period in periods:
        assert len(set(period[:, LATENT_COLUMN])) == 1
        np.testing.assert_allclose(
            15 * period[:, TIME_LEFT_COLUMN], range(len(period), 0, -1), rtol=1e-6
        )


def test_a_flat_latent_actor_matches_its_network():
    rng = np.random.default_rng(0)
    kernel, bias, out_kernel, out_bias = unpack_network(make_glorot_network([3, 4, 2], rng))
    network = pack_network([kernel, bias, out_kernel, out_bias, np.zeros(2)])
    actor = LatentActor.from_flat_policy(network, gaussian=True, greedy=True)
    observations, lanes = rng.normal(size=(5, 3)).astype(np.float32), np.arange(5)
    actor.begin(5)
    expected = np.tanh(observations @ kernel + bias) @ out_kernel + out_bias
    np.testing.assert_allclose(
        actor.act(lanes, observations, lanes)[:, :LATENT_COLUMN], expected, atol=1e-4
    )


def test_hippo_learns_on_a_gymnasium_environment():
    hippo = make_method(Task(lambda: gymnasium.make("CartPole-v1"), []), method="hippo")
    returns = [hippo.run_iteration(index, 1000)["Evaluation/AverageReturn"] for index in range(12)]
    assert returns[-1] > 2 * returns[0]


def test_hippo_skips_the_update_when_there_is_no_reward():
    hippo = make_method("coin-gatherer", method="hippo", objective={"max_steps": 20})
    before = hippo.weights.flatten()
    hippo.run_iteration(0, 200)
    np.testing.assert_array_equal(hippo.weights.flatten(), before)


def test_episodes_need_a_limit_in_primitive_steps():
    unlimited = Task(lambda: gymnasium.make("CartPole-v1").unwrapped, [])
    with pytest.raises(AsaError, match=r"objective\.max_steps"):
        make_method(replace(unlimited, max_decisions=5), method="hippo")


def test_periods_must_be_in_order():
    with pytest.raises(AsaError, match="min_period is greater"):
        configure_run("maze-bot", {"method": "hippo", "hippo.min_period": 20})
