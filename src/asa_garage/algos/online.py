"""The training loop of the methods that update during an episode, one episode at a time."""

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.algos.base import Method
from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import FIRST_LANE, SUCCEEDED, BatchEnv
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.step_limit import get_step_limit, warn_about_truncated_episodes
from asa_garage.learners.metrics import compute_episode_metrics
from asa_garage.learners.value.normalizer_fitting import (
    NormalizerFitter,
    fit_declared_bounds,
    load_normalizer,
)
from asa_garage.learners.value.segments import Segment
from asa_garage.learners.value.settings import GreedyTestSettings
from asa_garage.numerics.streams import make_episode_keys, make_generator, split_key

#: The observations, actions, rewards, durations and discounts of consecutive transitions.
TransitionColumns = tuple[Any, Any, Any, Any, Any]


class OnlineMethod(Method):
    """The base class of the value-learning methods.

    An iteration consists of complete episodes, so a snapshot needs no simulator state.

    Args:
        env: The task's environment. Only lane 0 is used.
        objective: Only its `max_steps` affects training. It overrides `env.max_steps`.
        test: The greedy test episodes and the stopping rule.
        seed: Seeds all randomness.

    Raises:
        AsaError: If actions are not discrete, or episodes have no step limit.
    """

    def __init__(
        self, env: BatchEnv, objective: Objective | None, test: GreedyTestSettings | None, seed: int
    ) -> None:
        if not isinstance(env.action_space, spaces.Discrete):
            raise AsaError(
                f"Value learners need discrete actions, but action_space is {env.action_space}. "
                "Discretize the actions, or use `--method flat`."
            )
        objective = objective or Objective()
        max_steps = objective.max_steps or env.max_steps
        if not max_steps:
            raise AsaError("Episodes have no limit in primitive steps. Set the task's `max_steps`.")
        self.env, self.seed, self.max_steps = env, seed, max_steps
        self.objective = objective.model_copy(update={"max_steps": max_steps, "max_decisions": 0})
        self.action_count = int(env.action_space.n)
        self.normalizer = fit_declared_bounds(env.observation_space)
        self._normalizer_fitter = NormalizerFitter(env.observation_space)
        self._test_settings = test or GreedyTestSettings()
        self._consecutive_passes = 0
        #: The raw observations of the latest episode: one array per segment.
        self._episode_observations: list[np.ndarray] = []

    @abstractmethod
    def _reset_learners(self) -> None:
        """Create untrained learners for the current normalizer."""

    @abstractmethod
    def _rebuild_frames(self) -> None:
        """Rebuild what is derived from the normalizer, and keep the learners."""

    @abstractmethod
    def _run_segment(
        self, key: int, step_budget: int, training: bool
    ) -> tuple[Segment, TransitionColumns]:
        """Run one segment on lane 0. Explore and update only if `training`.

        Returns:
            The segment's primitive steps, and its transitions for the episode metrics.
        """

    @abstractmethod
    def _get_diagnostics(self) -> dict[str, float]:
        """Return the method's own columns of `progress.csv`."""

    def run_iteration(self, iteration: int, batch_size: int) -> dict[str, float]:
        rng, initial_steps = make_generator(self.seed, "episodes", iteration), self.env.steps_taken
        normalizer = self._normalizer_fitter.refit(self.normalizer)
        if normalizer is not self.normalizer:
            self.normalizer = normalizer
            self._reset_learners()
        episodes: list[TransitionBatch] = []
        while self.env.steps_taken - initial_steps < max(1, batch_size):
            max_steps = min(self.max_steps, self._get_remaining_steps())
            episodes.append(self._run_episode(rng, max_steps, training=True))
            self._record_episode(episodes[-1])
            if max_steps < self.max_steps and episodes[-1].durations.sum() == max_steps:
                if len(episodes) > 1:
                    episodes.pop()
                else:
                    warn_about_truncated_episodes()
                break
        metrics = compute_episode_metrics(
            iteration,
            TransitionBatch.concatenate(episodes),
            self.objective.decision_discount,
            self.env.reports_success,
        )
        if self._test_settings.max_steps:
            metrics["Test/Steps"] = self._run_test(make_generator(self.seed, "test", iteration))
        return metrics | self._get_diagnostics()

    def _get_remaining_steps(self) -> int:
        """Return the primitive steps that the step budget still allows, and at least 1."""
        return max(1, get_step_limit(self.step_budget) - self.steps_taken)

    def _record_episode(self, episode: TransitionBatch) -> None:
        """Update the normalizer's statistics after a training episode."""
        fitter = self._normalizer_fitter
        if fitter.is_final(self.normalizer):
            return
        observations = np.concatenate(self._episode_observations)
        fitter.record_observations(observations, bool(episode.rewards.any()))
        normalizer = fitter.activate_features(self.normalizer)
        if normalizer is not self.normalizer:
            self.normalizer = normalizer
            self._rebuild_frames()

    def _run_episode(
        self, rng: np.random.Generator, max_steps: int, training: bool
    ) -> TransitionBatch:
        keys, elapsed, status, chunks = make_episode_keys(rng, 1), 0, 0, []
        self.env.reset(FIRST_LANE, keys)
        self._episode_observations.clear()
        while not status:
            key = split_key(keys[0], elapsed)
            segment, columns = self._run_segment(key, max_steps - elapsed, training)
            elapsed, status = elapsed + segment.step_count, segment.status
            chunks.append(columns)
            self._episode_observations.append(segment.observations)
        observations, actions, rewards, durations, discounts = map(
            np.concatenate, zip(*chunks, strict=True)
        )
        return TransitionBatch(
            observations=observations,
            actions=actions[:, None],
            rewards=rewards,
            durations=durations,
            discounted_rewards=rewards,
            discounts=discounts,
            lengths=np.array([len(observations)]),
            last_observations=segment.observations[-1:],
            terminated=np.array([segment.terminated]),
            succeeded=np.array([bool(status & SUCCEEDED)]),
        )

    def _run_test(self, rng: np.random.Generator) -> float:
        """Run one greedy episode. Return its primitive steps if it succeeded, and otherwise NaN."""
        test = self._test_settings
        episode = self._run_episode(
            rng, min(test.max_steps, self.max_steps, self._get_remaining_steps()), training=False
        )
        steps = int(episode.durations.sum()) if episode.succeeded[0] else np.nan
        self._consecutive_passes = self._consecutive_passes + 1 if steps <= test.pass_steps else 0
        return steps

    @property
    def is_finished(self) -> bool:
        reached_step_cap = 0 < self._test_settings.step_cap <= self.steps_taken
        return super().is_finished or self._is_solved or reached_step_cap

    @property
    def _is_solved(self) -> bool:
        return 0 < self._test_settings.passes <= self._consecutive_passes

    @property
    def steps_taken(self) -> int:
        return self.env.steps_taken

    def get_summary(self) -> dict[str, Any]:
        summary = super().get_summary()
        return summary | {"solved": self._is_solved} if self._test_settings.passes else summary

    def get_state(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "steps_taken": self.steps_taken,
            "consecutive_passes": self._consecutive_passes,
            "normalizer": self.normalizer.get_state(),
            "normalizer_fitter": self._normalizer_fitter.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.seed, self._consecutive_passes = state["seed"], state["consecutive_passes"]
        self.env.steps_taken = state["steps_taken"]
        self.normalizer = load_normalizer(state["normalizer"], self.env.observation_space)
        self._normalizer_fitter.set_state(state["normalizer_fitter"])
        self._reset_learners()
