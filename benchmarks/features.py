"""Time closed-loop training, the search, demonstrations and libraries, at two sizes.

    python benchmarks/features.py measure [FEATURE]...

Each runs through the command, a garage launcher and `train`, in a separate process, on a
held-out environment. Times are CPU seconds, start-up included.
"""

import os
import sys
import tomllib
import warnings
from pathlib import Path
from typing import Annotated

import gymnasium
import numpy as np
import tomli_w
import typer
from scaling import ASA_COMMAND, measure_process, use_temporary_directory

import asa_garage

SETTINGS_PATH = Path("settings.toml")
app = typer.Typer(pretty_exceptions_enable=False)


def set_up_closed_loop(scale):
    asa = {"trigger": "fixed", "trigger_at": [3], "probation": 0, "min_count": 1}
    skill = {"trainer": "closed-loop", "budget": 20_000 * scale}
    return "Pusher-v5", {"iterations": 4, "batch_size": 1000, "asa": asa, "skill": skill}


def set_up_search(scale):
    return "minigrid:MiniGrid-RedBlueDoors-6x6-v0", {"steps": 10_000 * scale}


def set_up_demonstrations(scale):
    import minari
    from gymnasium.envs.box2d.lunar_lander import heuristic
    from minari.data_collector import EpisodeBuffer

    env, episodes = gymnasium.make("LunarLander-v3"), []
    for seed in range(20 * scale):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            action = heuristic(env, observations[-1])
            observation, *outcome, _ = env.step(action)
            observations.append(observation)
            steps.append((action, *outcome))
        names = "actions", "rewards", "terminations", "truncations"
        columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
        episodes.append(EpisodeBuffer(observations=np.array(observations), **columns))
    os.environ["MINARI_DATASETS_PATH"] = str(Path.cwd())
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("landings-v0", episodes, env=env)
    return "LunarLander-v3", {"iterations": 2, "batch_size": 1000, "demonstrations": "landings-v0"}


def set_up_library(scale):
    rng = np.random.default_rng(0)
    for index in range(20 * scale):
        skill = asa_garage.Skill.from_actions(f"moves-{index}", rng.integers(3, size=4).tolist())
        skill.save(Path("library") / f"{skill.name}.skill")
    return "minigrid:MiniGrid-LavaGapS7-v0", {"steps": 20_000, "skills": ["library"]}


#: Each function takes a size multiplier, writes any input files, and returns (task, settings).
FEATURES = {
    "closed_loop": set_up_closed_loop,
    "search": set_up_search,
    "demonstrations": set_up_demonstrations,
    "library": set_up_library,
}


@app.command("measure")
def measure_features(features: Annotated[list[str] | None, typer.Argument()] = None):
    for name in features or FEATURES:
        for scale in (1, 10):
            with use_temporary_directory():
                Path("library").mkdir()
                task, settings = FEATURES[name](scale)
                SETTINGS_PATH.write_text(tomli_w.dumps(settings))
                interfaces = {
                    "command": (
                        *ASA_COMMAND,
                        "train",
                        task,
                        "--config",
                        SETTINGS_PATH,
                        "--out",
                        "command",
                    ),
                    "launcher": (sys.executable, __file__, "launcher", task),
                    "train": (sys.executable, __file__, "function", task),
                }
                for interface, command in interfaces.items():
                    cost, summary = (
                        measure_process(*command),
                        asa_garage.load_run(interface).summary,
                    )
                    steps = summary["total_primitive_steps"]
                    print(f"{name} x{scale}, {interface}: {cost}, {steps:,} steps", flush=True)


@app.command("function", hidden=True)
def run_train_function(task: str):
    asa_garage.train(task, "train", tomllib.loads(SETTINGS_PATH.read_text()))


@app.command("launcher", hidden=True)
def run_launcher(name: str):
    from garage import wrap_experiment
    from garage.experiment.deterministic import set_seed
    from garage.tf.policies import CategoricalMLPPolicy

    from asa_garage import ASA, TRPO, HierarchicalSampler, Trainer
    from asa_garage.runs.training import configure_run

    @wrap_experiment(log_dir="launcher")
    def run_experiment(ctxt=None):
        task, config = configure_run(name, tomllib.loads(SETTINGS_PATH.read_text()))
        set_seed(config.seed)
        with Trainer(ctxt) as trainer:
            env = task.make_env(config.objective)
            top_policy = CategoricalMLPPolicy(env.spec, hidden_sizes=(64, 64))
            sampler = HierarchicalSampler(top_policy, env, max_episodes=config.batch_episodes)
            method = ASA(
                env,
                TRPO(env.spec, top_policy, sampler),
                settings=config.asa,
                skill_settings=config.skill,
                demonstrations=config.demonstrations or None,
            )
            trainer.setup(method, env)
            trainer.train(config.iterations, config.batch_size, steps=config.steps)

    run_experiment()


if __name__ == "__main__":
    app()
