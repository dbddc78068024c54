"""The interface of a skill trainer: its input, its output and its protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from asa_garage.acquisition.acceptance import Comparison, SubstitutionRule, collect_with_skill
from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.training.regions import RegionTolerance, restrict_tolerance
from asa_garage.acquisition.training.rollouts import CheckpointedRollouts, Occurrences
from asa_garage.acquisition.training.validation import (
    SkillValidator,
    make_skill_executor,
    record_steps,
)
from asa_garage.core.errors import AsaError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.wrapper import Recording
from asa_garage.hierarchy.rollout import Collector, collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.learners.logs import log_message
from asa_garage.numerics.streams import make_episode_keys
from asa_garage.policies.policy import Policy
from asa_garage.skills.files import write_skill
from asa_garage.skills.skill import Skill

#: A measurement on fewer episodes is uninformative, whatever they cost.
MIN_EPISODES = 12
#: The most observation values that the episodes of one measurement may hold.
_MAX_OBSERVATION_VALUES = 2**25


@dataclass(frozen=True)
class SkillTrainingContext:
    """The inputs of one training attempt. It can be pickled, and gives one result in any process.

    Attributes:
        env: The environment with the current skills. Its steps count toward the run's.
        actor: The stochastic top policy, which takes raw observations.
        greedy_actor: The same policy, selecting its most probable skill.
        episode_steps: The mean primitive steps of the top policy's episodes.
        batch_episodes: The number of episodes in its latest batch.
        name: The name of the new skill.
        folder: The directory for a subrun's log, or None for no log.
        rng: The source of all randomness.
        allowance: The budget in primitive steps until an improvement has been measured.
        limit: The value of `env.steps_taken` that the attempt must not exceed in any case.
        requested: Whether a user asked for this skill, so that it is made even if it saves little.
        learned: The rise in the mean objective since the run began.
        collect: Collects complete episodes, on the run's workers if it has any.
    """

    env: SkillEnv
    actor: Policy
    greedy_actor: Policy
    episode_steps: float
    batch_episodes: int
    name: str
    folder: Path | None
    rng: np.random.Generator
    allowance: int
    limit: int
    requested: bool = False
    learned: float = 0.0
    collect: Collector = collect

    def collect_with_skill(
        self, skill: Skill, rule: SubstitutionRule, policy: Policy, keys: np.ndarray
    ) -> TransitionBatch:
        """Collect one episode per key, with `skill` replacing decisions of `policy` by `rule`."""
        return collect_with_skill(skill, rule, self.env, policy, keys, self.collect)

    def get_episode_count(self, budget_fraction: float, max_episodes: int = 400) -> int:
        """Return how many episodes fit in `budget_fraction * allowance` steps, and in memory.

        The result is clipped to the range from `MIN_EPISODES` to `max_episodes`.
        """
        max_steps = _MAX_OBSERVATION_VALUES / self.actor.normalizer.output_size
        steps = min(budget_fraction * self.allowance, max_steps)
        return int(np.clip(steps / self.episode_steps, MIN_EPISODES, max_episodes))

    def reserve_steps(self, steps: int) -> "SkillTrainingContext":
        """Return a copy whose `allowance` and `limit` are lower by `steps`."""
        return replace(self, allowance=self.allowance - steps, limit=self.limit - steps)

    def log_progress(self, message: str) -> None:
        """Log `message` with the skill's name and the run's step count."""
        log_message(f"Training {self.name}, at {self.env.steps_taken:,} steps: {message}.")

    def collect_rollouts(self, episode_count: int) -> CheckpointedRollouts:
        """Collect new episodes of the top policy, saving the state before each decision."""
        keys = make_episode_keys(self.rng, episode_count)
        return CheckpointedRollouts(self.env, self.actor, keys)

    def make_macro(self, candidate: Candidate) -> Skill:
        """Return a skill that runs the skills of `candidate.sequence` in order."""
        return Skill.sequence(self.name, [self.env.skills[index] for index in candidate.sequence])

    def record_sequence(self, candidate: Candidate, occurrences: Occurrences) -> list[Recording]:
        """Rerun the sequence from each occurrence's start state, and return its primitive steps."""
        executor = make_skill_executor(self.make_macro(candidate), self.rng)
        return record_steps(self.env, occurrences, executor, self.rng)

    def make_validator(
        self,
        rollouts: CheckpointedRollouts,
        occurrences: Occurrences,
        recordings: list[Recording],
        epsilon: float = 0.1,
        features: Sequence[int] = (),
    ) -> SkillValidator:
        """Return a validator whose end regions allow for the measured noise and step sizes.

        Args:
            rollouts: The episodes that give the spread of each feature.
            occurrences: The occurrences of a sequence in them.
            recordings: The result of `record_sequence` for those occurrences.
            epsilon: The least half-width of a region, in standard deviations.
            features: The indices of the features that count. By default, all do.

        Raises:
            AsaError: If an index in `features` is out of range.
        """
        step_changes = np.concatenate([np.diff(each.observations, axis=0) for each in recordings])
        noise = np.array([each.observations[-1] for each in recordings]) - occurrences.ends[:, 0]
        tolerance = RegionTolerance.from_measurements(
            rollouts.next_observations, epsilon, step_changes, noise
        )
        half_widths = restrict_tolerance(tolerance.half_widths, features)
        step_reward = float(np.median(np.concatenate([each.rewards for each in recordings])))
        return SkillValidator(self.env, replace(tolerance, half_widths=half_widths), step_reward)


