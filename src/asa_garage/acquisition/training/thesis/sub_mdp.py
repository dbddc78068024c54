"""The MDP in which the thesis trains a new skill (section 4.4)."""

import numpy as np
from gymnasium import spaces

from asa_garage.acquisition.training.regions import RegionTolerance
from asa_garage.acquisition.training.rollouts import Occurrences
from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.batch import SUCCEEDED, TERMINATED, BatchEnv, Step
from asa_garage.envs.wrapper import SubtaskWrapper
from asa_garage.numerics.streams import split_keys


class EndRegionMDP(SubtaskWrapper):
    """Episodes from the start of a random occurrence (eq. 4.5) to its end region (eq. 4.6).

    Entering the paired region gives a reward of 1 and ends the episode. Other rewards are 0.

    Args:
        env: The primitive environment.
        occurrences: The pairs of start state and end observation.
        tolerance: The half-widths of an end region, shape (D,).
        max_steps: The time limit, in primitive steps.
    """

    reports_success = True

    def __init__(
        self, env: BatchEnv, occurrences: Occurrences, tolerance: np.ndarray, max_steps: int
    ) -> None:
        super().__init__(env)
        self._occurrences, self.max_steps = occurrences, max_steps
        self._tolerance = RegionTolerance.from_half_widths(tolerance)
        self.observation_space = spaces.Box(-np.inf, np.inf, (env.observation_size,), np.float32)
        self.action_scale = ActionScale.from_space(env.action_space)
        self._occurrence_indices = np.zeros(self.lane_count, np.int64)

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        self._occurrence_indices[lanes] = split_keys(keys, 0) % len(self._occurrences)
        self.restore(lanes, list(self._occurrences.states[self._occurrence_indices[lanes]]), keys)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        if self.action_scale:
            actions = self.action_scale.to_actions(actions)
        status = self.env.step(lanes, actions).status & ~SUCCEEDED
        ends = self._occurrences.ends[self._occurrence_indices[lanes], 0]
        succeeded = self._tolerance.contains(self.env.observe(lanes), ends)
        return Step(succeeded.astype(float), np.where(succeeded, TERMINATED | SUCCEEDED, status))
