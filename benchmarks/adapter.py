"""Time sampling on ordinary Python environments against a bare loop over the same skills.

    python benchmarks/adapter.py

The bare loop selects skills at random and stores nothing. Sampling also runs a 64x64 top policy and
packs a batch. Times are the process's CPU time for each primitive step, the best of 15. The
ratio is the median of the pairs, since a shared machine's speed may change between them.

A second table gives the time to save a state, and to restore one.
"""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.batch import sample_random_actions
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.skills.skill import Skill

REPEAT_COUNT = 15
SCRIPT_STEPS = 10
RESTORE_COUNT = 100
RESTORE_ENV_IDS = ["MountainCar-v0", "minigrid:MiniGrid-DoorKey-8x8-v0", "Taxi-v4", "Ant-v5"]


def add_energy(observation: np.ndarray) -> np.ndarray:
    return np.array([2.0 if observation[2] > 0 else -2.0], np.float32)


def remove_energy(observation: np.ndarray) -> np.ndarray:
    return -add_energy(observation)


#: (environment id, skills as action lists or functions, episodes per batch)
CASES: list[tuple[str, list[Any], int]] = [
    ("CartPole-v1", [[0] * 3, [1] * 3], 1000),
    ("Acrobot-v1", [[0] * 4, [2] * 4], 16),
    ("Pendulum-v1", [add_energy, remove_energy], 64),
    ("minigrid:MiniGrid-Empty-8x8-v0", [[0], [2]], 20),
    ("Taxi-v4", [[action] for action in range(6)], 25),
]


def run_bare_loop(env: gymnasium.Env, skills: list[Any], episodes: int) -> int:
    """Run `episodes` episodes of random skills, and return the primitive step count."""
    steps, rng = 0, random.Random(0)
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            skill = rng.choice(skills)
            for action in [None] * SCRIPT_STEPS if callable(skill) else skill:
                env_action = skill(observation) if action is None else action
                observation, _, terminated, truncated, _ = env.step(env_action)
                steps += 1
                if terminated or truncated:
                    break
    return steps


def make_sampling_job(name: str, skills: list[Any], episodes: int) -> Callable[[], int]:
    """Return a function that collects one batch and returns its primitive step count."""
    named_skills = [
        Skill.scripted(str(index), skill, max_steps=SCRIPT_STEPS)
        if callable(skill)
        else Skill.from_actions(str(index), skill)
        for index, skill in enumerate(skills)
    ]
    env = SkillEnv(as_batch_env(lambda: gymnasium.make(name)), named_skills, Objective())
    layer_sizes = [env.observation_size, 64, 64, len(skills)]
    actor = NetworkActor(make_glorot_network(layer_sizes, np.random.default_rng(0)))
    return lambda: int(collect(env, actor, np.arange(episodes)).durations.sum())


def measure_step_microseconds(run: Callable[[], int]) -> float:
    start = time.process_time()
    steps = run()
    return 1e6 * (time.process_time() - start) / steps


def measure_save_and_restore_microseconds(name: str) -> np.ndarray:
    env, lane = as_batch_env(lambda: gymnasium.make(name)), np.zeros(1, np.int64)
    env.verify_restore()
    env.reset(lane, lane)
    states = []
    for action in sample_random_actions(env.action_space, 2, np.random.default_rng(0)):
        env.step(lane, action[None])
        states.append(env.save(lane))

    def save_states() -> int:
        return len([env.save(lane) for _ in range(RESTORE_COUNT)])

    def restore_states() -> int:
        # Alternate the two states, because restoring a lane's current state is a no-op.
        for index in range(RESTORE_COUNT):
            env.restore(lane, states[index % 2], lane)
        return RESTORE_COUNT

    times = [
        [measure_step_microseconds(run) for run in (restore_states, save_states)]
        for _ in range(REPEAT_COUNT)
    ]
    return np.min(times, axis=0)[::-1]


def main() -> None:
    print(f"{'Environment':32}{'bare us':>9}{'sampling us':>13}{'ratio':>7}")
    for name, skills, episodes in CASES:
        runs = (
            partial(run_bare_loop, gymnasium.make(name), skills, episodes),
            make_sampling_job(name, skills, episodes),
        )
        times = [[measure_step_microseconds(run) for run in runs] for _ in range(REPEAT_COUNT)]
        (bare, sampled), ratio = np.min(times, axis=0), np.median([b / a for a, b in times])
        print(f"{name:32}{bare:9.1f}{sampled:13.1f}{ratio:7.2f}")
    print(f"\n{'Environment':36}{'save us':>9}{'restore us':>12}")
    for name in RESTORE_ENV_IDS:
        save_time, restore_time = measure_save_and_restore_microseconds(name)
        print(f"{name:36}{save_time:9.0f}{restore_time:12.0f}")


if __name__ == "__main__":
    main()
