"""Shorten a solution by local search: repeat one other skill, then follow the prior greedily.

With smooth observations a search finds a path but seldom a short one, and a prior that is cloned
from it leads every later search along the same path.
"""

import numpy as np

from asa_garage.acquisition.search.prior_policy import PriorPolicy
from asa_garage.acquisition.search.solutions import Goal
from asa_garage.acquisition.search.tree import Node
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.streams import make_episode_keys

_PERTURBATION_COUNT = 25
#: Fractions of the path length: the most repeats of the other skill, and the most decisions by
#: which they may start before a skill switch.
_MAX_REPEAT_FRACTION, _MAX_OFFSET_FRACTION = 0.45, 0.1


def shorten_path(
    path: list[Node],
    env: SkillEnv,
    lane: int,
    prior_policy: PriorPolicy,
    goal: Goal,
    rng: np.random.Generator,
) -> list[Node]:
    """Try random perturbations of a solution, and keep each that improves it.

    Args:
        path: The solution's nodes, from the root.
        env: The environment, with at least two skills.
        lane: The lane to use. Its state is overwritten.
        prior_policy: Completes each perturbed path.
        goal: The condition that a path must still meet.
        rng: The source of the perturbations.

    Returns:
        The best path found, by return and then by primitive steps. It may be `path`.
    """
    lanes, skill_count = np.array([lane]), len(env.skills)
    for _ in range(_PERTURBATION_COUNT):
        # Most improvements are at the start, or where the skill switches.
        switches = [0, *np.flatnonzero(np.diff([node.skill_index for node in path[1:]])) + 1]
        offset = rng.integers(2) * rng.integers(int(_MAX_OFFSET_FRACTION * len(path)) + 1)
        start = max(0, int(rng.choice(switches) - offset))
        node, repeats_left = path[start], 1 + int(_MAX_REPEAT_FRACTION * len(path) * rng.random())
        skill_index = int(path[start + 1].skill_index + rng.integers(1, skill_count)) % skill_count
        best_end = path[-1]
        env.restore(lanes, [node.state], make_episode_keys(rng, 1))
        while node.primitive_steps < best_end.primitive_steps - 1:
            if (repeats_left := repeats_left - 1) < 0:
                skill_index = int(prior_policy.compute_surprisals(node.observation[None]).argmin())
            step = env.step(lanes, np.array([[skill_index]], np.float32))
            assert step.durations is not None
            reward, duration, status = step.rewards[0], int(step.durations[0]), int(step.status[0])
            observation, state = env.observe(lanes)[0], env.save(lanes)[0]
            steps, total_reward = node.primitive_steps + duration, node.total_reward + reward
            node = Node(node, skill_index, observation, steps, total_reward, state)
            solved = goal.is_met(total_reward, reward, duration, status)
            best_score = best_end.total_reward, -best_end.primitive_steps
            if solved and (total_reward, -steps) > best_score:
                path = node.get_path()
            if solved or status:
                break
    return path
