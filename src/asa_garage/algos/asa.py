"""`ASA`: the garage algorithm that trains a top policy, and adds the skills that it lacks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.diagnosis import explain_no_skill, make_memory_hint
from asa_garage.acquisition.effects.branch import EffectBranch, supports_effects
from asa_garage.acquisition.effects.settings import EffectSettings
from asa_garage.acquisition.events import EventLog
from asa_garage.acquisition.integration import Integrator
from asa_garage.acquisition.learner import Learner
from asa_garage.acquisition.parts import Parts
from asa_garage.acquisition.pipeline import AcquisitionPipeline
from asa_garage.acquisition.proposers.base import AcquisitionContext
from asa_garage.acquisition.proposers.sequences import SequenceProposer
from asa_garage.acquisition.proposers.solutions import DemonstrationProposer, SearchProposer
from asa_garage.acquisition.run_budget import RunBudget
from asa_garage.acquisition.search.demonstrations import Demonstrations
from asa_garage.acquisition.search.reward_monitor import RewardMonitor
from asa_garage.acquisition.settings import ASASettings, SkillSettings
from asa_garage.acquisition.state import AcquisitionState
from asa_garage.acquisition.top_level import TopLevel
from asa_garage.acquisition.training.context import SkillResult, SkillTrainer
from asa_garage.acquisition.triggers import Never
from asa_garage.algos.base import Method
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.episode_stream import is_vector_env
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.hierarchy.step_limit import is_budget_spent
from asa_garage.learners.metrics import compute_episode_metrics
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.files import read_skill
from asa_garage.skills.skill import Skill


class ASA(Method):
    """Adaptive Skill Acquisition (Holas, 2021), as a wrapper of the top policy's algorithm.

    Args:
        env: The environment whose actions are skills.
        top: Our `TRPO`, garage's TRPO, PPO or TNPG, or any `Learner`.
        sampler: A garage sampler. By default, that of `top`, or a new `HierarchicalSampler`.
        settings: The `asa.*` settings.
        skill_settings: The `skill.*` settings.
        effect_settings: The `effects.*` settings. Effect skills are part of the default method, so
            they need the `plateau` trigger and no replaced `parts`.
        spare_skills: Skills written as code that a snapshot or a skill file may name.
        demonstrations: Episodes to clone before the first iteration.
        **parts: Replacements for the `Parts` that the settings select: `score`, `trigger`,
            `skill_trainer`, `integrator` and `probation`.

    Raises:
        AsaError: If `top` is not supported or lacks a capability that the settings need, or
            `skill_settings.features` has an index outside the observation.
    """

    def __init__(
        self,
        env: HierarchizedEnv,
        top: Any,
        sampler: Any = None,
        *,
        settings: ASASettings | None = None,
        skill_settings: SkillSettings | None = None,
        effect_settings: EffectSettings | None = None,
        spare_skills: Sequence[Skill] = (),
        demonstrations: Demonstrations | None = None,
        **parts: Any,
    ) -> None:
        self.env, self.settings = env, settings or ASASettings()
        self.spare_skills = list(spare_skills)
        skill_settings = skill_settings or SkillSettings()
        selected = replace(Parts.from_settings(self.settings, skill_settings), **parts)
        if is_vector_env(env.batch):  # Every way to train a skill steps a subset of the lanes.
            selected = replace(selected, trigger=Never())
        self._top_level = TopLevel(env, top, sampler, self.settings.adaptive_scaling)
        # garage's Trainer reads these two attributes.
        self._sampler, self.policy = self._top_level.sampler, self._top_level.sampler.policy
        self.state = AcquisitionState(reward_monitor=RewardMonitor(has_library=bool(env.library)))
        self._budget = RunBudget(env, self.state, skill_settings.budget)
        self.context = context = AcquisitionContext(
            env=env,
            top_level=self._top_level,
            state=self.state,
            events=EventLog(env, self.state),
            budget=self._budget,
            settings=self.settings,
            skill_settings=skill_settings,
            max_skills=0 if isinstance(selected.trigger, Never) else self.settings.max_skills,
        )
        self._demonstration_proposer = DemonstrationProposer(context, demonstrations)
        self._sequence_proposer = SequenceProposer(
            context, selected.score, selected.trigger, selected.skill_trainer, selected.integrator
        )
        proposers = SearchProposer(context), self._demonstration_proposer, self._sequence_proposer
        self.pipeline = AcquisitionPipeline(context, proposers, selected.probation)

        self._effect_settings = effect_settings or EffectSettings()
        self._effect_branch: EffectBranch | None = None
        is_default_method = self.settings.trigger == "plateau" and context.max_skills and not parts
        if is_default_method and self._effect_settings.enabled and supports_effects(env):
            self._effect_branch = EffectBranch(context, self._effect_settings)

    @property
    def learner(self) -> Learner:
        """The top policy's learner. It is replaced whenever the number of skills changes."""
        return self._top_level.learner

    @property
    def normalizer(self) -> Normalizer:
        """The top policy's current normalizer."""
        return self.env.normalizer

    @property
    def step_budget(self) -> int:
        """The run's budget in primitive steps, if it has one."""
        return self._budget.step_budget

    @step_budget.setter
    def step_budget(self, step_budget: int) -> None:
        self._budget.step_budget = self._sampler.step_budget = step_budget

    @property
    def is_finished(self) -> bool:
        return is_budget_spent(self.step_budget, self.steps_taken, self.state.mean_episode_steps)

    @property
    def steps_taken(self) -> int:
        return self._budget.steps_taken

    @property
    def is_milestone(self) -> bool:
        return self.state.iteration > 0 and self.pipeline.due_proposer is not None

    def check_inputs(self) -> None:
        self._demonstration_proposer.load_solutions()

    def train(self, trainer: Any) -> float:
        self._sequence_proposer.output_directory = Path(trainer._snapshotter.snapshot_dir)
        return super().train(trainer)

    def run_iteration(self, iteration: int, batch_size: int) -> dict[str, float]:
        branch = self._effect_branch
        if branch is None:
            return self._run_top_policy_iteration(iteration, batch_size)[1]
        if branch.claim_iteration(self.pipeline.is_busy):
            self.state.skip_iteration(iteration, len(self.env.skills))
            return branch.run_iteration(iteration, self._budget.get_step_count(batch_size))
        if self.pipeline.due_proposer:
            branch.reset_control()
        batch, metrics = self._run_top_policy_iteration(iteration, batch_size, branch.is_accepted)
        return metrics | branch.observe_control_batch(iteration, batch)

    def _run_top_policy_iteration(
        self, iteration: int, batch_size: int, is_superseded: bool = False
    ) -> tuple[TransitionBatch, dict[str, float]]:
        """Run any due attempt, then sample a batch and update the top policy.

        If the effect branch has superseded that policy, no further attempt is scheduled for it.
        """
        top_level, env = self._top_level, self.env
        if not self.state.iteration:
            top_level.add_library_bias()
        self.pipeline.run_due_attempt(batch_size)

        batch = top_level.sample_batch(iteration, self._budget.get_decision_count(batch_size))
        normalized_batch = top_level.normalize_batch(batch)
        metrics = compute_episode_metrics(
            iteration, batch, env.batch.objective.decision_discount, env.batch.reports_success
        )
        metrics |= self.learner.update(iteration, normalized_batch)
        usage = np.bincount(batch.skill_indices, minlength=len(env.skills)) / len(batch)
        metrics["ASA/Skills"] = len(usage)
        metrics["ASA/NewSkillUsage"] = usage[len(env.starting_skills) :].sum()

        self.pipeline.process_batch(iteration, batch, normalized_batch, usage, not is_superseded)
        return batch, metrics

    def candidates(self, age: int = 0) -> list[Candidate]:
        """Return the ranked sequences of the latest batch, or with `age=1` of the previous one."""
        return self._sequence_proposer.miner.rank_candidates(age)

    def mine_family(self) -> Candidate | None:
        """Return the latest batch's shortest recurring sequences, pooled into one candidate."""
        return self._sequence_proposer.mine_family()

    def set_skill_trainer(self, skill_trainer: SkillTrainer) -> None:
        """Replace the part that trains skills for mined sequences."""
        self._sequence_proposer.skill_trainer = skill_trainer

    def train_skill(
        self, shortlist: Sequence[Candidate], directory: Path | None = None, requested: bool = False
    ) -> SkillResult:
        """Train a skill for one of the candidates, without adding it.

        Args:
            shortlist: At least one candidate, best first.
            directory: A subrun logs to `directory/skills/<name>`. With None it writes no log.
            requested: Whether a user asked for the skill. It is then made even if it saves
                little, and may take as many steps as the run has.

        Returns:
            The result, whose `skill` is None if training failed.
        """
        return self._sequence_proposer.train_skill(shortlist, directory, requested)

    def add_skill(
        self,
        skill: Skill,
        sequence: Sequence[int] = (),
        success_rate: float | None = None,
        integrator: Integrator | None = None,
        batch_size: int = 5000,
        family: Sequence[Sequence[int]] = (),
    ) -> None:
        """Add a skill to the top policy with no probation, and cancel any probation in progress.

        Args:
            skill: The new skill.
            sequence: The indices of the skills that it replaces, if any.
            success_rate: How often it has the effect of `sequence`, if that was measured.
            integrator: Replaces the run's integrator for this skill.
            batch_size: The maximum decisions of the batch that integration samples.
            family: All the sequences that it replaces, if there are several.

        Raises:
            AsaError: If the integrator needs `sequence`, and that is empty.
        """
        self._sequence_proposer.add_skill(
            skill, sequence, success_rate, integrator, batch_size, family
        )
        self.pipeline.probation_state = None

    def add_skill_file(
        self, path: Path | str, integrator: Integrator | None = None, batch_size: int = 5000
    ) -> None:
        """Add the skill in a file, as `add_skill` does. Its training steps count toward the run's.

        The skill is renamed if its name is taken. A sequence of its origin is ignored if it names
        a skill that this run lacks.

        Raises:
            AsaError: If the file is unreadable, or the skill does not fit the environment.
        """
        env, names = self.env.batch, self.env.batch.skill_names
        skill, origin = read_skill(Path(path), env.env, [*env.skills, *self.spare_skills])
        if skill.name in names:
            skill = replace(skill, name=self.context.generate_skill_name())
        sequence = _get_skill_indices(origin["sequence"], names)
        members = (_get_skill_indices(member, names) for member in origin["family"])
        family = [member for member in members if member]
        env.steps_taken += origin["primitive_steps"]
        self.add_skill(skill, sequence, origin["success_rate"], integrator, batch_size, family)

    def make_policy(self, greedy: bool = False) -> Policy:
        """Return the top policy over raw observations. If `greedy`, it takes the mode."""
        return self._top_level.make_policy(greedy)

    def make_agent(self, greedy: bool = False) -> Agent:
        if self._effect_branch and self._effect_branch.is_accepted:
            return self._effect_branch.make_agent(greedy)
        env = self.env.batch
        policy = self.make_policy(greedy)
        return Agent(env, policy, env.skill_names, env.objective.decision_discount)

    def get_summary(self) -> dict[str, Any]:
        state = self.state
        summary: dict[str, Any] = {"skills_added": state.skills_added, "events": state.events}
        if self._effect_branch and self._effect_branch.has_skills:
            summary["effects"] = self._effect_branch.get_summary()
        elif self.context.max_skills and not state.skills_added:
            trigger = self._sequence_proposer.trigger
            summary["why_no_skill"] = explain_no_skill(state, self._budget, trigger)
        if probation := self.pipeline.probation_state:
            summary["on_probation"] = self.env.batch.skill_names[-probation.skill_count :]
        batch = self._top_level.latest_batch
        if batch and "effects" not in summary and self._top_level.could_use_memory:
            hint = make_memory_hint(state.mean_returns, batch)
            summary |= {"memory_hint": hint} if hint else {}
        return summary

    def get_state(self) -> dict[str, Any]:
        return {
            "schema": "asa",
            **self._top_level.get_state(),
            "miner": self._sequence_proposer.miner.get_state(),
            **self.pipeline.get_state(),
            "effects": self._effect_branch and self._effect_branch.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._top_level.set_state(
            state, self.spare_skills
        )  # This clears the miner, so it is first.
        self._sequence_proposer.miner.set_state(state["miner"])
        self.pipeline.set_state(state)
        self._close_effect_branch()
        if state["effects"]:
            self._effect_branch = EffectBranch(self.context, self._effect_settings)
            self._effect_branch.set_state(state["effects"])

    def _close_effect_branch(self) -> None:
        if self._effect_branch:
            self._effect_branch.close()
        self._effect_branch = None

    def close(self) -> None:
        self._top_level.close()
        if self._effect_branch:
            self._effect_branch.close()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._top_level.connect_sampler()


def _get_skill_indices(sequence: Sequence[str], skill_names: Sequence[str]) -> list[int]:
    """Return the index of each name in `sequence`, or none if one is not in `skill_names`."""
    if not set(sequence) <= set(skill_names):
        return []
    return [skill_names.index(name) for name in sequence]
