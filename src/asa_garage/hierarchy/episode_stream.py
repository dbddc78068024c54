"""Sample complete episodes from a vector environment, whose slots all step together.

Episodes are returned in the order in which they started, so short ones are not favored. Those that
a call does not return continue in the next call, so training wastes no step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from asa_garage.data.lazy_inputs import pack_bytes
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.adapters.vector_adapter import VectorAdapter
from asa_garage.envs.batch import SUCCEEDED, TERMINATED, BatchEnv
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.hierarchy.slot_agents import NO_DECISION, make_slot_agent
from asa_garage.policies.policy import Policy

Packer = Callable[[np.ndarray], np.ndarray]
_INITIAL_CAPACITY = 64
#: The episode id of a slot that is resetting, or whose episode the caller's limit has ended.
_IDLE = np.iinfo(np.int64).max


def is_vector_env(env: BatchEnv) -> bool:
    """Return whether an `EpisodeStream` can sample `env`."""
    return type(env) in (SkillEnv, PrimitiveEnv) and isinstance(vars(env)["env"], VectorAdapter)


def continue_stream(env: Any, policy: Policy, key: int) -> "EpisodeStream":
    """Return the stream in progress if it has the skills and limit of `env`, or else a new one."""
    stream = env.env.stream
    if not (stream and stream.accepts(env)):
        reads_images = getattr(getattr(policy, "actor", None), "reads_images", False)
        stream = EpisodeStream(env, key, pack_bytes if reads_images else np.asarray)
        env.env.stream = stream
    stream.agent.env = env
    return stream


class EpisodeStream:
    """Resets a vector environment, and then buffers its steps until their episodes are returned.

    Args:
        env: An environment for which `is_vector_env` is true.
        key: Seeds the environment and the policy.
        pack: Converts observations to their stored form.
    """

    def __init__(self, env: Any, key: int, pack: Packer = np.asarray) -> None:
        self._env, self._pack, self._key = env, pack, key
        self._adapter: VectorAdapter = env.env
        self._controllers = getattr(env, "controllers", None)
        self.agent = make_slot_agent(env, self._adapter, key)
        self._has_long_skills = self.agent.has_long_skills
        self._max_steps = env.primitive_limit if self._has_long_skills else env.max_steps
        self._ids = np.full(self._adapter.slot_count, _IDLE)
        self._start_times = np.zeros(self._adapter.slot_count, np.int64)
        self._time = self._oldest_time = self._next_id = self._returned_count = 0
        self._next_timeout = self._max_steps
        #: Ring buffers of observations, decisions and rewards, indexed by time and slot.
        self._buffers: list[np.ndarray] = []
        #: Arrays of id, slot, start time, length, status and last observation of ended episodes.
        self._endings: list[tuple[np.ndarray, ...]] = []
        self._adapter.reset_slots(key)

    def accepts(self, env: BatchEnv) -> bool:
        """Return whether the episodes in progress are episodes of `env`."""
        has_same_skills = getattr(env, "controllers", None) is self._controllers
        return has_same_skills and env.max_steps == self._env.max_steps

    def collect(
        self, policy: Any, count: int, step_limit: int = UNLIMITED
    ) -> TransitionBatch | None:
        """Return the next `count` episodes, taking any further steps with `policy`.

        Near `step_limit` total steps, return only those that have ended, or None if none has.
        """
        if policy is not self.agent.policy:
            self.agent.set_policy(policy)
        adapter, end_id = self._adapter, self._returned_count + count
        last_step_count = step_limit - 2 * adapter.slot_count  # Room for `truncate_episodes`.
        while self._next_id < end_id or self._ids.min() < end_id:
            # The condition above changes only when an episode ends.
            ending_count = len(self._endings)
            while len(self._endings) == ending_count:
                if adapter.steps_taken > last_step_count:
                    return self._pop_episodes(_IDLE)
                self._step()
        self._returned_count = end_id
        return self._pop_episodes(end_id)

    def truncate_episodes(self) -> TransitionBatch:
        """Take a last step, and return every episode that remains. The stream is then spent."""
        self._step()
        self._truncate_slots(np.flatnonzero(self._ids != _IDLE))
        self._adapter.stream, batch = None, self._pop_episodes(_IDLE)
        return batch or self.truncate_episodes()

    def _step(self) -> None:
        adapter, time = self._adapter, self._time
        if len(slots := adapter.starting_slots):
            self._ids[slots] = np.arange(self._next_id, self._next_id + len(slots))
            self._start_times[slots] = time
            self._next_id += len(slots)
            self.agent.start(slots)
        observations = self._pack(adapter.observations)
        decisions, actions, stopped_slots = self.agent.act()
        if stopped_slots and self._truncate_slots(np.array(stopped_slots)):
            return
        rewards, ended, status = adapter.step_slots(actions)
        self._store_step(observations, decisions, rewards)
        if len(ended):
            self._end_episodes(ended, status, adapter.final_observations)
        if self._time >= self._next_timeout:
            deadlines = np.where(self._ids == _IDLE, self._time, self._start_times)
            deadlines += self._max_steps
            self._next_timeout = int(deadlines.min())
            self._truncate_slots(np.flatnonzero(deadlines <= self._time))

    def _store_step(self, observations: np.ndarray, decisions: np.ndarray, rewards: Any) -> None:
        if not self._buffers:
            self._buffers = [
                np.empty((_INITIAL_CAPACITY, *values.shape), values.dtype)
                for values in (observations, decisions, np.asarray(rewards, float))
            ]
        if self._time - self._oldest_time == len(self._buffers[0]):
            # A time has the same row in both halves, whichever the doubled capacity selects.
            self._buffers = [np.concatenate([buffer, buffer]) for buffer in self._buffers]
        if observations.dtype != self._buffers[0].dtype:
            self._buffers[0] = self._buffers[0].astype(np.float32, copy=False)
        first, second, third = self._buffers
        row = self._time % len(first)
        first[row], second[row], third[row] = observations, decisions, rewards
        self._time += 1

    def _truncate_slots(self, slots: np.ndarray) -> bool:
        """End the episodes in `slots`, which then idle until the environment ends them too.

        Returns:
            Whether that left every slot idle, in which case all were reset.
        """
        adapter, slots = self._adapter, slots[self._ids[slots] != _IDLE]
        if not len(slots):
            return False
        self._end_episodes(slots, adapter.truncate_slots(slots), adapter.observations[slots])
        if self._ids.min() != _IDLE:
            return False
        stream = adapter.stream
        adapter.reset_slots(self._key + self._next_id)
        adapter.stream = stream
        return True

    def _end_episodes(self, slots: np.ndarray, status: np.ndarray, last_rows: np.ndarray) -> None:
        starts = self._start_times[slots]
        self._endings.append(
            (self._ids[slots], slots, starts, self._time - starts, status, self._pack(last_rows))
        )
        self._ids[slots] = _IDLE

    def _pop_episodes(self, end_id: int) -> TransitionBatch | None:
        """Remove and return the ended episodes whose id is below `end_id`, in order of id."""
        if not self._endings:
            return None
        columns = [np.concatenate(column) for column in zip(*self._endings, strict=True)]
        ids = columns[0]
        selected = np.flatnonzero(ids < end_id)
        selected = selected[ids[selected].argsort()]
        is_kept = (ids >= end_id) & (ids != _IDLE)
        self._endings = [tuple(column[is_kept] for column in columns)]
        start_times = np.append(columns[2][is_kept], self._start_times[self._ids != _IDLE])
        self._oldest_time = int(start_times.min(initial=self._time))
        if not len(selected):
            return None
        return self._make_batch(*(column[selected] for column in columns[1:]))

    def _make_batch(self, *episode_columns: np.ndarray) -> TransitionBatch:
        slots, start_times, lengths, status, last_observations = episode_columns
        starts, step_count = np.cumsum(lengths) - lengths, int(lengths.sum())
        times = np.arange(step_count) + np.repeat(start_times - starts, lengths)
        capacity, slot_count = self._buffers[0].shape[:2]
        rows = times % capacity * slot_count + np.repeat(slots, lengths)
        observations, actions, rewards = (
            buffer.reshape(capacity * slot_count, *buffer.shape[2:]).take(rows, axis=0)
            for buffer in self._buffers
        )
        env, durations, discounted_rewards = self._env, np.ones(step_count, np.int64), rewards
        if self._has_long_skills:
            is_decision = actions[:, 0] != NO_DECISION
            indices = np.flatnonzero(is_decision)
            durations = np.diff(indices, append=step_count)
            offsets = np.arange(step_count) - np.repeat(indices, durations)
            weights = env.objective.within_skill_discount**offsets
            discounted_rewards = np.add.reduceat(rewards * weights, indices)
            observations, actions = observations[indices], actions[indices]
            rewards = np.add.reduceat(rewards, indices)
            lengths = np.add.reduceat(is_decision.astype(np.int64), starts)
        has_skills = isinstance(env, SkillEnv)
        return TransitionBatch(
            observations=observations,
            actions=actions,
            rewards=rewards,
            durations=durations,
            discounted_rewards=discounted_rewards,
            discounts=env.compute_discounts(durations) if has_skills else np.ones(step_count),
            lengths=lengths,
            last_observations=last_observations,
            terminated=status & TERMINATED > 0,
            succeeded=status & SUCCEEDED > 0,
        )
