#!/usr/bin/env python3
"""A standard garage launcher with ASA added. The added lines are marked `New`."""

from garage import wrap_experiment
from garage.experiment.deterministic import set_seed
from garage.np.baselines import LinearFeatureBaseline
from garage.sampler import LocalSampler
from garage.tf.algos import PPO
from garage.tf.policies import CategoricalMLPPolicy
from garage.trainer import TFTrainer

from asa_garage import ASA, HierarchizedEnv, Objective, load_task


@wrap_experiment
def stock_ppo(ctxt=None, seed=1, iterations=100, batch_size=5000):
    set_seed(seed)
    with TFTrainer(ctxt) as trainer:
        task = load_task("maze-bot")
        env = HierarchizedEnv(task.env, task.skills, Objective(max_decisions=300))  # New.
        policy = CategoricalMLPPolicy(env.spec, hidden_sizes=(64, 64))
        sampler = LocalSampler(policy, env, max_episode_length=env.spec.max_episode_length)
        algo = PPO(
            env.spec,
            policy,
            LinearFeatureBaseline(env.spec),
            sampler,
            discount=1.0,  # New: leaves discounting to the objective, by primitive step.
            lr_clip_range=0.2,
        )
        trainer.setup(ASA(env, algo), env)  # New.
        trainer.train(n_epochs=iterations, batch_size=batch_size)


if __name__ == "__main__":
    stock_ppo()
