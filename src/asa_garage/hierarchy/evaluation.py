"""`Agent`: a trained policy, to evaluate on held-out episodes or to use in any loop."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.batch import BatchEnv
from asa_garage.hierarchy.prediction import PredictionState, Predictor
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.streams import make_episode_keys, make_generator
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill

#: The maximum number of episodes whose actions and rewards are in memory at once.
_CHUNK_EPISODES = 256


@dataclass(eq=False)
class Agent:
    """A frozen policy in its environment, which every method provides for evaluation.

    Attributes:
        env: The environment in which the policy acts.
        policy: The top policy, or the only one.
        skill_names: The policy's actions, or none if it takes primitive actions.
        decision_discount: The discount of the reported `discounted_return`.
        greedy_skills: The skills with their exploration off, if they explore.
    """

    env: BatchEnv
    policy: Policy
    skill_names: Sequence[str]
    decision_discount: float
    greedy_skills: Sequence[Skill] = ()

    def __post_init__(self) -> None:
        self.set_random_seed(0)

    @property
    def primitive_env(self) -> BatchEnv:
        """The task's own environment."""
        return self.env.env if isinstance(self.env, SkillEnv | PrimitiveEnv) else self.env

    @property
    def skills(self) -> Sequence[Skill]:
        """The skills that the policy selects from, or none if it takes primitive actions."""
        return self.env.skills if isinstance(self.env, SkillEnv) else ()

    def predict(
        self,
        observation: Any,
        state: PredictionState | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        autoreset_mode: AutoresetMode | str | None = None,
    ) -> tuple[Any, PredictionState]:
        """Return the primitive action and the next state, as in Stable-Baselines3.

        Args:
            observation: The task's own observation, or a batch from a vector environment.
            state: What the last call returned. It holds the running skill, and is updated in
                place. None starts an episode.
            episode_start: A flag for each environment whose episode starts at this observation,
                or the `done` flags of a vector environment's last step.
            deterministic: Whether to take the most probable actions. A change starts an episode.
            autoreset_mode: That vector environment's `metadata["autoreset_mode"]`. By default it
                is inferred from whether the flagged observations could start an episode.

        Raises:
            AsaError: If `observation` is not in the task's space, or `state` or `episode_start`
                is for another number of environments.
        """
        if deterministic not in self._predictors:
            self._predictors[deterministic] = self._make_predictor(deterministic)
        return self._predictors[deterministic](observation, state, episode_start, autoreset_mode)

    def close(self) -> None:
        """Close the environment's instances. A later `evaluate` opens new ones."""
        self.env.close()

    def set_random_seed(self, seed: int) -> None:
        """Make the episodes that `predict` starts sample as those of `evaluate` with `seed` do."""
        self._first_key = int(make_evaluation_keys(1, seed)[0])
        self._predictors: dict[bool, Predictor] = {}

    def _make_predictor(self, deterministic: bool) -> Predictor:
        env = self.primitive_env
        if not deterministic:
            return Predictor(env, self.policy, self.skills, itertools.count(self._first_key))
        # Ties and stochastic skills still sample. One key makes them equal in every episode.
        keys = itertools.repeat(self._first_key)
        return Predictor(env, self.policy.make_greedy(), self.greedy_skills or self.skills, keys)

    def evaluate(self, episodes: int, seed: int) -> dict[str, Any]:
        """Run `episodes` episodes, keyed by `seed`, and return means over all of them.

        Returns:
            `return`, `discounted_return`, `success_rate` (None if the task defines no success),
            `decisions`, `primitive_steps`, and `skill_usage`: each skill's fraction of decisions.
            If an assumed limit cut any episodes short, `shortened_episodes` is their number.
            An environment that reports achievements adds `achievements` and `score`.
        """
        keys, chunks = make_evaluation_keys(episodes, seed), []
        names, skill_counts = self.get_option_names(), Counter[int]()
        shortened_before, totals_before = self._count_shortened_episodes(), self._get_info_totals()
        for start in range(0, episodes, _CHUNK_EPISODES):
            chunk_keys = keys[start : start + _CHUNK_EPISODES]
            batch = collect(self.env, self.policy, chunk_keys, keep_observations=False)
            batch = self.to_decisions(batch)
            chunks.append(self._measure_episodes(batch))
            if names:
                skill_counts += Counter(dict(enumerate(np.bincount(batch.skill_indices).tolist())))
        means: dict[str, Any] = {
            name: float(np.concatenate([chunk[name] for chunk in chunks]).mean())
            for name in chunks[0]
        }
        if shortened_count := self._count_shortened_episodes() - shortened_before:
            means["shortened_episodes"] = shortened_count
        means |= summarize_achievements(
            {
                name: (total - totals_before.get(name, 0.0)) / episodes
                for name, total in self._get_info_totals().items()
            }
        )
        if not self.env.reports_success:
            means["success_rate"] = None
        total = max(skill_counts.total(), 1)
        usage = {name: skill_counts[index] / total for index, name in names.items()}
        return means | {"skill_usage": usage}

    def get_option_names(self) -> dict[int, str]:
        """Return the name of each action of `to_decisions`, or none if they are primitive."""
        return dict(enumerate(self.skill_names))

    def to_decisions(self, batch: TransitionBatch) -> TransitionBatch:
        """Return a `batch` of `policy` in `env`, with one step for each decision."""
        return batch

    def _get_info_totals(self) -> dict[str, float]:
        return dict(getattr(self.primitive_env, "info_totals", {}))

    def _count_shortened_episodes(self) -> int:
        env = self.primitive_env
        return env.profile.shortened_episode_count if isinstance(env, AdaptedEnv) else 0

    def _measure_episodes(self, batch: TransitionBatch) -> dict[str, np.ndarray]:
        return {
            "return": batch.sum_by_episode(batch.rewards),
            "discounted_return": batch.compute_discounted_returns(self.decision_discount),
            "success_rate": batch.succeeded,
            "decisions": batch.lengths,
            "primitive_steps": batch.sum_by_episode(batch.durations),
        }


def summarize_achievements(mean_infos: dict[str, float]) -> dict[str, Any]:
    """Return each achievement's success rate, and Crafter's score (Hafner, 2022), both in percent.

    Args:
        mean_infos: The mean of each scalar in the last `info` of an episode. Achievements are those
            named `Achievements/NAME`, which are 100 where achieved. With none, the result is empty.
    """
    prefix = "Achievements/"
    rates = {
        name.removeprefix(prefix): rate
        for name, rate in mean_infos.items()
        if name.startswith(prefix)
    }
    if not rates:
        return {}
    return {"score": float(np.expm1(np.log1p(list(rates.values())).mean())), "achievements": rates}


def make_evaluation_keys(episodes: int, seed: int) -> np.ndarray:
    """Return the keys of the first `episodes` evaluation episodes, which training never uses."""
    return make_episode_keys(make_generator(seed, "evaluation"), episodes)
