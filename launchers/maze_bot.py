#!/usr/bin/env python3
"""Train ASA on Maze-bot, as a garage launcher. Pass a run's directory to continue that run."""

import sys

from garage import wrap_experiment
from garage.experiment.deterministic import set_seed
from garage.tf.policies import CategoricalMLPPolicy

from asa_garage import ASA, TRPO, HierarchicalPolicy, HierarchicalSampler, Trainer, load_task


@wrap_experiment
def maze_bot(ctxt=None, seed=1, iterations=200, resume_from=None):
    set_seed(seed)
    with Trainer(ctxt) as trainer:
        env = load_task("maze-bot").make_env()
        top = CategoricalMLPPolicy(env.spec, hidden_sizes=(64, 64))
        sampler = HierarchicalSampler(HierarchicalPolicy(top, env), env, max_episodes=100)
        learner = TRPO(env.spec, top, sampler)
        trainer.setup(ASA(env, learner), env)
        if resume_from:
            trainer.restore(resume_from)
            trainer.resume(n_epochs=iterations)
        else:
            trainer.train(n_epochs=iterations, batch_size=5000)


if __name__ == "__main__":
    maze_bot(resume_from=sys.argv[1] if len(sys.argv) > 1 else None)
