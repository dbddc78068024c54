"""`HiPPO`: train a manager and its skills jointly, from scratch (Li et al., 2019)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.algos.hippo.gradient import (
    SurrogateObjective,
    find_decision_steps,
    make_policy_inputs,
)
from asa_garage.algos.hippo.policy import HiPPOWeights
from asa_garage.algos.hippo.settings import HiPPOSettings
from asa_garage.algos.primitive import PrimitiveMethod
from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.learners.settings import TRPOSettings
from asa_garage.learners.trpo.critic import Critic
from asa_garage.numerics.fitting import Adam
from asa_garage.numerics.returns import compute_episode_returns
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.latent_actor import LATENT_COLUMN, LatentActor

_LEVEL_NAMES = ("Manager", "Skill")


class HiPPO(PrimitiveMethod):
    """Hierarchical PPO, with one critic per level.

    Args:
        env: The task. Its skills are not used.
        settings: The architecture and hyperparameters.
        critic_settings: Only `gae_lambda` and the `critic_` fields apply.
        seed: Seeds all randomness.
    """

    def __init__(
        self,
        env: HierarchizedEnv,
        settings: HiPPOSettings | None = None,
        critic_settings: TRPOSettings | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(env, seed)
        self.settings = settings = settings or HiPPOSettings()
        input_size, max_steps = self.normalizer.output_size, self.env.max_steps
        assert max_steps is not None
        self._gaussian = not isinstance(self.env.action_space, spaces.Discrete)
        rng, output_size = make_generator(seed, "hippo"), spaces.flatdim(self.env.action_space)
        weights = HiPPOWeights.initialize(input_size, output_size, self._gaussian, settings, rng)
        self._optimizer = Adam.from_network(weights.flatten())
        self.weights = weights.unflatten(self._optimizer.network)
        critic_settings = critic_settings or TRPOSettings()
        max_decisions = math.ceil(max_steps / settings.mean_period)
        self._critics = (
            Critic(input_size + 1, max_decisions, critic_settings, rng),
            Critic(input_size + 1 + settings.latents, max_steps, critic_settings, rng),
        )

    def make_actor(self, greedy: bool = False) -> LatentActor:
        return self.weights.make_actor(self.settings, self._gaussian, greedy)

    def update(self, iteration: int, batch: TransitionBatch) -> dict[str, float]:
        settings, rng = self.settings, make_generator(self.seed, "critic", iteration)
        latents = batch.actions[find_decision_steps(batch), LATENT_COLUMN].astype(int)
        frequencies = np.bincount(latents)[np.unique(latents)] / len(latents)
        metrics = {"Manager/LatentEntropy": float(-frequencies @ np.log(frequencies))}
        metrics |= {f"{level}/ExplainedVariance": 0.0 for level in _LEVEL_NAMES}
        if not batch.discounted_rewards.any():
            return metrics  # As in `TRPO`: with no reward, the advantages are only critic noise.

        level_batches = (make_manager_batch(batch), make_skill_batch(batch, settings.latents))
        advantages = []
        for level, critic, level_batch in zip(
            _LEVEL_NAMES, self._critics, level_batches, strict=True
        ):
            raw, explained_variance = critic.estimate_advantages(level_batch, rng)
            metrics[f"{level}/ExplainedVariance"] = explained_variance
            advantages.append((raw - raw.mean()) / (raw.std() + 1e-8) / len(raw))
        # Each level's loss is a mean, and the manager acts once per period.
        surrogate = SurrogateObjective(
            batch, advantages[0] / settings.mean_period, advantages[1], self._gaussian
        )
        for _ in range(settings.epochs):
            gradient = surrogate.compute_gradient(self.weights, settings.clip)
            self._optimizer.apply_gradient(-gradient.flatten(), settings.rate)
        return metrics

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "schema": "hippo",
            "optimizer": self._optimizer.get_state(),
            "critics": [critic.get_state() for critic in self._critics],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        optimizer = Adam.from_state(state["optimizer"])
        actual_shape, stored_shape = self._optimizer.network.shape, optimizer.network.shape
        if actual_shape != stored_shape:
            raise AsaError(
                f"Policy weight shapes {actual_shape} do not match the snapshot's {stored_shape}. "
                "Use the same hippo.latents, hippo.manager_sizes and hippo.skill_sizes."
            )
        super().set_state(state)
        self._optimizer, self.weights = optimizer, self.weights.unflatten(optimizer.network)
        for critic, critic_state in zip(self._critics, state["critics"], strict=True):
            critic.set_state(critic_state)


def make_manager_batch(batch: TransitionBatch) -> TransitionBatch:
    """Aggregate primitive steps into one transition per period, with the latent as its action."""
    starts = find_decision_steps(batch)
    durations = np.diff(starts, append=len(batch))
    period_returns = compute_episode_returns(batch.discounted_rewards, batch.discounts, durations)
    return TransitionBatch(
        observations=make_policy_inputs(batch)[starts],
        actions=batch.actions[starts, LATENT_COLUMN, None],
        rewards=np.add.reduceat(batch.rewards, starts),
        durations=durations,
        discounted_rewards=period_returns,
        discounts=np.multiply.reduceat(batch.discounts, starts),
        lengths=np.diff(np.searchsorted(starts, batch.starts), append=len(starts)),
        last_observations=_make_last_inputs(batch),
        terminated=batch.terminated,
        succeeded=batch.succeeded,
    )


def make_skill_batch(batch: TransitionBatch, latent_count: int) -> TransitionBatch:
    """Return `batch` with the time left and the one-hot latent appended to each observation."""
    latents = np.eye(latent_count, dtype=np.float32)[batch.actions[:, LATENT_COLUMN].astype(int)]
    final_latents = latents[np.cumsum(batch.lengths) - 1]
    return replace(
        batch,
        observations=np.hstack([make_policy_inputs(batch), latents]),
        last_observations=np.hstack([_make_last_inputs(batch), final_latents]),
    )


def _make_last_inputs(batch: TransitionBatch) -> np.ndarray:
    """Return the inputs for bootstrapping truncated episodes, with half of `max_period` left."""
    return np.pad(batch.last_observations, ((0, 0), (0, 1)), constant_values=0.5)
