"""Collect an agent's episodes with a callback after every primitive step."""

from collections.abc import Callable

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import BatchEnv, Step
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.policies.policy import Policy
from asa_garage.tasks.rendering import MapRenderer

NO_SKILL = -1
#: Called with the lanes that were just reset or stepped, and the index of each lane's active
#: skill, both of shape (n,). The index is `NO_SKILL` after a reset, and for a flat agent.
PrimitiveStepCallback = Callable[[np.ndarray, np.ndarray], None]


def collect_with_step_callback(
    agent: Agent, keys: np.ndarray, callback: PrimitiveStepCallback
) -> TransitionBatch:
    """Return the same batch as `collect`, calling `callback` after each reset and primitive step.

    Args:
        agent: Provides the environment and the policy.
        keys: One random key per episode. Episode i runs on lane i if there are enough lanes.
        callback: See `PrimitiveStepCallback`.
    """
    if not isinstance(agent.env, SkillEnv):
        return collect(_CallbackWrapper(agent.env, callback), agent.policy, keys)
    wrapper, actor = _CallbackWrapper(agent.env.env, callback), agent.policy.actor

    class SkillTrackingActor:
        begin = staticmethod(actor.begin)

        def act(self, lanes: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
            actions = actor.act(lanes, observations, keys)
            wrapper.skill_indices[lanes] = actions[:, 0]
            return actions

    policy = Policy(SkillTrackingActor(), agent.policy.normalizer)
    return collect(agent.env.with_env(wrapper), policy, keys)


def find_map_renderer(env: BatchEnv) -> MapRenderer | None:
    """Return the outermost `MapRenderer` in the wrapper chain of `env`, or None."""
    if isinstance(env, MapRenderer):
        return env
    return find_map_renderer(env.env) if isinstance(env, BatchWrapper) else None


class _CallbackWrapper(BatchWrapper):
    def __init__(self, env: BatchEnv, callback: PrimitiveStepCallback) -> None:
        super().__init__(env)
        self._callback, self.skill_indices = callback, np.full(env.lane_count, NO_SKILL)

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        super().reset(lanes, keys)
        self.skill_indices[lanes] = NO_SKILL
        self._callback(lanes, self.skill_indices[lanes])

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        step = super().step(lanes, actions)
        self._callback(lanes, self.skill_indices[lanes])
        return step
