"""Learn new skills from the segments of solutions that no current skill performs."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from gymnasium import spaces

from asa_garage.acquisition.search.solutions import NO_SKILL, Solution
from asa_garage.acquisition.training.skill_cloning import clone_closed_loop_skill
from asa_garage.envs.batch import decode_actions
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.skill import Skill

#: A group needs a segment in this fraction of the solutions. Rarer ones are search noise.
_MIN_SOLUTION_FRACTION = 0.2
#: If this fraction of a group's segments have the same actions, those actions are the skill.
_MIN_IDENTICAL_FRACTION = 0.9
_MAX_CLOSED_LOOP_STEPS = 20


def learn_segment_skills(
    solutions: Sequence[Solution],
    env: SkillEnv,
    normalizer: Normalizer,
    max_skills: int,
    make_name: Callable[[], str],
    hidden_sizes: Sequence[int],
    rng: np.random.Generator,
) -> tuple[list[Skill], np.ndarray, np.ndarray]:
    """Make one skill for each group of `NO_SKILL` segments, largest group first.

    Discrete segments are grouped by their last action. Continuous ones form a single group.

    Args:
        solutions: At least one solution.
        env: The environment with the current skills. It is not stepped.
        normalizer: Says which features a cloned skill encodes as categories.
        max_skills: The most skills to make.
        make_name: Returns an unused skill name.
        hidden_sizes: The hidden layers of a cloned skill.
        rng: The source of initial weights and minibatches.

    Returns:
        The new skills, and examples for a top policy: raw observations of shape (N, D), and
        indices of shape (N,) into the current skills followed by the new ones.
    """
    observations = np.concatenate([solution.observations for solution in solutions])
    skill_indices = np.concatenate([solution.skill_indices for solution in solutions])
    actions = np.concatenate([solution.actions for solution in solutions])
    space, skills = env.env.action_space, list[Skill]()
    groups = _group_segments(solutions, isinstance(space, spaces.Discrete))
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    for last_action, segments in largest_first[:max_skills]:
        keys = [actions[segment].tobytes() for segment in segments]
        modal_key, modal_count = Counter(keys).most_common(1)[0]
        if modal_count >= _MIN_IDENTICAL_FRACTION * len(keys):
            segments = [each for each, key in zip(segments, keys, strict=True) if key == modal_key]
            skill = Skill.from_actions(make_name(), decode_actions(space, actions[segments[0]]))
            starts = np.array([segment[0] for segment in segments])
        else:
            # A closed-loop skill can start at any step of a segment.
            starts = np.concatenate(segments)
            max_steps = min(max(map(len, segments)), _MAX_CLOSED_LOOP_STEPS)
            skill = clone_closed_loop_skill(
                make_name(),
                observations[starts],
                actions[starts],
                space,
                normalizer,
                max_steps,
                hidden_sizes,
                rng,
            )
            skill = skill.replace_policy(greedy=True).replace_termination(last_action=last_action)
        skill_indices[starts] = len(env.skills) + len(skills)
        skills.append(skill)
    has_skill = skill_indices != NO_SKILL
    if has_skill.all():  # Avoid a copy, which is large for images.
        return skills, observations, skill_indices
    return skills, observations[has_skill], skill_indices[has_skill]


def _group_segments(
    solutions: Sequence[Solution], is_discrete: bool
) -> dict[int | None, list[np.ndarray]]:
    """Group segments by last action. Each is an array of indices into the concatenated steps."""
    groups, solution_indices, offset = defaultdict(list), defaultdict(set), 0
    for solution_index, solution in enumerate(solutions):
        step_count = len(solution.skill_indices)
        for skill_index, run in itertools.groupby(range(step_count), solution.skill_indices.item):
            if skill_index == NO_SKILL:
                steps = np.fromiter(run, np.int64)
                last_action = int(solution.actions[steps[-1], 0]) if is_discrete else None
                groups[last_action].append(offset + steps)
                solution_indices[last_action].add(solution_index)
        offset += step_count
    min_count = _MIN_SOLUTION_FRACTION * len(solutions)
    return {key: groups[key] for key in groups if len(solution_indices[key]) >= min_count}
