"""Train a closed-loop skill by behavior cloning and then TRPO."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.acquisition.acceptance import (
    Comparison,
    SkillSubstitution,
    make_substituting_policy,
)
from asa_garage.acquisition.candidate import Candidate
from asa_garage.acquisition.settings import SkillSettings
from asa_garage.acquisition.training.closed_loop.encoder_skill import (
    can_share_encoders,
    clone_encoder_skill,
    make_encoder_skill_learner,
    replace_encoder_network,
)
from asa_garage.acquisition.training.closed_loop.option_mdp import OptionMDP
from asa_garage.acquisition.training.context import (
    MIN_EPISODES,
    SkillResult,
    SkillTrainingContext,
    TrainedCandidate,
)
from asa_garage.acquisition.training.skill_cloning import clone_closed_loop_skill
from asa_garage.acquisition.training.subrun import Subrun, make_skill_subrun
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.primitive_rollout import collect_with_primitive_steps
from asa_garage.learners.settings import STANDARD_TRPO_SETTINGS, TRPOSettings
from asa_garage.numerics.network import has_log_stds, unpack_network
from asa_garage.numerics.streams import make_episode_keys
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.skill import Skill

#: In training, the probability that the skill replaces a decision that starts one of its sequences.
_TRAINING_SUBSTITUTION_PROBABILITY = 0.9
#: The budget is divided into this many rounds, each of which ends with an evaluation.
_ROUND_COUNT = 4
#: The fraction of the budget for each evaluation.
_EVALUATION_FRACTION = 0.05
#: Training has stalled when recent rounds raise the mean difference by less than this fraction.
_MIN_RELATIVE_IMPROVEMENT = 0.005
#: Small batches learn fastest at first, and large ones converge further. A batch has at least
#: these primitive steps, these episodes, and this fraction of the subrun's steps so far.
_MIN_BATCH_STEPS, _MIN_BATCH_EPISODES, _MIN_BATCH_FRACTION = 500, 16, 1 / 60
#: A clone is rejected if its median episode loses this fraction of the run's improvement so far,
#: or if it loses anything and is this many times as long.
_MAX_RETURN_LOSS_FRACTION, _MAX_SLOWDOWN = 0.5, 3
#: The factor on a discrete skill's logits outside training.
_INVERSE_TEMPERATURE = 2
#: Larger steps than the top policy's, because a subrun is short, and a critic that is accurate
#: enough to replace most of the sampled return.
_CONTINUOUS_TRPO_SETTINGS = TRPOSettings(
    **STANDARD_TRPO_SETTINGS | {"max_kl_step": 0.03},
    damping=0.03,
    fisher_share=0.5,
    gae_lambda=0.9,
    critic_sizes=(64, 64),
    critic_steps=120,
    critic_rate=0.003,
    critic_warmup=8,
)
#: Without an entropy bonus, a discrete policy converges to the first behavior that works.
_DISCRETE_TRPO_SETTINGS = _CONTINUOUS_TRPO_SETTINGS.model_copy(
    update={"entropy": 0.05, "entropy_iterations": 80, "gae_lambda": 0.8}
)


@dataclass(frozen=True)
class ClosedLoopTrainer:
    """Clones the hierarchy's primitive steps, and improves the clone in an `OptionMDP`."""

    settings: SkillSettings

    def train_candidate(
        self, context: SkillTrainingContext, shortlist: Sequence[Candidate]
    ) -> TrainedCandidate:
        """Train a skill for the first family in `shortlist`, or else for its first candidate.

        Training exceeds `context.allowance` only while the skill is significantly better than
        the hierarchy and still improving.

        Returns:
            The skill of the best round, or a failure if the clone is too poor to train.
        """
        env, start_step = context.env, context.env.steps_taken
        family = next((each for each in shortlist if each.members), shortlist[0])
        keys = make_episode_keys(context.rng, context.get_episode_count(_EVALUATION_FRACTION))
        control, clone = self._clone_hierarchy(context, family, keys)
        if not context.requested and (
            reason := _get_rejection_reason(context, family, clone, control)
        ):
            return TrainedCandidate(SkillResult(family, None, None, reason))
        # A skill must not get credit for being greedy, so the control is the better top policy.
        policy, greedy_control = context.actor, context.collect(env, context.greedy_actor, keys)
        greedy_objective = greedy_control.compute_objective_returns().mean()
        if greedy_objective >= control.compute_objective_returns().mean():
            policy, control = context.greedy_actor, greedy_control

        rule = SkillSubstitution(family.first_skills)
        note = f"it is closed loop, and acts for up to {clone.termination.max_steps} steps"
        round_steps = (context.allowance - (env.steps_taken - start_step)) / _ROUND_COUNT
        skills: list[Skill] = []
        comparisons: list[Comparison] = []
        with self._make_subrun(context, family, clone) as subrun:
            while True:
                steps = min(round_steps - control.durations.sum(), context.limit - env.steps_taken)
                _train_for_steps(subrun, steps, getattr(clone.policy, "action_repeat", 1), context)
                skills.append(_reduce_exploration(clone, subrun.network))
                treatment = context.collect_with_skill(skills[-1], rule, policy, keys)
                comparisons.append(Comparison.from_episodes(treatment, control))
                context.log_progress(f"closed loop, {comparisons[-1]}")
                if env.steps_taken + round_steps / 2 >= context.limit or _should_stop(comparisons):
                    break
        # The latest round wins a tie.
        best = max(reversed(range(len(skills))), key=lambda i: comparisons[i].mean_difference)
        result, comparison = SkillResult(family, skills[best], None, note), comparisons[best]
        return TrainedCandidate(result, policy, rule, comparison.mean_difference, comparison)

    def _clone_hierarchy(
        self, context: SkillTrainingContext, family: Candidate, keys: np.ndarray
    ) -> tuple[TransitionBatch, Skill]:
        """Return the top policy's episodes for `keys`, and a skill cloned from their steps."""
        batch, steps = collect_with_primitive_steps(context.env, context.actor, keys)
        # Only known failures are excluded. Selecting by return would select the easiest starts.
        if steps.succeeded.any():
            steps = steps.select_episodes(steps.succeeded)
        if can_share_encoders(context):
            max_steps, sizes = (
                max(2, round(family.mean_steps)),
                self.settings.closed_loop_hidden_sizes,
            )
            return batch, clone_encoder_skill(context, steps, max_steps, sizes)
        # Where the current skills are long, exploration noise has an effect only if it persists.
        action_repeat = max(1, round(np.sqrt(family.mean_steps / len(family.sequence))))
        clone = clone_closed_loop_skill(
            context.name,
            steps.observations,
            steps.actions,
            context.env.env.action_space,
            context.actor.normalizer,
            action_repeat * max(2, round(family.mean_steps / action_repeat)),
            self.settings.closed_loop_hidden_sizes,
            context.rng,
        )
        return batch, clone.replace_policy(action_repeat=action_repeat)

    def _make_subrun(
        self, context: SkillTrainingContext, family: Candidate, clone: Skill
    ) -> Subrun:
        env, policy, max_steps = context.env, clone.policy, clone.termination.max_steps
        assert max_steps is not None
        rule = SkillSubstitution(family.first_skills, _TRAINING_SUBSTITUTION_PROBABILITY)
        top_policy = make_substituting_policy(context.actor, rule, len(env.skills))
        if not isinstance(policy, NeuralPolicy):
            return Subrun(
                OptionMDP(env, top_policy, max_steps, action_repeat=1),
                make_encoder_skill_learner(context, clone, _DISCRETE_TRPO_SETTINGS),
                context.actor.normalizer,
                env.objective.decision_discount,
                context.folder,
                context.rng,
                context.collect,
            )
        assert isinstance(policy.normalizer, Normalizer)
        mdp = OptionMDP(env, top_policy, max_steps, policy.action_repeat)
        is_discrete = isinstance(mdp.action_space, spaces.Discrete)
        return make_skill_subrun(
            context,
            mdp,
            policy.normalizer,
            self.settings,
            _DISCRETE_TRPO_SETTINGS if is_discrete else _CONTINUOUS_TRPO_SETTINGS,
            discount=None,
            network=policy.network,
            collector=context.collect,
        )


