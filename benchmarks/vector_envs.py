"""Sampling and learning on vector environments of CartPole.

`python benchmarks/vector_envs.py speed` compares training's sampler with two bare loops, one with
constant actions and one that calls the same policy. `learning` compares evaluation returns.
"""

import argparse
import tempfile
import time
import warnings
from functools import partial

import gymnasium
import numpy as np

import asa_garage
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.hierarchy.step_limit import LimitedCollector
from asa_garage.numerics.network import pack_network
from asa_garage.numerics.streams import split_keys
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy

ENV_ID = "CartPole-v1"
ROUND_COUNT, REPEAT_COUNT = 600, 5


def make_env(kind, slot_count):
    if kind == "single":
        return gymnasium.make(ENV_ID)
    if kind == "envpool":
        import envpool

        return envpool.make_gymnasium(ENV_ID, num_envs=slot_count, num_threads=1)
    return gymnasium.make_vec(ENV_ID, slot_count, "sync" if kind == "sync" else None)


def time_bare_loop(env, policy):
    slots = keys = np.arange(env.num_envs)
    observations, actions = env.reset()[0], slots % 2
    start_time = time.process_time()
    for _ in range(ROUND_COUNT):
        if policy:
            keys = split_keys(keys, 0)
            actions = policy.act(slots, observations, keys)[:, 0].astype(np.int64)
        observations = env.step(actions)[0]
    return (time.process_time() - start_time) / (ROUND_COUNT * env.num_envs)


def time_sampler(vector_env, policy):
    env = SkillEnv(as_batch_env(vector_env), [], Objective())
    collect_episodes = LimitedCollector(env, policy, UNLIMITED)
    start_time = time.process_time()
    while env.steps_taken < ROUND_COUNT * vector_env.num_envs:
        collect_episodes(np.arange(200))
    return (time.process_time() - start_time) / env.steps_taken


def measure_speed():
    shapes = (4, 32), (32,), (32, 32), (32,), (32, 2), (2,)
    actor = NetworkActor(pack_network([np.zeros(shape) for shape in shapes]))
    policy = Policy(actor, Normalizer.identity(4))
    print("kind, slots, microseconds per step: constant actions, policy, sampler; ratios")
    for kind, large_count in ("native", 512), ("envpool", 512), ("sync", 64):
        for slot_count in 8, large_count:
            env = make_env(kind, slot_count)
            times = [
                (time_bare_loop(env, None), time_bare_loop(env, policy), time_sampler(env, policy))
                for _ in range(REPEAT_COUNT)
            ]
            bare, with_policy, sampler = 1e6 * np.min(times, axis=0)
            print(
                f"{kind} {slot_count}: {bare:.2f} {with_policy:.2f} {sampler:.2f}; "
                f"{sampler / bare:.2f} {sampler / with_policy:.2f}"
            )


def measure_learning(steps, seeds):
    for kind, slot_count in ("single", 1), ("native", 8), ("envpool", 8), ("native", 64):
        task, returns = asa_garage.Task(partial(make_env, kind, slot_count)), []
        for seed in seeds:
            with tempfile.TemporaryDirectory() as output_directory:
                run = asa_garage.train(task, output_directory, seed=seed, steps=steps)
                returns.append(round(run.evaluate(episodes=64)["return"]))
        print(f"{kind} {slot_count}: {returns}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["speed", "learning"])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.measurement == "speed":
        measure_speed()
    else:
        measure_learning(arguments.steps, arguments.seeds)
