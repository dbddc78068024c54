"""The compiled step of a `NeuralPolicy`, and the layout of its parameters and memory.

A skill kernel gets its constants as one flat float32 array. `pack_parameters` concatenates the
sections below, and `select_neural_action` locates them in the same order. D is the size of the
kernel's observation, A that of an action, F the number of frames and M that of end regions.

    header               the fields of `KernelHeader`
    lows, highs          F x D each: the frames' boxes
    shifts, scales       F x D each, or D each if there are no frames
    tolerance, centers   D and M x D: the end regions, absent if M is 0
    action_table         an action set (K x A), the table of an `ActionScale` (A x 5), or nothing
    network              a packed network
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asa_garage.envs.action_scale import scale_output
from asa_garage.numerics.action_values import select_epsilon_greedy
from asa_garage.numerics.jit import jit
from asa_garage.numerics.network import (
    add_gaussian_noise,
    forward,
    get_layer_sizes,
    sample_category,
)
from asa_garage.numerics.streams import split_key
from asa_garage.policies.frames import find_nearest_box
from asa_garage.skills.neural_inputs import fill_progress_features

# The values of `KernelHeader.head`.
CATEGORICAL, GAUSSIAN, MLP_VALUES, RADIAL_VALUES = range(4)


class KernelHeader(NamedTuple):
    """The kernel's scalar parameters. `NeuralPolicy` and `Termination` describe most of them."""

    head: int
    greedy: bool
    exploration: float
    self_stopping: bool
    action_repeat: int
    max_steps: int
    last_action: float  # NaN for none, which equals no action.
    max_abs_input: float
    stall_timeout: int
    frame_count: int
    region_count: int
    action_table_size: int


_HEADER_SIZE = len(KernelHeader._fields)
# Offsets in the kernel's memory. The last action (A) is followed by the start observation (D), the
# network's inputs and its scratch buffer.
_START_FRAME, _STALL_COUNT, _LAST_ACTION = range(3)


def pack_parameters(header: KernelHeader, sections: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate `header` and the flat `sections`, given in the module docstring's order."""
    return np.concatenate([np.array(header[:], np.float32), *sections], dtype=np.float32)


def get_memory_size(network: np.ndarray, observation_size: int, action_size: int) -> int:
    """Return the length of the kernel's per-episode memory."""
    return _LAST_ACTION + action_size + observation_size + sum(get_layer_sizes(network))


@jit
def _read_header(values: np.ndarray) -> KernelHeader:
    return KernelHeader(
        head=int(values[0]),
        greedy=values[1] > 0,
        exploration=np.float64(values[2]),
        self_stopping=values[3] > 0,
        action_repeat=int(values[4]),
        max_steps=int(values[5]),
        last_action=values[6],
        max_abs_input=values[7],
        stall_timeout=int(values[8]),
        frame_count=int(values[9]),
        region_count=int(values[10]),
        action_table_size=int(values[11]),
    )


@jit
def _is_in_any_region(observation: np.ndarray, centers: np.ndarray, tolerance: np.ndarray) -> bool:
    """Evaluate `EndRegions` for one observation, with flat `centers`."""
    size = len(observation)
    for offset in range(0, len(centers), size):
        axis = 0
        while axis < size and abs(observation[axis] - centers[offset + axis]) < tolerance[axis]:
            axis += 1
        if axis == size:
            return True
    return False


def select_neural_action(
    parameters: np.ndarray,
    observation: np.ndarray,
    memory: np.ndarray,
    step: int,
    key: int,
    action: np.ndarray,
) -> bool:
    """Fill `action` and return True, or return False to end the skill (see `KernelController`)."""
    header, size, action_size = _read_header(parameters), len(observation), len(action)

    # The offset of each section. Views are made only where they are used, because making them all
    # at every step would cost a quarter of the forward pass of a small network.
    lows_offset = _HEADER_SIZE
    highs_offset = lows_offset + header.frame_count * size
    shifts_offset = highs_offset + header.frame_count * size
    scales_offset = shifts_offset + max(header.frame_count, 1) * size
    tolerance_offset = scales_offset + max(header.frame_count, 1) * size
    centers_offset = tolerance_offset + min(header.region_count, 1) * size
    table_offset = centers_offset + header.region_count * size
    network_offset = table_offset + header.action_table_size
    start_offset = _LAST_ACTION + action_size
    inputs_offset = start_offset + size

    # Termination on the last action and on the raw observation.
    if step and memory[_LAST_ACTION] == header.last_action:
        return False
    frame = 0
    if header.frame_count:
        lows, highs = parameters[lows_offset:highs_offset], parameters[highs_offset:]
        frame = find_nearest_box(lows, highs, observation)
        if step and frame != memory[_START_FRAME]:
            return False
        memory[_START_FRAME] = frame
    if step and header.region_count:
        centers, tolerance = parameters[centers_offset:table_offset], parameters[tolerance_offset:]
        if _is_in_any_region(observation, centers, tolerance):
            return False

    if header.action_repeat == 1 or step % header.action_repeat == 0:
        # Normalization, and termination on the normalized observation.
        network = parameters[network_offset:]
        scratch_offset = inputs_offset + int(network[1])
        inputs, scratch = memory[inputs_offset:scratch_offset], memory[scratch_offset:]
        shift = parameters[shifts_offset + frame * size :]
        scale = parameters[scales_offset + frame * size :]
        has_changed, is_out_of_range = step == 0, False
        for axis in range(size):
            value = (observation[axis] - shift[axis]) / scale[axis]
            has_changed |= value != inputs[axis]
            is_out_of_range |= abs(value) > header.max_abs_input
            inputs[axis] = value
        memory[_STALL_COUNT] = 0 if has_changed else memory[_STALL_COUNT] + 1
        if step and (is_out_of_range or 0 < header.stall_timeout <= memory[_STALL_COUNT]):
            return False

        if header.self_stopping:
            start_observation = memory[start_offset:]
            if step == 0:
                for axis in range(size):
                    start_observation[axis] = observation[axis]
            fill_progress_features(
                observation, start_observation, step, header.max_steps, scale, inputs[size:]
            )

        # The head. A self-stopping network's last output is its stop signal, ignored at step 0.
        step_key = split_key(key, step)
        if header.head == CATEGORICAL:
            logits = forward(network, inputs, scratch)
            action_count = len(logits) - header.self_stopping
            index = sample_category(
                logits if step else logits[:action_count], step_key, header.greedy
            )
            if index == action_count:
                return False
            if header.action_table_size:
                row_offset = table_offset + index * action_size
                for axis in range(action_size):
                    memory[_LAST_ACTION + axis] = parameters[row_offset + axis]
            else:
                memory[_LAST_ACTION] = index
        elif header.head == GAUSSIAN:
            sample = forward(network, inputs, scratch)
            add_gaussian_noise(sample, network, step_key, header.greedy)
            if header.self_stopping and step and sample[-1] > 0:
                return False
            for axis in range(action_size):
                if header.action_table_size:
                    value = scale_output(parameters, table_offset, axis, sample[axis])
                    memory[_LAST_ACTION + axis] = value
                else:
                    memory[_LAST_ACTION + axis] = sample[axis]
        else:
            memory[_LAST_ACTION] = select_epsilon_greedy(
                network, header.head == RADIAL_VALUES, inputs, header.exploration, step_key, scratch
            )

    for axis in range(action_size):
        action[axis] = memory[_LAST_ACTION + axis]
    return True
