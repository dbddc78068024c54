"""Let ASA sample through one of garage's own samplers."""

from typing import Any

from garage.sampler import LocalSampler, WorkerFactory

from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.garage_batches import from_episode_batch
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.policies.policy import Policy
from asa_garage.sampler.hierarchical import HierarchicalSampler


class LocalSamplerAdapter(HierarchicalSampler):
    """Samples with a `LocalSampler`'s worker class, and the current policy for every batch.

    Args:
        local_sampler: The user's sampler.
        top: The garage top policy.
        env: The environment to sample.

    Raises:
        AsaError: If `local_sampler` is another kind of sampler.
    """

    def __init__(self, local_sampler: Any, top: Any, env: HierarchizedEnv) -> None:
        if not isinstance(local_sampler, LocalSampler):
            raise AsaError(
                f"ASA cannot sample through a {type(local_sampler).__name__}. Use a LocalSampler, "
                "or a HierarchicalSampler, which takes `workers`."
            )
        super().__init__(top, env)
        self._worker_class = local_sampler._factory._worker_class
        self._worker_args = local_sampler._factory._worker_args

    def sample(self, iteration: int, decisions: int, policy: Policy) -> TransitionBatch:
        factory = WorkerFactory(
            max_episode_length=self.env.spec.max_episode_length,
            seed=self.seed * 100_003 + iteration,
            n_workers=1,
            worker_class=self._worker_class,
            worker_args=self._worker_args,
        )
        sampler = LocalSampler.from_worker_factory(factory, self.policy, self.env)
        batch = from_episode_batch(sampler.obtain_samples(iteration, decisions, None))
        # The sampler stepped its own copy of the environment, and saw normalized observations.
        self.env.batch.steps_taken += int(batch.durations.sum())
        return self._finish_batch(batch.normalize(self.env.normalizer.invert))
