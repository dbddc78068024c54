"""The adapter preserves an environment's limits, success keys, changes and carried state."""

import warnings
from functools import partial

import cloudpickle
import gymnasium
import numpy as np
import pytest
from envs import corridors, quirks
from envs.quirks import Walk
from envs.test_adapter import LEFT, RIGHT, collect_episodes, get_status_flags
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward

from asa_garage.core.errors import AsaError, TaskWarning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.adapters.gymnasium_adapter import GymnasiumAdapter
from asa_garage.envs.adapters.observations import flatten_observations
from asa_garage.envs.batch import FIRST_LANE, TRUNCATED
from asa_garage.envs.wrapper import Recorder
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.skills.skill import Skill
from asa_garage.storage.archive import read_archive, write_archive

LEFT_ACTION = np.zeros((1, 1), np.float32)


def count_remaining_steps(env):
    return next(count for count in range(1, 999) if env.step(FIRST_LANE, LEFT_ACTION).status[0])


@pytest.fixture
def round_trip(tmp_path):
    def write_and_read(state):
        write_archive(tmp_path / "state", "snapshot", state)
        return read_archive(tmp_path / "state", "snapshot")

    return write_and_read


@pytest.mark.parametrize("provide", [lambda env: env, lambda env: lambda: env])
def test_instance_changes_persist_in_copies_and_pickles(provide):
    instance = gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3", max_episode_steps=5)
    instance.unwrapped.reward_type = "dense"
    instance.unwrapped.point_env.model.opt.timestep = 0.02
    env = as_batch_env(provide(instance))
    for variant in (env, cloudpickle.loads(cloudpickle.dumps(env))):
        rewards = collect_episodes(variant, [Skill.from_actions("east", [[1, 0]])]).rewards
        assert ((rewards > 0) & (rewards < 1)).all()
        assert (
            variant.get_instances(FIRST_LANE)[0].env.unwrapped.point_env.model.opt.timestep == 0.02
        )


def test_closure_over_instance_is_rebound_to_copy():
    inner = Walk()
    env = as_batch_env(TransformReward(inner, lambda reward: inner.x))
    assert collect_episodes(env, [RIGHT], 1, max_steps=9).rewards.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("max_steps", [None, 400])
def test_each_episode_ends_at_its_declared_limit(max_steps):
    env = as_batch_env(partial(gymnasium.make, "minigrid:BabyAI-GoToSeqS5R2-v0"))
    episodes = collect_episodes(env, [Skill.from_actions("spin", [0] * 50)], 6, max_steps=max_steps)
    limits = np.array(
        [instance.env.unwrapped.max_steps for instance in env.get_instances(np.arange(6))]
    )
    truncated = ~episodes.terminated
    assert len(set(limits[truncated])) > 1
    assert (episodes.sum_by_episode(episodes.durations) == limits)[truncated].all()


def test_undeclared_limit_may_vary_between_episodes():
    class VariableLimit(Walk):
        def reset(self, **options):
            result = super().reset(**options)
            self.steps_left = 90 if self.np_random.random() < 0.1 else 20
            return result

        def step(self, action):
            self.steps_left -= 1
            return *super().step(action)[:3], not self.steps_left, {}

    assert set(collect_episodes(as_batch_env(VariableLimit), [LEFT], 64).lengths) == {20, 90}


@pytest.mark.parametrize(
    "factory",
    [
        lambda: TimeLimit(TimeLimit(Walk(), 40), 100),
        lambda: quirks.ActionRepeat(TimeLimit(Walk(), 160)),
    ],
)
def test_inner_limit_applies_and_resets_on_restore(factory):
    env = as_batch_env(factory)
    env.reset(FIRST_LANE, FIRST_LANE)
    for _ in range(36):
        env.step(FIRST_LANE, LEFT_ACTION)
    states = env.save(FIRST_LANE)
    assert (env.max_steps, count_remaining_steps(env)) == (40, 4)
    env.restore(FIRST_LANE, states, FIRST_LANE)
    assert count_remaining_steps(env) == 40


