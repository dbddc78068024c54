"""The flat baseline: the top-level learner, on primitive actions."""

from dataclasses import replace
from typing import Any

from asa_garage.algos.primitive import PrimitiveMethod
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.garage_batches import make_env_spec
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.learners.factory import make_top_learner
from asa_garage.learners.settings import TopSettings
from asa_garage.policies.actors import Actor, NetworkActor
from asa_garage.policies.latent_actor import LATENT_COLUMN, LatentActor


class Flat(PrimitiveMethod):
    """Trains one policy on primitive actions.

    Args:
        env: The task. Its skills are not used.
        settings: The algorithm, architecture and hyperparameters.
        seed: Seeds all randomness.
        adaptive_scaling: Whether the normalizer adapts to new observations, as in `ASASettings`.
    """

    def __init__(
        self,
        env: HierarchizedEnv,
        settings: TopSettings | None = None,
        seed: int = 0,
        adaptive_scaling: bool = True,
    ) -> None:
        super().__init__(env, seed)
        settings, spec = settings or TopSettings(), make_env_spec(self.env, self.normalizer)
        self.learner = make_top_learner(env, spec, settings, seed)
        self.normalizer = env.normalizer
        self._adaptive_scaling = adaptive_scaling and self.learner.is_mlp
        if self._adaptive_scaling:
            self.normalizer = env.calibration.hide_constant_features()

    def make_actor(self, greedy: bool = False) -> Actor:
        actor = self.learner.actor(greedy)
        if not isinstance(actor, NetworkActor):
            return actor
        return LatentActor.from_flat_policy(actor.network, actor.gaussian, greedy)

    def update(self, iteration: int, batch: TransitionBatch) -> dict[str, float]:
        if self.learner.is_mlp:
            batch = replace(batch, actions=batch.actions[:, :LATENT_COLUMN])
        metrics = self.learner.update(iteration, batch)
        if self._adaptive_scaling:
            adapted = self.normalizer.adapt(batch.observations)
            if adapted is not self.normalizer:
                self.learner.rescale_inputs(adapted.compute_weight_factors(self.normalizer))
                self.normalizer = adapted
        return metrics

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"schema": "flat", "learner": self.learner.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.learner.set_state(state["learner"])

    def close(self) -> None:
        self.learner.close()
