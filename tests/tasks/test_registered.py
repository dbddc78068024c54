import numpy as np
import pytest

from asa_garage.core.errors import AsaError, TaskWarning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import FIRST_LANE, SUCCEEDED, TERMINATED
from asa_garage.tasks.catalogue import canonicalize_task_name, load_task


def get_final_status(env, actions):
    env.reset(FIRST_LANE, FIRST_LANE)
    for action in actions:
        if status := env.step(FIRST_LANE, np.float32([[action]])).status[0]:
            break
    return status


@pytest.mark.parametrize(
    ("name", "limit"), [("MountainCar-v0", 200), ("minigrid:MiniGrid-DoorKey-8x8-v0", 640)]
)
def test_an_id_is_a_task_with_no_skills(name, limit):
    task = load_task(name)
    assert (canonicalize_task_name(name), task.skills, task.max_steps) == (name, (), None)
    assert as_batch_env(task.env).max_steps == limit


def test_success_is_defined_once_a_first_reward_has_ended_an_episode():
    env = as_batch_env(load_task("minigrid:MiniGrid-Empty-8x8-v0").env)
    assert not env.reports_success
    assert get_final_status(env, [2] * 5 + [1] + [2] * 5) == TERMINATED | SUCCEEDED
    assert env.reports_success


def test_a_reward_at_every_step_defines_no_success():
    env = as_batch_env(load_task("CartPole-v1").env)
    assert get_final_status(env, [0] * 50) == TERMINATED
    assert not env.reports_success


def test_an_id_with_no_time_limit_gets_the_default_and_a_warning():
    with pytest.warns(TaskWarning, match="states no time limit"):
        assert load_task("CliffWalking-v1").max_steps == 1000


def test_atari_ids_name_their_module():
    assert canonicalize_task_name("ALE/Pong-v5") == "ale_py:ALE/Pong-v5"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mountaincar-v3", "Did you mean 'MountainCar-v0'"),
        ("mazebot", "Did you mean 'maze-bot'"),
        ("Quidditch-v0", "a Gymnasium id, module:id"),
        ("minigrid:MiniGrid-DoorKey-9x9-v0", "Did you mean 'MiniGrid-DoorKey-"),
        ("minigrid:Quidditch-v0", "registers no such"),
        ("no_such_module:Quidditch-v0", "no module 'no_such_module'. Install it"),
        ("minigrid:make_task", "has no function 'make_task'"),
    ],
)
def test_an_unknown_id_raises_an_error_with_the_fix(name, message):
    with pytest.raises(AsaError, match=message):
        load_task(name)
