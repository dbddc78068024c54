"""Saving and restoring the states of external environments."""

import gc
import tracemalloc
from functools import partial

import gymnasium
import numpy as np
import pytest
from envs import corridors, quirks
from envs.corridors import LIMIT, make_time_limited

from asa_garage.core.errors import RestoreError, TaskWarning
from asa_garage.envs.adapters import snapshot_cache
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import TRUNCATED, sample_random_actions

FIRST, SECOND = np.array([0]), np.array([1])
KEY = np.array([7])


def step_randomly(env, lane, steps, seed=0):
    """Return one row per step: the observation, the reward and the status."""
    rows = []
    for action in sample_random_actions(env.action_space, steps, np.random.default_rng(seed)):
        step = env.step(lane, action[None])
        rows.append([*env.observe(lane)[0], step.rewards[0], step.status[0]])
    return np.array(rows)


def save_after_random_steps(env, steps):
    env.reset(FIRST, KEY)
    step_randomly(env, FIRST, steps)
    return env.save(FIRST)


def make_stacked_env():
    wrappers = gymnasium.wrappers
    return wrappers.FrameStackObservation(
        wrappers.NormalizeObservation(make_time_limited(corridors.Noiseless)), 4
    )


@pytest.mark.parametrize(
    ("factory", "description"),
    [
        (partial(gymnasium.make, "Ant-v5"), "MuJoCo"),
        (partial(gymnasium.make, "gymnasium_robotics:PointMaze_UMaze-v3"), "MuJoCo"),
        (partial(gymnasium.make, "minigrid:MiniGrid-DoorKey-5x5-v0"), "copying"),
        (make_stacked_env, "copying"),
    ],
)
def test_restore_replays_observations_and_rewards_exactly(factory, description):
    env = as_batch_env(factory)
    states = save_after_random_steps(env, 10)
    expected = step_randomly(env, FIRST, 15, seed=1)
    for lane in (SECOND, FIRST, SECOND):
        env.restore(lane, states, KEY + lane)
        np.testing.assert_array_equal(step_randomly(env, lane, 15, seed=1), expected)
    assert description in env.restorer.strategy_description


@pytest.mark.parametrize(
    ("env_class", "description", "replayed_steps"),
    [
        (corridors.OwnState, "get_state", 0),
        (corridors.OwnGenerator, "copying", 0),
        (corridors.GlobalGenerators, "copying", 0),
        (corridors.Uncopyable, "replaying", 9),
        (corridors.IncompleteState, "replaying", 9),
        (corridors.RandomStart, "get_state", 0),
    ],
)
def test_each_strategy_counts_replayed_steps_and_reseeds_noise(
    env_class, description, replayed_steps
):
    env = as_batch_env(partial(make_time_limited, env_class))
    states = save_after_random_steps(env, 9)
    costs, continuations = [], []
    for key in (1, 1, 2):
        before = env.steps_taken
        env.restore(SECOND, states, KEY + key)
        costs.append(env.steps_taken - before)
        continuations.append(step_randomly(env, SECOND, 5).tolist())
    assert description in env.restorer.strategy_description
    assert costs[1:] == [replayed_steps] * 2  # The first is checked against replay.
    assert continuations[0] == continuations[1] != continuations[2]


@pytest.mark.parametrize("env_class", [corridors.Corridor, corridors.Uncopyable])
def test_state_saved_after_restore_is_restorable(env_class):
    env = as_batch_env(partial(make_time_limited, env_class))
    env.restore(FIRST, save_after_random_steps(env, 5), KEY + 1)
    observation = step_randomly(env, FIRST, 5)[-1, 0]
    env.restore(SECOND, env.save(FIRST), KEY + 2)
    assert (
        env.observe(SECOND) == env.get_instances(SECOND)[0].env.unwrapped.observe() == observation
    )


def make_garage_point_env():
    from garage.envs import PointEnv

    return PointEnv(max_episode_length=LIMIT, never_done=True)


@pytest.mark.parametrize(
    "factory", [make_time_limited, corridors.HoldsLambda, make_garage_point_env]
)
def test_restore_resets_time_limit(factory):
    env = as_batch_env(factory)
    env.restore(SECOND, save_after_random_steps(env, LIMIT - 2), KEY)
    assert not step_randomly(env, SECOND, 10)[:, -1].any()


