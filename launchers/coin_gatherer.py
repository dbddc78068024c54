#!/usr/bin/env python3
"""Train ASA on Coin-gatherer, as a garage launcher with garage's own trainer and pickles."""

from garage import wrap_experiment
from garage.experiment.deterministic import set_seed
from garage.tf.policies import CategoricalMLPPolicy
from garage.trainer import TFTrainer

from asa_garage import ASA, TRPO, HierarchicalSampler, load_task


@wrap_experiment(snapshot_mode="gap_and_last", snapshot_gap=50)
def coin_gatherer(ctxt=None, seed=1, iterations=270):
    set_seed(seed)
    with TFTrainer(ctxt) as trainer:
        env = load_task("coin-gatherer").make_env()
        top = CategoricalMLPPolicy(env.spec, hidden_sizes=(64, 64))
        sampler = HierarchicalSampler(top, env, max_episodes=100)
        learner = TRPO(env.spec, top, sampler)
        trainer.setup(ASA(env, learner), env)
        trainer.train(n_epochs=iterations, batch_size=5000)


if __name__ == "__main__":
    coin_gatherer()
