"""Time a sample beside rejax's PPO, on a compiled CartPole, where no observation recurs.

    pip install rejax==0.1.3 gymnax==0.0.9
    taskset -c 0 python benchmarks/cartpole.py

Both train a 64x64 policy on about 5,000 samples an iteration, and compilation time is
excluded. asa-garage runs the method `base`, with its logs and snapshots. Times are CPU times.
"""

import argparse
import math
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from gymnasium import spaces

from asa_garage import Task
from asa_garage.envs.batch import RUNNING, TERMINATED
from asa_garage.envs.kernel import KernelEnv, Kernels
from asa_garage.numerics.streams import sample_uniform

SOLVED_RETURN, ITERATIONS = 475, 100


def reset(world, state, key):
    for index in range(4):
        state[index] = 0.1 * sample_uniform(key, index) - 0.05


def step(world, state, action, key):
    """Apply the equations of Barto, Sutton and Anderson (1983), with Gymnasium's constants."""
    position, velocity, angle, angular_velocity = state[0], state[1], state[2], state[3]
    sine, cosine = math.sin(angle), math.cos(angle)
    force_per_mass = (20 * action[0] - 10 + 0.05 * angular_velocity**2 * sine) / 1.1
    angular_acceleration = (9.8 * sine - cosine * force_per_mass) / (
        0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1)
    )
    state[0], state[1] = (
        position + 0.02 * velocity,
        velocity + 0.02 * (force_per_mass - angular_acceleration * cosine / 22),
    )
    state[2], state[3] = (
        angle + 0.02 * angular_velocity,
        angular_velocity + 0.02 * angular_acceleration,
    )
    has_fallen = abs(state[0]) > 2.4 or abs(state[2]) > math.pi / 15
    return 1.0, TERMINATED if has_fallen else RUNNING


def observe(world, state, observation):
    for index in range(4):
        observation[index] = state[index]


def make_cartpole():
    observation_space, kernels = spaces.Box(-np.inf, np.inf, (4,)), Kernels(reset, step, observe, 4)
    return KernelEnv(
        kernels, np.zeros(1), observation_space, spaces.Discrete(2), 500, reports_success=False
    )


def find_samples_to_solve(returns, samples):
    """Return the lowest sample count at which `returns` reaches `SOLVED_RETURN`, or infinity."""
    return min(np.asarray(samples)[np.asarray(returns) >= SOLVED_RETURN], default=np.inf)


def measure_asa_garage(seeds):
    from asa_garage.runs.directory import RunDirectory
    from asa_garage.runs.progress import read_progress
    from asa_garage.runs.run import build_method
    from asa_garage.runs.training import configure_run, open_trainer

    for seed in seeds:
        task, config = configure_run(Task(make_cartpole), {"seed": seed, "method": "base"})
        method, env = build_method(task, config)
        with (
            tempfile.TemporaryDirectory() as path,
            open_trainer(RunDirectory(path), config, method, env) as trainer,
        ):
            trainer.train(1, config.batch_size)
            start, start_step = time.process_time(), method.steps_taken
            trainer.resume(ITERATIONS)
            sample_seconds = (time.process_time() - start) / (method.steps_taken - start_step)
            progress = read_progress(trainer.directory.progress_path)
        yield (
            sample_seconds,
            find_samples_to_solve(progress["Evaluation/AverageReturn"], progress["TotalEnvSteps"]),
        )


def measure_rejax_ppo(seeds):
    import jax
    from rejax import PPO

    batch_size = 64 * 80
    ppo = PPO.create(
        env="CartPole-v1",
        num_envs=64,
        num_steps=80,
        num_epochs=4,
        num_minibatches=4,
        learning_rate=0.003,
        total_timesteps=ITERATIONS * batch_size,
        eval_freq=batch_size,
        agent_kwargs={"activation": "tanh"},
    )
    train_with_evaluation, train_without_evaluation = (
        jax.jit(ppo.train),
        jax.jit(ppo.replace(eval_callback=lambda *_: 0).train),
    )
    jax.block_until_ready(train_without_evaluation(jax.random.PRNGKey(0)))
    for seed in seeds:
        start = time.process_time()
        jax.block_until_ready(train_without_evaluation(jax.random.PRNGKey(seed)))
        sample_seconds = (time.process_time() - start) / (ITERATIONS * batch_size)
        returns = train_with_evaluation(jax.random.PRNGKey(seed))[1][1].mean(axis=1)
        yield sample_seconds, find_samples_to_solve(returns, batch_size * np.arange(len(returns)))


def compute_medians(measure, seeds):
    return np.median(list(measure(seeds)), axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    seeds, times = parser.parse_args().seeds, []
    for name, measure in {"asa-garage": measure_asa_garage, "rejax PPO": measure_rejax_ppo}.items():
        # One process per learner, because TensorFlow and JAX each start a thread pool.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            sample_seconds, samples = process.submit(compute_medians, measure, seeds).result()
        print(
            f"{name}: {1e6 * sample_seconds:.2f} us a sample, "
            f"and {samples:,.0f} samples to {SOLVED_RETURN}"
        )
        times.append(sample_seconds)
    print(f"Ratio: {times[1] / times[0]:.2f}")


if __name__ == "__main__":
    main()
