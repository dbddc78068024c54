"""Complete episodes in one compiled loop, where the dynamics, the skills and the policy allow it.

The episodes equal those of the lockstep loop in `rollout.py`.
"""

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.action_scale import scale_output
from asa_garage.envs.batch import SUCCEEDED, TERMINATED, TRUNCATED, BatchEnv
from asa_garage.envs.kernel import CompiledEnv, KernelEnv, call_observe, call_step, reset_lane
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.jit import jit
from asa_garage.numerics.network import forward, get_scratch_size, sample_category
from asa_garage.numerics.rows import are_rows_equal, hash_row
from asa_garage.numerics.streams import ACTION_STREAM, SKILL_STREAM, split_key
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.latent_actor import (
    LatentActor,
    LatentNetworks,
    LatentOptions,
    sample_latent_action,
)
from asa_garage.policies.policy import Policy
from asa_garage.skills.compiled import SkillTable, run_skill

_CACHE_SIZE = 2048
_CHUNK_SIZE = 16384


def drop_columns(rows: np.ndarray) -> np.ndarray:
    """Return an array of shape (len(rows), 0). Unlike a slice, it does not keep `rows` alive."""
    return np.empty((len(rows), 0), rows.dtype)


def collect_compiled(
    env: BatchEnv, policy: Policy, keys: np.ndarray, keep_observations: bool = True
) -> TransitionBatch | None:
    """Return one episode for each of `keys`, or None if any part needs Python."""
    actor, top, latent = policy.actor, None, None
    if isinstance(actor, NetworkActor) and isinstance(env, SkillEnv) and env.table:
        scratch, column_count = np.empty(get_scratch_size(actor.network), np.float32), 1
        limits = (env.primitive_limit, env.objective.within_skill_discount)
        top = (env.table, actor.network, actor.greedy, scratch, *limits)
    elif isinstance(actor, LatentActor) and isinstance(env, PrimitiveEnv):
        action_scale, column_count = policy.action_scale or env.action_scale, actor.column_count
        table = action_scale.table.astype(float).ravel() if action_scale else np.zeros(0)
        latent = actor.networks, actor.options, table, np.empty(env.action_size, np.float32)
    else:
        return None
    if not isinstance(env.env, KernelEnv) or env.max_steps is None:
        return None
    batches, normalizer = [], (policy.normalizer.shift, policy.normalizer.scale)
    while len(keys):
        capacity, size = _CHUNK_SIZE + env.max_steps, env.observation_size
        step_buffers = (
            np.empty((capacity, size), np.float32),
            np.empty((capacity, column_count), np.float32),
            np.empty(capacity),
            np.empty(capacity, np.int64),
            np.empty(capacity),
        )
        episode_buffers: tuple[np.ndarray, ...] = (
            np.empty(len(keys), np.int64),
            np.empty((len(keys), size), np.float32),
            np.empty(len(keys), np.int64),
        )
        buffers = step_buffers, episode_buffers
        episode_count, step_count = _run_episodes(
            env.env.compiled, top, latent, normalizer, env.max_steps, keys, *buffers
        )
        columns: list[np.ndarray] = [buffer[:step_count] for buffer in step_buffers]
        lengths, last_observations, status = (buffer[:episode_count] for buffer in episode_buffers)
        if not keep_observations:
            columns[0], last_observations = map(drop_columns, (columns[0], last_observations))
        if policy.action_scale:
            columns[1] = policy.action_scale.to_actions(columns[1])
        durations = columns[3]
        if isinstance(env, SkillEnv):
            columns.append(env.compute_discounts(durations))
        else:
            columns.append(np.ones(step_count))
        columns += [lengths, last_observations, status & TERMINATED > 0, status & SUCCEEDED > 0]
        batches.append(TransitionBatch(*columns))
        env.steps_taken += int(durations.sum())
        keys = keys[episode_count:]
    return TransitionBatch.concatenate(batches)


