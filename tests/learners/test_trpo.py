from dataclasses import replace

import akro
import numpy as np
import pytest
import scipy.special
from garage import EnvSpec
from garage.experiment.deterministic import set_seed
from garage.tf.policies import CategoricalMLPPolicy
from toys import make_transition_batch

from asa_garage import TRPO, AsaError
from asa_garage.envs.batch import TERMINATED, TRUNCATED
from asa_garage.hierarchy.hierarchical_policy import make_garage_actor
from asa_garage.learners.factory import make_learner
from asa_garage.learners.graphs import make_mlp_policy
from asa_garage.learners.settings import STANDARD_TRPO_SETTINGS, TRPOSettings
from asa_garage.learners.trpo.critic import Critic
from asa_garage.learners.trpo.trust_region import TrustRegionOptimizer

OBSERVATIONS = akro.Box(-np.inf, np.inf, (2,))
DISCRETE = EnvSpec(OBSERVATIONS, akro.Discrete(3), 10)
CONTINUOUS = EnvSpec(OBSERVATIONS, akro.Box(-np.inf, np.inf, (3,)), 10)


def compute_outputs(flat, observations):
    """Run a 2-2-3 network in NumPy."""
    hidden = np.tanh(observations @ flat[:4].reshape(2, 2) + flat[4:6])
    return hidden @ flat[6:12].reshape(2, 3) + flat[12:15]


def differentiate(function, flat):
    perturbations = 1e-5 * np.eye(len(flat))
    return np.stack(
        [(function(flat + h) - function(flat - h)) / 2e-5 for h in perturbations], axis=-1
    )


def compute_categorical_terms(flat, observations, actions):
    def compute_log_probabilities(weights):
        return scipy.special.log_softmax(compute_outputs(weights, observations), axis=1)

    def compute_kl(new):
        return np.mean(
            np.sum(
                np.exp(compute_log_probabilities(flat))
                * (compute_log_probabilities(flat) - compute_log_probabilities(new)),
                1,
            )
        )

    scores = differentiate(compute_log_probabilities, flat)
    fisher = np.einsum(
        "na,nai,naj->ij", np.exp(compute_log_probabilities(flat)), scores, scores
    ) / len(observations)
    return scores[np.arange(len(observations)), actions[:, 0].astype(int)], fisher, compute_kl


def compute_gaussian_terms(flat, observations, actions):
    def compute_log_density(weights):
        noise = (actions - compute_outputs(weights, observations)) / np.exp(weights[15:])
        return -np.sum(weights[15:] + noise**2 / 2, axis=1)

    def compute_kl(new):
        second_moment = (
            np.exp(2 * flat[15:])
            + (compute_outputs(flat, observations) - compute_outputs(new, observations)) ** 2
        )
        return np.mean(
            np.sum(new[15:] - flat[15:] + (second_moment / np.exp(2 * new[15:]) - 1) / 2, 1)
        )

    means = differentiate(lambda weights: compute_outputs(weights, observations), flat) / np.exp(
        flat[15:, None]
    )
    fisher = np.einsum("nai,naj->ij", means, means) / len(observations) + np.diag(
        [0] * 15 + [2] * 3
    )
    return differentiate(compute_log_density, flat), fisher, compute_kl


@pytest.mark.parametrize(
    ("spec", "compute_terms"),
    [(DISCRETE, compute_categorical_terms), (CONTINUOUS, compute_gaussian_terms)],
)
@pytest.mark.parametrize("backtracks", [0, 10])
def test_the_step_agrees_with_an_explicit_fisher_matrix(session, spec, compute_terms, backtracks):
    rng = np.random.default_rng(0)
    settings = TRPOSettings(
        **STANDARD_TRPO_SETTINGS, cg_rounds=60, fisher_share=1, backtracks=backtracks
    )
    optimizer = TrustRegionOptimizer(make_mlp_policy(spec, (2,), rng), settings)
    optimizer.weights.set_flat(rng.normal(0, 0.7, len(optimizer.weights.get_flat())))
    start = optimizer.weights.get_flat().astype(float)
    # Observations repeat, because the step runs the network only on the unique ones.
    observations = rng.normal(size=(12, 2)).astype(np.float32)[rng.integers(12, size=60)]
    actions = rng.integers(3, size=(60, 1)) if spec is DISCRETE else rng.normal(size=(60, 3))
    advantages = rng.normal(size=60)

    scores, fisher, compute_kl = compute_terms(start, observations, actions)
    gradient = scores.T @ advantages / 60
    direction = np.linalg.solve(fisher + settings.damping * np.eye(len(start)), gradient)
    expected = direction * np.sqrt(2 * 0.01 / (direction @ gradient))
    metrics = optimizer.step(observations, actions, advantages, entropy_coefficients=0)
    step = optimizer.weights.get_flat() - start

    step_ratio = np.linalg.norm(step) / np.linalg.norm(expected)
    assert step == pytest.approx(step_ratio * expected, abs=2e-3)
    assert metrics["KL"] == pytest.approx(compute_kl(start + step), rel=0.01)
    if backtracks:
        assert 0.003 < metrics["KL"] <= 0.01
    else:
        assert step_ratio == pytest.approx(1, abs=0.01)


