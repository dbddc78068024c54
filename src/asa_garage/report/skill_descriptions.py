"""Text summaries of a skill's actions, effect, length and usage, computed from its invocations."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from gymnasium import spaces

from asa_garage.envs.batch import BatchEnv, decode_actions
from asa_garage.hierarchy.space_labels import (
    ObservationField,
    format_action,
    list_observation_fields,
)
from asa_garage.report.skill_invocations import Invocation

#: A change is reported only if it occurs in at least this fraction of the invocations.
_MIN_AGREEMENT = 0.7
_MAX_CHANGES, _MAX_ACTION_FREQUENCIES, _MAX_RUNS = 3, 6, 8
#: Single pixels are uninformative, so a larger field is reported only if no other field changes.
_MAX_SMALL_FIELD_SIZE = 32
#: With fewer invocations, some feature would separate two groups by chance.
_MIN_GROUP_SIZE = 8


def format_count(count: int, noun: str) -> str:
    """Return text such as `1 step` or `1,200 steps`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_run_lengths(names: Iterable[str]) -> str:
    """Return `names` run-length encoded, such as `left x3, forward`, truncated to 8 runs."""
    runs = [(name, len(list(group))) for name, group in itertools.groupby(names)]
    items = [name if count == 1 else f"{name} x{count}" for name, count in runs[:_MAX_RUNS]]
    return ", ".join(items) + (", ..." if len(runs) > _MAX_RUNS else "")


def describe_actions(
    invocations: Sequence[Invocation], env: BatchEnv, action_names: Sequence[str]
) -> str:
    """Describe the primitive actions of a skill.

    Args:
        invocations: At least one invocation of the skill.
        env: The primitive environment.
        action_names: The name of each discrete action, or empty for other action spaces.

    Returns:
        The action sequence of at least half of the invocations if there is one. Otherwise the
        action frequencies, or quantiles if the actions are unnamed and take many values.
    """

    def label_actions(actions: np.ndarray) -> tuple[str, ...]:
        if action_names:
            return tuple(action_names[int(index)] for index in actions[:, 0])
        return tuple(map(format_action, decode_actions(env.action_space, actions)))

    sequences = [label_actions(invocation.actions) for invocation in invocations]
    modal_sequence, count = Counter(sequences).most_common(1)[0]
    if count >= len(sequences) / 2:
        suffix = f" (in {count / len(sequences):.0%} of calls)" if count < len(sequences) else ""
        return format_run_lengths(modal_sequence) + suffix
    action_counts = Counter(itertools.chain(*sequences))
    if action_names or len(action_counts) <= _MAX_ACTION_FREQUENCIES:
        return ", ".join(
            f"{name} {count / action_counts.total():.0%}"
            for name, count in action_counts.most_common(_MAX_ACTION_FREQUENCIES)
        )
    encoded_actions = np.concatenate([invocation.actions for invocation in invocations])
    actions = decode_actions(env.action_space, encoded_actions)
    low, median, high = map(format_action, np.quantile(actions, [0.1, 0.5, 0.9], axis=0))
    return f"vary from {low} to {high}, with a median of {median}"


def describe_effect(invocations: Sequence[Invocation], env: BatchEnv) -> str:
    """Describe a skill's typical change of state, its mean reward and its task success rate.

    Args:
        invocations: At least one invocation of the skill.
        env: The primitive environment.
    """
    starts = np.array([invocation.start_observation for invocation in invocations])
    ends = np.array([invocation.end_observation for invocation in invocations])
    fields = list_observation_fields(env.observation_space)
    phrases = _describe_motion(invocations) or _describe_goal_distance(fields, starts, ends)
    if not phrases:
        # Small fields, such as a direction, are the most informative.
        for field in sorted(fields, key=lambda field: field.get_values(starts).shape[1]):
            if not phrases or field.get_values(starts).shape[1] <= _MAX_SMALL_FIELD_SIZE:
                phrases = [*phrases, *_describe_field_changes(field, starts, ends)][:_MAX_CHANGES]
    if not phrases:
        changed_count = np.median((starts != ends).sum(axis=1))
        phrases = [
            f"changes {changed_count:.0f} of {starts.shape[1]} observation values"
            + ", with no consistent pattern" * bool((starts != ends).any())
        ]
    if mean_reward := float(np.mean([invocation.reward for invocation in invocations])):
        phrases.append(f"mean reward {mean_reward:.3g}")
    success_rate = np.mean([invocation.succeeded for invocation in invocations])
    if success_rate and env.reports_success:
        phrases.append(f"ends the episode in success in {success_rate:.0%} of calls")
    return "; ".join(phrases)


def _describe_motion(invocations: Sequence[Invocation]) -> list[str]:
    if invocations[0].motion is None:
        return []
    motions = [invocation.motion for invocation in invocations if invocation.motion]
    distance, rotation = np.median(motions, axis=0)
    direction = "left" if rotation > 0 else "right"
    phrases = [f"turns {direction} by {abs(rotation):.0f} degrees"] if abs(rotation) >= 5 else []
    return [*phrases, f"moves {distance:.1f} tiles"]


