"""Compare convolutions with an MLP on 84x84x4 images, at equal steps.

python benchmarks/encoders.py [STEPS [SEED...]]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from asa_garage import Task
from asa_garage.runs.training import configure_run, start_run

SIDE, SPRITE, SPEED, MAX_STEPS = 84, 6, 8, 12
MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


class Reach(gymnasium.Env):
    """Move one square to another, both placed at random. The reward is the distance gained."""

    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 4), np.uint8)
    action_space = spaces.Discrete(len(MOVES))

    def observe(self):
        image = np.zeros(self.observation_space.shape, np.uint8)
        for channel, (row, column) in enumerate([self.position, self.goal]):
            image[row : row + SPRITE, column : column + SPRITE, channel::2] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.integers(SIDE - SPRITE, size=(2, 2))
        return self.observe(), {}

    def step(self, action):
        before = np.abs(self.goal - self.position).sum()
        self.position = (self.position + SPEED * MOVES[action]).clip(0, SIDE - SPRITE)
        after = np.abs(self.goal - self.position).sum()
        reached = bool(after <= SPEED)
        return (
            self.observe(),
            float(before - after) / SPEED,
            reached,
            False,
            {"is_success": reached},
        )


def main(steps=15_000, *seeds):
    for seed in seeds or [11]:
        for encoder in ("auto", "mlp"):
            settings = {"method": "base", "steps": steps, "seed": seed, "top.encoder": encoder}
            start = time.process_time()
            with tempfile.TemporaryDirectory() as directory:
                task, config = configure_run(Task(Reach, max_steps=MAX_STEPS), settings)
                result = start_run(task, config, Path(directory) / "run").agent().evaluate(200, 0)
            print(
                f"seed {seed}, top.encoder={encoder}: return {result['return']:.2f}, success "
                f"{result['success_rate']:.0%}, {time.process_time() - start:.0f} CPU-seconds, "
                f"peak so far {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