def test_reward_may_be_single_element_array():
    def make_env_with_reward_shape(shape):
        return as_batch_env(lambda: TransformReward(Walk(), partial(np.full, shape)))

    assert collect_episodes(
        make_env_with_reward_shape(1), [RIGHT], 1, max_steps=9
    ).rewards.sum() == pytest.approx(0.94)
    with pytest.raises(AsaError, match="must be a scalar"):
        make_env_with_reward_shape(2)


@pytest.mark.parametrize(("key", "succeeded"), [("success", True), ("is_success", False)])
def test_success_counts_at_any_step_and_is_success_only_at_last(key, succeeded):
    class TransientSuccess(Walk):
        def step(self, action):
            return *super().step(action)[:4], {key: self.x == 3}

    assert collect_episodes(as_batch_env(TransientSuccess), [RIGHT], 1, max_steps=9).succeeded == [
        succeeded
    ]


def test_garage_episode_succeeds_if_any_step_reports_success():
    from asa_garage.hierarchy.garage_batches import (
        from_episode_batch,
        make_env_spec,
        to_episode_batch,
    )

    env = SkillEnv(as_batch_env(Walk), [LEFT], Objective(max_steps=3))
    batch = to_episode_batch(collect_episodes(env.env, [LEFT], max_steps=3), make_env_spec(env))
    batch.env_infos["success"][1] = True
    assert from_episode_batch(batch).succeeded.tolist() == [True, False]


def test_curriculum_advances_and_is_unaffected_by_restore():
    env, lengths = as_batch_env(quirks.Curriculum), []
    for _ in range(31):
        lengths.append(collect_episodes(env, [RIGHT], 1, max_steps=30).lengths[0])
        env.restore(FIRST_LANE, env.save(FIRST_LANE), FIRST_LANE)
    assert lengths == [8] * 15 + [9] * 15 + [10]
    assert collect_episodes(env, [RIGHT], 3, max_steps=30).lengths.tolist() == [10, 10, 10]


@pytest.mark.parametrize(
    ("factory", "skill", "batch_count"),
    [
        (quirks.Curriculum, RIGHT, 14),
        (quirks.SuccessCurriculum, RIGHT, 1),
        (corridors.make_stacked_normalized, RIGHT, 2),
        (quirks.GrowingGravitySlider, Skill.from_actions("push", [[1]] * 40), 2),
    ],
)
def test_carried_state_round_trips_through_archive(factory, skill, batch_count, round_trip):
    def collect_two_batches(env):
        return [
            collect_episodes(env, [skill], 3, max_steps=40).last_observations.tolist()
            for _ in range(2)
        ]

    env, resumed = as_batch_env(factory), as_batch_env(factory)
    for _ in range(batch_count):
        collect_episodes(env, [skill], 2, max_steps=40)
    resumed.load_carried_state(round_trip(env.carried_state()))
    assert (
        collect_two_batches(resumed)
        == collect_two_batches(env)
        != collect_two_batches(as_batch_env(factory))
    )
    assert env.notes == []


@pytest.mark.parametrize(
    ("factory", "name"),
    [(quirks.GeneratorCurriculum, "lengths"), (quirks.ClassCounter, "episodes")],
)
def test_unstorable_state_warns_at_construction(factory, name):
    with pytest.warns(TaskWarning, match=rf"\({name}\), so resuming .* will not be exact"):
        assert len(as_batch_env(factory).notes) == 1


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Taxi-v4", "Pendulum-v1", "LunarLander-v3", "minigrid:MiniGrid-Unlock-v0"],
)
def test_ordinary_environments_are_cheap_to_probe_and_give_no_warning(name, round_trip):
    with warnings.catch_warnings():
        warnings.simplefilter("error", TaskWarning)
        env = as_batch_env(partial(gymnasium.make, name))
        env.verify_restore()
        assert env.steps_taken < 850
        collect_episodes(env, [Skill.random("any", 10)], max_steps=100)
        env.load_carried_state(round_trip(env.carried_state()))
    assert not env.carries_state


