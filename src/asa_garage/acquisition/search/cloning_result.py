"""The skills and the top policy that are cloned from a set of solutions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from asa_garage.data.transitions import TransitionBatch
from asa_garage.numerics.fitting import predict
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.skill import Skill


@dataclass(frozen=True, eq=False)
class CloningResult:
    """New skills, and a top policy that selects among all skills as the solutions did.

    Attributes:
        skills: The new skills, which follow the current ones. There may be none.
        network: The top policy's MLP, with one output for each current and new skill.
        normalizer: The normalizer of its inputs.
        observations: The raw observations that it was trained on, shape (N, D).
        skill_indices: Their labels, shape (N,).
        is_complete: Whether every solution ends its episode, so that exploration can stop.
        max_solution_steps: The primitive steps of the longest solution.
    """

    skills: list[Skill]
    network: np.ndarray
    normalizer: Normalizer
    observations: np.ndarray
    skill_indices: np.ndarray
    is_complete: bool
    max_solution_steps: int

    def to_transitions(self) -> tuple[TransitionBatch, np.ndarray]:
        """Return distillation data for a top policy that is not an MLP.

        Returns:
            N one-step episodes with raw observations, and the cloned policy's probabilities at
            them, shape (N, skills).
        """
        count = len(self.skill_indices)
        zeros, ones = np.zeros(count), np.ones(count, np.int64)
        batch = TransitionBatch(
            observations=self.observations,
            actions=self.skill_indices[:, None].astype(np.float32),
            rewards=zeros,
            durations=ones,
            discounted_rewards=zeros,
            discounts=zeros,
            lengths=ones,
            last_observations=self.observations,
            terminated=np.ones(count, bool),
            succeeded=np.zeros(count, bool),
        )
        return batch, softmax(predict(self.network, self.normalizer(self.observations)), axis=1)
