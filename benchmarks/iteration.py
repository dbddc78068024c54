"""Time an iteration beside stock garage TRPO and tuned sb3-contrib TRPO, on one core.

    pip install ".[benchmarks]"
    python benchmarks/iteration.py

All three learn from 5,000 decisions an iteration with a 64x64 policy, on the same compiled skills
and the same episode limits. asa-garage's time includes its logs and snapshots. Times are CPU times.
"""

import argparse
import resource
import tempfile
import time

import numpy as np
import threadpoolctl

from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.run import build_method
from asa_garage.runs.training import configure_run, open_trainer

BATCH_SIZE = 5000
SB3_ENV_COUNT = 100
WARM_UP_ITERATIONS = 2


def configure_base_run(task):
    return configure_run(task, {"method": "base", "batch_size": BATCH_SIZE, "batch_episodes": 0})


def measure_asa_garage(task, iterations):
    loaded_task, config = configure_base_run(task)
    with (
        tempfile.TemporaryDirectory() as directory,
        open_trainer(
            RunDirectory(directory), config, *build_method(loaded_task, config)
        ) as trainer,
    ):
        trainer.train(WARM_UP_ITERATIONS, BATCH_SIZE)
        start = time.process_time()
        trainer.resume(WARM_UP_ITERATIONS + iterations)
        return (time.process_time() - start) / iterations


def measure_stock_garage(task, iterations):
    from dowel import logger, tabular
    from garage.np.baselines import LinearFeatureBaseline
    from garage.sampler import LocalSampler
    from garage.tf.algos import TRPO
    from garage.tf.policies import CategoricalMLPPolicy

    from asa_garage import HierarchicalPolicy
    from asa_garage.learners.graphs import make_session, use_session

    logger.disable_warnings()
    tabular.disable_warnings()
    loaded_task, config = configure_base_run(task)
    # garage pads every episode to the limit, so it is faster with the thesis's short limit.
    env = loaded_task.make_env(configure_run(task, {"preset": "thesis"})[1].objective)
    with use_session(make_session()):
        policy = CategoricalMLPPolicy(env.spec, hidden_sizes=config.top.hidden_sizes)
        limit = env.spec.max_episode_length
        agent = HierarchicalPolicy(policy, env)
        sampler = LocalSampler(agent, env, max_episode_length=limit, n_workers=1)
        algo = TRPO(env.spec, policy, LinearFeatureBaseline(env.spec), sampler)
        for iteration in range(1 + iterations):
            if iteration == 1:
                start = time.process_time()
            algo._train_once(iteration, sampler.obtain_samples(iteration, BATCH_SIZE, None))
            tabular.clear()
    return (time.process_time() - start) / iterations


def measure_tuned_sb3(task, iterations):
    import torch
    from sb3_contrib import TRPO
    from stable_baselines3.common.vec_env import VecEnv

    class BatchVecEnv(VecEnv):
        """A `BatchEnv` as a Stable-Baselines3 `VecEnv`, so that both sample at the same speed."""

        def __init__(self, env):
            self.env, self.lanes = env, np.arange(SB3_ENV_COUNT)
            self.keys, self.decisions = self.lanes.copy(), np.zeros(SB3_ENV_COUNT, int)
            self.infos = [{} for _ in self.lanes]
            super().__init__(SB3_ENV_COUNT, env.observation_space, env.action_space)

        def reset(self):
            self.env.reset(self.lanes, self.keys)
            return self.env.observe(self.lanes)

        def step_async(self, actions):
            self.actions = actions[:, None].astype(np.float32)

        def step_wait(self):
            step = self.env.step(self.lanes, self.actions)
            self.decisions += 1
            done = (step.status > 0) | (self.decisions == self.env.max_steps)
            if done.any():
                self.keys[done] += SB3_ENV_COUNT
                self.decisions[done] = 0
                self.env.reset(self.lanes[done], self.keys[done])
            return self.env.observe(self.lanes), step.rewards, done, self.infos

        def get_attr(self, name, indices=None):
            return [None] * SB3_ENV_COUNT

        close = set_attr = env_method = env_is_wrapped = lambda *_: None

    torch.set_num_threads(1)
    loaded_task, config = configure_base_run(task)
    model = TRPO(
        "MlpPolicy",
        BatchVecEnv(loaded_task.make_env(config.objective).batch),
        n_steps=BATCH_SIZE // SB3_ENV_COUNT,
        batch_size=500,
        n_critic_updates=2,
        sub_sampling_factor=5,
        cg_max_steps=10,
        device="cpu",
        seed=1,
    )
    model.learn(WARM_UP_ITERATIONS * BATCH_SIZE)
    start = time.process_time()
    model.learn(iterations * BATCH_SIZE, reset_num_timesteps=False)
    return (time.process_time() - start) / iterations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--iterations", type=int, default=100, help="for asa-garage and sb3-contrib"
    )
    iterations = parser.parse_args().iterations
    tasks = ("maze-bot", "coin-gatherer")
    with threadpoolctl.threadpool_limits(1):
        asa_seconds = {task: measure_asa_garage(task, iterations) for task in tasks}
        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
        for task in tasks:
            print(f"{task}: asa-garage {1000 * asa_seconds[task]:.1f} ms")
            baseline_seconds = {
                "tuned sb3-contrib": measure_tuned_sb3(task, iterations),
                "stock garage": measure_stock_garage(task, 2),
            }
            for name, seconds in baseline_seconds.items():
                print(
                    f"    {name} {1000 * seconds:.0f} ms, "
                    f"{seconds / asa_seconds[task]:.1f} times as long"
                )


if __name__ == "__main__":
    main()
