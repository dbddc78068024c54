"""Record every skill invocation in a few evaluation episodes of an agent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asa_garage.envs.batch import BatchEnv, Step
from asa_garage.envs.wrapper import Recorder
from asa_garage.hierarchy.evaluation import Agent, make_evaluation_keys
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.report.playback import find_map_renderer

#: Episodes are collected in batches until either the episode or the primitive step limit is met.
_MAX_EPISODES, _EPISODES_PER_BATCH, _MAX_TOTAL_STEPS = 24, 4, 1500
#: Episodes are truncated to bound their length, and the observation values that a batch stores.
_MAX_EPISODE_STEPS, _MAX_OBSERVATION_VALUES = 1000, 2**24


class Motion(NamedTuple):
    """A displacement on a map: the distance in tiles, and the leftward rotation in degrees."""

    distance: float
    rotation: float


@dataclass(frozen=True, eq=False)
class Invocation:
    """One execution of a skill, from its selection to its termination."""

    skill_name: str
    #: None for the first decision of an episode.
    previous_skill_name: str | None
    #: Resetting with this key and replaying `preceding_actions` reproduces the start state.
    episode_key: int
    #: Encoded primitive actions, each of shape (steps, action_size).
    preceding_actions: np.ndarray
    actions: np.ndarray
    #: Raw flat observations, each of shape (observation_size,).
    start_observation: np.ndarray
    penultimate_observation: np.ndarray
    end_observation: np.ndarray
    #: The undiscounted sum of its rewards.
    reward: float
    #: Whether the episode ended in success on its last step.
    succeeded: bool
    #: None if the task has no map.
    motion: Motion | None


def record_invocations(agent: Agent, max_total_steps: int = _MAX_TOTAL_STEPS) -> list[Invocation]:
    """Run the first evaluation episodes of a hierarchical agent, and return their invocations.

    Runs up to 24 episodes of up to 1,000 primitive steps, and stops after the batch of episodes
    that reaches `max_total_steps`. Both step limits are lower for large observations.
    """
    assert isinstance(agent.env, SkillEnv)
    recorder = _PoseRecorder(agent.env.env)
    env, batch_size = agent.env.with_env(recorder), min(_EPISODES_PER_BATCH, recorder.lane_count)
    max_steps = min(
        _MAX_EPISODE_STEPS, _MAX_OBSERVATION_VALUES // (batch_size * recorder.observation_size) + 1
    )
    env.primitive_limit, invocations = min(env.primitive_limit, max_steps), list[Invocation]()
    for keys in make_evaluation_keys(_MAX_EPISODES, seed=0).reshape(-1, batch_size):
        batch = collect(env, agent.policy, keys)
        for lane, (start, length) in enumerate(zip(batch.starts, batch.lengths, strict=True)):
            rows = slice(start, start + length)
            skill_names = [env.skill_names[index] for index in batch.skill_indices[rows]]
            end_steps = np.cumsum(batch.durations[rows]).tolist()
            invocations += recorder.split_episode(
                lane, int(keys[lane]), skill_names, end_steps, bool(batch.succeeded[lane])
            )
        total_steps = sum(len(invocation.actions) for invocation in invocations)
        if total_steps >= min(max_total_steps, batch_size * max_steps):
            break
    return invocations


class _PoseRecorder(Recorder):
    """A `Recorder` that also stores each lane's (row, column, heading) if the task has a map."""

    def __init__(self, env: BatchEnv) -> None:
        super().__init__(env)
        self._renderer, self._poses = find_map_renderer(env), dict[int, list[np.ndarray]]()

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        super().reset(lanes, keys)
        self._poses |= {lane: [] for lane in lanes.tolist()}
        self._record_poses(lanes)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        step = super().step(lanes, actions.copy())  # Controllers reuse their action buffer.
        self._record_poses(lanes)
        return step

    def _record_poses(self, lanes: np.ndarray) -> None:
        if self._renderer:
            positions = self._renderer.get_positions(lanes)[1]
            for lane, position in zip(lanes.tolist(), positions, strict=True):
                heading = self._renderer.get_heading(lane) or 0
                self._poses[lane].append(np.array([*position, heading]))

    def split_episode(
        self, lane: int, key: int, skill_names: list[str], end_steps: list[int], succeeded: bool
    ) -> list[Invocation]:
        """Split the lane's recording into invocations. `skill_names[i]` ended at `end_steps[i]`."""
        recording, poses = self.recordings[lane], np.array(self._poses[lane])
        actions = np.array(recording.actions)
        return [
            Invocation(
                skill_name=name,
                previous_skill_name=previous_name,
                episode_key=key,
                preceding_actions=actions[:start],
                actions=actions[start:end],
                start_observation=recording.observations[start],
                penultimate_observation=recording.observations[end - 1],
                end_observation=recording.observations[end],
                reward=float(sum(recording.rewards[start:end])),
                succeeded=succeeded and end == len(actions),
                motion=_compute_motion(poses[start : end + 1]) if self._renderer else None,
            )
            for name, previous_name, start, end in zip(
                skill_names, [None, *skill_names], [0, *end_steps], end_steps, strict=False
            )
        ]


def _compute_motion(poses: np.ndarray) -> Motion:
    headings = np.unwrap(poses[:, 2])
    distance = np.linalg.norm(poses[-1, :2] - poses[0, :2])
    return Motion(float(distance), float(np.degrees(headings[-1] - headings[0])))
