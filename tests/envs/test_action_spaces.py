"""Actions stay within their space, and cover it, for any dtype, bounds and shape."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage import Skill, Task
from asa_garage.envs.action_scale import ActionScale, scale_output
from asa_garage.envs.batch import (
    EnumeratedActionSpace,
    decode_actions,
    encode_actions,
    make_action_validator,
    sample_random_actions,
)
from asa_garage.hierarchy.agent_skill import make_agent_skill
from asa_garage.runs.training import configure_run, start_run
from asa_garage.skills.primitives import make_primitive_skills

INTEGER_DTYPES = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
FLOAT_DTYPES = [np.float16, np.float32, np.float64]
SHAPES = [(), (1,), (2,), (5,), (2, 3), (1, 2, 1)]


def generate_interval(dtype, rng):
    """Return the bounds of one dimension, as Python numbers that `dtype` can hold."""
    if dtype in FLOAT_DTYPES:
        largest = float(np.finfo(dtype).max)
        far = min(1e9, largest / 4)
        intervals = [(-1, 1), (100, 200), (-0.003, -0.001), (0.1, 0.1), (-largest, largest)]
        intervals += [(-np.inf, np.inf), (7, np.inf), (-np.inf, -far), (far, far + 512)]
    else:
        least, greatest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        intervals = [(0, 1), (5, 5), (100, 103), (max(least, -4), 2), (least, greatest)]
        intervals += [(greatest - 2, greatest), (least, least + 1), (0, greatest)]
    return intervals[rng.integers(len(intervals))]


def generate_space(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = SHAPES[rng.integers(len(SHAPES))], INTEGER_DTYPES[rng.integers(7)]
    if seed % 8 == 0:
        start = [0, 3, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) - 4][rng.integers(4)]
        return spaces.Discrete(int(rng.integers(1, 5)), start=start, dtype=dtype)
    if seed % 8 == 1:
        counts, starts = rng.integers(1, 3, shape or (1,)), rng.integers(9, size=shape or (1,))
        return spaces.MultiDiscrete(counts, dtype, start=starts)
    if seed % 40 == 2:
        return spaces.Box(0, 1, shape, np.bool_)
    if seed % 2:
        dtype = FLOAT_DTYPES[rng.integers(3)]
    intervals = [generate_interval(dtype, rng) for _ in range(int(np.prod(shape)))]
    low, high = (np.array(side, dtype).reshape(shape) for side in zip(*intervals, strict=True))
    return spaces.Box(low, high, shape, dtype)


class ActionLogEnv(gymnasium.Env):
    """Asserts that each action is in `action_space`, and rewards closeness to `target`."""

    observation_space = spaces.Box(0, 10, (1,))

    def __init__(self, action_space, target=None):
        self.action_space, self.target = action_space, target

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), (action, self.action_space)
        self.step_count += 1
        reward = 0.0 if self.target is None else -abs(float(np.ravel(action)[0]) - self.target)
        return np.float32([self.step_count]), reward, False, self.step_count == 10, {}


def check_space(native_space, rng):
    space = native_space
    if isinstance(space, spaces.MultiDiscrete):
        space = EnumeratedActionSpace(space)
    actions = decode_actions(space, sample_random_actions(space, 60, rng))
    skills = make_primitive_skills(space)
    basic_actions = [skill.policy.actions[0] for skill in skills]
    assert len({skill.name for skill in skills}) == len(skills)
    assert len({action.tobytes() for action in basic_actions}) == len(skills)
    validate = make_action_validator(space)
    for action in actions[:8] + decode_actions(space, encode_actions(space, basic_actions)):
        assert native_space.contains(action) and np.isfinite(float(np.ravel(action)[0]))
        assert np.array_equal(decode_actions(space, encode_actions(space, [action]))[0], action)
        assert np.array_equal(validate(action), action)
    if not isinstance(space, spaces.Box):
        assert len(skills) == space.n
        return
    columns = np.reshape(actions, (len(actions), -1)).T
    bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
    for column, (low, high) in zip(columns, bounds, strict=True):
        if space.dtype.kind != "f" and high - low < 4:
            assert set(column.tolist()) == set(range(low, high + 1))
        else:
            assert (len(set(column.tolist())) >= 3) == (low < high)

    scale = ActionScale.from_space(space)
    outputs = np.float32([-1e6, -1, -0.3, 0, 0.6, 1, 1e6])[:, None].repeat(scale.action_size, 1)
    rows = scale.to_actions(outputs)
    assert all(map(space.contains, decode_actions(space, rows)))
    assert (np.diff(rows, axis=0) >= 0).all()
    table = scale.table.astype(float).ravel()
    compiled = [[scale_output(table, 0, *pair) for pair in enumerate(row)] for row in outputs]
    assert np.array_equal(np.float32(compiled), rows)
    assert np.allclose(scale.to_actions(scale.to_outputs(rows[1:-1])), rows[1:-1], 1e-5, 1e-6)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_actions_are_valid_and_cover_generated_spaces():
    failures = []
    for seed in range(240):
        space = generate_space(seed)
        try:
            check_space(space, np.random.default_rng(seed))
        except Exception as error:
            failures.append((seed, space, error))
    assert not failures, failures[:4]


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(100, 200, (1,)), [100, 100, 150, 175, 200]),
        (spaces.Box(-np.inf, np.inf, (1,)), [-3, -1, 0, 0.5, 3]),
        (spaces.Box(0, np.inf, (1,)), [0, 0, 1, 1.5, 4]),
        (spaces.Box(-4, -2, (1,), np.int8), [-4, -4, -3, -2, -2]),
    ],
)
def test_outputs_from_minus_one_to_one_span_the_bounds(space, expected):
    outputs = np.float32([[-3], [-1], [0], [0.5], [3]])
    assert ActionScale.from_space(space).to_actions(outputs)[:, 0].tolist() == expected


def test_a_random_skill_takes_every_value_of_an_integer_box():
    space, actions = spaces.Box(-1, 1, (1,), np.int8), []

    def record_action(action):
        actions.append(int(action[0]))
        return action

    def make_env():
        return gymnasium.wrappers.TransformAction(ActionLogEnv(space), record_action, None)

    env = Task(make_env, [Skill.random("random", 10)]).make_gymnasium()
    actions.clear()
    for seed in range(3):
        env.reset(seed=seed)
        env.step(0)
    assert set(actions) == {-1, 0, 1}


def train_briefly(directory, space, method, target=None):
    task = Task(lambda: ActionLogEnv(space, target), max_steps=10)
    settings = {"method": method, "iterations": 1, "batch_size": 30}
    return start_run(*configure_run(task, settings), directory)


@pytest.mark.parametrize(
    ("space", "method"),
    [
        (spaces.Box(0, 1, (1,), np.int8), "asa"),
        (spaces.Box(np.float32([0, -1]), np.float32([0, 1])), "asa"),
        (spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)), "asa"),
        (spaces.Discrete(3, dtype=np.int32), "asa"),
        *((generate_space(seed), ["asa", "flat", "hippo"][seed % 3]) for seed in range(6)),
    ],
)
def test_any_valid_space_trains(tmp_path, space, method):
    assert train_briefly(tmp_path, space, method).summary["iterations"] == 1


@pytest.mark.parametrize("method", ["flat", "hippo"])
def test_primitive_methods_act_at_the_scale_of_the_bounds(tmp_path, method):
    run = train_briefly(tmp_path / "run", spaces.Box(100, 200, (1,)), method, target=150)
    assert -450 < run.progress["Evaluation/AverageReturn"][0] < -100  # A bound would give -500.
    agent = run.agent(greedy=True)
    action = agent.predict(np.zeros(1, np.float32))[0]
    assert 100 < action[0] < 200
    make_agent_skill(agent, "agent", max_steps=1).save(tmp_path / "agent.skill")
    env = Task(run.task.env, [Skill.load(tmp_path / "agent.skill")]).make_gymnasium()
    env.reset(seed=0)
    assert env.step(0)[1] == pytest.approx(-abs(action[0] - 150))
