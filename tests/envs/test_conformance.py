"""Conformance to the `BatchEnv` interface of every built-in and adapted environment."""

import copy
from functools import partial

import cloudpickle
import gym
import gymnasium
import numpy as np
import pytest
from envs import corridors
from envs.corridors import make_time_limited

from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import SUCCEEDED, sample_random_actions
from asa_garage.tasks.catalogue import BUILT_IN_TASKS, load_task


def make_garage_env(name, **options):
    import garage.envs

    return getattr(garage.envs, name)(max_episode_length=30, **options)


CORRIDOR_CLASS_NAMES = [
    "OwnGenerator",
    "GlobalGenerators",
    "ReusedArray",
    "Uncopyable",
    "OwnState",
    "Structured",
]
GYMNASIUM_IDS = [
    "CartPole-v1",
    "FrozenLake-v1",
    "Taxi-v4",
    "Ant-v5",
    "minigrid:MiniGrid-DoorKey-5x5-v0",
    "gymnasium_robotics:PointMaze_UMaze-v3",
]
ENV_FACTORIES = {
    **{name: lambda name=name: load_task(name).env() for name in BUILT_IN_TASKS},
    **{name: partial(gymnasium.make, name) for name in GYMNASIUM_IDS},
    **{name: partial(make_time_limited, getattr(corridors, name)) for name in CORRIDOR_CLASS_NAMES},
    "instance": make_time_limited(),
    "lambda": corridors.HoldsLambda,
    "wrappers": corridors.make_stacked_normalized,
    "new gym": lambda: gym.wrappers.TimeLimit(corridors.NewGym(), 40),
    "old gym": corridors.OldGym,
    "garage point": partial(make_garage_env, "PointEnv"),
    "garage grid": partial(make_garage_env, "GridWorldEnv", desc="4x4_safe"),
}
LANES, KEYS = np.arange(3), np.array([2**61 + 5, 11, 12])


@pytest.fixture(scope="module", params=ENV_FACTORIES)
def env(request):
    env = as_batch_env(ENV_FACTORIES[request.param])
    yield env
    env.close()


def run_random_actions(env, lanes, steps, seed=0):
    """Take the same random actions in all lanes; return their observations, rewards and status."""
    records = {lane: [row.tolist()] for lane, row in zip(lanes, env.observe(lanes), strict=True)}
    for action in sample_random_actions(env.action_space, steps, np.random.default_rng(seed)):
        step = env.step(lanes, np.tile(action, (len(lanes), 1)))
        for lane, row, *outcome in zip(lanes, env.observe(lanes), *step[:2], strict=True):
            records[lane].append([*row.tolist(), *outcome])
        lanes = lanes[step.status == 0]
        if not len(lanes):
            break
    return list(records.values())


def test_arrays_have_documented_shapes_and_dtypes(env):
    env.reset(LANES, KEYS)
    before = env.steps_taken
    step = env.step(LANES, sample_random_actions(env.action_space, 3, np.random.default_rng(0)))
    observations = env.observe(LANES)
    assert (observations.shape, observations.dtype) == ((3, env.observation_size), np.float32)
    assert (step.rewards.dtype, step.status.dtype) == (np.float64, np.int64)
    assert SUCCEEDED not in step.status
    assert env.steps_taken == before + 3


def test_episode_depends_only_on_key_and_actions(env):
    if getattr(env, "carries_state", False):
        pytest.skip("Its episodes also depend on carried state.")
    env.reset(LANES, KEYS)
    batched_records = run_random_actions(env, LANES, 20)
    for key, expected in zip(KEYS, batched_records, strict=True):
        env.reset(LANES[2:], key[None])
        assert run_random_actions(env, LANES[2:], 20) == [expected]


def test_observations_are_not_overwritten(env):
    env.reset(LANES, KEYS)
    observations = env.observe(LANES), env.observe_native(LANES)
    expected = repr(observations)
    run_random_actions(env, LANES, 5)
    assert repr(observations) == expected


def test_restored_state_continues_identically_in_any_lane(env):
    env.verify_restore()
    env.reset(LANES, KEYS)
    run_random_actions(env, LANES, 3)
    expected, states = env.observe(LANES), env.save(LANES)
    continuations = []
    for lanes in (LANES, LANES[::-1].copy(), LANES + 1):
        env.reset(lanes, KEYS + 100)
        run_random_actions(env, lanes, 4, seed=1)
        env.restore(lanes, states, KEYS)
        np.testing.assert_array_equal(env.observe(lanes), expected)
        continuations.append(run_random_actions(env, lanes, 10, seed=2))
    assert continuations[0] == continuations[1] == continuations[2]


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda env: cloudpickle.loads(cloudpickle.dumps(env))],
    ids=["deepcopy", "pickle"],
)
def test_copy_runs_same_episodes(env, clone):
    env_copy = clone(env)
    assert env_copy.steps_taken == env.steps_taken
    env.reset(LANES[:1], KEYS[:1])
    env_copy.reset(LANES[:1], KEYS[:1])
    assert run_random_actions(env_copy, LANES[:1], 10) == run_random_actions(env, LANES[:1], 10)
