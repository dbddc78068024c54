"""The launchers in `launchers/`, and restoring under both trainers."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from dowel import logger
from garage import wrap_experiment
from garage.experiment.deterministic import set_seed
from garage.tf.policies import CategoricalMLPPolicy
from garage.trainer import TFTrainer
from toys import corner, to_comparable

from asa_garage import ASA, TRPO, HierarchicalSampler, Trainer, load_run
from asa_garage.acquisition.settings import ASASettings
from asa_garage.acquisition.training.baselines import MacroTrainer
from asa_garage.runs.progress import read_progress

LAUNCHERS = Path(__file__).parents[2] / "launchers"


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def run_launcher(file, function, **arguments):
    with tf.Graph().as_default():
        runpy.run_path(str(LAUNCHERS / file))[function](**arguments)
    return Path("data/local/experiment") / function


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("maze_bot", {}), ("coin_gatherer", {}), ("stock_ppo", {"batch_size": 300})],
)
def test_each_basic_launcher_logs_its_iterations(name, arguments):
    directory = run_launcher(f"{name}.py", name, iterations=2, **arguments)
    assert list(read_progress(directory / "progress.csv")["Iteration"]) == [0, 1]


def test_the_staged_launchers_learn_and_add_a_skill():
    base = run_launcher("staged.py", "base", iterations=70)
    learned = run_launcher("staged.py", "learn", run=str(base), skill_file="corner.skill")
    assert (learned / "skills/skill-1/progress.csv").exists()
    run = load_run(
        run_launcher("staged.py", "add", run=str(base), skill_file="corner.skill", iterations=75)
    )
    assert list(run.progress["ASA/Skills"]) == [2] * 70 + [3] * 5
    assert (
        run.progress["Evaluation/AverageObjective"][70:].mean()
        > run.progress["Evaluation/AverageObjective"][69]
    )


@wrap_experiment(snapshot_mode="all", use_existing_dir=True)
def run_experiment(ctxt=None, trainer_class=None, total=6, restore=None):
    set_seed(1)
    with tf.Graph().as_default(), trainer_class(ctxt) as trainer:
        if trainer_class is Trainer or not restore:
            env = corner().make_env()
            top = CategoricalMLPPolicy(env.spec, hidden_sizes=(8,))
            settings = ASASettings(trigger="fixed", trigger_at=(2,), probation=0)
            learner = TRPO(env.spec, top, HierarchicalSampler(top, env))
            trainer.setup(ASA(env, learner, settings=settings, skill_trainer=MacroTrainer()), env)
        if restore:
            trainer.restore(*restore)
            trainer.resume(n_epochs=total)
        else:
            trainer.train(n_epochs=total, batch_size=500)
        return to_comparable(trainer._algo.get_state())


@pytest.mark.parametrize("trainer_class", [Trainer, TFTrainer])
def test_restore_and_resume_before_and_after_a_skill(trainer_class):
    uninterrupted = run_experiment({"log_dir": "uninterrupted"}, trainer_class=trainer_class)
    assert len(uninterrupted["skill_names"]) == 3
    for iteration in (1, 4):
        assert (
            run_experiment(
                {"log_dir": f"from-{iteration}"},
                trainer_class=trainer_class,
                restore=("uninterrupted", iteration),
            )
            == uninterrupted
        )


def test_resuming_in_place_keeps_one_continuous_log():
    run_experiment({"log_dir": "run"}, trainer_class=Trainer, total=4)
    run_experiment({"log_dir": "run"}, trainer_class=Trainer, restore=("run",))
    assert [path.name for path in Path("run").glob("*.csv")] == ["progress.csv"]
    assert np.array_equal(read_progress(Path("run/progress.csv"))["Iteration"], range(6))


def test_a_crash_detaches_the_logs():
    with pytest.raises(ZeroDivisionError):
        wrap_experiment(lambda ctxt: 1 // 0)()
    assert not logger._outputs


def test_a_launcher_trains_without_git_and_a_crash_exits_non_zero(tmp_path):
    script = (LAUNCHERS / "maze_bot.py").read_text().replace("iterations=200", "iterations=1")
    (tmp_path / "launcher.py").write_text(script + "\nraise RuntimeError('crashed')\n")
    process = subprocess.run(
        [sys.executable, "launcher.py"], env={"PATH": ""}, capture_output=True, text=True
    )
    assert process.returncode == 1 and "crashed" in process.stderr
    assert load_run("data/local/experiment/maze_bot").summary["iterations"] == 1
