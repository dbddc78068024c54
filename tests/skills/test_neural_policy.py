"""The kernel of `NeuralPolicy`, on scripted observations and against a NumPy reference."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toys import to_comparable

from asa_garage import AsaError, Skill
from asa_garage.envs.batch import FIRST_LANE, get_action_size
from asa_garage.numerics.fitting import predict
from asa_garage.numerics.network import make_glorot_network, pack_network
from asa_garage.policies.frames import Frames
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills.heads import ActionValueHead, CategoricalHead, GaussianHead
from asa_garage.skills.neural_inputs import get_input_size, make_batch_inputs
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.termination import EndRegions, Termination

IDENTITY, TWO_ACTIONS = Normalizer.identity(1), Discrete(2)
#: The logits are (0, input), so the greedy action is 1 for a positive input.
SIGN_NETWORK = pack_network([np.array([[0.0, 1.0]]), np.zeros(2)])
SIGN = Skill(
    "sign", NeuralPolicy(SIGN_NETWORK, IDENTITY, CategoricalHead(), greedy=True), Termination(9)
)
#: The boxes [0, 4] and [6, 10], each normalized around its center.
FRAMES = Frames(*np.float32([[[0], [6]], [[4], [10]], [[2], [8]], [[1], [1]]]))


def list_actions(skill, observations, action_space=TWO_ACTIONS):
    """Return the flat actions that `skill` takes on `observations`, until it ends."""
    rows = np.float32(observations).reshape(len(observations), 1, -1)
    env = SimpleNamespace(
        action_space=action_space,
        action_size=get_action_size(action_space),
        observation_size=rows.shape[2],
    )
    (controller,) = skill.bind(env)
    runner, actions = controller.make_runner(env, FIRST_LANE), []
    runner.start(FIRST_LANE, np.array([7]))
    for row in rows:
        env.observe = lambda lanes, row=row: row
        slots, action = runner.act(FIRST_LANE)
        if not len(slots):
            break
        actions += action[0].tolist()
    return actions


@pytest.mark.parametrize(
    ("criteria", "observations", "expected"),
    [
        ({"max_steps": 2}, [1, -1, 1], [1, 0]),
        ({"last_action": 0}, [1, -1, 1], [1, 0]),
        ({"last_action": -1}, [1, -1, 1], [1, 0, 1]),
        ({"max_abs_input": 2}, [5, -2, -3], [1, 0]),
        ({"stall_timeout": 1}, [0, 1, 1], [0, 1]),
        ({"stall_timeout": 2}, [1, 1, 2, 2, 2], [1, 1, 1, 1]),
        ({"condition": EndRegions(np.array([[9], [1]]), np.ones(1))}, [1, 2, 1.5], [1, 1]),
        ({"condition": EndRegions(np.zeros((0, 1)), np.ones(1))}, [1, 0], [1, 0]),
    ],
)
def test_termination_criteria(criteria, observations, expected):
    assert list_actions(SIGN.replace_termination(**criteria), observations) == expected


def test_a_repeated_action_skips_the_network_and_its_input_criteria():
    skill = SIGN.replace_policy(action_repeat=2).replace_termination(max_abs_input=2)
    assert list_actions(skill, [1, -9, -1, 9, 9]) == [1, 1, 0, 0]


def test_an_action_set_maps_logits_to_continuous_actions():
    skill = SIGN.replace_policy(head=CategoricalHead(np.array([[0.5, -1], [0.25, 1]])))
    assert list_actions(skill, [1, -1], Box(-1, 1, (2,))) == [0.25, 1, 0.5, -1]


@pytest.mark.parametrize(("rescale", "expected"), [(False, [-3, 0, 0.5]), (True, [2, 4, 5])])
def test_a_gaussian_head_optionally_rescales_to_the_action_bounds(rescale, expected):
    network = pack_network([np.ones((1, 1)), np.zeros(1), np.zeros(1)])
    skill = SIGN.replace_policy(network=network, head=GaussianHead(rescale))
    assert list_actions(skill, [-3, 0, 0.5], Box(2, 6, (1,))) == expected


@pytest.mark.parametrize(
    ("observations", "expected"), [([1, 3, 4.9, 5.1], [0, 1, 1]), ([7, 9, 4], [0, 1])]
)
def test_frames_normalize_per_abstract_state_and_end_the_skill_on_exit(observations, expected):
    skill = SIGN.replace_policy(normalizer=FRAMES, head=ActionValueHead(exploration=1.0))
    assert list_actions(skill, observations) == expected


def test_end_regions_apply_to_the_raw_observation_under_one_hot_encoding():
    normalizer = Normalizer(IDENTITY.shift, IDENTITY.scale, np.array([True]))
    kernel = np.zeros((normalizer.output_size, 2))
    kernel[1, 1] = 1  # Category 2 selects action 1.
    skill = SIGN.replace_policy(network=pack_network([kernel, np.zeros(2)]), normalizer=normalizer)
    regions = EndRegions(np.array([[3]]), np.ones(1))
    assert list_actions(skill.replace_termination(condition=regions), [3, 2, 1, 3]) == [0, 1, 0]


def test_progress_features_match_precomputed_values():
    observation, start, shift, scale = np.float32([[5], [1], [3], [2]])
    inputs = make_batch_inputs(observation[None], start[None], np.array([2]), 8, shift, scale, 19)
    assert inputs.tolist() == [[1, 2, 1, 1, *[-1] * 14, -0.5]]


@pytest.mark.parametrize("seed", range(8))
def test_a_self_stopping_kernel_matches_its_training_inputs(seed):
    rng, input_size = np.random.default_rng(seed), get_input_size(3, self_stopping=True)
    network = make_glorot_network([input_size, 8, 4], rng)
    shift, scale = rng.uniform(1, 2, (2, 3)).astype(np.float32)
    observations = rng.normal(0, 3, (20, 3)).astype(np.float32)
    starts = np.tile(observations[0], (20, 1))
    logits = predict(
        network,
        make_batch_inputs(observations, starts, np.arange(20), 20, shift, scale, input_size),
    )
    logits[0, 3] = -np.inf  # The stop output is ignored at step 0.
    indices = [*logits.argmax(axis=1).tolist(), 3]
    policy = NeuralPolicy(
        network, Normalizer(shift, scale), CategoricalHead(), greedy=True, self_stopping=True
    )
    actual = list_actions(Skill("random", policy, Termination(20)), observations, Discrete(3))
    assert actual == indices[: indices.index(3)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": SIGN_NETWORK[:-1]}, "corrupt"),
        ({"head": GaussianHead()}, "corrupt"),
        ({"head": ActionValueHead(radial=True)}, "corrupt"),
        ({"action_repeat": 0}, "action_repeat from 1"),
        ({"self_stopping": True}, "does not fit"),
        ({"normalizer": Normalizer.identity(2)}, "does not fit"),
        ({"normalizer": Frames(*np.zeros((4, 0, 1), np.float32))}, "does not fit"),
        ({"head": CategoricalHead(np.array([[0], [2]]))}, "does not fit"),
        ({"head": CategoricalHead(np.zeros((2, 2)))}, "does not fit"),
    ],
)
def test_arrays_that_the_kernel_would_overrun_are_rejected(changes, message):
    with pytest.raises(AsaError, match=message):
        list_actions(SIGN.replace_policy(**changes), [1])


@pytest.mark.parametrize(
    "skill",
    [
        SIGN.replace_policy(action_repeat=2).replace_termination(last_action=0, max_abs_input=4.5),
        SIGN.replace_termination(condition=EndRegions(np.array([[3.0]]), np.ones(1))),
        SIGN.replace_policy(normalizer=FRAMES, head=ActionValueHead(exploration=0.5), greedy=False),
    ],
)
def test_a_skill_file_preserves_the_record_and_the_actions(skill, tmp_path):
    skill.save(tmp_path / "neural.skill")
    loaded, observations = Skill.load(tmp_path / "neural.skill"), [1, 2, 3, 4, 5, 6]
    assert to_comparable(loaded.to_record()) == to_comparable(skill.to_record())
    assert list_actions(loaded, observations) == list_actions(skill, observations)
