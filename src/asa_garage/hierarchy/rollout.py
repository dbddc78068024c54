"""Run a policy for complete episodes in a batched environment."""

from collections.abc import Callable, Sequence

import numpy as np

from asa_garage.data.lazy_inputs import pack_bytes
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import SUCCEEDED, TERMINATED, BatchEnv
from asa_garage.hierarchy.compiled_rollout import collect_compiled, drop_columns
from asa_garage.hierarchy.episode_stream import EpisodeStream, is_vector_env
from asa_garage.numerics.streams import ACTION_STREAM, split_keys, split_keys_by_row
from asa_garage.policies.actors import Actor
from asa_garage.policies.policy import Policy

#: Called before each step with the lanes that take it, and the indices of their episodes.
StepCallback = Callable[[np.ndarray, np.ndarray], None]
#: `collect`, or the same on workers.
Collector = Callable[[BatchEnv, Policy | Actor, np.ndarray], TransitionBatch]


def collect(
    env: BatchEnv,
    policy: Policy | Actor,
    keys: np.ndarray,
    callback: StepCallback | None = None,
    *,
    keep_observations: bool = True,
) -> TransitionBatch:
    """Run one complete episode for each key.

    Args:
        env: The environment, which must have `max_steps`.
        policy: A policy, or an actor that takes the environment's observations as they are.
        keys: The random key of each episode, shape (E,). The first seeds a vector environment.
        callback: Called before each step.
        keep_observations: If false, the batch's observations have no columns, so that memory does
            not grow with the size of an observation times the number of steps.

    Returns:
        The episodes in the order of `keys`, with the observations that `env` gave.
    """
    if (
        isinstance(policy, Policy)
        and not callback
        and (batch := collect_compiled(env, policy, keys, keep_observations))
    ):
        return batch
    pack: Callable[[np.ndarray], np.ndarray] = np.asarray
    if not keep_observations:
        pack = drop_columns
    elif getattr(getattr(policy, "actor", None), "reads_images", False):
        pack = pack_bytes
    if is_vector_env(env) and not callback:
        batch = EpisodeStream(env, int(keys[0]), pack).collect(policy, len(keys))
        assert batch is not None
        return batch
    group_size = len(keys) if env.has_fixed_width else env.lane_count
    return TransitionBatch.concatenate(
        [
            _collect_group(env, policy, keys[start : start + group_size], start, callback, pack)
            for start in range(0, len(keys), group_size)
        ]
    )


def _collect_group(
    env: BatchEnv,
    policy: Policy | Actor,
    keys: np.ndarray,
    first_episode: int,
    callback: StepCallback | None,
    pack: Callable[[np.ndarray], np.ndarray],
) -> TransitionBatch:
    """Step all lanes together. With more keys than lanes, a lane that ends starts the next."""
    assert env.max_steps is not None
    lanes = np.arange(min(len(keys), env.lane_count))
    episodes, next_episode = lanes.copy(), len(lanes)
    action_keys = split_keys(keys, ACTION_STREAM)
    lengths, status = np.zeros((2, len(keys)), np.int64)
    env.reset(lanes, keys[episodes])
    policy.begin(len(lanes))
    rounds, endings = [], []
    while len(lanes):
        if callback:
            callback(lanes, first_episode + episodes)
        observations, masks = env.observe(lanes), env.action_masks(lanes)
        arguments = lanes, observations, split_keys_by_row(action_keys, lengths, episodes)
        actions = policy.act(*arguments, **({} if masks is None else {"action_masks": masks}))
        step = env.step(lanes, actions)
        times = lengths[episodes]
        rounds.append(
            (episodes, times, masks, pack(observations), actions, step.rewards, *step[2:])
        )
        lengths[episodes] = times + 1
        if not (step.status.any() or len(rounds) >= env.max_steps):
            continue
        status[episodes] = step.status
        if (is_timeout := (step.status == 0) & (times + 1 == env.max_steps)).any():
            status[episodes[is_timeout]] = env.truncate(lanes[is_timeout])
        if not (has_ended := status[episodes] > 0).any():
            continue
        endings.append((episodes[has_ended], pack(env.observe(lanes[has_ended]))))
        new_lanes = lanes[has_ended][: len(keys) - next_episode]
        lanes, episodes = lanes[~has_ended], episodes[~has_ended]
        if len(new_lanes):
            new_episodes = next_episode + np.arange(len(new_lanes))
            next_episode += len(new_lanes)
            env.reset(new_lanes, keys[new_episodes])
            if restart := getattr(policy, "restart", None):
                restart(new_lanes)
            lanes, episodes = np.append(lanes, new_lanes), np.append(episodes, new_episodes)

    round_episodes, round_times, round_masks, *columns = zip(*rounds, strict=True)
    starts, step_count = np.cumsum(lengths) - lengths, int(lengths.sum())
    rows = [
        starts[indices] + times for indices, times in zip(round_episodes, round_times, strict=True)
    ]
    packed = [_scatter(column, rows, step_count) for column in columns if column[0] is not None]
    if step.durations is None:
        packed += [np.ones(step_count, np.int64), packed[-1], np.ones(step_count)]
    ended_episodes, last_observations = zip(*endings, strict=True)
    packed += [lengths, _scatter(last_observations, ended_episodes, len(keys))]
    packed += [status & TERMINATED > 0, status & SUCCEEDED > 0]
    if masks is not None:
        packed.append(_scatter(round_masks, rows, step_count))
    return TransitionBatch(*packed)


def _scatter(
    rounds: Sequence[np.ndarray], rows: Sequence[np.ndarray], row_count: int
) -> np.ndarray:
    packed = np.empty(
        (row_count, *rounds[0].shape[1:]), np.result_type(*{values.dtype for values in rounds})
    )
    for values, indices in zip(rounds, rows, strict=True):
        packed[indices] = values
    return packed