def test_exception_past_original_limit_truncates():
    class StrictLimit(corridors.HoldsLambda):
        def step(self, action):
            assert self.elapsed < LIMIT
            return super().step(action)

    env = as_batch_env(StrictLimit)
    env.restore(SECOND, save_after_random_steps(env, LIMIT - 2), KEY)
    assert step_randomly(env, SECOND, 3)[:, -1].tolist() == [0, 0, TRUNCATED]


def test_unrestorable_environment_raises():
    env = as_batch_env(partial(make_time_limited, corridors.Unrepeatable))
    with pytest.raises(RestoreError, match=r"Unrepeatable cannot be restored.*get_state"):
        env.verify_restore()


def test_memory_does_not_grow_with_episodes():
    env = as_batch_env(make_time_limited)

    def measure_memory_after(episodes):
        for _ in range(episodes):
            env.restore(SECOND, save_after_random_steps(env, 20), KEY)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = measure_memory_after(30), measure_memory_after(120)
    finally:
        tracemalloc.stop()
    assert late - early < 20_000  # Keeping all 120 snapshots would take ten times as much.


def step_forward(env, lane, steps):
    """Take action 1 `steps` times, and return the observations."""
    observations = []
    for _ in range(steps):
        env.step(lane, np.ones((1, 1), np.float32))
        observations.append(env.observe(lane)[0].tolist())
    return observations


def save_after_forward_steps(env, steps):
    env.reset(FIRST, KEY)
    step_forward(env, FIRST, steps)
    return env.save(FIRST)


@pytest.mark.parametrize("env_class", [quirks.LargeMap, quirks.ListMap, quirks.ClosureMap])
def test_restore_reverts_map_change_made_after_save(env_class):
    env = as_batch_env(partial(make_time_limited, env_class, 200))
    closed = save_after_forward_steps(env, 33)
    expected, opened = step_forward(env, FIRST, 4), env.save(FIRST)
    for _ in range(3):
        env.restore(FIRST, closed, KEY)
        assert step_forward(env, FIRST, 4) == expected == [[34], [535], [536], [537]]
        env.restore(FIRST, opened, KEY)
        env.step(FIRST, np.zeros((1, 1), np.float32))
        assert env.observe(FIRST) == 536
    assert env.restorer.strategy_description == "copying"


def test_unchanged_table_is_omitted_from_snapshots():
    env = as_batch_env(partial(gymnasium.make, "Taxi-v4"))
    env.verify_restore()
    states = save_after_random_steps(env, 3)
    env.restore(SECOND, states, KEY)
    states += env.save(SECOND)
    assert env.restorer.cache.byte_count < 20_000  # Its transitions take 85 kB.


def test_randomized_friction_is_restored():
    env = as_batch_env(partial(make_time_limited, quirks.FrictionSlider, 100))
    states = save_after_forward_steps(env, 5)
    expected = step_forward(env, FIRST, 60)
    for lane in (SECOND, FIRST, SECOND):
        env.reset(FIRST, KEY + 1)
        env.restore(lane, env.save(FIRST), KEY)
        env.restore(lane, states, KEY)
        assert step_forward(env, lane, 60) == expected
    assert "MuJoCo" in env.restorer.strategy_description


@pytest.mark.parametrize(
    ("factory", "action"),
    [(quirks.make_breakout, 2), (partial(make_time_limited, quirks.SuccessCurriculum), 1)],
)
def test_replay_is_exact_with_carried_state(factory, action, monkeypatch):
    monkeypatch.setattr(snapshot_cache, "MAX_CACHE_BYTES", 0)
    env, saved = as_batch_env(factory), []
    env.verify_restore()
    for key in range(60):
        env.reset(FIRST, KEY + key)
        for _ in range(40):
            if env.step(FIRST, np.float32([[action - (action > 1) * key % 2]])).status[0]:
                break
            last = env.save(FIRST), env.observe(FIRST)
        saved.append(last)
    for states, observation in saved[::-1]:
        env.restore(SECOND, states, KEY)
        np.testing.assert_array_equal(env.observe(SECOND), observation)
    assert env.notes == []


