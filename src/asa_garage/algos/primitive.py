"""The training loop of the on-policy baselines, which act on primitive actions."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from asa_garage.algos.base import Method
from asa_garage.data.lazy_inputs import normalize_lazily
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.action_scale import ActionScale
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.step_limit import LimitedCollector, get_step_limit, is_budget_spent
from asa_garage.learners.metrics import compute_episode_metrics
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.actors import Actor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.sampler.batches import BatchFiller


class PrimitiveMethod(Method):
    """The base class of `Flat` and `HiPPO`.

    A transition is one primitive step, discounted by `objective.step_discount`.

    Args:
        env: Provides the task's environment, the objective and the initial normalizer.
        seed: Seeds all randomness.

    Raises:
        AsaError: If episodes have no limit in primitive steps.
    """

    def __init__(self, env: HierarchizedEnv, seed: int) -> None:
        self.objective, self.seed = env.batch.objective, seed
        self.env = PrimitiveEnv(env.batch.env, self.objective)
        self.normalizer: Normalizer = env.normalizer
        self.action_scale = ActionScale.from_space(self.env.action_space)
        self._batch_filler = BatchFiller()

    @abstractmethod
    def make_actor(self, greedy: bool = False) -> Actor:
        """Return a frozen inference backend for the current weights."""

    @abstractmethod
    def update(self, iteration: int, batch: TransitionBatch) -> dict[str, float]:
        """Train on a batch with normalized observations, and return the update's metrics."""

    def make_policy(self, greedy: bool = False) -> Policy:
        """Return a frozen copy of the current policy, which takes raw observations."""
        return Policy(self.make_actor(greedy), self.normalizer, self.action_scale)

    def sample_batch(self, iteration: int, batch_size: int) -> TransitionBatch:
        """Return at least `batch_size` steps, with raw observations and unscaled actions."""
        env = PrimitiveEnv(self.env.env, self.objective, self.action_scale)
        policy = replace(self.make_policy(), action_scale=None)
        collect_episodes = LimitedCollector(env, policy, get_step_limit(self.step_budget))
        rng = make_generator(self.seed, "episodes", iteration)
        batch = self._batch_filler.fill(collect_episodes, batch_size, rng)
        batch = replace(batch, discounts=np.full(len(batch), self.objective.step_discount))
        return batch.zero_final_discounts() if self.objective.time_limit == "end" else batch

    def run_iteration(self, iteration: int, batch_size: int) -> dict[str, float]:
        batch = normalize_lazily(self.sample_batch(iteration, batch_size), self.normalizer)
        discount, reports_success = self.objective.decision_discount, self.env.reports_success
        metrics = compute_episode_metrics(iteration, batch, discount, reports_success)
        return metrics | self.update(iteration, batch)

    def make_agent(self, greedy: bool = False) -> Agent:
        return Agent(self.env, self.make_policy(greedy), (), self.objective.decision_discount)

    @property
    def steps_taken(self) -> int:
        return self.env.steps_taken

    @property
    def is_finished(self) -> bool:
        return is_budget_spent(self.step_budget, self.steps_taken, self._batch_filler.mean_length)

    def get_state(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "normalizer": self.normalizer.get_state(),
            "action_scale": self.action_scale and self.action_scale.table,
            "steps_taken": self.steps_taken,
            "sampler": self._batch_filler.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.seed, self.env.steps_taken = state["seed"], state["steps_taken"]
        self.normalizer = Normalizer.from_state(state["normalizer"], self.env.observation_size)
        self.action_scale = ActionScale.from_table(state["action_scale"])
        self._batch_filler.set_state(state["sampler"])