def _get_rejection_reason(
    context: SkillTrainingContext,
    family: Candidate,
    clone: Skill,
    control: TransitionBatch,
) -> str | None:
    """Return why `clone` is too poor to train, or None if it is not.

    RL cannot repair a clone that lacks the memory which the family's skills have.
    """
    keys = make_episode_keys(context.rng, MIN_EPISODES)
    rule = SkillSubstitution(family.first_skills)
    treatment = context.collect_with_skill(_reduce_exploration(clone), rule, context.actor, keys)
    control_returns = control.compute_objective_returns()
    loss = np.median(control_returns) - np.median(treatment.compute_objective_returns())
    median_steps = np.median(treatment.sum_by_episode(treatment.durations))
    max_loss = _MAX_RETURN_LOSS_FRACTION * max(context.learned, control_returns.std())
    if loss <= (0 if median_steps > _MAX_SLOWDOWN * context.episode_steps else max_loss):
        return None
    return (
        f"a closed-loop clone has a mean return of {treatment.rewards.sum() / len(keys):.4g} "
        f"against the hierarchy's {control.rewards.sum() / len(control.lengths):.4g}, too low "
        "to train. It may need memory, or more episodes to imitate"
    )


def _train_for_steps(
    subrun: Subrun, steps: float, action_repeat: int, context: SkillTrainingContext
) -> None:
    """Run iterations for about `steps` primitive steps, and at least one iteration."""
    step_limit = context.env.steps_taken + steps
    while True:
        batch_steps = max(
            _MIN_BATCH_STEPS,
            _MIN_BATCH_EPISODES * context.episode_steps,
            _MIN_BATCH_FRACTION * subrun.primitive_steps,
        )
        subrun.run_iteration(int(batch_steps / action_repeat))
        if context.env.steps_taken + batch_steps / 2 >= step_limit:
            return


