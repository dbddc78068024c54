"""Make a neural skill from recorded primitive steps, by behavior cloning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.batch import enumerate_discrete_actions
from asa_garage.envs.wrapper import Recording
from asa_garage.learners.cloning import BehaviorCloner, LinearDecay, make_smoothed_targets
from asa_garage.numerics.rows import find_unique_rows
from asa_garage.policies.normalizer import CONSTANT_FEATURE_SCALE, Normalizer
from asa_garage.skills.heads import CategoricalHead, GaussianHead, make_head
from asa_garage.skills.neural_inputs import get_input_size, make_batch_inputs
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.primitives import make_basic_actions
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import Termination

#: A closed-loop clone keeps this probability for other actions, so that RL can still find them.
_CLOSED_LOOP_SMOOTHING = 0.15
#: Its initial standard deviation, with the action bounds scaled to -1 and 1.
_CLOSED_LOOP_STD = 0.5

#: A self-stopping clone is categorical if it has at most this many unique actions.
_MAX_ACTION_SET_SIZE = 40
_SELF_STOPPING_SMOOTHING = 0.01
_SELF_STOPPING_SCHEDULE = LinearDecay(initial_rate=0.01, final_fraction=0.02)
#: Its minibatch count: a base, plus a number for each unique input.
_BASE_MINIBATCHES, _MINIBATCHES_PER_INPUT = 1000, 10
#: Its stop examples are repeated once for every this many steps of the mean recording.
_STEPS_PER_STOP_REPEAT = 20
#: Its timeout, as a multiple of the longest recording.
_TIMEOUT_FACTOR = 1.15


def clone_closed_loop_skill(
    name: str,
    observations: np.ndarray,
    actions: np.ndarray,
    action_space: spaces.Space[Any],
    normalizer: Normalizer,
    max_steps: int,
    hidden_sizes: Sequence[int],
    rng: np.random.Generator,
) -> Skill[NeuralPolicy]:
    """Clone a stochastic policy that RL can then improve.

    Args:
        name: The skill's name.
        observations: Raw observations, shape (N, D).
        actions: The action row that was taken at each, shape (N, A).
        action_space: The primitive action space.
        normalizer: Says which features are categorical. Its shift and scale are refitted.
        max_steps: The skill's timeout, in primitive steps.
        hidden_sizes: The network's hidden layers.
        rng: The source of initial weights and minibatches.

    Returns:
        A skill that also stops if its observation does not change, or if an input is larger in
        magnitude than any that it was trained on.
    """
    normalizer = _fit_standardizer(normalizer, observations)
    inputs, action_set = normalizer(observations), enumerate_discrete_actions(action_space)
    if action_scale := ActionScale.from_space(action_space):
        targets = action_scale.to_outputs(actions)
    else:
        assert action_set is not None
        targets = make_smoothed_targets(
            actions[:, 0].astype(int), len(action_set), _CLOSED_LOOP_SMOOTHING, dtype=np.float32
        )
    layer_sizes = [normalizer.output_size, *hidden_sizes, targets.shape[1]]
    cloner = BehaviorCloner.from_layer_sizes(layer_sizes, rng, action_set is not None)
    cloner.fit(inputs, targets, cloner.sample_minibatches(len(inputs)))
    policy = NeuralPolicy(
        cloner.export_network(_CLOSED_LOOP_STD),
        normalizer,
        GaussianHead(scale=action_scale) if action_set is None else CategoricalHead(),
    )
    max_abs_input = float(np.abs(inputs).max())
    return Skill(name, policy, Termination(max_steps, max_abs_input=max_abs_input, stall_timeout=1))


def clone_self_stopping_skill(
    name: str,
    recordings: Sequence[Recording],
    action_space: spaces.Space[Any],
    hidden_sizes: Sequence[int],
    max_minibatches: int,
    rng: np.random.Generator,
) -> Skill[NeuralPolicy]:
    """Clone a greedy policy that imitates each recording, and stops after its last action.

    If there are few unique actions, the policy is categorical over them even in a continuous
    space, because a Gaussian would average two good modes into a bad action.

    Args:
        name: The skill's name.
        recordings: The primitive steps to imitate.
        action_space: The primitive action space. A categorical policy includes its basic actions.
        hidden_sizes: The network's hidden layers.
        max_minibatches: The most Adam steps.
        rng: The source of initial weights and minibatches.

    Returns:
        A skill whose inputs include the elapsed steps and the change since its start.
    """
    lengths = np.array([len(recording.actions) for recording in recordings])
    observations = np.concatenate([recording.observations for recording in recordings])
    actions = np.concatenate([recording.actions for recording in recordings])
    steps = np.concatenate([np.arange(length + 1) for length in lengths])
    is_stop = steps == np.repeat(lengths, lengths + 1)
    start_observations = observations[np.arange(len(steps)) - steps]

    shift, scale = _compute_range_scaling(observations)
    max_steps = int(np.ceil(_TIMEOUT_FACTOR * lengths.max()))
    input_size = get_input_size(len(shift), self_stopping=True)
    inputs = make_batch_inputs(
        observations, start_observations, steps, max_steps, shift, scale, input_size
    )
    action_set, targets = _make_stopping_targets(actions, is_stop, make_basic_actions(action_space))
    action_scale = ActionScale.from_space(action_space)
    if action_scale and action_set is None:
        targets[:, :-1] = action_scale.to_outputs(targets[:, :-1])

    layer_sizes = [input_size, *hidden_sizes, targets.shape[1]]
    cloner = BehaviorCloner.from_layer_sizes(
        layer_sizes, rng, action_set is not None, _SELF_STOPPING_SCHEDULE
    )
    # A stop is one example among many, but missing it makes the whole skill fail.
    stop_repeats = int(lengths.mean() // _STEPS_PER_STOP_REPEAT)
    rows = np.concatenate([np.arange(len(steps)), *[np.flatnonzero(is_stop)] * stop_repeats])
    unique_count = len(find_unique_rows(inputs)[0])
    step_count = min(max_minibatches, _BASE_MINIBATCHES + _MINIBATCHES_PER_INPUT * unique_count)
    cloner.fit(inputs, targets, rows[cloner.sample_minibatches(len(rows), step_count)])
    policy = NeuralPolicy(
        cloner.export_network(),
        Normalizer(shift, scale),
        make_head(action_set, action_scale),
        greedy=True,
        self_stopping=True,
    )
    return Skill(name, policy, Termination(max_steps))


def _make_stopping_targets(
    actions: np.ndarray, is_stop: np.ndarray, basic_actions: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the action set (None for a Gaussian), and targets whose last column means stop."""
    all_actions = np.concatenate([basic_actions, actions])
    first_indices, action_indices = find_unique_rows(all_actions)
    action_count = len(first_indices)
    if action_count > max(_MAX_ACTION_SET_SIZE, len(basic_actions)):
        return None, np.column_stack([actions[np.cumsum(~is_stop) - 1], np.where(is_stop, 1, -1)])
    labels = np.full(len(is_stop), action_count)
    labels[~is_stop] = action_indices[len(basic_actions) :]
    targets = make_smoothed_targets(
        labels, action_count + 1, _SELF_STOPPING_SMOOTHING, smoothed_class_count=action_count
    )
    return all_actions[first_indices], targets


def _fit_standardizer(normalizer: Normalizer, observations: np.ndarray) -> Normalizer:
    """Fit z-scores, with a scale of at least a quarter of the range for a near-constant feature."""
    ranges = np.ptp(observations, axis=0)
    scale = np.maximum(observations.std(axis=0, dtype=float), ranges / 4)
    return replace(
        normalizer,
        shift=observations.mean(axis=0, dtype=float).astype(np.float32),
        scale=np.where(ranges > 0, scale, CONSTANT_FEATURE_SCALE).astype(np.float32),
    )


def _compute_range_scaling(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shift and scale that map each range to [-1, 1], and a constant feature to 0."""
    low, high = observations.min(axis=0), observations.max(axis=0)
    return (low + high) / 2, np.where(high > low, (high - low) / 2, np.float32(np.inf))