def make_batch(rewards, episodes=4):
    rng = np.random.default_rng(0)
    actions = rng.integers(3, size=(episodes, len(rewards) // episodes))
    return make_transition_batch(actions, rewards, rng.normal(size=(len(rewards) + episodes, 2)))


def get_flat_weights(learner):
    return np.concatenate([value.ravel() for value in learner.get_state()["policy"]])


def test_a_batch_with_no_reward_leaves_the_weights_unchanged():
    learner = make_learner("trpo", DISCRETE, (4,), TRPOSettings(), seed=1)
    learner.update(0, make_batch(np.arange(20.0)))
    before = get_flat_weights(learner)
    learner.update(1, make_batch(np.zeros(20)))
    assert np.array_equal(get_flat_weights(learner), before)


@pytest.mark.parametrize("steps", [1, 5])
def test_one_episode_leaves_finite_weights(steps):
    learner = make_learner("trpo", DISCRETE, (4,), TRPOSettings(), seed=1)
    for iteration in range(3):
        metrics = learner.update(iteration, make_batch(np.ones(steps), episodes=1))
    assert np.isfinite([*get_flat_weights(learner), *metrics.values()]).all()


@pytest.mark.parametrize("curvature", [-1.0, 0.0, np.nan])
def test_invalid_curvature_leaves_the_weights_unchanged(session, curvature):
    optimizer = TrustRegionOptimizer(
        make_mlp_policy(DISCRETE, (2,), np.random.default_rng(0)), TRPOSettings()
    )
    before, compute_direction = optimizer.weights.get_flat(), optimizer._compute_direction
    optimizer._compute_direction = lambda *data: [
        curvature if index == 1 else value for index, value in enumerate(compute_direction(*data))
    ]
    data = make_batch(np.arange(20.0))
    optimizer.step(data.observations, data.actions, data.rewards, entropy_coefficients=0)
    assert np.array_equal(optimizer.weights.get_flat(), before)


def test_the_seed_determines_the_initial_weights_of_garage_policies(session):
    def get_initial_weights(seed, name):
        set_seed(seed)
        return CategoricalMLPPolicy(DISCRETE, name=name).get_param_values()

    assert np.array_equal(get_initial_weights(1, "a"), get_initial_weights(1, "b"))
    assert not np.allclose(get_initial_weights(1, "c"), get_initial_weights(2, "d"))


@pytest.mark.parametrize(("status", "value"), [(TERMINATED, 1.0), (TRUNCATED, 2.0)])
def test_only_a_time_limit_is_bootstrapped(status, value):
    episodes = make_transition_batch([[0]] * 8, np.ones(8), np.zeros((16, 1)), status)
    episodes = replace(episodes, discounts=np.full(8, 0.5))
    critic = Critic(1, 10, TRPOSettings(), np.random.default_rng(0))
    critic.set_state(critic.get_state() | {"return_mean": 2.0})
    advantages, _ = critic.estimate_advantages(episodes, np.random.default_rng(0))
    assert advantages + 2 == pytest.approx([value] * 8)


@pytest.mark.parametrize("spec", [DISCRETE, CONTINUOUS])
def test_trpo_solves_a_contextual_bandit(session, spec):
    rng = np.random.default_rng(0)
    algo = TRPO(spec, make_mlp_policy(spec, (8,), rng), seed=1, entropy=0.0)
    for iteration in range(50):
        observations = rng.integers(2, size=(400, 2)).astype(np.float32)
        actions = make_garage_actor(algo.policy).act(
            None, observations[:200], rng.integers(2**62, size=200)
        )
        errors = np.abs(actions[:, 0] - observations[:200].sum(axis=1))
        algo.update(iteration, make_transition_batch(actions[:, None], 1 - errors, observations))
    assert errors.mean() < 0.15


def test_critic_warmup_explains_the_variance_of_the_first_batch():
    states = np.repeat([-1.0, 1.0], 50)
    episodes = make_transition_batch([[0]] * 100, 5 * states, np.tile(states, 2)[:, None])

    def compute_explained_variance(**settings):
        critic = Critic(1, 10, TRPOSettings(**settings), np.random.default_rng(0))
        return critic.estimate_advantages(episodes, np.random.default_rng(0))[1]

    assert compute_explained_variance() < 0.5 and compute_explained_variance(critic_warmup=8) > 0.95


def test_a_state_with_other_layer_sizes_is_rejected_with_both_shapes():
    state = make_learner("trpo", DISCRETE, (4,), TRPOSettings(), seed=1).get_state()
    learner = make_learner("trpo", DISCRETE, (5,), TRPOSettings(), seed=1)
    with pytest.raises(AsaError, match=r"\[\(2, 5\), .* snapshot's \[\(2, 4\), .*hidden_sizes"):
        learner.set_state(state)
