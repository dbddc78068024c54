"""CPU time from a cold command to a solved task, beside Stable-Baselines3.

    pip install ".[benchmarks,examples]"
    python benchmarks/solving.py [TASK ...] [--seeds 11-13]

asa-garage's time is all of `asa train`, report included, with the smallest step budget that solves
the task. Each baseline has the RL Zoo's settings, is evaluated as it trains, and times out at ten
times that. Evaluation time is excluded. It samples actions on MiniGrid, and is greedy elsewhere.
"""

import argparse
import json
import math
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from asa_garage import load_run
from asa_garage.experiments.arms import parse_seeds

EVALUATION_EPISODES, TIMEOUT_FACTOR = 100, 10


class Target(NamedTuple):
    """A task is solved once `metric` reaches `threshold`. `baselines` are keys in zoo_peers.py."""

    task: str
    metric: str
    threshold: float
    budgets: list[int]
    baselines: list[str]


def make_budget_schedule(budget):
    return [int(budget * 1.5**exponent) for exponent in range(6)]


def make_minigrid_target(name, metric, threshold, budget):
    task = f"minigrid:MiniGrid-{name}-v0"
    return Target(task, metric, threshold, make_budget_schedule(budget), ["minigrid ppo"])


def make_control_target(task, threshold, budget, *baselines):
    return Target(task, "return", threshold, make_budget_schedule(budget), list(baselines))


TARGETS = {
    "door-key": make_minigrid_target("DoorKey-8x8", "return", 0.93, 60_000),
    "unlock-pickup": make_minigrid_target("UnlockPickup", "success_rate", 0.95, 150_000),
    "key-corridor": make_minigrid_target("KeyCorridorS3R3", "success_rate", 0.95, 350_000),
    "multi-room": make_minigrid_target("MultiRoom-N6", "success_rate", 0.9, 400_000),
    "mountain-car": make_control_target("MountainCar-v0", -110, 40_000, "mountain-car trpo"),
    "acrobot": make_control_target("Acrobot-v1", -100, 12_000, "acrobot trpo", "acrobot dqn"),
    "cartpole": make_control_target("CartPole-v1", 475, 12_000, "cartpole ppo"),
    "lander": make_control_target("LunarLander-v3", 200, 150_000, "lander trpo"),
}


def measure_cpu_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_asa_garage(target, seed):
    """Return (CPU seconds, step budget, solved) for the first budget that reaches `target`."""
    asa = Path(sys.executable).with_name("asa")
    for budget in target.budgets:
        with tempfile.TemporaryDirectory() as output_directory:
            options = f"--steps={budget}", f"--seed={seed}", f"--out={output_directory}"
            seconds = measure_cpu_seconds(asa, "train", target.task, *options)
            metrics = load_run(output_directory).evaluate(
                EVALUATION_EPISODES, greedy="minigrid" not in target.task
            )
        if metrics[target.metric] >= target.threshold:
            return seconds, budget, True
    return seconds, budget, False


def measure_baseline(name, target, seed, timeout):
    job = json.dumps(
        [name, target.task, target.metric, target.threshold, EVALUATION_EPISODES, seed, timeout]
    )
    script = Path(__file__).with_name("zoo_peers.py")
    stdout = subprocess.run([sys.executable, script, job], check=True, capture_output=True).stdout
    return json.loads(stdout.splitlines()[-1])


def report_median_seconds(name, results):
    print(f"  {name}:", "; ".join(format_result(*each) for each in results), flush=True)
    return statistics.median(seconds if solved else math.inf for seconds, _, solved in results)


def format_result(seconds, steps, solved):
    return f"{'' if solved else 'unsolved after '}{seconds:.1f} s, {steps:,} steps"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seeds", type=parse_seeds, default="11-13")
    options = parser.parse_args()
    for task in options.tasks:
        target = TARGETS[task]
        print(f"{target.task}, to {target.metric} {target.threshold}")
        results = {seed: measure_asa_garage(target, seed) for seed in options.seeds}
        asa_seconds = report_median_seconds("asa-garage", results.values())
        for name in target.baselines:
            runs = [
                measure_baseline(name, target, seed, TIMEOUT_FACTOR * results[seed][0])
                for seed in results
            ]
            ratio = report_median_seconds(name, runs) / asa_seconds
            ratio_text = f"over {TIMEOUT_FACTOR}" if math.isinf(ratio) else f"{ratio:.1f}"
            print(f"  Ratio of medians: {ratio_text}")


if __name__ == "__main__":
    main()
