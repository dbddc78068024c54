"""Select the best of many skills on complete episodes, by successive halving."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from asa_garage.acquisition.acceptance import SubstitutionRule, collect_with_skill
from asa_garage.acquisition.decision_log import find_occurrences, get_good_episode_mask
from asa_garage.data.transitions import TransitionBatch
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.rows import find_unique_rows
from asa_garage.numerics.streams import make_generator
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill

#: Episodes are truncated at this multiple of the longest good one, so a bad skill costs little.
_TIMEOUT_FACTOR = 1.5
_INITIAL_EPISODES = 6
#: Larger inputs are projected to this size, because a k-d tree is slow in many dimensions.
_MAX_TREE_DIMENSIONS = 32


class SuccessiveHalving:
    """Measures skills against a control, whose episodes the constructor collects.

    Args:
        env: The environment with the current skills.
        policy: The top policy.
        reference: Episodes of that policy, with normalized observations. They show where each
            sequence starts.
        keys: The keys of the episodes on which skills are measured.
    """

    def __init__(
        self, env: SkillEnv, policy: Policy, reference: TransitionBatch, keys: np.ndarray
    ) -> None:
        self._env, self._policy = env.with_env(env.env), policy
        self._reference, self._keys = reference, keys
        episode_steps = reference.sum_by_episode(reference.durations)
        max_steps = int(episode_steps[get_good_episode_mask(reference)].max())
        self._env.primitive_limit = min(env.primitive_limit, int(_TIMEOUT_FACTOR * max_steps))
        first_indices, self._observation_ids = find_unique_rows(reference.observations)
        input_size = reference.observations.shape[1]
        if input_size <= _MAX_TREE_DIMENSIONS:
            self._projection = np.eye(input_size, dtype=np.float32)
        else:
            shape = input_size, _MAX_TREE_DIMENSIONS
            self._projection = make_generator(0, "projection").standard_normal(shape, np.float32)
        self._tree = KDTree(reference.observations[first_indices] @ self._projection)
        self._control_returns = collect(self._env, policy, keys).compute_objective_returns()

    def make_substitution_rule(self, sequence: Sequence[int]) -> SubstitutionRule:
        """Return a rule that gives how often `sequence` started at the nearest reference input."""
        batch = self._reference
        starts = find_occurrences(sequence, batch.skill_indices, batch.lengths, disjoint=True)
        visit_counts = np.bincount(self._observation_ids)
        start_counts = np.bincount(self._observation_ids[starts], minlength=len(visit_counts))
        return partial(self._look_up_nearest, start_counts / visit_counts)

    def _look_up_nearest(
        self, probabilities: np.ndarray, inputs: np.ndarray, _: np.ndarray
    ) -> np.ndarray:
        return probabilities[self._tree.query(inputs @ self._projection)[1]]

    def measure_improvement(
        self, skill: Skill, sequence: Sequence[int], episode_count: int | None = None
    ) -> float:
        """Return the rise in the mean objective when `skill` replaces `sequence`.

        It is measured on the first `episode_count` keys, or by default on all.
        """
        rule, keys = self.make_substitution_rule(sequence), self._keys[:episode_count]
        batch = collect_with_skill(skill, rule, self._env, self._policy, keys)
        differences = batch.compute_objective_returns() - self._control_returns[:episode_count]
        return float(np.mean(differences))

    def select_best(self, entries: Sequence[tuple[Skill, Sequence[int]]]) -> int:
        """Return the index of the best entry. Each is a skill and the sequence that it replaces.

        Each round keeps a quarter of the entries, and triples the episodes.
        """
        remaining, episode_count = list(range(len(entries))), _INITIAL_EPISODES
        while len(remaining) > 1:
            scores = {
                index: self.measure_improvement(*entries[index], episode_count)
                for index in remaining
            }
            best_first = sorted(remaining, key=lambda index: -scores[index])
            remaining = best_first[: max(1, len(remaining) // 4)]
            episode_count *= 3
        return remaining[0]
