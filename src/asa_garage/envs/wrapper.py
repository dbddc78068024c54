"""Wrappers around a batched environment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.batch import TRUNCATED, BatchEnv, Step
from asa_garage.envs.success import SuccessEvidence


class BatchWrapper(BatchEnv):
    """A `BatchEnv` that delegates to `env`. Subclasses override the methods that they change."""

    def __init__(self, env: BatchEnv) -> None:
        self.env, self.has_fixed_width = env, env.has_fixed_width
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.lane_count, self.notes = env.lane_count, env.notes

    @cached_property
    def max_steps(self) -> int | None:  # type: ignore[override]
        """The limit of `env`, read lazily because finding it may take many primitive steps."""
        return self.env.max_steps

    @property
    def observation_origin(self) -> np.ndarray | None:  # type: ignore[override]
        """The offset that the wrapped environment subtracts from observations, if any."""
        return self.env.observation_origin

    @property
    def steps_taken(self) -> int:
        """The total number of primitive steps taken."""
        return self.env.steps_taken

    @steps_taken.setter
    def steps_taken(self, count: int) -> None:
        self.env.steps_taken = count

    @property
    def reports_success(self) -> bool:
        """Whether the task defines success."""
        return self.env.reports_success

    @reports_success.setter
    def reports_success(self, value: bool) -> None:
        self.env.reports_success = value

    @property
    def success_evidence(self) -> SuccessEvidence:
        return self.env.success_evidence

    def add_success_evidence(self, evidence: SuccessEvidence) -> None:
        self.env.add_success_evidence(evidence)

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        self.env.reset(lanes, keys)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        return self.env.step(lanes, actions)

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        return self.env.observe(lanes)

    def save(self, lanes: np.ndarray) -> Sequence[Any]:
        return self.env.save(lanes)

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        self.env.restore(lanes, states, keys)

    def carried_state(self) -> dict[str, Any] | None:
        return self.env.carried_state()

    def load_carried_state(self, state: dict[str, Any] | None) -> None:
        self.env.load_carried_state(state)

    def truncate(self, lanes: np.ndarray) -> np.ndarray:
        return self.env.truncate(lanes)

    def action_masks(self, lanes: np.ndarray) -> np.ndarray | None:
        return self.env.action_masks(lanes)

    def observe_native(self, lanes: np.ndarray) -> Sequence[Any]:
        return self.env.observe_native(lanes)

    def verify_restore(self) -> None:
        self.env.verify_restore()

    def render(self, lane: int) -> np.ndarray:
        return self.env.render(lane)

    def close(self) -> None:
        self.env.close()


class SubtaskWrapper(BatchWrapper):
    """A wrapper that defines its own goal. A truncated episode never counts as a success."""

    def truncate(self, lanes: np.ndarray) -> np.ndarray:
        return np.full(len(lanes), TRUNCATED)


@dataclass
class Recording:
    """The trajectory of one lane: T + 1 flat observations, T action rows and T rewards."""

    observations: list[np.ndarray]
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class Recorder(BatchWrapper):
    """Records in `recordings[lane]` every step since that lane was last reset or restored."""

    def __init__(self, env: BatchEnv) -> None:
        super().__init__(env)
        self.recordings: dict[int, Recording] = {}

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        super().reset(lanes, keys)
        self._start_recordings(lanes)

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        super().restore(lanes, states, keys)
        self._start_recordings(lanes)

    def _start_recordings(self, lanes: np.ndarray) -> None:
        for lane, observation in zip(lanes.tolist(), self.observe(lanes), strict=True):
            self.recordings[lane] = Recording([observation])

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        step = super().step(lanes, actions)
        rows = zip(lanes.tolist(), self.observe(lanes), actions, step.rewards, strict=True)
        for lane, observation, action, reward in rows:
            recording = self.recordings[lane]
            recording.observations.append(observation)
            recording.actions.append(action)
            recording.rewards.append(reward)
        return step

    def to_transitions(self, decisions: TransitionBatch) -> TransitionBatch:
        """Return the recorded primitive steps, undiscounted, with `skill_starts`.

        Args:
            decisions: The episodes that skills have just run in this environment, with episode i
                on lane i. They provide the skill boundaries and each episode's outcome.
        """
        recordings = [self.recordings[lane] for lane in range(len(decisions.lengths))]
        rewards = np.concatenate([recording.rewards for recording in recordings])
        skill_starts = np.zeros(len(rewards), bool)
        skill_starts[np.cumsum(decisions.durations) - decisions.durations] = True
        return TransitionBatch(
            observations=np.concatenate([recording.observations[:-1] for recording in recordings]),
            actions=np.concatenate([recording.actions for recording in recordings]),
            rewards=rewards,
            durations=np.ones(len(rewards), np.int64),
            discounted_rewards=rewards,
            discounts=np.ones(len(rewards)),
            lengths=decisions.sum_by_episode(decisions.durations),
            last_observations=np.array([recording.observations[-1] for recording in recordings]),
            terminated=decisions.terminated,
            succeeded=decisions.succeeded,
            skill_starts=skill_starts,
        )
