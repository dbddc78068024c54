"""Time each command, each public function and a launcher, at the usual size and at larger ones.

python benchmarks/scaling.py commands [SIZE]...    the sizes are in sized.py
python benchmarks/scaling.py functions [SIZE]...
python benchmarks/scaling.py reports
python benchmarks/scaling.py memory

Times are CPU seconds. A command's include starting Python, and a function's do not.
"""

import contextlib
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import psutil
import sized
import typer

import asa_garage

TASK = f"{sized.__file__}:make_task"
ASA_COMMAND = [str(Path(sys.executable).with_name("asa"))]
SEQUENCE = ["left", "left", "left"]
Sizes = Annotated[list[str] | None, typer.Argument()]
app = typer.Typer(pretty_exceptions_enable=False)


@contextlib.contextmanager
def use_temporary_directory(size="usual"):
    """Change to a temporary directory, and select `size` from `sized.SIZES`."""
    os.environ["ASA_SIZE"] = size
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield


def measure_process(*command):
    """Run `command`, and format its CPU time, peak memory and any error."""
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        failure = f" ({output.read().splitlines()[-1]})" if status else ""
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1000:.0f} MB{failure}"


def measure_call(function):
    start = time.process_time()
    function()
    return f"{time.process_time() - start:.2f} s"


def get_total_iterations():
    return asa_garage.load_run("run").config.iterations


@app.command("commands")
def measure_commands(sizes: Sizes = None):
    for size in sizes or sized.SIZES:
        with use_temporary_directory(size):
            print(f"{size}, train: {measure_process(*ASA_COMMAND, 'train', TASK, '--out', 'run')}")
            print(f"{size}, launcher: {measure_process(sys.executable, __file__, 'launcher')}")
            for arguments in (
                "--help",
                f"check {TASK}",
                "eval run",
                "mine run --at 60",
                f"learn-skill run --at 60 --sequence {','.join(SEQUENCE)} --out turn.skill",
                "add-skill run turn.skill --at 60 --out branch",
                f"resume run --iterations {get_total_iterations() + 10}",
                "report run",
                *["eval run --episodes 120000", "eval run --video run.gif"] * (size == "usual"),
            ):
                print(
                    f"{size}, {arguments[:26]}: "
                    f"{measure_process(*ASA_COMMAND, *arguments.split())}",
                    flush=True,
                )


@app.command("launcher", hidden=True)
def run_launcher():
    from garage import wrap_experiment
    from garage.experiment.deterministic import set_seed
    from garage.tf.policies import CategoricalMLPPolicy

    from asa_garage import ASA, TRPO, HierarchicalSampler, Trainer
    from asa_garage.runs.training import configure_run

    @wrap_experiment
    def run_experiment(ctxt=None):
        task, config = configure_run(TASK, {})
        set_seed(config.seed)
        with Trainer(ctxt) as trainer:
            env = task.make_env()
            top_policy = CategoricalMLPPolicy(env.spec, hidden_sizes=(64, 64))
            sampler = HierarchicalSampler(top_policy, env, max_episodes=config.batch_episodes)
            trainer.setup(ASA(env, TRPO(env.spec, top_policy, sampler), settings=config.asa), env)
            trainer.train(config.iterations, config.batch_size)

    run_experiment()


@app.command("functions")
def measure_functions(sizes: Sizes = None):
    api = asa_garage
    calls = {
        "load_task": lambda: api.load_task(TASK),
        "train": lambda: api.train(TASK, "run"),
        "evaluate": lambda: api.load_run("run").evaluate(),
        "as_skill": lambda: api.load_run("run").as_skill("all", 5),
        "mine": lambda: api.mine("run", 60),
        "learn_skill": lambda: api.learn_skill("run", "turn.skill", at=60, sequence=SEQUENCE),
        "add_skill": lambda: api.add_skill("run", "turn.skill", "branch", at=60),
        "resume": lambda: api.resume("run", get_total_iterations() + 10),
        "write_report": lambda: api.write_report("run"),
        "train_skill": lambda: api.train_skill(
            "on", sized.make_task().env, lambda _: 1, iterations=5
        ),
    }
    with use_temporary_directory():
        api.train(TASK, "imports", iterations=1)
    for size in sizes or sized.SIZES:
        with use_temporary_directory(size):
            for name, function in calls.items():
                try:
                    print(f"{size}, {name}: {measure_call(function)}", flush=True)
                except api.AsaError as error:
                    print(f"{size}, {name}: {error}")


@app.command("reports")
def measure_reports():
    """Time reports of a two-arm sweep, enlarged by copying its runs to other seeds."""
    from asa_garage.report.sweep_directory import SweepDirectory, SweepEntry

    with use_temporary_directory():
        arguments = f"sweep {TASK} --seeds 1 --workers 1 --out sweep"
        print(f"A sweep of 2 runs: {measure_process(*ASA_COMMAND, *arguments.split())}")
        sweep = SweepDirectory("sweep")
        originals = sweep.list_entries()
        for seeds in (8, 80, 800):
            copies = {
                SweepEntry(each.arm, seed): each for each in originals for seed in range(seeds)
            }
            for copy, original in copies.items():
                if not (path := sweep.get_run_path(copy)).exists():
                    shutil.copytree(sweep.get_run_path(original), path, copy_function=os.link)
            sweep.register_entries(copies)
            print(
                f"A report of {len(copies)} runs: "
                f"{measure_process(*ASA_COMMAND, 'report', 'sweep')}"
            )


@app.command("memory")
def measure_memory():
    """Track memory over 3,000 iterations, with a trained skill added every 140."""
    import dowel

    from asa_garage.api import train

    class MemoryMonitor(dowel.LogOutput):
        types_accepted = (dowel.TabularInput,)
        last_time = time.process_time()

        def record(self, data, prefix=""):
            row = data.as_dict
            if (row["Iteration"] + 1) % 300 == 0:
                gc.collect()
                size, now = psutil.Process().memory_info().rss / 1e6, time.process_time()
                print(
                    f"Iteration {row['Iteration'] + 1}: {row['ASA/Skills']} skills, "
                    f"{size:.0f} MB, {now - self.last_time:.1f} s since the last line",
                    flush=True,
                )
                self.last_time = now

    from asa_garage.acquisition.training.selection import SelectingTrainer

    # Later skills save no steps, so the acceptance test rejects them unless `requested` is set.
    original_train = SelectingTrainer.train
    SelectingTrainer.train = lambda self, context, shortlist: original_train(
        self, replace(context, requested=True), shortlist
    )
    trigger_settings = {
        "trigger": "fixed",
        "trigger_at": list(range(140, 2801, 140)),
        "max_skills": 20,
    }
    settings = {
        "asa": trigger_settings | {"probation": 0},
        "skill.min_success": 0,
        "iterations": 3000,
    }
    dowel.logger.add_output(MemoryMonitor())
    with use_temporary_directory():
        train(TASK, "run", settings)


if __name__ == "__main__":
    app()
