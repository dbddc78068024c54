import contextlib
import os
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from acquisition.environments import MOVE_SKILLS, Doors
from envs.corridors import HoldsLambda, Noiseless, make_time_limited
from toys import dial, to_comparable

from asa_garage import train
from asa_garage.acquisition.search.guided_search import GuidedSearch
from asa_garage.acquisition.search.novelty import NoveltyGrid
from asa_garage.acquisition.search.prior_policy import PriorPolicy
from asa_garage.acquisition.search.solutions import Goal
from asa_garage.core.errors import AsaError, RestoreError, UserCodeError
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.sampler import cluster
from asa_garage.sampler.distributed_env import DistributedSkillEnv
from asa_garage.sampler.workers import WorkerPool
from asa_garage.skills.skill import Skill

SKILLS = [
    Skill.from_actions("left", [0]),
    Skill.scripted("right", lambda observation: 1, max_steps=2),
]
KEYS = np.arange(14)


@pytest.fixture(scope="module", autouse=True)
def ray():
    assert cluster.connect("local", cpus=2)
    yield sys.modules["ray"]
    cluster.disconnect()


def make_skill_env(factory=HoldsLambda, skills=SKILLS):
    return SkillEnv(as_batch_env(factory), skills, Objective())


def collect(pool, skills=2):
    actor = NetworkActor(make_glorot_network([1, 4, skills], np.random.default_rng(0)))
    return vars(pool.collect(Policy(actor, Normalizer.identity(1)), KEYS))


def call_workers(ray, pool, function):
    return ray.get([worker.__ray_call__.remote(function) for worker in pool.actors])


def test_episodes_survive_new_skills_and_a_dead_worker(ray):
    local_env, remote_env = make_skill_env(), make_skill_env()
    local, pool = WorkerPool(local_env, 1), WorkerPool(remote_env, 2)
    np.testing.assert_equal(collect(pool), collect(local))

    for env in (local_env, remote_env):
        env.set_skills([*SKILLS, Skill.random("wander", 3)])
    np.testing.assert_equal(collect(pool, 3), collect(local, 3))

    killed_pid, surviving_pid = call_workers(ray, pool, lambda _: os.getpid())
    os.kill(killed_pid, signal.SIGKILL)
    np.testing.assert_equal(collect(pool, 3), collect(local, 3))
    assert remote_env.steps_taken == local_env.steps_taken
    replacement_pid, second_pid = call_workers(ray, pool, lambda _: os.getpid())
    assert (second_pid, replacement_pid == killed_pid) == (surviving_pid, False)
    assert call_workers(ray, pool, lambda _: "tensorflow" in sys.modules) == [False, False]

    processes = [psutil.Process(replacement_pid), psutil.Process(surviving_pid)]
    pool.close()
    assert psutil.wait_procs(processes, timeout=30)[1] == []


def test_the_samplers_batches_do_not_depend_on_the_number_of_workers():
    import tensorflow as tf
    from garage.tf.policies import CategoricalMLPPolicy

    from asa_garage import HierarchicalSampler, HierarchizedEnv

    env = HierarchizedEnv(HoldsLambda, SKILLS)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        policy = CategoricalMLPPolicy(env.spec)
        session.run(tf.compat.v1.global_variables_initializer())
        batches = []
        for workers in (1, 2):
            sampler = HierarchicalSampler(policy, env, seed=1, workers=workers)
            batches.append(sampler.obtain_samples(0, 300, None))
            sampler.shutdown_worker()
    np.testing.assert_array_equal(batches[0].observations, batches[1].observations)
    np.testing.assert_array_equal(batches[0].rewards, batches[1].rewards)


