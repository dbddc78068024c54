"""Stable-Baselines3 with the RL Zoo's settings, in a separate process. `solving.py` runs it."""

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

#: Evaluation runs when training time has grown by this factor, first on `SCREENING_EPISODES`.
EVALUATION_TIME_FACTOR, SCREENING_EPISODES = 1.1, 5

#: (algorithm, environment count, whether to use VecNormalize, total steps, hyperparameters)
BASELINES = {
    "minigrid ppo": (
        PPO,
        8,
        True,
        10**7,
        {"n_steps": 128, "batch_size": 64, "n_epochs": 10, "learning_rate": 2.5e-4},
    ),
    "mountain-car trpo": (TRPO, 2, True, 10**7, {"n_steps": 1024, "n_critic_updates": 20}),
    "acrobot dqn": (
        DQN,
        1,
        False,
        10**5,
        {
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "target_update_interval": 250,
            "train_freq": 4,
            "gradient_steps": -1,
            "exploration_fraction": 0.12,
            "exploration_final_eps": 0.1,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    "acrobot trpo": (TRPO, 2, True, 10**7, {"n_steps": 1024}),
    "cartpole ppo": (
        PPO,
        8,
        False,
        10**5,
        {
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
            "learning_rate": lambda progress_remaining: 1e-3 * progress_remaining,
            "clip_range": lambda progress_remaining: 0.2 * progress_remaining,
        },
    ),
    "lander trpo": (
        TRPO,
        2,
        False,
        10**7,
        {
            "n_steps": 512,
            "cg_damping": 0.01,
            "gae_lambda": 0.98,
            "learning_rate": 1e-3,
            "n_critic_updates": 15,
        },
    ),
}


def make_env(task):
    env = gymnasium.make(task)
    if "minigrid" not in task:
        return env
    # The 7 by 7 view, with each tile's object, color and state one-hot.
    offsets = np.arange(49)[:, None] * 20 + [0, 11, 17]

    def encode_one_hot(observation):
        view = np.zeros(980, np.float32)
        view[offsets + observation["image"].reshape(49, 3)] = 1
        return view

    return gymnasium.wrappers.TransformObservation(
        env, encode_one_hot, gymnasium.spaces.Box(0, 1, (980,))
    )


class StopWhenSolvedCallback(BaseCallback):
    """Stops training once `metric` reaches `threshold`, or after `timeout` CPU seconds."""

    def __init__(self, task, metric, threshold, episodes, timeout):
        super().__init__()
        self.task, self.metric, self.threshold = task, metric, threshold
        self.episodes, self.timeout = episodes, timeout
        self.evaluation_seconds, self.next_evaluation, self.solved = 0.0, 0.0, False

    @property
    def training_seconds(self):
        return time.process_time() - self.evaluation_seconds

    def _on_step(self):
        if self.training_seconds >= self.next_evaluation:
            start = time.process_time()
            screening_threshold = self.threshold - 0.2 * abs(self.threshold)
            self.solved = (
                self.evaluate_model(SCREENING_EPISODES) >= screening_threshold
                and self.evaluate_model(self.episodes) >= self.threshold
            )
            self.evaluation_seconds += time.process_time() - start
            self.next_evaluation = min(EVALUATION_TIME_FACTOR * self.training_seconds, self.timeout)
            return not self.solved and self.training_seconds < self.timeout
        return True

    def evaluate_model(self, episodes):
        envs, vec_env = [make_env(self.task) for _ in range(episodes)], self.training_env
        observations = {env: env.reset(seed=10**6 + index)[0] for index, env in enumerate(envs)}
        returns = dict.fromkeys(envs, 0.0)
        while observations:
            inputs = np.array(list(observations.values()))
            inputs = vec_env.normalize_obs(inputs) if isinstance(vec_env, VecNormalize) else inputs
            actions, _ = self.model.predict(inputs, deterministic="minigrid" not in self.task)
            for env, action in zip(list(observations), actions, strict=True):
                observations[env], reward, terminated, truncated, _ = env.step(action)
                returns[env] += reward
                if terminated or truncated:
                    del observations[env]
        totals = np.array(list(returns.values()))
        return float(np.mean(totals if self.metric == "return" else totals > 0))


def main(name, task, metric, threshold, episodes, seed, timeout):
    torch.set_num_threads(1)
    algorithm, env_count, is_normalized, steps, settings = BASELINES[name]
    envs = make_vec_env(lambda: make_env(task), env_count, seed)
    model = algorithm(
        "MlpPolicy", VecNormalize(envs) if is_normalized else envs, seed=seed, **settings
    )
    callback = StopWhenSolvedCallback(task, metric, threshold, episodes, timeout)
    model.learn(steps, callback)
    print(json.dumps([callback.training_seconds, model.num_timesteps, callback.solved]))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
