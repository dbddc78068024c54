"""Measure the fraction of a MiniGrid run's CPU time spent in the environment and in state restore.

python benchmarks/shares.py [TASK ...]
"""

import functools
import sys
import tempfile
import time
from collections import Counter

from solving import TARGETS

from asa_garage import train
from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.restorer import Restorer

TIMED_METHODS = {
    "environment": [(EnvInstance, "reset"), (EnvInstance, "step")],
    "restore": [(Restorer, "save"), (Restorer, "save_lazily"), (Restorer, "restore")],
}
seconds, start_times = Counter(), []


def wrap_with_timer(kind, method):
    """Add `method`'s CPU time to `seconds[kind]`. A nested call counts only for its caller."""

    @functools.wraps(method)
    def wrapper(*args, **kwargs):
        start_times.append(time.process_time())
        try:
            return method(*args, **kwargs)
        finally:
            start = start_times.pop()
            seconds[kind] += 0 if start_times else time.process_time() - start

    return wrapper


def main():
    for kind, methods in TIMED_METHODS.items():
        for owner, name in methods:
            setattr(owner, name, wrap_with_timer(kind, getattr(owner, name)))
    with tempfile.TemporaryDirectory() as output_directory:
        train(TARGETS["door-key"].task, output_directory, steps=5000)
    for name in sys.argv[1:] or [
        name for name, target in TARGETS.items() if "minigrid" in target.task
    ]:
        seconds.clear()
        with tempfile.TemporaryDirectory() as output_directory:
            start = time.process_time()
            train(TARGETS[name].task, output_directory, steps=TARGETS[name].budgets[0], seed=11)
            total_seconds = time.process_time() - start
        fractions = ", ".join(
            f"{kind} {part / total_seconds:.0%}" for kind, part in seconds.items()
        )
        print(f"{name}: {total_seconds:.1f} s, of which {fractions}", flush=True)


if __name__ == "__main__":
    main()
