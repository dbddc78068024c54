"""Convert spaces and batches to and from garage's."""

import akro
import numpy as np
from garage import EnvSpec, EpisodeBatch, StepType
from gymnasium import spaces

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import BatchEnv
from asa_garage.policies.normalizer import Normalizer

_STEP_TYPES = np.array(list(StepType), dtype=StepType)


def make_env_spec(env: BatchEnv, normalizer: Normalizer | None = None) -> EnvSpec:
    """Return garage's spec for a policy that sees `env` through `normalizer`.

    Observations are floats, and continuous actions are unbounded since environments clip them.
    """
    if isinstance(env.action_space, spaces.Discrete):
        action_space = akro.Discrete(int(env.action_space.n))
    else:
        action_space = akro.Box(-np.inf, np.inf, (env.action_size,))
    shape = env.observation_shape
    if normalizer is not None and normalizer.categorical is not None:
        shape = (normalizer.output_size,)
    return EnvSpec(akro.Box(-np.inf, np.inf, shape), action_space, env.max_steps)


def to_episode_batch(batch: TransitionBatch, spec: EnvSpec) -> EpisodeBatch:
    """Return `batch`, whose observations must be normalized as `spec` describes, as garage's."""
    last_rows = np.cumsum(batch.lengths) - 1
    step_types = np.full(len(batch), StepType.MID.value)
    step_types[batch.starts] = StepType.FIRST
    step_types[last_rows] = np.where(batch.terminated, StepType.TERMINAL, StepType.TIMEOUT)
    success = np.zeros(len(batch), bool)
    success[last_rows] = batch.succeeded
    shape = (-1, *spec.observation_space.shape)
    is_discrete = isinstance(spec.action_space, akro.Discrete)
    return EpisodeBatch(
        env_spec=spec,
        episode_infos={},
        observations=batch.observations.reshape(shape),
        last_observations=batch.last_observations.reshape(shape),
        actions=batch.skill_indices if is_discrete else batch.actions,
        rewards=batch.rewards,
        env_infos={
            "success": success,
            "duration": batch.durations,
            "discounted_reward": batch.discounted_rewards,
            "discount": batch.discounts,
        },
        agent_infos={},
        step_types=_STEP_TYPES[step_types],
        lengths=batch.lengths,
    )


def from_episode_batch(batch: EpisodeBatch) -> TransitionBatch:
    """Return garage's `batch` as ours, with the observations that garage saw.

    A batch from a plain garage environment carries no discounts, and gets 1 for each. As in
    garage, an episode has succeeded if `success` was true at any step.
    """
    step_count, infos = len(batch.rewards), batch.env_infos
    flatten = batch.env_spec.observation_space.flatten_n
    lengths, rewards = batch.lengths.astype(np.int64), batch.rewards.astype(float)
    last_rows = np.cumsum(lengths) - 1
    success = infos.get("success", np.zeros(step_count)).reshape(step_count, -1).any(axis=1)
    if "discounted_reward" not in infos:
        infos = {}  # Any `duration` or `discount` is the environment's own, with another meaning.
    return TransitionBatch(
        observations=flatten(batch.observations).astype(np.float32),
        actions=batch.actions.reshape(step_count, -1).astype(np.float32),
        rewards=rewards,
        durations=infos.get("duration", np.ones(step_count, np.int64)),
        discounted_rewards=infos.get("discounted_reward", rewards),
        discounts=infos.get("discount", np.ones(step_count)),
        lengths=lengths,
        last_observations=flatten(batch.last_observations).astype(np.float32),
        terminated=batch.step_types[last_rows] == StepType.TERMINAL,
        succeeded=np.logical_or.reduceat(success, last_rows - lengths + 1),
    )
