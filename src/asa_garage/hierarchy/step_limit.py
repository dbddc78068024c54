"""Collect episodes without passing a limit on the environment's total primitive steps."""

import copy

import numpy as np

from asa_garage.core.errors import emit_task_warning
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import TRUNCATED, BatchEnv, Step
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.episode_stream import continue_stream, is_vector_env
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.rollout import Collector, collect
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.policies.policy import Policy

#: A run ends within this fraction of its step budget.
BUDGET_TOLERANCE = 0.05


def get_step_limit(step_budget: int) -> int:
    """Return the step count that a run with `step_budget` must stay below. 0 is no budget."""
    return int((1 + BUDGET_TOLERANCE) * step_budget) - 1 if step_budget else UNLIMITED


def is_budget_spent(step_budget: int, steps_taken: int, episode_steps: float) -> bool:
    """Return whether `step_budget` is met, or nearly so with no room for `episode_steps` more."""
    if not step_budget or steps_taken < (1 - BUDGET_TOLERANCE) * step_budget:
        return False
    return steps_taken >= step_budget or steps_taken + episode_steps > get_step_limit(step_budget)


def warn_about_truncated_episodes() -> None:
    """Warn that the last batch has only episodes that the step budget truncated."""
    emit_task_warning(
        "The step budget (--steps) ended before an episode did, so the last row of progress.csv "
        "is of truncated episodes. `asa eval` runs complete ones."
    )


class _TruncatingEnv(BatchWrapper):
    """Truncates every running episode once `env` has taken `step_limit` steps in total."""

    def __init__(self, env: BatchEnv, step_limit: int) -> None:
        super().__init__(env)
        self._step_limit = step_limit
        self._episode_indices = np.zeros(env.lane_count, np.int64)
        #: Whether each episode so far was truncated by the limit, in order of their starts.
        self.is_truncated = np.zeros(0, bool)

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        super().reset(lanes, keys)
        self._episode_indices[lanes] = len(self.is_truncated) + np.arange(len(lanes))
        self.is_truncated = np.append(self.is_truncated, np.zeros(len(lanes), bool))

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        step = super().step(lanes, actions)
        if self.steps_taken < self._step_limit:
            return step
        self.is_truncated[self._episode_indices[lanes]] = step.status == 0
        return step._replace(status=np.where(step.status, step.status, TRUNCATED))


class LimitedCollector:
    """Runs `policy` in `env` as `collector` does, until `env.steps_taken` nears `step_limit`.

    Episodes that end before the limit equal those of `collector`.

    Attributes:
        truncated_batch: The episodes that the limit truncated, or None until it is reached.
    """

    def __init__(
        self,
        env: SkillEnv | PrimitiveEnv,
        policy: Policy,
        step_limit: int,
        collector: Collector = collect,
    ) -> None:
        self._env, self._policy, self._collector = env, policy, collector
        self._step_limit, self._was_called = step_limit, False
        self.truncated_batch: TransitionBatch | None = None

    def __call__(self, keys: np.ndarray) -> TransitionBatch | None:
        """Return the complete episodes for `keys`, or None if the limit leaves none.

        If no call has given a complete episode, return the truncated ones, with a warning.
        """
        is_first_call, self._was_called = not self._was_called, True
        if batches := self.collect(keys):
            return TransitionBatch.concatenate(batches)
        if not is_first_call:
            return None
        warn_about_truncated_episodes()
        return self.truncated_batch

    def collect(self, keys: np.ndarray) -> list[TransitionBatch]:
        """Return batches of the complete episodes for `keys`, which the limit may make fewer."""
        env, batches = self._env, list[TransitionBatch]()
        if is_vector_env(env):
            return self._collect_from_stream(keys)
        if self._step_limit >= UNLIMITED:
            return [self._collector(env, self._policy, keys)]
        max_episode_steps = _get_max_episode_steps(env)
        # Episodes that share state, such as running statistics, depend on their grouping.
        # In a batch of fixed width, small groups would leave lanes idle.
        is_one_group = getattr(env.env, "carries_state", False) or env.has_fixed_width
        min_count = len(keys) if is_one_group else 1
        while len(keys) and self.truncated_batch is None:
            count = (self._step_limit - env.steps_taken) // max_episode_steps
            if count >= min_count:
                batches.append(self._collector(env, self._policy, keys[:count]))
            else:
                count = max(1, (self._step_limit - env.steps_taken) // 4)
                batches += self._collect_until_limit(keys[:count])
            keys = keys[count:]
        return batches

    def _collect_from_stream(self, keys: np.ndarray) -> list[TransitionBatch]:
        if self.truncated_batch is not None:
            return []
        stream = continue_stream(self._env, self._policy, int(keys[0]))
        if batch := stream.collect(self._policy, len(keys), self._step_limit):
            return [batch]
        self.truncated_batch = stream.truncate_episodes()
        return []

    def _collect_until_limit(self, keys: np.ndarray) -> list[TransitionBatch]:
        # Each episode may take one more step after the limit is reached.
        truncating_env = _TruncatingEnv(self._env.env, self._step_limit - 2 * len(keys))
        env = copy.copy(self._env)
        env.env = truncating_env
        if isinstance(env, SkillEnv):
            env.set_skills(env.skills)
        batch, is_truncated = collect(env, self._policy, keys), truncating_env.is_truncated
        if is_truncated.any():
            self.truncated_batch = batch.select_episodes(is_truncated)
        return [] if is_truncated.all() else [batch.select_episodes(~is_truncated)]


def _get_max_episode_steps(env: SkillEnv | PrimitiveEnv) -> int:
    assert env.max_steps is not None
    if isinstance(env, PrimitiveEnv):
        return env.max_steps
    max_skill_steps = max(
        sum(controller.termination.max_steps or UNLIMITED for controller in controllers)
        for controllers in env.controllers
    )
    return min(env.primitive_limit, env.max_steps * max_skill_steps)
