"""`HierarchicalSampler`: a garage sampler that runs many episodes at once, with hooks."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from garage import EpisodeBatch
from garage.experiment.deterministic import get_seed
from garage.sampler import DefaultWorker, EnvUpdate, Sampler, VecWorker

from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.garage_batches import to_episode_batch
from asa_garage.hierarchy.hierarchical_policy import HierarchicalPolicy
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.hierarchy.step_limit import LimitedCollector, get_step_limit
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.actors import Actor
from asa_garage.policies.policy import Policy
from asa_garage.sampler.batches import BatchFiller
from asa_garage.sampler.workers import WorkerPool

Hook = Callable[[TransitionBatch], None]


class HierarchicalSampler(Sampler):
    """Samples decisions. A batch depends only on the policy, the seed and the iteration.

    Args:
        agents: A `HierarchicalPolicy`, or just the top policy.
        envs: The environment.
        seed: By default, garage's global seed.
        max_episodes: Ends a batch early, which keeps its cost constant as skills grow longer.
        workers: The number of Ray actors that share the episodes, which does not change them.

    Attributes:
        hooks: Functions that receive each batch, with raw observations.
        total_env_steps: The decisions so far, which are environment steps to garage.
        step_budget: The run's primitive steps, or 0. A batch ends early to stay within 5% of it.
    """

    def __init__(
        self,
        agents: Any,
        envs: HierarchizedEnv,
        *,
        seed: int | None = None,
        max_episodes: int | None = None,
        workers: int = 1,
    ) -> None:
        self.env = envs
        self._set_agent(agents)
        self.seed = seed if seed is not None else get_seed() or 0
        self.hooks: list[Hook] = []
        self.total_env_steps = self.step_budget = 0
        self._filler = BatchFiller(max_episodes)
        self._worker_count, self._pool = workers, WorkerPool(envs.batch, workers)
        self._request_counts: Counter[int] = Counter()

    @classmethod
    def from_worker_factory(cls, worker_factory: Any, agents: Any, envs: Any) -> Self:
        """Return a sampler with the factory's seed, which samples in this process.

        Raises:
            AsaError: If the factory has a shorter episode limit, or a custom worker class.
        """
        env = _apply_env_update(None, envs)
        limit = env.spec.max_episode_length
        if worker_factory._max_episode_length < (limit or math.inf):
            raise AsaError(
                f"The factory truncates episodes at {worker_factory._max_episode_length} "
                "decisions, and HierarchicalSampler leaves that to the environment. Set its "
                "`max_decisions`."
            )
        if worker_factory._worker_class not in (DefaultWorker, VecWorker):
            raise AsaError(
                f"HierarchicalSampler cannot run a {worker_factory._worker_class.__name__}. Use "
                "garage's LocalSampler."
            )
        return cls(_get_shared_update(agents), env, seed=worker_factory._seed)

    def _set_agent(self, agent: Any) -> None:
        is_wrapped = isinstance(agent, HierarchicalPolicy)
        self.policy = agent if is_wrapped else HierarchicalPolicy(agent, self.env)

    def sample(self, iteration: int, decisions: int, policy: Policy) -> TransitionBatch:
        """Return the raw batch of at least `decisions` steps of `policy` for this `iteration`."""
        return self._fill_batch(make_generator(self.seed, "episodes", iteration), decisions, policy)

    def collect(self, env: BatchEnv, policy: Policy | Actor, keys: np.ndarray) -> TransitionBatch:
        """Run episodes of another wrapper of the environment on the workers, with no hooks."""
        return self._pool.collect_in(env, policy, keys)

    def distribute(self, env: SkillEnv) -> SkillEnv:
        """Return `env` with its lanes on the workers, for a search, if that is faster."""
        return self._pool.distribute(env)

    def _fill_batch(
        self, rng: np.random.Generator, decisions: int, policy: Policy
    ) -> TransitionBatch:
        run = LimitedCollector(
            self.env.batch,
            policy,
            get_step_limit(self.step_budget),
            lambda _env, _policy, keys: self._pool.collect(policy, keys),
        )
        batch = self._filler.fill(run, decisions, rng)
        return self._finish_batch(batch)

    def _finish_batch(self, batch: TransitionBatch) -> TransitionBatch:
        if self.env.batch.objective.time_limit == "end":
            batch = batch.zero_final_discounts()
        self.total_env_steps += len(batch)
        for hook in self.hooks:
            hook(batch)
        return batch

    def obtain_samples(
        self, itr: int, num_samples: int, agent_update: Any, env_update: Any = None
    ) -> EpisodeBatch:
        """Return at least `num_samples` decisions, with normalized observations.

        Args:
            itr: The iteration. A repeated request for it gives new episodes.
            num_samples: The number of decisions.
            agent_update: A policy, its parameters, or None.
            env_update: An environment, an `EnvUpdate`, or None.
        """
        if (env := _apply_env_update(self.env, env_update)) is not self.env:
            self._pool.close()
            self.env = self.policy.env = env
            self._pool = WorkerPool(env.batch, self._worker_count)
        agent_update = _get_shared_update(agent_update)
        if hasattr(agent_update, "get_actions"):
            self._set_agent(agent_update)
        elif agent_update is not None:
            self.policy.set_param_values(agent_update)
        repeat = [self._request_counts[itr]] if self._request_counts[itr] else []
        self._request_counts[itr] += 1
        rng = make_generator(self.seed, "episodes", itr, *repeat)
        batch = self._fill_batch(rng, num_samples, self.policy.freeze())
        return to_episode_batch(batch.normalize(self.env.normalizer), self.env.spec)

    def shutdown_worker(self) -> None:
        """Stop the workers, if there are any."""
        self._pool.close()

    def get_state(self) -> dict[str, Any]:
        """Return the seed, the count of decisions and the last mean episode length."""
        return {"seed": self.seed, "decisions": self.total_env_steps, **self._filler.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` returned."""
        self.seed, self.total_env_steps = state["seed"], state["decisions"]
        self._filler.set_state(state)


def _get_shared_update(update: Any) -> Any:
    """garage takes one update for all its workers, or a list with one for each."""
    if not isinstance(update, list):
        return update
    if len({id(entry) for entry in update}) != 1:
        raise AsaError(
            "HierarchicalSampler runs one policy in one environment. Give it one of each, or use "
            "garage's LocalSampler."
        )
    return update[0]


def _apply_env_update(old_env: HierarchizedEnv | None, update: Any) -> HierarchizedEnv:
    update = _get_shared_update(update)
    if isinstance(update, EnvUpdate):
        update = update(old_env)
    env = old_env if update is None else update
    if not isinstance(env, HierarchizedEnv):
        raise TypeError(f"HierarchicalSampler needs a HierarchizedEnv, not {type(env).__name__}.")
    return env
