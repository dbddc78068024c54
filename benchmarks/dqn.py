"""Time flat double DQN beside Stable-Baselines3's DQN, on rooms-large.

    python benchmarks/dqn.py

Both have the same network, optimizer, minibatch, update rate and exploration rate, and one
thread. Only asa-garage uses prioritized replay and a third forward pass.
Rates are primitive steps for each second of the process's CPU time, after a warm-up.
"""

import time
from collections.abc import Callable

import gymnasium
import numpy as np
import threadpoolctl
import torch
from stable_baselines3 import DQN

from asa_garage.algos.flat_value import FlatValueLearning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.learners.value.settings import ValueSettings
from asa_garage.tasks.grid import MAPS_DIRECTORY
from asa_garage.tasks.rooms import RoomsEnv, read_rooms

GRID = read_rooms(MAPS_DIRECTORY / "rooms-large.txt")
EPISODE_STEPS = 1000
EXPLORATION_RATE = 0.6
WARM_UP_STEPS, TIMED_UPDATES = 200, 3000

#: Trains for about the given number of steps, and returns the actual number.
TrainFunction = Callable[[int], int]


class PythonRoomsEnv(gymnasium.Env):
    """The task in pure Python, on which Stable-Baselines3 is faster than on `make_gymnasium`."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(4)
    moves = ((-1, 0), (0, 1), (1, 0), (0, -1))
    tiles, start = GRID.tiles.tolist(), GRID.find_tiles("S")[0].tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column = self.start
        return self._observe(), {}

    def step(self, action):
        row, column = self.row + self.moves[action][0], self.column + self.moves[action][1]
        if self.tiles[row][column] != "#":
            self.row, self.column = row, column
        done = self.tiles[row][column] == "G"
        return self._observe(), float(done), done, False, {}

    def _observe(self):
        last_row, last_column = len(self.tiles) - 1, len(self.tiles[0]) - 1
        return np.array([self.row / last_row, self.column / last_column], np.float32)


def make_python_rooms() -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(PythonRoomsEnv(), EPISODE_STEPS)


def make_asa_garage_trainer(env, settings: ValueSettings) -> TrainFunction:
    method = FlatValueLearning(env, settings=settings)
    # Skip to the end of the exploration schedule, so that the network selects actions.
    state = method.learner.get_state() | {"steps_since_first_reward": settings.exploration_steps}
    method.learner.set_state(state)

    def train(steps: int) -> int:
        start_step = method.steps_taken
        method.run_iteration(start_step, steps)
        return method.steps_taken - start_step

    return train


def make_sb3_trainer(settings: ValueSettings) -> TrainFunction:
    model = DQN(
        "MlpPolicy",
        make_python_rooms(),
        learning_rate=settings.learning_rate,
        buffer_size=settings.capacity,
        learning_starts=0,
        batch_size=settings.minibatch,
        gamma=settings.discount,
        train_freq=int(settings.update_every),
        target_update_interval=int(settings.target_every * settings.update_every),
        exploration_initial_eps=EXPLORATION_RATE,
        exploration_final_eps=EXPLORATION_RATE,
        policy_kwargs={
            "net_arch": list(settings.hidden_sizes),
            "activation_fn": torch.nn.LeakyReLU,
            "optimizer_class": torch.optim.RMSprop,
        },
        device="cpu",
        seed=0,
    )

    def train(steps: int) -> int:
        start_step = model.num_timesteps
        model.learn(steps, reset_num_timesteps=False)
        return model.num_timesteps - start_step

    return train


def measure_step_rate(train: TrainFunction, steps: int) -> float:
    """Return the primitive steps per CPU second, after a warm-up."""
    train(WARM_UP_STEPS)
    start_time = time.process_time()
    return train(steps) / (time.process_time() - start_time)


def main() -> None:
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    print("| Steps for each update | Stable-Baselines3 | Ours, same environment | Ours, kernels |")
    print("|---|---|---|---|")
    for update_interval in (1, 4):
        settings = ValueSettings(update_every=update_interval, final_exploration=EXPLORATION_RATE)
        steps = TIMED_UPDATES * update_interval
        reference = measure_step_rate(make_sb3_trainer(settings), steps)
        envs = as_batch_env(make_python_rooms), RoomsEnv(GRID, EPISODE_STEPS)
        rates = [
            measure_step_rate(make_asa_garage_trainer(env, settings), 10 * steps) for env in envs
        ]
        cells = " | ".join(f"{each:,.0f} ({each / reference:.0f}x)" for each in rates)
        print(f"| {update_interval} | {reference:,.0f} | {cells} |")


if __name__ == "__main__":
    main()