@pytest.mark.parametrize("wrap", [lambda env: env, Recorder])
@pytest.mark.parametrize(
    ("space", "action"),
    [(spaces.MultiDiscrete([3, 2], start=[-1, 5]), [1, 5]), (spaces.MultiBinary(3), [1, 0, 1])],
)
def test_skills_use_native_multi_dimensional_actions(space, action, wrap):
    class MultiActionWalk(Walk):
        action_space = space

        def step(self, received):
            assert space.contains(received) and received.dtype == space.dtype
            return super().step(received.tolist() == action)

    env, traces = wrap(as_batch_env(lambda: TimeLimit(MultiActionWalk(), 9))), []
    scripted = Skill.scripted("on", lambda observation: action, traces.append)
    for skill in (Skill.from_actions("on", [action]), scripted):
        assert collect_episodes(env, [skill], 1).succeeded.all()
    assert traces[0].actions[0].tolist() == action
    assert get_status_flags(collect_episodes(env, [Skill.random("any", 1)], 1)) == [TRUNCATED]
    assert GymnasiumAdapter(env).action_space == space
    with pytest.raises(AsaError, match="which is not in Multi"):
        collect_episodes(env, [Skill.from_actions("off", [np.add(action, 7)])])


@pytest.mark.parametrize("action", [99, -1, 1.5, [0, 1]])
def test_gymnasium_adapter_rejects_action_outside_space(action):
    env = gymnasium.make("asa_garage/RoomsSmall-v0").unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"is not in Discrete|size 1"):
        env.step(action)


def make_offset_env():
    far = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    space = spaces.Dict(far=far, name=spaces.Space(), side=spaces.Discrete(2))

    def add_offset(observation):
        return {"far": np.array([1e9, 3]) + float(observation[0]) / 100, "name": "a", "side": 1}

    return TransformObservation(Walk(), add_offset, space)


def test_large_observation_offset_loses_no_precision():
    env = as_batch_env(make_offset_env)
    rows = collect_episodes(env, [RIGHT], 1, max_steps=9).observations
    np.testing.assert_allclose(rows[:, 0], np.arange(6) / 100, atol=1e-6)
    np.testing.assert_array_equal(env.observation_origin, [1e9, 0, 0, 0])
    for space in (env.native_observation_space, env.observation_space):
        native = env.observe_native(FIRST_LANE)
        np.testing.assert_array_equal(flatten_observations(space, native), env.observe(FIRST_LANE))


def test_loading_no_carried_state_clears_origin():
    env = as_batch_env(make_offset_env)
    env.load_carried_state(None)
    env.reset(FIRST_LANE, FIRST_LANE)
    assert env.observation_origin is None
    assert env.observe(FIRST_LANE).tolist() == [[1e9, 3, 0, 1]]


def test_loading_no_carried_state_does_not_change_episodes():
    loaded, reference = (as_batch_env(corridors.make_stacked_normalized) for _ in range(2))
    loaded.load_carried_state(None)
    for _ in range(2):
        actual, expected = (
            collect_episodes(env, [LEFT], 1, max_steps=60) for env in (loaded, reference)
        )
        assert actual.lengths.tolist() == [corridors.LIMIT]
        np.testing.assert_array_equal(actual.observations, expected.observations)
    assert loaded.notes == []


def test_carried_state_has_stable_keys():
    env = as_batch_env(quirks.SuccessCurriculum)
    assert env.carried_state() == {
        "schema": "adapted_env",
        "instances": {},
        "observation_origin": None,
        "reports_success": True,
        "success_evidence": 5,
        "infers_success": False,
        "restorer": None,
    }
    collect_episodes(env, [RIGHT], 1, max_steps=40)
    env.verify_restore()
    state = env.carried_state()
    assert state["restorer"] == {"strategy": "copy", "next_check_step": 0}
    assert state["instances"]["0"].keys() == {"rebound", "edited", "models"}
    assert state["instances"]["0"]["edited"][".schedule.successes"] == {
        "kind": "deque",
        "values": [{"kind": "array", "dtype": "<f4", "shape": None, "values": [30.0]}],
        "maxlen": 2,
    }
