"""The TRPO implementation that trains the top policy, new skills and the flat baseline."""

from dataclasses import replace
from typing import Any

import garage.tf.algos
import numpy as np
from dowel import tabular
from garage import EnvSpec, EpisodeBatch
from garage.experiment.deterministic import get_seed

from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.encoder_policy import EncoderPolicy
from asa_garage.hierarchy.garage_batches import from_episode_batch
from asa_garage.learners.encoded_batch import EncodedBatch
from asa_garage.learners.metrics import compute_episode_metrics
from asa_garage.learners.settings import TRPOSettings
from asa_garage.learners.trpo.critic import Critic
from asa_garage.learners.trpo.encoder_trust_region import EncoderTrustRegionOptimizer
from asa_garage.learners.trpo.exploration import compute_entropy_weights, compute_novelty_advantages
from asa_garage.learners.trpo.fine_control import (
    adapt_settings_to_fine_control,
    compute_dispersion_advantages,
    has_constant_step_cost,
    is_fine_control,
)
from asa_garage.learners.trpo.trust_region import TrustRegionOptimizer
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.garage_policies import is_recurrent

_DEFAULT_DISCOUNT = 0.99


class TRPO(garage.tf.algos.TRPO):
    """garage's TRPO on packed batches, with per-transition discounts and a built-in critic.

    Args:
        env_spec: The environment's spaces and episode length limit.
        policy: An `EncoderPolicy`, or a feedforward garage policy, categorical or Gaussian, in the
            default session.
        sampler: A garage sampler. It is not needed to call `update` directly.
        discount: A constant discount per transition. None uses the discounts of the
            `HierarchizedEnv`'s objective, or 0.99 on any other garage environment.
        seed: Seeds the critic. None uses garage's global seed.
        settings: The hyperparameters.
        **overrides: Fields of `TRPOSettings`, which take precedence over `settings`.

    Raises:
        AsaError: If `policy` is one of garage's recurrent policies.
    """

    def __init__(
        self,
        env_spec: EnvSpec,
        policy: Any,
        sampler: Any = None,
        *,
        discount: float | None = None,
        seed: int | None = None,
        settings: TRPOSettings | None = None,
        **overrides: Any,
    ) -> None:
        # The base constructor is not called: it builds the padded graph that this class replaces.
        if is_recurrent(policy):
            raise AsaError(
                f"policy is a recurrent {type(policy).__name__}, which asa_garage.TRPO cannot "
                "train. Use asa_garage.EncoderPolicy(env, memory=True), or garage.tf.algos.TRPO."
            )
        settings = settings or TRPOSettings()
        self.settings = type(settings)(**(dict(settings) | overrides))
        self.policy, self.max_episode_length = policy, env_spec.max_episode_length
        self.seed = seed if seed is not None else get_seed() or 0
        self._env_spec, self._sampler, self._discount = env_spec, sampler, discount
        critic_input_size = int(env_spec.observation_space.flat_dim)
        if isinstance(policy, EncoderPolicy):
            architecture = policy.network.architecture
            critic_input_size = architecture.feature_size + architecture.memory_size
        self._critic = Critic(
            critic_input_size,
            self.max_episode_length,
            self.settings,
            make_generator(self.seed, "critic"),
        )
        #: Iterations so far, each weighted by the fraction of its episodes with a nonzero reward.
        self._entropy_schedule_progress = 0.0
        self._init_opt()

    def _init_opt(self) -> None:
        has_encoders = isinstance(self.policy, EncoderPolicy)
        optimizer_class: Any = EncoderTrustRegionOptimizer if has_encoders else TrustRegionOptimizer
        self._trust_region = optimizer_class(self.policy, self.settings)
        #: Built for the first batch with action masks, so that other runs do not pay for it.
        self._masked_trust_region: TrustRegionOptimizer | None = None

    def update(self, iteration: int, batch: TransitionBatch) -> dict[str, float]:
        """Fit the critic and take one policy step.

        Args:
            iteration: Keys the critic's random stream.
            batch: Complete episodes from the current policy, with normalized observations.

        Returns:
            `Policy/KL`, `Policy/dLoss`, `Policy/Entropy` and `Critic/ExplainedVariance`.
        """
        if self._discount is not None:
            discounts = self._discount * (batch.discounts > 0)
            batch = replace(batch, discounted_rewards=batch.rewards, discounts=discounts)
        settings, encoded, critic_batch = self.settings, None, batch
        if isinstance(self.policy, EncoderPolicy):
            # The critic and the exploration terms read the policy's features instead of its inputs.
            encoded = EncodedBatch(self.policy.network, batch)
            batch, critic_batch = encoded.make_feature_batch(), encoded.make_state_batch()
        use_fine_control = settings.fine_control and is_fine_control(batch)
        if use_fine_control:
            settings = adapt_settings_to_fine_control(settings, len(batch))
        # While rewards are rare, the entropy bonus would outweigh their gradient, and would have
        # decayed by the time it is needed. So the bonus, its schedule and the step size limit all
        # scale with the fraction of episodes that have a reward.
        is_rewarded = batch.sum_by_episode(np.abs(batch.discounted_rewards)) > 0
        rewarded_fraction = float(np.mean(is_rewarded))
        remaining = max(0, 1 - self._entropy_schedule_progress / settings.entropy_iterations)
        entropy_coefficients = (
            settings.entropy * rewarded_fraction * compute_entropy_weights(batch, remaining)
        )
        self._entropy_schedule_progress += rewarded_fraction
        if rewarded_fraction:
            advantages, explained_variance = self._critic.estimate_advantages(
                critic_batch, make_generator(self.seed, "critic", iteration), settings
            )
            if use_fine_control and has_constant_step_cost(batch):
                advantages = compute_dispersion_advantages(batch)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            if settings.novelty:
                advantages += settings.novelty * compute_novelty_advantages(batch)
        else:
            # Standardizing would amplify the critic's noise into a full step, and end exploration.
            advantages, explained_variance = np.zeros(len(batch)), 0.0
        max_step_size = (settings.max_rate or np.inf) / max(rewarded_fraction, 1e-6) ** 2
        optimizer, inputs = self._trust_region, encoded or batch.observations
        if batch.action_masks is not None and not encoded:
            if self._masked_trust_region is None:
                self._masked_trust_region = TrustRegionOptimizer(self.policy, self.settings, True)
            optimizer = self._masked_trust_region
            inputs = np.hstack([batch.observations, batch.action_masks], dtype=np.float32)
        step_metrics = optimizer.step(
            inputs,
            batch.actions,
            advantages,
            entropy_coefficients,
            max_step_size,
            settings.fisher_share,
        )
        metrics = {f"Policy/{key}": value for key, value in step_metrics.items()}
        return metrics | {"Critic/ExplainedVariance": explained_variance}

    def _train_once(self, itr: int, episodes: EpisodeBatch) -> float:
        batch = from_episode_batch(episodes)
        if "discount" not in episodes.env_infos:
            batch = replace(batch, discounts=np.full(len(batch), _DEFAULT_DISCOUNT))
        discount = self._discount or _DEFAULT_DISCOUNT
        metrics = compute_episode_metrics(itr, batch, discount, "success" in episodes.env_infos)
        for key, value in {"Iteration": itr, **metrics, **self.update(itr, batch)}.items():
            tabular.record(key, value)
        return metrics["Evaluation/AverageReturn"]

    def stop_exploring(self) -> None:
        """Advance the entropy schedule to its end."""
        self._entropy_schedule_progress = max(
            self._entropy_schedule_progress, self.settings.entropy_iterations
        )

    def rescale_critic(self, factors: np.ndarray) -> None:
        """Multiply the critic's first-layer weights by `factors`, shape (observation_size,)."""
        self._critic.rescale_inputs(factors)

    def copy_with_policy(self, policy: Any) -> "TRPO":
        """Return an untrained `TRPO` for `policy` in the default graph, with the same settings."""
        return TRPO(
            policy.env_spec, policy, discount=self._discount, seed=self.seed, settings=self.settings
        )

    def get_state(self) -> dict[str, Any]:
        """Return copies of the policy weights, the critic and the entropy schedule's progress."""
        layers = {}
        if isinstance(self.policy, EncoderPolicy):
            layers["architecture"] = self.policy.network.architecture.to_record()
        return {
            "schema": "trpo",
            "policy": self._trust_region.weights.get(),
            **layers,
            "critic": self._critic.get_state(),
            "entropy_schedule_progress": self._entropy_schedule_progress,
            "seed": self.seed,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`."""
        self._trust_region.weights.set(state["policy"])
        self._critic.set_state(state["critic"])
        self._entropy_schedule_progress = state["entropy_schedule_progress"]
        self.seed = state["seed"]

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.__dict__.items()
            if not name.endswith("_trust_region")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._init_opt()
