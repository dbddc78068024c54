"""The skill trainer of the `thesis` preset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.context import SkillResult, SkillTrainingContext
from asa_garage.acquisition.training.regions import compute_tolerance, restrict_tolerance
from asa_garage.acquisition.training.subrun import make_skill_subrun
from asa_garage.acquisition.training.thesis.sub_mdp import EndRegionMDP
from asa_garage.envs.batch import enumerate_discrete_actions
from asa_garage.learners.settings import STANDARD_TRPO_SETTINGS, TRPOSettings
from asa_garage.numerics.rows import find_unique_rows
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.heads import make_head
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import EndRegions, Termination


@dataclass(frozen=True)
class ThesisTrainer:
    """Trains a new policy to reach a sequence's end regions (thesis section 4.4).

    Attributes:
        settings: The `skill` settings.
        window: Training has converged when the mean return of this many iterations is under 1%
            higher than that of as many before them.
    """

    settings: SkillSettings
    window: int = 15

    def train(self, context: SkillTrainingContext, shortlist: Sequence[Candidate]) -> SkillResult:
        """Train a skill for the first candidate that occurs in new episodes.

        Returns:
            A result that has no skill if its success rate is below `settings.min_success`.

        Raises:
            RestoreError: If the environment cannot restore states.
        """
        settings, env, objective = self.settings, context.env.env, context.env.objective
        env.verify_restore()
        rollouts = context.collect_rollouts(context.batch_episodes)
        for candidate in shortlist:
            if len(occurrences := rollouts.find_occurrences(candidate.sequence)):
                break
        else:
            return SkillResult(shortlist[0], None, None, "it did not occur again")

        tolerance = compute_tolerance(rollouts.observations, settings.epsilon)
        tolerance = restrict_tolerance(tolerance, settings.features)
        std = rollouts.observations.std(axis=0, dtype=float)
        normalizer = Normalizer(
            rollouts.observations.mean(axis=0), np.where(std > 1e-4, std, 1).astype(np.float32)
        )
        mdp = EndRegionMDP(env, occurrences, tolerance, settings.max_steps)
        discount = (
            objective.step_discount if objective.clock == "step" else objective.decision_discount
        )
        trpo_settings = TRPOSettings(**STANDARD_TRPO_SETTINGS)
        returns: list[float] = []
        success_rate = 0.0
        with make_skill_subrun(context, mdp, normalizer, settings, trpo_settings, discount) as run:
            while len(returns) < settings.iterations and not self._has_converged(
                returns, success_rate
            ):
                row = run.run_iteration(settings.batch_size)
                returns.append(row["Evaluation/AverageDiscountedReturn"])
                success_rate = float(row["Evaluation/SuccessRate"])
            network = run.network

        ends = occurrences.ends[:, 0]
        regions = EndRegions(ends[find_unique_rows(ends)[0]], tolerance)
        head = make_head(enumerate_discrete_actions(env.action_space), mdp.action_scale)
        skill = Skill(
            context.name,
            NeuralPolicy(network, normalizer, head),
            Termination(settings.max_steps, condition=regions),
        )
        note = (
            f"it reaches its end region {success_rate:.0%} of the time after "
            f"{len(returns)} iterations"
        )
        result = SkillResult(candidate, skill, success_rate, note)
        return result.require_success_rate(settings.min_success)

    def _has_converged(self, returns: list[float], success_rate: float) -> bool:
        if len(returns) < 2 * self.window or success_rate < self.settings.min_success:
            return False
        earlier, recent = np.mean(np.reshape(returns[-2 * self.window :], (2, -1)), axis=1)
        return bool(recent < 1.01 * earlier)
