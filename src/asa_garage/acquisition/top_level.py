"""The top policy's learner and sampler, kept consistent with the skills and the normalizer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from asa_garage.acquisition.learner import (
    CanStopExploring,
    HasGaragePolicy,
    HasNetwork,
    HasOutputLayer,
    HasPreferences,
    Learner,
)
from asa_garage.acquisition.search.cloning_result import CloningResult
from asa_garage.core.errors import AsaError
from asa_garage.data.lazy_inputs import normalize_lazily, pack_bytes
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.learners.factory import adapt_learner
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.sampler.garage_sampler import LocalSamplerAdapter
from asa_garage.sampler.hierarchical import HierarchicalSampler
from asa_garage.skills.skill import Skill

#: The odds with which a new policy selects a library skill. Interleaving other skills undoes what
#: the library's achieve.
_LIBRARY_ODDS = 9


class TopLevel:
    """Samples and modifies the top policy, through whichever optional protocols its learner has.

    Args:
        env: The environment whose actions are skills. It holds the policy's normalizer.
        top: A `Learner`, or an algorithm that `adapt_learner` supports.
        sampler: A garage sampler. By default, that of `top`, or a new `HierarchicalSampler`.
        adaptive_scaling: Whether the normalizer adapts to the batches. That needs an MLP.

    Raises:
        AsaError: If `top` is not supported.
    """

    def __init__(
        self, env: HierarchizedEnv, top: Any, sampler: Any, adaptive_scaling: bool
    ) -> None:
        self._env, self.learner = env, adapt_learner(top)
        if not isinstance(self.learner, Learner):
            raise AsaError(
                f"ASA cannot wrap a {type(top).__name__}. `top` must be a TRPO, PPO or TNPG, or a "
                "`Learner`."
            )
        policy = getattr(top, "policy", None)
        sampler = sampler or getattr(top, "_sampler", None) or HierarchicalSampler(policy, env)
        if not isinstance(sampler, HierarchicalSampler):
            sampler = LocalSamplerAdapter(sampler, policy, env)
        self.sampler: HierarchicalSampler = sampler
        #: Called after each `set_skills`.
        self.skill_change_callbacks: list[Callable[[], None]] = []
        #: The latest result of `sample_batch`. It is not stored.
        self.latest_batch: TransitionBatch | None = None
        self._adapts_normalizer = adaptive_scaling and self._mlp_learner is not None
        if self._adapts_normalizer:
            env.normalizer = env.calibration.hide_constant_features()

    @property
    def _mlp_learner(self) -> HasNetwork | None:
        learner = self.learner
        return learner if isinstance(learner, HasNetwork) and learner.is_mlp else None

    @property
    def could_use_memory(self) -> bool:
        """Whether the policy is a feedforward one that `top.memory=true` would make recurrent."""
        actor = self.learner.actor()
        if isinstance(actor, EncoderActor):
            return not actor.network.architecture.memory_size
        return isinstance(actor, NetworkActor)

    def make_policy(self, greedy: bool = False) -> Policy:
        """Return the current policy over raw observations. If `greedy`, it takes the mode."""
        return Policy(self.learner.actor(greedy), self._env.normalizer)

    def sample_batch(self, iteration: int, decision_count: int) -> TransitionBatch:
        """Sample the batch of `iteration`, with raw observations. The sampler's hooks see it."""
        self.latest_batch = self.sampler.sample(iteration, decision_count, self.make_policy())
        return self.latest_batch

    def normalize_batch(self, batch: TransitionBatch) -> TransitionBatch:
        """Return a raw batch with the observations that the learner takes."""
        return normalize_lazily(batch, self._env.normalizer)

    def compute_preferences(self, normalized_batch: TransitionBatch) -> np.ndarray:
        """Return the distribution over skills at each decision, shape (N, skills).

        For a learner without `preferences`, it is the one-hot encoding of the selected skill.
        """
        if isinstance(self.learner, HasPreferences):
            return self.learner.preferences(normalized_batch)
        return np.eye(len(self._env.skills))[normalized_batch.skill_indices]

    def set_skills(self, skills: Sequence[Skill]) -> None:
        """Replace the environment's skills, and resize the learner if their number changes."""
        needs_resize = len(skills) != len(self._env.skills)
        self._env.set_skills(skills)
        if needs_resize:
            old_learner, self.learner = self.learner, self.learner.resized(self._env.spec)
            self.connect_sampler()
            old_learner.close()
        for callback in self.skill_change_callbacks:
            callback()

    def connect_sampler(self) -> None:
        """Give the learner's garage policy to the sampler, if it has one."""
        if isinstance(self.learner, HasGaragePolicy):
            self.learner.connect(self.sampler)

    def add_library_bias(self) -> None:
        """Bias an untrained policy toward the library's skills, if there are any."""
        library_size, skill_count = len(self._env.library), len(self._env.starting_skills)
        if library_size and isinstance(self.learner, HasOutputLayer):
            first = skill_count - library_size
            layer = self.learner.output_layer()
            layer[-1, first:skill_count] += np.log(_LIBRARY_ODDS * first / library_size)
            self.learner.set_output_layer(layer)

    def adapt_normalizer(self, normalized_batch: TransitionBatch) -> None:
        """Rescale the features that the batch shows to be out of range, if scaling is adaptive."""
        if self._adapts_normalizer:
            self.set_normalizer(self._env.normalizer.adapt(normalized_batch.observations))

    def set_normalizer(self, normalizer: Normalizer) -> None:
        """Replace an MLP's normalizer, and rescale its first layer so that its outputs stay equal.

        Any other policy keeps its normalizer.
        """
        learner = self._mlp_learner
        if learner and normalizer is not self._env.normalizer:
            learner.rescale_inputs(normalizer.compute_weight_factors(self._env.normalizer))
            self._env.normalizer = normalizer

    def load_clone(self, clone: CloningResult) -> None:
        """Make the policy select skills as `clone` does. Set its skills and normalizer first."""
        if learner := self._mlp_learner:
            learner.set_network(clone.network)
        elif isinstance(self.learner, HasPreferences):
            batch, targets = clone.to_transitions()
            if getattr(self.make_policy().actor, "reads_images", False):
                packed = pack_bytes(batch.observations)
                batch = replace(batch, observations=packed, last_observations=packed)
            self.learner.fit_preferences(self.normalize_batch(batch), targets)
        if clone.is_complete:
            self.stop_exploring()

    def stop_exploring(self) -> None:
        """End the learner's exploration bonus, if it has one."""
        if isinstance(self.learner, CanStopExploring):
            self.learner.stop_exploring()

    def get_state(self) -> dict[str, Any]:
        """Return the skills, normalizer, step count, learner and sampler, as arrays and JSON."""
        env = self._env
        return {
            "skill_names": env.batch.skill_names,
            "new_skills": [skill.to_record() for skill in env.skills[len(env.starting_skills) :]],
            "normalizer": env.normalizer.get_state(),
            "steps_taken": env.batch.steps_taken,
            "learner": self.learner.get_state(),
            "sampler": self.sampler.get_state(),
        }

    def set_state(self, state: dict[str, Any], spare_skills: Sequence[Skill]) -> None:
        """Load what `get_state` stored. Code skills are found by name, also in `spare_skills`."""
        env = self._env
        available = [*env.starting_skills, *spare_skills]
        new_skills = [Skill.from_record(record, available) for record in state["new_skills"]]
        self.set_skills([*env.starting_skills, *new_skills])
        env.normalizer = Normalizer.from_state(state["normalizer"], env.batch.env.observation_size)
        env.batch.steps_taken = state["steps_taken"]
        self.learner.set_state(state["learner"])
        self.sampler.set_state(state["sampler"])

    def close(self) -> None:
        """Release the sampler's workers and the learner's session."""
        self.sampler.shutdown_worker()
        self.learner.close()
