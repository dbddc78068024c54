"""The base class of this package's algorithms: garage's training loop, and serializable state."""

from abc import abstractmethod
from typing import Any

import numpy as np
from dowel import tabular
from garage.np.algos import RLAlgorithm

from asa_garage.hierarchy.evaluation import Agent


class Method(RLAlgorithm):
    """A garage algorithm that `Trainer` can snapshot as data, and `asa eval` can evaluate.

    A method's randomness comes from `numerics.streams`, keyed by its seed and the iteration, so
    that training continues bit for bit after `set_state(get_state())`.
    """

    #: The total number of iterations of the run. `train` sets it.
    total_iterations: int = 0
    #: The maximum total primitive steps of the run; 0 for no limit.
    step_budget: int = 0

    @abstractmethod
    def run_iteration(self, iteration: int, batch_size: int) -> dict[str, float]:
        """Sample one batch and train on it.

        Args:
            iteration: The zero-based index, which keys the random streams.
            batch_size: The minimum number of transitions: decisions under ASA, and primitive steps
                in the other methods.

        Returns:
            One row of `progress.csv`, with the same keys in every iteration.
        """

    @abstractmethod
    def make_agent(self, greedy: bool = False) -> Agent:
        """Return the current policy as an `Agent`, without exploration if `greedy`."""

    @property
    @abstractmethod
    def steps_taken(self) -> int:
        """The total primitive steps so far, for all purposes."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Return all training state, as arrays and JSON values only."""

    @abstractmethod
    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state` of a method that was built with the same arguments."""

    @property
    def is_milestone(self) -> bool:
        """Whether the current state needs a snapshot that is never pruned."""
        return False

    @property
    def is_finished(self) -> bool:
        """Whether training should stop before `total_iterations`."""
        return 0 < self.step_budget <= self.steps_taken

    def check_inputs(self) -> None:
        """Validate the inputs of a new run, before any file is written.

        Raises:
            AsaError: If an input would make training fail later.
        """

    def get_summary(self) -> dict[str, Any]:
        """Return the method's entries of `summary.json`."""
        return {"skills_added": []}

    def close(self) -> None:
        """Release sessions and workers."""

    def train(self, trainer: Any) -> float:
        """Run and log each epoch of a garage `trainer`. Return the last one's average return."""
        self.total_iterations = trainer._train_args.n_epochs
        metrics = {"Evaluation/AverageReturn": np.nan}
        for iteration in trainer.step_epochs():
            metrics = self.run_iteration(iteration, trainer._train_args.batch_size)
            tabular.record("Iteration", iteration)
            for key, value in metrics.items():
                tabular.record(key, value)
            trainer.total_env_steps = self.steps_taken
            trainer.step_itr += 1
        return metrics["Evaluation/AverageReturn"]
