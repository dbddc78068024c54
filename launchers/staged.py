#!/usr/bin/env python3
"""ASA's steps as three launchers, each starting from the one before it.

python launchers/staged.py base
python launchers/staged.py learn data/local/experiment/base corner.skill
python launchers/staged.py add data/local/experiment/base corner.skill
"""

import sys
from pathlib import Path

from garage import wrap_experiment
from garage.experiment.deterministic import set_seed
from garage.tf.policies import CategoricalMLPPolicy

from asa_garage import ASA, TRPO, HierarchicalSampler, Trainer, load_task
from asa_garage.acquisition.triggers import Never


def set_up(trainer):
    """Build and return the ASA algorithm. Snapshots store only state, so every stage calls this."""
    env = load_task("maze-bot").make_env()
    top = CategoricalMLPPolicy(env.spec, hidden_sizes=(64, 64))
    sampler = HierarchicalSampler(top, env, max_episodes=100)
    learner = TRPO(env.spec, top, sampler)
    asa = ASA(env, learner, trigger=Never())
    trainer.setup(asa, env)
    return asa


@wrap_experiment
def base(ctxt=None, seed=1, iterations=100):
    """Train with the starting skills alone."""
    set_seed(seed)
    with Trainer(ctxt) as trainer:
        set_up(trainer)
        trainer.train(n_epochs=iterations, batch_size=5000)


@wrap_experiment
def learn(ctxt=None, run=None, skill_file=None):
    """Train a skill from the run's latest snapshot."""
    with Trainer(ctxt) as trainer:
        asa = set_up(trainer)
        trainer.restore(run)
        result = asa.train_skill(asa.candidates(), Path(ctxt.snapshot_dir), requested=True)
        result.save(skill_file, asa.env.batch)


@wrap_experiment
def add(ctxt=None, run=None, skill_file=None, iterations=160):
    """Resume the run in a new directory, with the new skill."""
    with Trainer(ctxt) as trainer:
        asa = set_up(trainer)
        trainer.restore(run)
        asa.add_skill_file(skill_file)
        trainer.resume(n_epochs=iterations)


if __name__ == "__main__":
    stage, *paths = sys.argv[1:] or ["base"]
    arguments = dict(zip(("run", "skill_file"), paths, strict=False))
    {"base": base, "learn": learn, "add": add}[stage](**arguments)
