"""Adapt garage's TRPO, PPO and TNPG to the interface that `PolicyLearner` requires."""

import contextlib
import io
import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cloudpickle
import garage.tf.algos
import numpy as np
import tensorflow as tf
from dowel import logger, tabular
from garage import EnvSpec
from garage.experiment.deterministic import get_seed
from garage.np.baselines import LinearFeatureBaseline

from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.garage_batches import to_episode_batch
from asa_garage.learners.graphs import ModelWeights, use_session
from asa_garage.learners.settings import TRPOSettings
from asa_garage.numerics.streams import make_generator


class GarageAlgorithm:
    """Trains a garage `NPO` on a `TransitionBatch`, and keeps its metrics out of the main log.

    These algorithms apply one discount per decision, which rewards stalling when primitive steps
    have a cost. If the algorithm has `discount=1`, this class applies the batch's discounts to the
    rewards instead.

    Args:
        algo: The algorithm. Its session must be the default session.
        seed: Seeds minibatch shuffling. None uses garage's global seed.
    """

    def __init__(self, algo: Any, seed: int | None = None) -> None:
        self._algo, self.policy = algo, algo.policy
        self.seed = seed if seed is not None else get_seed() or 0
        is_tnpg = isinstance(algo, garage.tf.algos.TNPG)
        if is_tnpg and getattr(algo._optimizer, "_max_backtracks", None) == 1:
            # By default its single line search step is always rejected, so it would never update.
            algo._optimizer._accept_violation = True
        self._session = session = tf.compat.v1.get_default_session()
        variables = tf.compat.v1.global_variables()
        initialized = session.run(list(map(tf.compat.v1.is_variable_initialized, variables)))
        session.run(
            [
                variable.initializer
                for variable, is_initialized in zip(variables, initialized, strict=True)
                if not is_initialized
            ]
        )
        self._weights = ModelWeights(algo.policy)
        self._old_weights = ModelWeights(algo._old_policy)

    def update(self, iteration: int, batch: TransitionBatch) -> dict[str, float]:
        """Run one update on a normalized batch and return its metrics. Skips all-zero rewards."""
        algo = self._algo
        if not batch.rewards.any():
            return {"Policy/KL": 0.0, "Policy/dLoss": 0.0, "Policy/Entropy": np.nan}
        if algo._discount == 1:
            rewards = batch.discounted_rewards * batch.compute_cumulative_discounts()
            batch = replace(batch, rewards=rewards)
        episode_batch = to_episode_batch(batch, algo._env_spec)
        if self.policy.state_info_keys:
            previous_actions = batch.encode_previous_actions(self.policy.action_space.n)
            episode_batch.agent_infos["prev_action"] = previous_actions
        # garage's old policy is stale whenever the weights were set externally.
        initial_weights = self._weights.get()
        self._old_weights.set(initial_weights)
        # garage's optimizers shuffle with NumPy's global generator.
        np.random.seed(make_generator(self.seed, "shuffle", iteration).integers(2**32))
        with _capture_tabular_log() as table, np.errstate(invalid="ignore"):
            algo._train_once(iteration, episode_batch)
            metrics = {
                key: table[f"{self.policy.name}/{key}"] for key in ("KL", "dLoss", "Entropy")
            }
        if not np.isfinite(self._weights.get_flat()).all():
            self._weights.set(initial_weights)  # TNPG accepts every step, including a NaN one.
        return {f"Policy/{key}": float(value) for key, value in metrics.items()}

    def copy_with_policy(self, policy: Any) -> "GarageAlgorithm":
        """Copy the algorithm into the default graph, with `policy` and no sampler.

        The copy is made by pickling, as garage's snapshots are.
        """
        original, buffer = self._algo, io.BytesIO()
        replacements = {
            id(original.policy): policy,
            id(original._old_policy): policy.clone("old_policy"),
            id(original._env_spec): policy.env_spec,
            id(original._sampler): None,
        }

        class ReplacingPickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                return id(value) if id(value) in replacements else None

        class ReplacingUnpickler(pickle.Unpickler):
            def persistent_load(self, key: int) -> Any:
                return replacements[key]

        with use_session(self._session):
            ReplacingPickler(buffer).dump(original)
        return GarageAlgorithm(ReplacingUnpickler(io.BytesIO(buffer.getvalue())).load(), self.seed)

    def _get_auxiliary_variables(self) -> list[Any]:
        """Return the non-policy variables: optimizer moments, and any TensorFlow baseline's."""
        policy_ids = set(map(id, self._weights.variables + self._old_weights.variables))
        variables = [
            variable
            for variable in tf.compat.v1.global_variables()
            if id(variable) not in policy_ids
        ]
        return sorted(variables, key=lambda variable: variable.name)

    def get_state(self) -> dict[str, Any]:
        """Return copies of the policy weights, the optimizer state and the baseline."""
        variables = self._get_auxiliary_variables()
        values = tf.compat.v1.get_default_session().run(variables)
        return {
            "schema": "garage",
            "policy": self._weights.get(),
            "variables": {
                variable.name: np.array(value)
                for variable, value in zip(variables, values, strict=True)
            },
            "linear_baseline": getattr(self._algo._baseline, "_coeffs", None),
            "seed": self.seed,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`."""
        self._weights.set(state["policy"])
        for variable in self._get_auxiliary_variables():
            value = state["variables"].get(variable.name)
            # The moments of a resized layer have a different shape, and keep their initial values.
            if value is not None and value.shape == variable.shape:
                variable.initializer.run({variable.initializer.inputs[1]: value})
        if state["linear_baseline"] is not None:
            self._algo._baseline._coeffs = state["linear_baseline"]
        self.seed = state["seed"]

    def __getstate__(self) -> dict[str, Any]:
        algo = self._algo.__getstate__() | {"_sampler": None}
        return {"kind": type(self._algo), "algo": algo, "state": self.get_state()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        algo = object.__new__(pickled["kind"])
        algo.__setstate__(pickled["algo"])
        GarageAlgorithm.__init__(self, algo)
        self.set_state(pickled["state"])


@contextlib.contextmanager
def _capture_tabular_log() -> Iterator[dict[str, Any]]:
    """Detach dowel's outputs, and yield a dictionary that receives the tabular records."""
    saved = logger._outputs, logger._disable_warnings, tabular._dict
    logger._outputs, logger._disable_warnings, tabular._dict = [], True, {}
    try:
        yield tabular._dict
    finally:
        logger._outputs, logger._disable_warnings, tabular._dict = saved


def make_garage_algorithm(
    name: str, policy: Any, settings: TRPOSettings, discount: float | None, seed: int
) -> GarageAlgorithm:
    """Build one of garage's algorithms, with a linear baseline, in the default session.

    Args:
        name: "trpo", "ppo" or "tnpg".
        policy: The garage policy to train.
        settings: Only `max_kl_step` and `gae_lambda` apply.
        discount: A constant discount per transition. None uses each batch's own discounts.
        seed: Seeds minibatch shuffling.
    """
    spec: EnvSpec = policy.env_spec
    options: dict[str, dict[str, Any]] = {
        "trpo": {"max_kl_step": settings.max_kl_step},
        "ppo": {
            "lr_clip_range": 0.2,
            "optimizer_args": {"batch_size": 32, "max_optimization_epochs": 10},
        },
        "tnpg": {"max_kl_step": settings.max_kl_step},
    }
    algo = getattr(garage.tf.algos, name.upper())(
        spec,
        policy,
        LinearFeatureBaseline(spec),
        sampler=None,
        discount=discount or 1.0,
        gae_lambda=settings.gae_lambda,
        **options[name],
    )
    return GarageAlgorithm(algo, seed)
