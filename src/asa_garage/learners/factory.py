"""Build learners by name, and adapt user-provided garage algorithms."""

from collections.abc import Sequence
from typing import Any

from garage import EnvSpec
from garage.tf.algos import NPO

from asa_garage.hierarchy.encoder_policy import EncoderPolicy
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.learners.encoder_learner import EncoderLearner
from asa_garage.learners.garage_algorithms import GarageAlgorithm, make_garage_algorithm
from asa_garage.learners.graphs import ModelWeights, make_mlp_policy, make_session, use_session
from asa_garage.learners.policy_learner import PolicyLearner
from asa_garage.learners.settings import TopSettings, TRPOSettings
from asa_garage.learners.trpo.trpo import TRPO
from asa_garage.numerics.network import unpack_network
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.encoder_selection import needs_encoders


def adapt_learner(algo: Any) -> Any:
    """Wrap a garage algorithm in a `PolicyLearner`, and return any other object unchanged."""
    if isinstance(algo, TRPO):
        return (EncoderLearner if isinstance(algo.policy, EncoderPolicy) else PolicyLearner)(algo)
    if isinstance(algo, NPO):
        return PolicyLearner(GarageAlgorithm(algo))
    return algo


def make_top_learner(
    env: HierarchizedEnv, spec: EnvSpec, settings: TopSettings, seed: int
) -> PolicyLearner:
    """Build the policy that `settings` and the observation space call for, and its algorithm.

    Args:
        env: The task. An `EncoderPolicy` replaces its normalizer.
        spec: The spaces of the normalized observations and of the policy's actions.
        settings: The algorithm, architecture and hyperparameters.
        seed: Seeds the initial weights and every update.

    Returns:
        A learner that owns its session. Its policy is an MLP unless it needs encoders or memory.
    """
    use_encoders = settings.encoder == "conv" or (
        settings.encoder == "auto" and needs_encoders(env.batch.env.observation_space)
    )
    if not (settings.supports_encoders and (use_encoders or settings.memory)):
        return make_learner(settings.learner, spec, settings.hidden_sizes, settings, seed)
    policy = EncoderPolicy(
        env,
        settings.hidden_sizes,
        memory=settings.memory,
        use_encoders=use_encoders,
        seed=seed,
        env_spec=spec,
    )
    overrides: dict[str, Any] = {"backtracks": 0} if settings.learner == "npg" else {}
    with use_session(make_session()):
        algo = TRPO(spec, policy, seed=seed, settings=settings, **overrides)
        return EncoderLearner(algo, owns_session=True)


def make_learner(
    kind: str,
    spec: EnvSpec,
    hidden_sizes: Sequence[int],
    settings: TRPOSettings,
    seed: int,
    discount: float | None = None,
    network: Any = None,
) -> PolicyLearner:
    """Build an MLP policy and its algorithm in a new TensorFlow session.

    Args:
        kind: "trpo", "npg", "garage-trpo", "garage-ppo" or "garage-tnpg".
        spec: The spaces of the normalized observations and of the actions.
        hidden_sizes: The policy's hidden layer sizes.
        settings: The algorithm's hyperparameters.
        seed: Seeds the initial weights and every update.
        discount: A constant discount per transition. None uses each batch's own discounts.
        network: Packed initial weights. None initializes them randomly.

    Returns:
        A learner that owns the session, and releases it in `close`.
    """
    with use_session(make_session()):
        policy = make_mlp_policy(spec, hidden_sizes, make_generator(seed, "policy"))
        if network is not None:
            ModelWeights(policy).set(unpack_network(network))
        if kind.startswith("garage-"):
            algo: Any = make_garage_algorithm(
                kind.removeprefix("garage-"), policy, settings, discount, seed
            )
        else:
            overrides = {"backtracks": 0} if kind == "npg" else {}
            algo = TRPO(spec, policy, discount=discount, seed=seed, settings=settings, **overrides)
        return PolicyLearner(algo, owns_session=True)
