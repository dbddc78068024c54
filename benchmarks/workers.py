"""Wall time on one worker and on two: sampling, a skill's training, and a search.

    python benchmarks/workers.py [sampling] [attempt] [search] [short_search]

It needs two idle cores. Sampling, of MuJoCo's Ant, is the best of three batches after the workers
have started. The others are the iteration that contains an attempt on FetchReach, and the one that
contains a search on a MiniGrid task with slowed steps. The short search finds only a few solutions.
Both runs must end with the same weights.
"""

import contextlib
import sys
import tempfile
import time
from functools import partial

import gymnasium
import numpy as np
import threadpoolctl

from asa_garage import Task, train
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run
from asa_garage.sampler.workers import WorkerPool
from asa_garage.skills.skill import Skill

EPISODE_COUNT, REPEAT_COUNT, TRIGGER_ITERATION = 48, 3, 8
STEP_SECONDS = 0.01


class SlowStepWrapper(gymnasium.Wrapper):
    """Busy-waits for `STEP_SECONDS` of CPU time in each step."""

    def step(self, action):
        end = time.thread_time() + STEP_SECONDS
        while time.thread_time() < end:
            pass
        return self.env.step(action)


def measure_sampling(workers: int) -> tuple[float, bytes]:
    rng = np.random.default_rng(0)
    poses = rng.uniform(-0.3, 0.3, (4, 8))
    skills = [Skill.from_actions(f"pose {index}", [pose] * 5) for index, pose in enumerate(poses)]
    env = SkillEnv(as_batch_env(lambda: gymnasium.make("Ant-v5")), skills, Objective(max_steps=400))
    actor = NetworkActor(make_glorot_network([env.observation_size, 64, 64, len(skills)], rng))
    policy, seconds = Policy(actor, Normalizer.identity(env.observation_size)), []
    with contextlib.closing(WorkerPool(env, workers)) as pool:
        for _ in range(1 + REPEAT_COUNT):
            start = time.perf_counter()
            episodes = pool.collect(policy, np.arange(EPISODE_COUNT))
            seconds.append(time.perf_counter() - start)
    return min(seconds[1:]), episodes.rewards.tobytes()


def measure_attempt(workers: int) -> tuple[float, bytes]:
    asa = {"trigger": "fixed", "trigger_at": [TRIGGER_ITERATION], "probation": 0, "search": False}
    settings = {"asa": asa, "skill": {"trainer": "closed-loop", "budget": 25_000}}
    with tempfile.TemporaryDirectory() as output_directory:
        task = "asa_garage.tasks.public:fetch_reach"
        run = train(
            task,
            output_directory,
            settings,
            iterations=TRIGGER_ITERATION + 1,
            batch_size=800,
            workers=workers,
        )
        assert (run.path / "skills").exists(), "no skill was trained"
        return run.progress["EpochTime"][
            TRIGGER_ITERATION
        ], run.agent().policy.actor.network.tobytes()


def measure_search(name: str, steps: int, workers: int) -> tuple[float, bytes]:
    task = Task(lambda: SlowStepWrapper(gymnasium.make(f"minigrid:MiniGrid-{name}-v0")))
    task, config = configure_run(task, {"seed": 11, "steps": steps, "workers": workers})
    # As under `Trainer`. The thread limit is second, as it affects only loaded libraries.
    with (
        contextlib.closing(build_method(task, config)[0]) as method,
        threadpoolctl.threadpool_limits(1),
    ):
        method.step_budget, method.total_iterations = steps, config.iterations
        while not method.state.events:
            start = time.perf_counter()
            method.run_iteration(method.state.iteration, config.batch_size)
        return time.perf_counter() - start, method.learner.actor().network.tobytes()


JOBS = {
    "sampling": measure_sampling,
    "attempt": measure_attempt,
    "search": partial(measure_search, "DoorKey-8x8", 60_000),
    "short_search": partial(measure_search, "UnlockPickup", 25_000),
}


def main() -> None:
    for name in sys.argv[1:] or JOBS:
        # Two workers run first, so that any compilation time lowers the speedup.
        (two, parallel_result), (one, serial_result) = JOBS[name](2), JOBS[name](1)
        print(f"{name}: {one:.1f} s on one worker, {two:.1f} s on two ({one / two:.2f}x)")
        assert serial_result == parallel_result


if __name__ == "__main__":
    main()
