"""A short training run inside the main one, with its own session and dowel log."""

import functools
from pathlib import Path
from typing import Any, Self

import dowel
import numpy as np

from asa_garage.acquisition.learner import Learner
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.context import SkillTrainingContext
from asa_garage.data.lazy_inputs import normalize_lazily
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.garage_batches import make_env_spec
from asa_garage.hierarchy.rollout import Collector, collect
from asa_garage.learners.factory import make_learner
from asa_garage.learners.logs import ProgressCsv
from asa_garage.learners.metrics import compute_episode_metrics
from asa_garage.learners.settings import TRPOSettings
from asa_garage.numerics.network import get_layer_sizes
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.encoder_actor import EncoderActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.sampler.batches import BatchFiller


class Subrun:
    """Trains a learner one iteration at a time. As a context manager, it closes the learner.

    Args:
        env: The MDP, with raw observations.
        learner: Trains the policy.
        normalizer: Maps observations to that policy's inputs.
        discount: The discount of the logged returns.
        directory: Where `progress.csv` is written, or None for no log.
        rng: The source of episode keys.
        collector: Runs the episodes.
    """

    def __init__(
        self,
        env: BatchEnv,
        learner: Learner,
        normalizer: Normalizer,
        discount: float,
        directory: Path | None,
        rng: np.random.Generator,
        collector: Collector = collect,
    ) -> None:
        self._env, self._learner, self._normalizer = env, learner, normalizer
        self._discount, self._directory, self._rng = discount, directory, rng
        self._filler, self._collect = BatchFiller(), collector
        # dowel's global logger and table belong to the main run.
        self._log: ProgressCsv | None = None
        self._table = dowel.TabularInput()
        self._start_step, self.iteration_count = env.steps_taken, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._log:
            self._log.close()
        self._learner.close()

    def run_iteration(self, batch_size: int) -> dict[str, float]:
        """Sample about `batch_size` steps of the MDP, update the policy, and return the log row."""
        env, iteration = self._env, self.iteration_count
        policy = Policy(self._learner.actor(), self._normalizer)
        collect_episodes = functools.partial(self._collect, env, policy)
        batch = self._filler.fill(collect_episodes, batch_size, self._rng)
        row = {
            "Iteration": iteration,
            **compute_episode_metrics(iteration, batch, self._discount, env.reports_success),
            **self._learner.update(iteration, normalize_lazily(batch, self._normalizer)),
            "TotalEnvSteps": self.primitive_steps,
        }
        if self._directory:
            self._log = self._log or ProgressCsv(self._directory / "progress.csv")
            for key, value in row.items():
                self._table.record(key, value)
            self._log.record(self._table)
            self._log.dump()
        self.iteration_count += 1
        return row

    @property
    def primitive_steps(self) -> int:
        """The primitive steps that the environment has taken since this subrun began."""
        return self._env.steps_taken - self._start_step

    @property
    def network(self) -> Any:
        """The policy's current weights: a packed MLP, or an `EncoderNetwork`."""
        actor = self._learner.actor()
        assert isinstance(actor, NetworkActor | EncoderActor)
        return actor.network


def make_skill_subrun(
    context: SkillTrainingContext,
    mdp: BatchEnv,
    normalizer: Normalizer,
    settings: SkillSettings,
    trpo_settings: TRPOSettings,
    discount: float | None,
    network: np.ndarray | None = None,
    collector: Collector = collect,
) -> Subrun:
    """Return a subrun that trains a skill's policy, and logs to `context.folder`.

    Args:
        context: The attempt.
        mdp: The skill's training environment.
        normalizer: Maps its observations to the policy's inputs.
        settings: Gives the kind of learner, and the hidden sizes of a new network.
        trpo_settings: The learner's hyperparameters.
        discount: The discount per step, or None to use the discounts that `mdp` reports.
        network: The initial weights, or None for a new network.
        collector: Runs the episodes.
    """
    seed = int(context.rng.integers(2**31))
    hidden_sizes = settings.hidden_sizes if network is None else get_layer_sizes(network)[1:-1]
    spec = make_env_spec(mdp, normalizer)
    learner = make_learner(
        settings.learner, spec, hidden_sizes, trpo_settings, seed, discount, network
    )
    logged_discount = discount or context.env.objective.decision_discount
    return Subrun(mdp, learner, normalizer, logged_discount, context.folder, context.rng, collector)
