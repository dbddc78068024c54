import numpy as np
import pytest
from scipy import special, stats

from asa_garage.algos.hippo.gradient import SurrogateObjective
from asa_garage.algos.hippo.hippo import make_manager_batch, make_skill_batch
from asa_garage.algos.hippo.policy import HiPPOWeights
from asa_garage.algos.hippo.settings import HiPPOSettings
from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.network import unpack_network

TINY_SETTINGS = HiPPOSettings(
    latents=2, manager_sizes=(3,), skill_sizes=(3,), min_period=1, max_period=2
)
# Two episodes. The first has latent 1 for two steps and then 0; the second has 0 for two.
OBSERVATIONS = np.array([[0.5], [-1], [0.25], [1], [-0.5]], np.float32)
LATENTS, TIME_LEFT, DECIDED = [1, 1, 0, 0, 0], [1, 0.5, 0.5, 1, 0.5], [1, 0, 1, 1, 0]
REWARDS = np.array([1.0, 0, 2, -1, -1])
RETURNS = np.array([3.0, 3, 3, -2, -2])  # G(tau) of each step's episode.
DECISIONS = [0, 2, 3]
ACTIONS = {False: [[0], [1], [1], [0], [0]], True: [[0.3, -1], [1, 2], [0, 0], [-2, 1], [1, 1]]}


def make_batch(gaussian=False):
    actions = np.column_stack([ACTIONS[gaussian], LATENTS, TIME_LEFT, DECIDED]).astype(np.float32)
    return TransitionBatch(
        observations=OBSERVATIONS,
        actions=actions,
        rewards=REWARDS,
        durations=np.ones(5, int),
        discounted_rewards=REWARDS,
        discounts=np.full(5, 0.5),
        lengths=np.array([3, 2]),
        last_observations=np.zeros((2, 1), np.float32),
        terminated=np.ones(2, bool),
        succeeded=np.zeros(2, bool),
    )


def make_weights(gaussian=False):
    return HiPPOWeights.initialize(1, 2, gaussian, TINY_SETTINGS, np.random.default_rng(0))


def make_surrogate(gaussian=False):
    """Return a surrogate in which each advantage is the episode's return."""
    return SurrogateObjective(make_batch(gaussian), RETURNS[DECISIONS], RETURNS, gaussian)


def compute_weighted_log_likelihood(weights, gaussian):
    """Return the sum whose gradient is eq. 3.9, in float64 with an explicit outer product."""
    total = 0.0
    for step, (latent, action) in enumerate(zip(LATENTS, ACTIONS[gaussian], strict=True)):
        inputs = np.array([OBSERVATIONS[step, 0], TIME_LEFT[step]], float)
        if DECIDED[step]:
            kernel, bias, out_kernel, out_bias = unpack_network(weights.manager)
            logits = np.tanh(inputs @ kernel + bias) @ out_kernel + out_bias
            total += special.log_softmax(logits)[latent] * RETURNS[step]
        kernel, bias, out_kernel, out_bias, *log_stds = unpack_network(weights.shared)
        product = np.outer(np.eye(2)[latent], [*inputs, 1]).ravel()
        hidden = np.tanh(inputs @ kernel + bias + product @ weights.offsets.reshape(-1, 3))
        outputs = hidden @ out_kernel + out_bias
        if gaussian:
            likelihood = stats.norm.logpdf(action, outputs, np.exp(log_stds[0])).sum()
        else:
            likelihood = special.log_softmax(outputs)[action[0]]
        total += likelihood * RETURNS[step]
    return total


@pytest.mark.parametrize("gaussian", [False, True])
def test_the_unclipped_gradient_is_equation_3_9(gaussian):
    initial_weights = make_weights(gaussian)
    if gaussian:
        initial_weights.shared[-2:] = [0.3, -0.2]
    flat_weights, expected = (
        initial_weights.flatten().astype(float),
        np.zeros(len(initial_weights.flatten())),
    )
    headers = [*range(4), *range(len(initial_weights.manager), len(initial_weights.manager) + 4)]
    for index in set(range(len(flat_weights))) - set(headers):
        delta = 1e-6 * np.eye(len(flat_weights))[index]
        above, below = (
            compute_weighted_log_likelihood(
                initial_weights.unflatten(flat_weights + sign * delta), gaussian
            )
            for sign in (1, -1)
        )
        expected[index] = (above - below) / 2e-6
    assert np.count_nonzero(expected) == len(flat_weights) - len(headers)
    gradient = make_surrogate(gaussian).compute_gradient(initial_weights, clip=np.inf).flatten()
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-4)


def make_uniform_weights():
    initial_weights = make_weights()
    unpack_network(initial_weights.manager)[-2][:] = unpack_network(initial_weights.shared)[-2][
        :
    ] = 0
    return initial_weights


def test_the_gradient_of_uniform_policies_matches_hand_computed_values():
    # Each choice adds G/2 to its own bias. Manager, latent 0: (-3 + 3 - 2)/2.
    # Skills, action 0: (3 - 3 - 3 - 2 - 2)/2.
    gradient = make_surrogate().compute_gradient(make_uniform_weights(), clip=np.inf)
    np.testing.assert_allclose(gradient.manager[-2:], [-1, 1])
    np.testing.assert_allclose(gradient.shared[-2:], [-3.5, 3.5])


def test_each_level_clips_its_own_ratio():
    initial_weights, surrogate = make_uniform_weights(), make_surrogate()
    surrogate.compute_gradient(initial_weights, clip=0.1)
    initial_weights.shared[-2:] = np.log([0.25, 0.75])
    gradient = surrogate.compute_gradient(initial_weights, clip=0.1)
    # Ratios are now 0.5 and 1.5. Only step 0 moved against its advantage: 0.5 x 3 x (1 - 0.25).
    np.testing.assert_allclose(gradient.shared[-2:], [1.125, -1.125], rtol=1e-5)
    np.testing.assert_allclose(gradient.manager[-2:], [-1, 1])


def test_the_manager_batch_has_one_transition_per_period():
    periods = make_manager_batch(make_batch())
    assert periods.observations.tolist() == [[0.5, 1], [0.25, 0.5], [1, 1]]
    assert periods.skill_indices.tolist() == [1, 0, 0]
    assert periods.lengths.tolist() == [2, 1]
    assert periods.discounted_rewards.tolist() == [1, 2, -1.5]
    assert periods.discounts.tolist() == [0.25, 0.5, 0.25]
    assert (
        periods.compute_objective_returns().tolist()
        == make_batch().compute_objective_returns().tolist()
    )


def test_the_skill_batch_includes_the_time_left_and_the_latent():
    observations = make_skill_batch(make_batch(), 2).observations
    assert observations[1:3].tolist() == [[-1, 0.5, 0, 1], [0.25, 0.5, 1, 0]]