@dataclass(frozen=True)
class SkillResult:
    """The outcome of one training attempt.

    Attributes:
        candidate: The candidate that the skill replaces.
        skill: The new skill, or None if the attempt failed.
        success_rate: How often the skill reaches the sequence's end region, if that was measured.
        note: A clause for the log that describes the skill, or the reason for the failure.
        passed_over: Other candidates that were tried, and should not be tried again.
        primitive_steps: The cost of the attempt. ASA sets it.
        comparison: The measurement of the acceptance test, if one was run.
    """

    candidate: Candidate
    skill: Skill | None
    success_rate: float | None
    note: str
    passed_over: Sequence[Candidate] = ()
    primitive_steps: int = 0
    comparison: Comparison | None = None

    def require_success_rate(self, min_success: float) -> "SkillResult":
        """Return this result, without its skill if below `min_success` (thesis section 4.4)."""
        if (self.success_rate or 0) >= min_success:
            return self
        return replace(self, skill=None, note=f"{self.note}; it needs {min_success:.0%} success")

    def get_origin(self, env: SkillEnv) -> dict[str, Any]:
        """Return the `origin` of a skill file, with skill indices replaced by names from `env`."""
        return {
            "sequence": [env.skill_names[index] for index in self.candidate.sequence],
            "success_rate": self.success_rate,
            "primitive_steps": self.primitive_steps,
            "family": self.candidate.to_record(env.skill_names)["members"],
            "comparison": self.comparison and self.comparison.to_record(),
        }

    def get_skill(self) -> Skill:
        """Return the skill.

        Raises:
            AsaError: If the attempt failed. The message gives the reason.
        """
        if self.skill is None:
            raise AsaError(f"No skill was learned: {self.note}.")
        return self.skill

    def save(self, path: Path | str, env: SkillEnv) -> None:
        """Write a skill file to `path`, with the spaces and skill names of `env`.

        Raises:
            AsaError: If the attempt failed, or the file cannot be written.
        """
        write_skill(Path(path), self.get_skill(), env.env, self.get_origin(env))


@dataclass(frozen=True)
class TrainedCandidate:
    """A trainer's result before the acceptance test, with what that test needs.

    Attributes:
        result: The skill, or the failure. After a failure the other fields have their defaults.
        policy: The top policy under which the skill was measured.
        substitution_rule: Which of that policy's decisions the skill replaced.
        mean_difference: The rise in the objective, on the episodes that selected the skill.
        comparison: The full statistics of those episodes, if the trainer computed them.
    """

    result: SkillResult
    policy: Policy | None = None
    substitution_rule: SubstitutionRule | None = None
    mean_difference: float = 0.0
    comparison: Comparison | None = None


class SkillTrainer(Protocol):
    """The `skill_trainer` part of ASA."""

    def train(self, context: SkillTrainingContext, shortlist: Sequence[Candidate]) -> SkillResult:
        """Train a skill for one candidate of `shortlist`, which is nonempty and sorted best first.

        A result that has a skill is integrated, so a trainer runs any acceptance test itself.
        """
