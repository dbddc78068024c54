"""Collect a hierarchy's decisions together with the primitive steps within them."""

from dataclasses import replace

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.wrapper import Recorder
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.policies.actors import Actor
from asa_garage.policies.policy import Policy


def collect_with_primitive_steps(
    env: SkillEnv, policy: Policy | Actor, keys: np.ndarray
) -> tuple[TransitionBatch, TransitionBatch]:
    """Run the episodes of `collect(env, policy, keys)`, and record every primitive step.

    Recording bypasses the compiled rollout, so use `collect` if decisions are enough.

    Args:
        env: The skills and their environment.
        policy: Selects among the skills.
        keys: The random key of each episode, shape (E,).

    Returns:
        The decisions, and the same E episodes as raw primitive steps with `skill_starts`. Both
        batches have the same objective returns.
    """
    recorder = Recorder(env.env)
    recorded_env = env.with_env(recorder)
    recorded_env.primitive_limit = env.primitive_limit
    decision_batches, primitive_batches = [], []
    for start in range(0, len(keys), env.lane_count):
        # The recorder keeps one episode per lane.
        decisions = collect(recorded_env, policy, keys[start : start + env.lane_count])
        decision_batches.append(decisions)
        primitive_batches.append(recorder.to_transitions(decisions))
    steps = TransitionBatch.concatenate(primitive_batches)
    assert steps.skill_starts is not None
    is_skill_end = np.roll(steps.skill_starts, -1)
    discounts = env.objective.within_skill_discount * np.where(
        is_skill_end, env.objective.between_skills_discount, 1.0
    )
    return TransitionBatch.concatenate(decision_batches), replace(steps, discounts=discounts)
