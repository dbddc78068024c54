"""Time `Agent.predict` beside Stable-Baselines3's, on CartPole with a 64x64 MLP.

    python benchmarks/predict.py

Times are CPU time for one call on one thread, the best of five. A hierarchy over primitive actions
decides at every call, which is its worst case. Then it times a new process up to its first action,
with compiled code already cached. That needs the `examples` extra.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO

from asa_garage import train
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.latent_actor import LatentActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill

CALL_COUNT, REPEAT_COUNT, ENV_COUNTS = 500, 5, (1, 16)
make_env = partial(gymnasium.make, "CartPole-v1")
FIRST_ACTION_SCRIPT = """
import sys, time, gymnasium, asa_garage
run = asa_garage.load_run(sys.argv[1])
run.agent().predict(gymnasium.make(run.config.task).reset(seed=0)[0])
assert "tensorflow" not in sys.modules
print(time.process_time())
"""


def make_models() -> dict[str, Any]:
    env, network = (
        as_batch_env(make_env),
        make_glorot_network([4, 64, 64, 2], np.random.default_rng(0)),
    )
    normalizer = Normalizer.identity(4)
    flat_policy = Policy(LatentActor.from_flat_policy(network, False, False), normalizer)
    top_policy = Policy(NetworkActor(network), normalizer)
    models = {
        "Stable-Baselines3 PPO": PPO("MlpPolicy", make_env(), device="cpu"),
        "flat": Agent(env, flat_policy, (), 1.0),
    }
    for steps in (1, 5):
        skills = [Skill.from_actions(str(action), [action] * steps) for action in range(2)]
        skill_env = SkillEnv(env, skills, Objective())
        models[f"hierarchy, {steps}-step skills"] = Agent(skill_env, top_policy, "01", 1.0)
    return models


def measure_call_microseconds(model: Any, observation: np.ndarray, deterministic: bool) -> float:
    episode_starts, times = np.zeros(observation.shape[:-1], bool), []
    _, state = model.predict(observation, deterministic=deterministic)
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        for _ in range(CALL_COUNT):
            _, state = model.predict(observation, state, episode_starts, deterministic)
        times.append(time.process_time() - start_time)
    return 1e6 * min(times) / CALL_COUNT


def measure_first_action_seconds(task: str, method: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        train(task, directory, method=method, iterations=1, batch_size=200)
        command = [sys.executable, "-c", FIRST_ACTION_SCRIPT, directory]
        return min(float(subprocess.check_output(command).split()[-1]) for _ in range(2))


def main() -> None:
    torch.set_num_threads(1)
    observations = np.random.default_rng(0).normal(size=(max(ENV_COUNTS), 4)).astype(np.float32)
    cases = [(count, greedy) for count in ENV_COUNTS for greedy in (False, True)]
    headings = (f"{count} {'greedy' if greedy else 'sampled'}" for count, greedy in cases)
    print(f"{'us a call, by environments':28}" + "".join(f"{heading:>12}" for heading in headings))
    for name, model in make_models().items():
        times = (
            measure_call_microseconds(model, observations[:count].squeeze(), greedy)
            for count, greedy in cases
        )
        print(f"{name:28}" + "".join(f"{each:12.0f}" for each in times))
    print("\nSeconds to a new process's first action")
    for task in ("CartPole-v1", "minigrid:MiniGrid-DoorKey-8x8-v0"):
        for method in ("asa", "flat"):
            print(f"{task:34}{method:6}{measure_first_action_seconds(task, method):12.1f}")


if __name__ == "__main__":
    main()
