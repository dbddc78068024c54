"""Other libraries' policies as skills: batched, with state for each episode, and reproducible."""

import random

import numpy as np
import pytest
from gymnasium import spaces
from skills.policy_runs import (
    CounterEnv,
    assert_episodes_are_independent,
    collect_actions,
    collect_positions,
)
from toys import Line

from asa_garage import AsaError, Objective, Skill
from asa_garage.core.errors import UserCodeError
from asa_garage.envs.wrapper import BatchWrapper


def test_a_function_is_called_once_per_batch_and_its_state_is_reset():
    batch_sizes = []

    def move_twice(observations, state):
        batch_sizes.append(len(observations))
        steps = np.zeros(len(observations)) if state is None else state["steps"][0] + 1
        return (steps < 2).astype(int), {"steps": (steps,)}

    assert collect_positions(Skill.from_policy("twice", move_twice, max_steps=5)) == [[2, 4]] * 6
    assert batch_sizes == [6] * 10


def test_a_state_follows_its_episode_when_others_stop():
    def track_position(observations, state):
        positions = observations if state is None else state
        np.testing.assert_array_equal(positions, observations)
        moves = np.array([random.random() < 0.5 for _ in positions])
        return moves.astype(int), positions + moves[:, None]

    assert_episodes_are_independent(
        Skill.from_policy("tracking", track_position, lambda trace: not trace.actions[-1])
    )


@pytest.mark.parametrize(
    "policy",
    [
        lambda observations: np.random.randint(2, size=len(observations)),
        lambda observations: np.zeros((len(observations), 2)),
    ],
)
def test_samples_depend_only_on_the_episode(policy):
    assert_episodes_are_independent(Skill.from_policy("random", policy, max_steps=8))


@pytest.mark.parametrize("wrap", [lambda env: env, BatchWrapper])
@pytest.mark.parametrize("sample", [lambda _: np.random.randint(2), lambda _: random.randrange(2)])
def test_a_script_that_samples_is_reproducible_and_restores_the_global_rngs(sample, wrap):
    skill, before = Skill.scripted("random", sample, max_steps=8), random.getstate()
    first = collect_positions(skill, wrap=wrap)
    assert random.getstate() == before and len(set(map(tuple, first))) > 1
    sample(None)
    assert collect_positions(skill, wrap=wrap) == first


class RecurrentModel:
    """A stub of sb3-contrib's RecurrentPPO, whose state is two arrays (layers, episodes, width)."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert list(episode_start) == [state is None] * len(observation)
        steps = np.zeros((2, len(observation), 3)) if state is None else state[0] + 1
        return (steps[1, :, 0] < 2 + deterministic).astype(int), (steps, steps)


@pytest.mark.parametrize(("deterministic", "expected"), [(False, [2, 4]), (True, [3, 6])])
def test_a_model_with_predict_keeps_its_state(deterministic, expected):
    skill = Skill.from_policy("model", RecurrentModel(), None, 5, deterministic)
    assert collect_positions(skill) == [expected] * 6


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda observations: 1, "one action for each of 6"),
        (lambda observations: np.full(len(observations), 7), "is not in Discrete"),
        (
            lambda observations, state: (np.ones(len(observations)), np.zeros(9)),
            "a row for each of 6",
        ),
    ],
)
def test_the_error_for_an_invalid_output_names_the_skill(policy, message):
    with pytest.raises(UserCodeError, match=f"'invalid'.*{message}"):
        collect_positions(Skill.from_policy("invalid", policy))
    with pytest.raises(AsaError, match="not a policy"):
        Skill.from_policy("invalid", "weights.zip")


@pytest.mark.parametrize("class_name", ["CategoricalGRUPolicy", "CategoricalLSTMPolicy"])
def test_a_recurrent_garage_policy_has_a_state_for_each_episode(session, class_name):
    from garage.tf import policies

    from asa_garage import HierarchizedEnv

    moves = [Skill.from_actions(str(move), [move]) for move in range(2)]
    policy = getattr(policies, class_name)(
        HierarchizedEnv(Line, moves, Objective(max_steps=5)).spec, hidden_dim=4
    )
    policy.set_param_values(np.random.default_rng(1).normal(0, 0.5, len(policy.get_param_values())))
    assert_episodes_are_independent(Skill.from_policy("recurrent", policy, max_steps=8))
    assert policy._prev_hiddens is None
    greedy = Skill.from_policy("greedy", policy, max_steps=8, deterministic=True)
    assert len(set(map(tuple, collect_positions(greedy)))) == 1


def collect_discrete_actions(row):
    return collect_actions(
        lambda observations: np.tile(row, (len(observations), 1)),
        lambda: CounterEnv(spaces.Discrete(3, start=-1)),
        steps=18,
        deterministic=False,
    )


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([0.0, 0.0, 1.0], {1}),
        ([1, 0, 0], {-1}),
        (np.float16([0.3, 0, 0.7]), {-1, 1}),
        ([-np.inf, 0.0, 0.0], {0, 1}),
        ([0.0, 0.0, 0.0], {-1, 0, 1}),
    ],
)
def test_probabilities_and_logits_are_distinguished(row, expected):
    assert set(collect_discrete_actions(row)) == expected


@pytest.mark.parametrize("row", [[0, np.nan, 0], [0, np.inf, 0], [-np.inf] * 3])
def test_logits_that_define_no_distribution_are_rejected(row):
    with pytest.raises(UserCodeError, match="finite maximum and no NaN"):
        collect_discrete_actions(row)


def test_a_tuple_of_outputs_is_not_read_as_actions():
    with pytest.raises(UserCodeError, match="a tuple of 2 arrays"):
        collect_actions(lambda observations: (observations, observations))


def test_a_garage_policy_with_other_action_bounds_is_rejected(session):
    import akro
    from garage import EnvSpec
    from garage.tf.policies import GaussianMLPPolicy

    spec = EnvSpec(akro.Box(0, 1e7, (1,)), akro.Box(-1, 1, (1,)))
    policy = GaussianMLPPolicy(spec, hidden_sizes=(2,))
    with pytest.raises(AsaError, match=r"action value 0 from -1 to 1, .* from 2 to 10"):
        collect_actions(policy, lambda: CounterEnv(spaces.Box(2, 10, (1,))))
    observation, space = np.array([2e6]), spaces.Box(0, 1e7, (1,), np.float64)
    expected = np.clip(policy.get_action(observation)[1]["mean"], -1, 1)
    actions = collect_actions(
        policy, lambda: CounterEnv(spaces.Box(-1, 1, (1,)), space, observation)
    )
    np.testing.assert_allclose(actions[0], expected, atol=1e-4)