@jit
def _normalize(
    observation: np.ndarray, shift: np.ndarray, scale: np.ndarray, inputs: np.ndarray
) -> None:
    for index in range(len(inputs)):
        inputs[index] = (observation[index] - shift[index]) / scale[index]


@jit
def _run_episodes(
    env: CompiledEnv,
    top: tuple[SkillTable, np.ndarray, bool, np.ndarray, int, float] | None,
    latent: tuple[LatentNetworks, LatentOptions, np.ndarray, np.ndarray] | None,
    normalizer: tuple[np.ndarray, np.ndarray],
    max_decisions: int,
    keys: np.ndarray,
    step_buffers: tuple[np.ndarray, ...],
    episode_buffers: tuple[np.ndarray, ...],
) -> tuple[int, int]:
    """Fill the buffers until they might overflow. Return how many episodes and steps they hold.

    Either `top` selects skills or `latent` takes primitive actions. Numba compiles the other out.
    `latent` ends with the flat table of an `ActionScale`, or none, and a buffer for one action.
    """
    shift, scale = normalizer
    observations, actions, rewards, durations, discounted_rewards = step_buffers
    lengths, last_observations, statuses = episode_buffers
    inputs = np.empty(len(shift), np.float32)
    if top is not None:
        table, network, greedy, scratch, max_steps, step_discount = top
        # Observations often recur, so each cache slot holds the row of one and its logits.
        bits = observations.view(np.int32)
        cached_rows = np.full(_CACHE_SIZE, -1)
        cached_logits = np.empty((_CACHE_SIZE, len(table.offsets) - 1), np.float32)
        logits = np.empty(cached_logits.shape[1], np.float32)
    latent_state, row = np.zeros(2, np.int64), 0
    for episode, key in enumerate(keys):
        if row >= _CHUNK_SIZE:
            return episode, row
        reset_lane(env, 0, key)
        action_stream, skill_stream = split_key(key, ACTION_STREAM), split_key(key, SKILL_STREAM)
        decisions, elapsed, status, latent_state[:] = 0, 0, 0, 0
        while status == 0 and decisions < max_decisions:
            call_observe(env.observe_address, (env.world, env.states[0], observations[row]))
            action_key = split_key(action_stream, decisions)
            if top is not None:
                slot = hash_row(bits[row]) % _CACHE_SIZE
                if cached_rows[slot] < 0 or not are_rows_equal(bits[cached_rows[slot]], bits[row]):
                    cached_rows[slot] = row
                    _normalize(observations[row], shift, scale, inputs)
                    for index, logit in enumerate(forward(network, inputs, scratch)):
                        cached_logits[slot, index] = logit
                for index in range(len(logits)):
                    logits[index] = cached_logits[slot, index]
                skill_index = sample_category(logits, action_key, greedy)
                actions[row, 0] = skill_index
                skill_key, budget = split_key(skill_stream, elapsed), max_steps - elapsed
                outcome = run_skill(env, table, 0, skill_index, skill_key, budget, step_discount)
                rewards[row], status, durations[row], discounted_rewards[row] = outcome
            if latent is not None:
                _normalize(observations[row], shift, scale, inputs)
                sample_latent_action(
                    latent[0], latent[1], latent_state, inputs, action_key, actions[row]
                )
                env.noise_keys[0] += 1
                scale_table, action, noise_key = latent[2], latent[3], env.noise_keys[0]
                for axis in range(len(action)):
                    action[axis] = actions[row, axis]
                    if len(scale_table):
                        action[axis] = scale_output(scale_table, 0, axis, action[axis])
                reward, status = call_step(
                    env.step_address, (env.world, env.states[0], action, noise_key)
                )
                rewards[row], durations[row], discounted_rewards[row] = reward, 1, reward
            elapsed += durations[row]
            decisions += 1
            row += 1
        lengths[episode], statuses[episode] = decisions, status or TRUNCATED
        call_observe(env.observe_address, (env.world, env.states[0], last_observations[episode]))
    return len(keys), row
