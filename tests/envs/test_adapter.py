"""`as_batch_env` on external environments: spaces, limits, success and errors."""

import functools
import random

import gym
import gymnasium
import numpy as np
import pytest
from envs import corridors
from envs.corridors import LIMIT, Corridor, Noiseless, make_time_limited
from gymnasium import spaces

from asa_garage.core.errors import AsaError, UserCodeError
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import FIRST_LANE, RUNNING, SUCCEEDED, TERMINATED, TRUNCATED
from asa_garage.envs.wrapper import Recorder
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.skills.skill import Skill

LEFT, RIGHT = Skill.from_actions("left", [0]), Skill.from_actions("right", [1])


def collect_episodes(env, skills, episodes=2, **objective):
    skill_env = SkillEnv(env, skills, Objective(**objective))
    network = make_glorot_network([env.observation_size, len(skills)], np.random.default_rng(0))
    return collect(skill_env, NetworkActor(network), np.arange(episodes))


def get_status_flags(batch):
    """Return the final status flags of each episode in `batch`."""
    return (
        np.where(batch.terminated, TERMINATED, TRUNCATED) | SUCCEEDED * batch.succeeded
    ).tolist()


def test_structured_observations_are_flattened_as_gymnasium_does():
    env = as_batch_env(lambda: make_time_limited(corridors.Structured))
    env.reset(FIRST_LANE, FIRST_LANE)
    env.step(FIRST_LANE, np.zeros((1, 1), np.float32))
    (native,) = env.observe_native(FIRST_LANE)
    assert (native["side"], native["name"]) == (-1, "corridor")
    assert "name" not in env.observation_space.keys()  # noqa: SIM118
    np.testing.assert_array_equal(
        env.observe(FIRST_LANE)[0], spaces.flatten(env.observation_space, native)
    )


def test_discrete_actions_keep_their_start():
    episodes = collect_episodes(
        as_batch_env(make_time_limited(corridors.Structured)), [Skill.from_actions("on", [5])]
    )
    assert episodes.succeeded.all()


def test_reused_observation_array_is_copied_into_trace():
    traces = []
    walk = Skill.scripted("walk", lambda observation: 1, stop=traces.append, max_steps=3)
    collect_episodes(
        as_batch_env(lambda: make_time_limited(corridors.ReusedArray)), [walk], 1, max_decisions=1
    )
    np.testing.assert_allclose(np.ravel(traces[-1].observations), [0, 1, 2, 3], atol=0.6)