def test_an_exception_in_a_worker_names_the_skill_and_keeps_the_traceback():
    def raise_key_error(observation):
        raise KeyError("missing")

    pool = WorkerPool(
        make_skill_env(
            lambda: make_time_limited(Noiseless), [Skill.scripted("broken", raise_key_error)]
        ),
        2,
    )
    with pytest.raises(UserCodeError, match="Skill 'broken' raised KeyError") as caught:
        collect(pool, 1)
    assert "in raise_key_error" in str(caught.value.__cause__)
    assert pool.actors == []


def test_a_task_that_cannot_be_pickled_is_refused():
    lines = (line for line in "")
    pool = WorkerPool(
        make_skill_env(skills=[Skill.scripted("read", lambda observation: next(lines))]), 2
    )
    with pytest.raises(AsaError, match="cannot be sent to workers"):
        collect(pool, 1)


def test_ray_stays_on_loopback(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    processes = psutil.Process().children(recursive=True)
    hosts, scripts = set(), set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            scripts |= {Path(argument).name for argument in process.cmdline()}
            for connection in process.net_connections():
                hosts |= {end.ip for end in (connection.laddr, connection.raddr) if end}
    assert "raylet" in scripts
    assert "dashboard.py" not in scripts
    assert hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_another_process_joins_by_address(ray):
    script = (
        "import sys; from asa_garage.sampler import cluster; cluster.connect(sys.argv[1]);"
        "import ray; print(ray.nodes()[0]['NodeID']); cluster.disconnect()"
    )
    command = [sys.executable, "-c", script, ray.get_runtime_context().gcs_address]
    joined = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert ray.nodes()[0]["NodeID"] in joined.stdout


def test_an_address_with_no_cluster_is_refused(ray, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(AsaError, match="No Ray cluster answers"):
            cluster.connect(f"127.0.0.1:{unused_socket.getsockname()[1]}")


def test_a_closed_loop_skill_is_the_same_whether_or_not_workers_train_it(tmp_path):
    settings = {
        "asa": {"trigger": "fixed", "trigger_at": [12], "probation": 0},
        "skill": {"trainer": "closed-loop", "budget": 8000},
    }
    runs = [
        train(dial(), tmp_path / str(count), settings, iterations=13, batch_size=800, workers=count)
        for count in (1, 2)
    ]
    assert all((run.path / "skills/skill-1/progress.csv").exists() for run in runs)
    local, distributed = (to_comparable(run.directory.read_snapshot()["method"]) for run in runs)
    assert local == distributed


class FirstDoor(Doors):
    def step(self, action):
        return super().step(action)[0], float(self.x == 7), self.x == 7, False, {}


def make_search(count):
    env, rng = (
        SkillEnv(as_batch_env(FirstDoor), MOVE_SKILLS, Objective(max_steps=60)),
        np.random.default_rng(1),
    )
    env.verify_restore()
    pool, network = WorkerPool(env, count), make_glorot_network([3, 8, 2], rng)
    normalizer = Normalizer.identity(3)
    grid = NoveltyGrid(normalizer, np.ones(3, np.float32))
    parts = Goal(0.0, 0.0, any_step=True), {}, None, pool.distribute, rng
    make_prior_policy = partial(PriorPolicy, network, normalizer, 2, rng=rng)
    return GuidedSearch(env, grid, np.float32([[2]]), make_prior_policy, *parts), pool, env


def test_a_search_is_the_same_with_its_lanes_in_workers_and_ends_if_one_dies(ray):
    (local, _, local_env), (distributed, pool, remote_env) = make_search(1), make_search(2)
    assert isinstance(distributed._env, DistributedSkillEnv)
    for search in (local, distributed):
        search.run(700)
    assert local.solved_count > 20 and local_env.steps_taken == remote_env.steps_taken
    assert local.prior_policy.network.tobytes() == distributed.prior_policy.network.tobytes()
    assert local_env.env.restorer.get_state() == remote_env.env.restorer.get_state()

    ray.kill(pool.actors[1])
    with pytest.raises(RestoreError, match="worker died"):
        distributed.run(500)
    pool.close()