def _reduce_exploration(skill: Skill, network: Any = None) -> Skill:
    """Return `skill` for use outside training, with `network` as its weights if one is given.

    A Gaussian skill becomes greedy. A discrete one keeps some noise, so that it can leave loops.
    """
    if not isinstance(skill.policy, NeuralPolicy):
        network = network or skill.policy.policy.actor.network
        return replace_encoder_network(skill, network, _INVERSE_TEMPERATURE)
    network = (skill.policy.network if network is None else network).copy()
    if has_log_stds(network):
        return skill.replace_policy(network=network, greedy=True)
    for weights in unpack_network(network)[-2:]:
        weights *= _INVERSE_TEMPERATURE
    return skill.replace_policy(network=network)


def _should_stop(comparisons: Sequence[Comparison]) -> bool:
    """Stop a significantly better skill when it stalls, and any other when it cannot become so."""
    differences = np.array([comparison.mean_difference for comparison in comparisons])
    best, round_count = comparisons[int(differences.argmax())], len(comparisons)
    if best.is_significant:
        window = max(_ROUND_COUNT, round_count // 3)
        if round_count <= window:
            return False
        threshold = (1 + _MIN_RELATIVE_IMPROVEMENT) * differences[:-window].max()
        return bool(differences[-window:].max() < threshold)
    if round_count < 2:
        return False
    slope = max(0, differences[-1] - differences[0]) / (round_count - 1)
    upper_bound = (
        best.mean_difference + slope * (_ROUND_COUNT - round_count) + 2 * best.standard_error
    )
    return round_count >= _ROUND_COUNT or upper_bound <= 0