@pytest.mark.parametrize(
    ("factory", "limit"),
    [
        (make_time_limited, LIMIT),
        (corridors.HoldsLambda, 10 * LIMIT),
        (lambda: gym.wrappers.TimeLimit(corridors.NewGym(), 7), 7),
        (lambda: gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0"), 100),
        (Corridor, None),
    ],
)
def test_episode_bound_is_detected(factory, limit):
    assert as_batch_env(factory).max_steps == limit


@pytest.mark.parametrize("limit", [10, LIMIT, 60])
def test_minimum_of_caller_and_environment_limits_applies(limit):
    episodes = collect_episodes(as_batch_env(make_time_limited), [LEFT], max_steps=limit)
    assert episodes.lengths.tolist() == [min(limit, LIMIT)] * 2
    assert get_status_flags(episodes) == [TRUNCATED, TRUNCATED]


def test_old_step_api_distinguishes_truncation_from_termination():
    env = as_batch_env(corridors.OldGym)
    assert get_status_flags(collect_episodes(env, [LEFT], 1, max_steps=LIMIT)) == [TRUNCATED]
    assert get_status_flags(collect_episodes(env, [RIGHT], 1, max_steps=LIMIT)) == [TERMINATED]
    assert not env.reports_success


def test_success_function_takes_precedence_over_info():
    assert get_status_flags(collect_episodes(as_batch_env(make_time_limited), [RIGHT], 1)) == [
        TERMINATED | SUCCEEDED
    ]
    env = as_batch_env(
        make_time_limited,
        success=lambda observation, info: observation[0] < 0 and not info["terminated"],
    )
    assert get_status_flags(collect_episodes(env, [RIGHT], 1)) == [TERMINATED]
    assert get_status_flags(collect_episodes(env, [LEFT], 1)) == [TRUNCATED | SUCCEEDED]
    assert get_status_flags(collect_episodes(env, [LEFT], 1, max_decisions=5)) == [
        TRUNCATED | SUCCEEDED
    ]


def test_success_key_may_appear_only_at_truncation():
    env = as_batch_env(corridors.HoldsLambda)
    assert collect_episodes(env, [RIGHT]).succeeded.all()
    assert not collect_episodes(env, [LEFT]).succeeded.any()
    assert env.reports_success


def test_per_lane_skill_execution_matches_batched_execution():
    pump = Skill.scripted(
        "pump",
        lambda observation: [3 * observation[2]],
        stop=lambda trace: trace.observations[-1][2] * trace.actions[0][0] < 0,
        max_steps=9,
    )
    push = Skill.from_actions("push", [[0.3], [-2], [1]])
    skills = [pump, push, Skill.random("shake", 2), Skill.sequence("both", [push, pump])]
    env = as_batch_env(
        lambda: gymnasium.make("Pendulum-v1"), lambda observation, info: observation[1] > 0
    )
    per_lane, batched = collect_episodes(env, skills, 6), collect_episodes(Recorder(env), skills, 6)
    assert set(per_lane.skill_indices) == {0, 1, 2, 3}
    for name, values in vars(per_lane).items():
        if values is None:
            assert getattr(batched, name) is None, name
        else:
            np.testing.assert_allclose(values, getattr(batched, name), rtol=1e-12, err_msg=name)


def test_global_generator_states_are_preserved():
    def draw_numbers_after(callback):
        np.random.seed(3)
        random.seed(3)
        callback()
        return np.random.random(), random.random()

    def run_episodes():
        collect_episodes(
            as_batch_env(lambda: make_time_limited(corridors.GlobalGenerators)), [RIGHT]
        )

    assert draw_numbers_after(run_episodes) == draw_numbers_after(lambda: None)


def test_instances_are_created_lazily():
    factory_calls = []
    env = as_batch_env(lambda: factory_calls.append(1) or make_time_limited())
    factory_calls.clear()
    collect_episodes(env, [RIGHT], 3)
    collect_episodes(env, [RIGHT], 2)
    assert len(factory_calls) == 3


@pytest.mark.parametrize(
    "factory",
    [lambda: make_time_limited(corridors.SharedSimulator), functools.cache(make_time_limited)],
)
def test_episodes_are_independent_when_instances_share_state(factory):
    np.testing.assert_array_equal(
        collect_episodes(as_batch_env(factory), [RIGHT], 3).observations,
        collect_episodes(as_batch_env(make_time_limited), [RIGHT], 3).observations,
    )


def make_faulty_factory(get_result):
    """Return a factory of corridors in which `get_result()` replaces the step to position 11."""

    class FaultyEnv(Noiseless):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return (*get_result(), *rest) if self.position == 11 else (observation, reward, *rest)

    return lambda: make_time_limited(FaultyEnv, 15)


@pytest.mark.parametrize(
    ("get_result", "message"),
    [
        (lambda: (np.array([np.nan]), 0), "FaultyEnv returned NaN at index 0 of an observation"),
        (lambda: (np.zeros(1), np.nan), "FaultyEnv returned a reward of nan at step 11"),
        (lambda: (np.zeros(2), 0), "does not fit its `observation_space`"),
    ],
)
def test_invalid_observation_or_reward_raises(get_result, message):
    with pytest.raises(AsaError, match=message):
        collect_episodes(as_batch_env(make_faulty_factory(get_result)), [RIGHT])


def test_exception_names_environment_and_keeps_cause():
    with pytest.raises(
        UserCodeError, match="Environment FaultyEnv raised ZeroDivisionError"
    ) as caught:
        collect_episodes(as_batch_env(make_faulty_factory(lambda: 1 / 0)), [RIGHT])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("wrap", [lambda env: env, Recorder])
def test_invalid_action_error_names_skill(wrap):
    with pytest.raises(UserCodeError, match=r"Skill 'leap'.*action 2 is not in Discrete"):
        collect_episodes(
            wrap(as_batch_env(make_time_limited)), [Skill.scripted("leap", lambda observation: 2)]
        )


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (
            type("ManyActions", (Corridor,), {"action_space": spaces.MultiBinary(11)}),
            "at most 1,024",
        ),
        (type("TextActions", (Corridor,), {"action_space": spaces.Text(5)}), "ActionWrap"),
        (
            type(
                "Sequences", (Corridor,), {"observation_space": spaces.Sequence(spaces.Discrete(2))}
            ),
            "ObservationWrap",
        ),
        (lambda: None, "returned a NoneType, which has no `reset`"),
        (corridors.Uncopyable(), "Pass a function"),
    ],
)
def test_unsupported_environment_error_states_fix(factory, message):
    with pytest.raises(AsaError, match=message):
        as_batch_env(factory)


def test_render_needs_no_render_mode_and_preserves_restore():
    env = as_batch_env(lambda: gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0"))
    env.reset(FIRST_LANE, FIRST_LANE)
    first, states = env.render(0), env.save(FIRST_LANE)
    env.step(FIRST_LANE, np.zeros((1, 1), np.float32))
    assert first.shape == (160, 160, 3)
    assert not np.array_equal(env.render(0), first)
    env.restore(FIRST_LANE, states, FIRST_LANE)
    np.testing.assert_array_equal(env.render(0), first)


def test_render_raises_if_unsupported():
    env = as_batch_env(make_time_limited)
    env.reset(FIRST_LANE, FIRST_LANE)
    with pytest.raises(AsaError, match="does not support rendering"):
        env.render(0)


def test_make_instance_is_independent_of_lanes_and_counts_steps():
    env = as_batch_env(lambda: make_time_limited(Noiseless))
    env.reset(FIRST_LANE, FIRST_LANE)
    steps_before, instance = env.steps_taken, env.make_instance()
    instance.reset(0)
    assert instance.step(1) == (0.01, RUNNING)
    instance.close()
    assert env.steps_taken == steps_before + 1
    assert env.observe(FIRST_LANE).tolist() == [[0]]