@pytest.mark.parametrize(
    ("env_class", "fallback"),
    [(quirks.IncompleteStateMap, "copying"), (quirks.ExternalMap, "replaying")],
)
def test_late_mismatch_falls_back_to_slower_strategy(env_class, fallback):
    env = as_batch_env(partial(make_time_limited, env_class, 200))
    env.verify_restore()
    states = save_after_forward_steps(env, 33)
    expected = step_forward(env, FIRST, 4)
    with pytest.warns(TaskWarning), pytest.raises(RestoreError, match=f"restored by {fallback}"):
        env.restore(SECOND, states, KEY)
    env.verify_restore()
    for _ in range(2):
        env.restore(SECOND, states, KEY)
        assert step_forward(env, SECOND, 4) == expected
    resumed = as_batch_env(partial(make_time_limited, env_class, 200))
    resumed.load_carried_state(env.carried_state())
    assert fallback in resumed.restorer.strategy_description


def test_late_copy_failure_falls_back_to_replay():
    env = as_batch_env(partial(make_time_limited, quirks.LateUnpicklable, 200))
    with pytest.warns(TaskWarning, match="copying raised TypeError"):
        env.restore(SECOND, save_after_forward_steps(env, 35), KEY)
    assert step_forward(env, SECOND, 1) == [[36]]


def test_replay_mismatch_disables_restore():
    env = as_batch_env(partial(make_time_limited, quirks.LateNoise, 200))
    early, late = save_after_forward_steps(env, 2), save_after_forward_steps(env, 35)
    attempts = [partial(env.restore, SECOND, states, KEY) for states in (late, early)]
    for attempt in [*attempts, env.verify_restore, partial(env.save, FIRST)]:
        with pytest.raises(RestoreError, match="cannot be restored"):
            attempt()
    env.reset(FIRST, KEY)
    assert step_forward(env, FIRST, 1) == [[1]]


def build_state_chain(env, depth):
    """Save `depth` states, each one step after restoring its parent, as a tree search does."""
    chain, actions = save_after_random_steps(env, 1), np.zeros((1, 1), np.float32)
    for key in range(depth):
        env.restore(FIRST, chain[-1:], KEY + key)
        env.step(FIRST, actions)
        chain += env.save(FIRST)
    return chain


@pytest.mark.parametrize("env_class", [corridors.Corridor, corridors.Uncopyable])
def test_deep_restore_chain_replays_few_steps_in_bounded_memory(env_class, monkeypatch):
    monkeypatch.setattr(snapshot_cache, "MAX_CACHE_BYTES", 50_000)
    env = as_batch_env(partial(make_time_limited, env_class))
    env.verify_restore()
    before, chain = env.steps_taken, build_state_chain(env, 3000)
    assert env.steps_taken - before < 3000 * 1.05 + 1500  # One check replays the whole chain.
    assert env.restorer.cache.byte_count <= 50_000
    env.restore(SECOND, chain[2000:2001], KEY)
    assert env.observe(SECOND) < -1000


def test_checks_take_a_few_percent_of_the_steps():
    env = as_batch_env(make_time_limited)
    states = save_after_random_steps(env, 30)
    before = env.steps_taken
    for _ in range(1000):
        env.restore(SECOND, states, KEY)
        for _ in range(10):
            env.step(SECOND, np.zeros((1, 1), np.float32))
    assert 200 < env.steps_taken - before - 10_000 < 500


def test_lazy_save_takes_no_snapshot_and_counts_replayed_steps():
    env = as_batch_env(partial(gymnasium.make, "minigrid:MiniGrid-DoorKey-8x8-v0"))
    env.verify_restore()
    env.restore(FIRST, save_after_random_steps(env, 10), KEY)
    step_randomly(env, FIRST, 5, seed=2)
    handles = env.save_lazily(FIRST)
    assert env.restorer.cache.get(handles[0]) is None
    expected, before = step_randomly(env, FIRST, 15, seed=1), env.steps_taken
    env.restore(SECOND, handles, KEY)
    assert env.steps_taken - before == 5
    np.testing.assert_array_equal(step_randomly(env, SECOND, 15, seed=1), expected)
