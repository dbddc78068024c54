"""The branch of a run that has effect skills. The top policy without them is its control."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.acquisition.effects.allocation import BranchAllocator
from asa_garage.acquisition.effects.settings import EffectSettings
from asa_garage.acquisition.effects.skill_trainer import EffectSkillTrainer
from asa_garage.acquisition.effects.top_learner import EffectTopLearner
from asa_garage.acquisition.proposers.base import AcquisitionContext
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import encode_actions
from asa_garage.hierarchy.effect_agent import (
    EffectAgent,
    make_effect_policy,
    merge_into_decisions,
    name_effects,
)
from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.hierarchy.step_limit import LimitedCollector, get_step_limit
from asa_garage.learners.metrics import compute_episode_metrics
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.effect_hierarchy import EffectHierarchyActor
from asa_garage.sampler.batches import BatchFiller
from asa_garage.skills.open_loop_policies import FixedActions

MAX_ACTIONS, MAX_OBSERVATION_SIZE = 256, 4096
#: The bonus is full for this many iterations after a new effect, and fades over as many more.
_BONUS_ITERATIONS = 40
#: Once a buffer's worth of steps has shown no effect, one batch in this many is examined.
_IDLE_BATCH_INTERVAL = 10
_NO_ACTION = -1


def supports_effects(env: HierarchizedEnv) -> bool:
    """Return whether effect skills can act in `env`, within the limits that the settings state."""
    batch, space = env.batch, env.batch.env.action_space
    return (
        isinstance(space, spaces.Discrete)
        and 1 < space.n <= MAX_ACTIONS
        and batch.observation_size <= MAX_OBSERVATION_SIZE
        and batch.objective.clock == "step"
        and not batch.objective.max_decisions
        and _NO_ACTION not in _get_primitive_actions(batch)[: len(env.starting_skills)]
    )


class EffectBranch:
    """Learns effect skills from the batches of both branches, and a top policy that uses them.

    Args:
        context: The run, whose environment `supports_effects`.
        settings: The `effects.*` settings.
    """

    def __init__(self, context: AcquisitionContext, settings: EffectSettings) -> None:
        self._context, self._settings = context, settings
        env, self._seed = context.env, context.top_level.sampler.seed
        self._env = PrimitiveEnv(env.batch.env, env.batch.objective)
        self._action_count = spaces.flatdim(self._env.action_space)
        is_categorical = env.calibration.normalizer.categorical
        if is_categorical is None:
            is_categorical = np.zeros(self._env.observation_size, bool)
        self._skill_trainer = EffectSkillTrainer(
            is_categorical, self._action_count, settings, self._seed
        )
        self._top_learner: EffectTopLearner | None = None
        self._allocator, self._filler = BranchAllocator(), BatchFiller()
        self._max_abs_reward, self._iterations_since_discovery = 0.0, 0

    @property
    def has_skills(self) -> bool:
        """Whether any effect has been found."""
        return bool(self._skill_trainer.effects)

    @property
    def is_accepted(self) -> bool:
        """Whether its latest episodes are significantly better than the control's."""
        return self.has_skills and self._allocator.compare() > 0

    def claim_iteration(self, is_control_busy: bool) -> bool:
        """Allocate the next iteration, and return whether `run_iteration` is to take it.

        The control keeps it if it `is_control_busy` with an attempt, or has yet to sample enough
        episodes to decide on a first search.
        """
        state, has_started = self._context.state, self._allocator.iteration_count > 0
        may_start = state.reward_monitor.has_enough_data or state.next_search_step
        if is_control_busy or not (self.has_skills and (has_started or may_start)):
            return False
        return self._allocator.select_effect_branch()

    def reset_control(self) -> None:
        """Discard the control's returns, since its policy has been replaced."""
        self._allocator.control_returns = np.zeros(0)

    def observe_control_batch(self, iteration: int, batch: TransitionBatch) -> dict[str, float]:
        """Learn from a raw batch of the control's decisions, and return metrics for the log."""
        self._allocator.record_returns(batch.compute_objective_returns(), has_effect_skills=False)
        is_idle = self._skill_trainer.transition_count > self._settings.replay_size
        if is_idle and not self.has_skills and iteration % _IDLE_BATCH_INTERVAL:
            return {}
        metrics = self._train_skills(
            iteration, select_primitive_steps(batch, self._context.env.batch)
        )
        return metrics and metrics | {"Effects/Sampled": 0}

    def run_iteration(self, iteration: int, batch_size: int) -> dict[str, float]:
        """Sample at least `batch_size` primitive steps, learn from them, and return metrics."""
        assert self._top_learner is not None
        context, objective = self._context, self._context.env.batch.objective
        actor = replace(self.make_actor(), exploration=self._settings.exploration)
        step_limit, sampler = get_step_limit(context.budget.step_budget), context.top_level.sampler
        run = LimitedCollector(self._env, make_effect_policy(actor), step_limit, sampler.collect)
        batch = self._filler.fill(
            run, batch_size, make_generator(self._seed, "episodes", iteration)
        )
        discount = objective.within_skill_discount
        decisions = merge_into_decisions(batch, discount)
        self._allocator.record_returns(
            decisions.compute_objective_returns(), has_effect_skills=True
        )
        if objective.time_limit == "end":
            batch = replace(batch, terminated=np.ones_like(batch.terminated))

        metrics = compute_episode_metrics(
            iteration, decisions, objective.decision_discount, self._env.reports_success
        )
        metrics |= self._top_learner.update(iteration, batch, actor, discount, self._get_bonus())
        self._iterations_since_discovery += 1
        metrics["ASA/Skills"] = actor.action_count + actor.network.skill_count
        metrics["ASA/NewSkillUsage"] = float(np.mean(decisions.skill_indices >= actor.action_count))
        return metrics | self._train_skills(iteration, batch) | {"Effects/Sampled": 1}

    def _get_bonus(self) -> float:
        """Fade the bonus over the second half of the budget, and when no effect is new."""
        remaining = min(
            2 * (1 - self._context.budget.progress),
            2 - self._iterations_since_discovery / _BONUS_ITERATIONS,
        )
        return self._settings.bonus * (self._max_abs_reward or 1) * float(np.clip(remaining, 0, 1))

    def _train_skills(self, iteration: int, batch: TransitionBatch) -> dict[str, float]:
        trainer, env = self._skill_trainer, self._context.env
        known_count = len(trainer.effects)
        if len(batch):
            self._max_abs_reward = max(self._max_abs_reward, float(np.abs(batch.rewards).max()))
            trainer.add_transitions(batch)
        if not self.has_skills:
            return {}
        if new_effects := trainer.effects[known_count:]:
            self._iterations_since_discovery = 0
            for name in name_effects(new_effects, self._env.env, env.starting_skills):
                self._context.events.log_effect(name)
        self._top_learner = self._top_learner or self._make_top_learner()
        metrics = {"Count": len(trainer.effects), **trainer.train(iteration, len(batch))}
        return {f"Effects/{name}": value for name, value in metrics.items()}

    def _make_top_learner(self) -> EffectTopLearner:
        assert self._env.max_steps is not None
        slot_count = 1 + self._settings.max_effects
        return EffectTopLearner(self._action_count, slot_count, self._env.max_steps, self._seed)

    def make_actor(self, greedy: bool = False) -> EffectHierarchyActor:
        """Return the top policy with its skills, frozen. It requires `has_skills`."""
        assert self._top_learner is not None
        return EffectHierarchyActor(
            self._skill_trainer.make_network(),
            self._skill_trainer.effects,
            self._top_learner.get_network(),
            self._settings.timeout,
            greedy=greedy,
        )

    def make_agent(self, greedy: bool = False) -> EffectAgent:
        """Return `make_actor` in its environment."""
        env = self._context.env
        actor = self.make_actor(greedy)
        return EffectAgent.from_actor(
            actor, self._env.env, env.batch.objective, env.starting_skills
        )

    def get_summary(self) -> dict[str, Any]:
        """Return the `effects` entry of `summary.json`. It requires `has_skills`."""
        env, allocator = self._context.env, self._allocator
        samples = allocator.effect_returns, allocator.control_returns
        return {
            "skills": name_effects(self._skill_trainer.effects, self._env.env, env.starting_skills),
            "accepted": self.is_accepted,
            "objective": [float(returns.mean()) if len(returns) else None for returns in samples],
            "episodes": [len(returns) for returns in samples],
        }

    def get_state(self) -> dict[str, Any]:
        """Return the state as arrays and JSON values. Readers need only its first three keys."""
        return {
            "actor": self.make_actor().to_record() if self.has_skills else None,
            "accepted": self.is_accepted,
            "discount": self._settings.discount,
            "skill_trainer": self._skill_trainer.get_state(),
            "top_learner": self._top_learner and self._top_learner.get_state(),
            "allocator": self._allocator.get_state(),
            "sampler": self._filler.get_state(),
            "max_abs_reward": self._max_abs_reward,
            "iterations_since_discovery": self._iterations_since_discovery,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Load what `get_state` returned."""
        self.close()
        self._skill_trainer.set_state(state["skill_trainer"])
        self._top_learner = state["top_learner"] and self._make_top_learner()
        if self._top_learner:
            self._top_learner.set_state(state["top_learner"])
        self._allocator = BranchAllocator.from_state(state["allocator"])
        self._filler.set_state(state["sampler"])
        self._max_abs_reward = state["max_abs_reward"]
        self._iterations_since_discovery = state["iterations_since_discovery"]

    def close(self) -> None:
        """Release both learners' sessions."""
        self._skill_trainer.close()
        if self._top_learner:
            self._top_learner.close()


def select_primitive_steps(batch: TransitionBatch, env: SkillEnv) -> TransitionBatch:
    """Return the decisions of `batch` that were single actions, as primitive steps.

    A longer skill ends a trajectory, and the decisions after it start another.
    """
    skill_actions = _get_primitive_actions(env)
    actions = skill_actions[batch.skill_indices]
    is_kept = actions != _NO_ACTION
    is_episode_end = np.zeros(len(batch), bool)
    is_episode_end[np.cumsum(batch.lengths) - 1] = True
    is_end = is_kept & (is_episode_end | ~np.roll(is_kept, -1))
    masks = batch.action_masks
    if masks is not None:
        # An action that no skill takes has no known mask. It counts as legal.
        is_single, skill_masks = skill_actions != _NO_ACTION, masks[is_kept]
        masks = np.ones((len(skill_masks), spaces.flatdim(env.env.action_space)), bool)
        masks[:, skill_actions[is_single]] = skill_masks[:, is_single]
    return TransitionBatch(
        observations=batch.observations[is_kept],
        actions=actions[is_kept, None].astype(np.float32),
        rewards=batch.rewards[is_kept],
        durations=batch.durations[is_kept],
        discounted_rewards=batch.discounted_rewards[is_kept],
        discounts=batch.discounts[is_kept],
        lengths=np.diff(np.flatnonzero(is_end[is_kept]), prepend=-1),
        last_observations=batch.next_observations[is_end],
        terminated=(is_episode_end & np.repeat(batch.terminated, batch.lengths))[is_end],
        succeeded=(is_episode_end & np.repeat(batch.succeeded, batch.lengths))[is_end],
        action_masks=masks,
    )


def _get_primitive_actions(env: SkillEnv) -> np.ndarray:
    """Return the one action that each skill takes, or `_NO_ACTION` if it is any other skill."""
    actions = np.full(len(env.skills), _NO_ACTION)
    for index, skill in enumerate(env.skills):
        if isinstance(skill.policy, FixedActions) and len(skill.policy.actions) == 1:
            actions[index] = encode_actions(env.env.action_space, list(skill.policy.actions))[0, 0]
    return actions