def _describe_goal_distance(
    fields: Sequence[ObservationField], starts: np.ndarray, ends: np.ndarray
) -> list[str]:
    goals = [field for field in fields if field.name in ("achieved_goal", "desired_goal")]
    if len(goals) < 2 or goals[0].space.shape != goals[1].space.shape:
        return []
    before, after = (
        np.median(np.linalg.norm(goals[0].get_values(rows) - goals[1].get_values(rows), axis=1))
        for rows in (starts, ends)
    )
    return [f"changes the distance to desired_goal from {before:.2g} to {after:.2g}"]


def _describe_field_changes(
    field: ObservationField, starts: np.ndarray, ends: np.ndarray
) -> list[str]:
    before, after = field.get_values(starts), field.get_values(ends)
    deltas = after - before
    if isinstance(field.space, spaces.Discrete):
        size = int(field.space.n)
        delta, count = Counter((deltas[:, 0] % size).tolist()).most_common(1)[0]
        if delta > size / 2:
            delta -= size
        is_consistent = count >= _MIN_AGREEMENT * len(starts)
        return [f"{field.name} {delta:+d} (mod {size})"] if delta and is_consistent else []
    median_deltas = np.median(deltas, axis=0)
    agreement = (np.sign(deltas) == np.sign(median_deltas)).mean(axis=0) * (median_deltas != 0)
    ranked_columns = np.argsort(-agreement, kind="stable")
    columns = [column for column in ranked_columns if agreement[column] >= _MIN_AGREEMENT]
    return [
        f"{field.format_label(column)} {before[0, column]:.3g} to {after[0, column]:.3g}"
        if np.ptp(before[:, column]) == np.ptp(after[:, column]) == 0
        else f"{field.format_label(column)} {median_deltas[column]:+.2g}"
        for column in columns[:_MAX_CHANGES]
    ]


def describe_length(invocations: Sequence[Invocation]) -> str:
    """Describe the mean and the range of the primitive steps of at least one invocation."""
    lengths = [len(invocation.actions) for invocation in invocations]
    if min(lengths) == max(lengths):
        return format_count(lengths[0], "step")
    return f"{np.mean(lengths):.1f} steps on average, from {min(lengths)} to {max(lengths)}"


def describe_usage(
    invocations: Sequence[Invocation], other_invocations: Sequence[Invocation], env: BatchEnv
) -> str:
    """Describe how often a skill is selected, after which skill, and in which observations.

    Args:
        invocations: The invocations of the skill. May be empty.
        other_invocations: The invocations of all other skills in the same episodes.
        env: The primitive environment.
    """
    episode_keys = {invocation.episode_key for invocation in (*invocations, *other_invocations)}
    episodes = format_count(len(episode_keys), "episode")
    if not invocations:
        return f"never, in {episodes}"
    fraction = len(invocations) / (len(invocations) + len(other_invocations))
    phrases = [
        f"{format_count(len(invocations), 'time')} in {episodes}, which is "
        f"{fraction:.{0 if fraction >= 0.01 else 1}%} of decisions"
    ]
    predecessor_counts = Counter(invocation.previous_skill_name for invocation in invocations)
    predecessor, count = predecessor_counts.most_common(1)[0]
    if count >= max(2, len(invocations) / 2):
        phrases.append(
            "mostly first in an episode" if predecessor is None else f"mostly after {predecessor}"
        )
    if min(len(invocations), len(other_invocations)) >= _MIN_GROUP_SIZE:
        fields = list_observation_fields(env.observation_space)
        phrases += _describe_discriminative_feature(invocations, other_invocations, fields)
    return "; ".join(phrases)


def _describe_discriminative_feature(
    invocations: Sequence[Invocation],
    other_invocations: Sequence[Invocation],
    fields: Sequence[ObservationField],
) -> list[str]:
    """Describe the feature whose 10-90% range at the skill's start best excludes other skills."""
    starts, other_starts = (
        np.array([invocation.start_observation for invocation in group])
        for group in (invocations, other_invocations)
    )
    candidates = []
    for field in fields:
        low, high = np.quantile(field.get_values(starts), [0.1, 0.9], axis=0, method="nearest")
        other_values = field.get_values(other_starts)
        overlaps = ((low <= other_values) & (other_values <= high)).mean(axis=0)
        column = int(overlaps.argmin())
        condition = f"{field.format_label(column)} is {low[column]:.3g}"
        if high[column] > low[column]:
            condition += f" to {high[column]:.3g}"
        candidates.append((overlaps[column], condition))
    overlap, condition = min(candidates)
    if overlap > 1 - _MIN_AGREEMENT:
        return []
    return [f"where {condition}, which holds at {overlap:.0%} of other decisions"]
