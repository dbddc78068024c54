"""Feed mutated input to each parser. It must work, or raise a one-line `AsaError`.

python benchmarks/fuzz.py [--minutes 10] [PARSER]...

--minutes is CPU time per parser. A case's number is its random seed.
"""

import contextlib
import faulthandler
import functools
import io
import itertools
import json
import random
import shutil
import tempfile
import time
import traceback
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from asa_garage import AsaError, Objective, Skill, load_run, load_task, mine
from asa_garage.acquisition.search.demonstrations import read_demonstrations
from asa_garage.envs.batch import sample_random_actions
from asa_garage.experiments.arms import build_grid_arms, parse_grid, parse_seeds
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import make_glorot_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.frames import Frames
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.report.results import Results
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.runs.config import (
    Config,
    list_setting_names,
    parse_assignments,
    read_settings,
    resolve_config,
)
from asa_garage.runs.progress import read_progress
from asa_garage.skills.agent_policy import AgentPolicy
from asa_garage.skills.files import read_skill, write_skill
from asa_garage.skills.heads import ActionValueHead, CategoricalHead
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.termination import EndRegions, Termination
from asa_garage.tasks.coin_gatherer import coin_gatherer
from asa_garage.tasks.maze_bot import maze_bot
from asa_garage.tasks.rooms import rooms

ROOT = Path(__file__).parents[1]
FIXTURE_DIRECTORY = ROOT / "tests" / "fixtures" / "format-1"
FRAGMENTS = [
    *"\n\r\t\0 ,.-=#\"'[]{}\\;e019SGDC+*\ufeff\u00a0\u2028\xdf\u0131\u017f\udc80",
    *("\r\n", "nan", "inf", "true", "1e999", "9" * 30, "9" * 5000, "[" * 2000, "a." * 2000),
    *("1979-05-27", "07:32:00", "{a=1}", "[[top]]", '"""', "\\u0000", "0x", "asa."),
]
VALUES = [None, True, -1, 0, 1, 3, 10**7, 10**30, 0.5, np.inf, np.nan, "", "a\nb", [], [0], {}]
MAPS = [
    (lambda path: maze_bot([path]), "S..#\n.#..\n...G\n"),
    (coin_gatherer, "S*.C\n.#+.\nC.DD\n"),
    (rooms, "S11#\n.11.\n22.G\n"),
]
SETTING_NAMES = list_setting_names(Config)
load_cached_task = functools.cache(load_task)


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        index, source_index = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        fragment = rng.choice(FRAGMENTS).encode(errors="surrogateescape")
        choices = (
            b"",
            fragment,
            fragment,
            rng.randbytes(1),
            data[source_index:][: rng.randrange(40)],
        )
        data[index : index + rng.choice((0, 1, 1, 1, 8))] = rng.choice(choices)
    return bytes(data)


def mutate_argument(rng, text):
    """Return `text` as a command-line argument, mutated with probability 2/3."""
    return (
        mutate_bytes(rng, text.encode()).decode(errors="surrogateescape")
        if rng.randrange(3)
        else text
    )


def sample_value(rng):
    return rng.choice([json.dumps(rng.choice(VALUES)), "thesis", "[[[0,0],[1,1]]]", "[8, 8]"])


def mutate_archive(rng, data):
    """Mutate a zip archive. Most mutations repack one member, so that checksums stay valid."""
    if not rng.randrange(4):
        return mutate_bytes(rng, data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(["manifest.json", rng.choice(list(members))])
    mutate = (
        mutate_bytes if not rng.randrange(4) else mutate_array if ".npy" in name else mutate_json
    )
    members[name] = mutate(rng, members[name])
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def mutate_json(rng, data):
    tree, locations = json.loads(data), []

    def visit(container):
        for key in container if isinstance(container, dict) else range(min(len(container), 2)):
            locations.append((container, key))
            if isinstance(container[key], dict | list):
                visit(container[key])

    visit(tree)
    (container, key), (source, source_index) = rng.choices(locations, k=2)
    container[key] = rng.choice([*VALUES, json.loads(json.dumps(source[source_index]))])
    if not rng.randrange(10):
        del container[key]
    return json.dumps(tree).encode()


def mutate_array(rng, data):
    array = np.load(io.BytesIO(data))
    corrupted = array.astype(float).ravel()
    corrupted[rng.randrange(rng.choice((4, len(corrupted) + 1))) :][:1] = rng.choice(
        (-1, 0, 1.5, 99, 1e9, np.nan, np.inf)
    )
    variant = rng.choice(("f8", "f2", "i8", "u1", "?", "c8", "U3", ">f4", "m8[s]"))
    flat, same_type = array.ravel(), corrupted.reshape(array.shape).astype(array.dtype)
    options = (
        same_type,
        same_type,
        array.astype(variant),
        flat[1:],
        flat[:0],
        array[None],
        array.T,
        flat.sum(),
    )
    np.save(file := io.BytesIO(), rng.choice(options))
    return file.getvalue()


def fuzz_maps(rng, directory):
    make_task, text = rng.choice(MAPS)
    (directory / "map.txt").write_bytes(mutate_bytes(rng, text.encode()))
    env, lanes = make_task(directory / "map.txt").env(), np.arange(20)
    env.reset(lanes, lanes)
    for step in range(10):
        env.step(lanes, sample_random_actions(env.action_space, 20, np.random.default_rng(step)))
    rows, columns = env.get_positions(lanes)[1].astype(int).T
    assert not env.grids[0].walls[rows, columns].any()


def fuzz_settings(rng, directory):
    lines = [
        f"{name} = {sample_value(rng)}" for name in rng.sample(SETTING_NAMES, rng.randint(1, 2))
    ]
    stored_text, path = (
        (FIXTURE_DIRECTORY / "run" / "config.toml").read_text(),
        directory / "config.toml",
    )
    if rng.randrange(2):
        path.write_bytes(mutate_bytes(rng, rng.choice([stored_text, "\n".join(lines)]).encode()))
        overrides = read_settings(path)
    else:
        overrides = parse_assignments(mutate_argument(rng, line) for line in lines)
    config = resolve_config(load_cached_task("maze-bot"), overrides | {"task": "maze-bot"})
    path.write_text(config.to_toml(), encoding="utf-8")
    assert resolve_config(load_cached_task("maze-bot"), read_settings(path)) == config


def fuzz_sweeps(rng, directory):
    with contextlib.suppress(AsaError):
        seeds = parse_seeds(mutate_argument(rng, "1-3, 7,10-12"))
        assert len(set(seeds)) == len(seeds) and min(seeds) >= 0
    axis = f"{rng.choice(SETTING_NAMES)}={sample_value(rng)},{sample_value(rng)}"
    grid = parse_grid([mutate_argument(rng, rng.choice([axis, "top.entropy=0,0.1"]))])
    for arm in build_grid_arms(
        mutate_argument(rng, "asa,base").split(",") if not rng.randrange(4) else ["asa"], grid, {}
    ):
        resolve_config(load_cached_task("maze-bot"), {**arm.settings, "task": "maze-bot"})


@functools.cache
def make_skill_files():
    """Return (file content, environment) for each kind of skill that is stored as data."""
    env, rng, row = load_task("rooms-small").env(), np.random.default_rng(0), np.ones((1, 2), "f")
    network, action_set = make_glorot_network([2, 4, 4], rng), np.arange(4.0)[:, None]
    steps = Skill.from_actions("steps", [0, 1])
    normalizer = Normalizer.identity(2)
    option = Skill(
        "option",
        NeuralPolicy(network, normalizer, CategoricalHead()),
        Termination(9, max_abs_input=5.0, stall_timeout=1),
    )
    top_policy = Policy(NetworkActor(make_glorot_network([2, 4, 2], rng)), normalizer)
    skills = [
        Skill.sequence("twice", [steps, steps]),
        Skill(
            "ends",
            NeuralPolicy(network, Normalizer(row[0], row[0]), CategoricalHead(action_set)),
            Termination(9, condition=EndRegions(row, row[0])),
        ),
        Skill(
            "values",
            NeuralPolicy(network, Frames(row, row, row, row), ActionValueHead()),
            Termination(9),
        ),
        option,
        Skill("agent", AgentPolicy(top_policy, [steps, option], 2, 5), Termination(20)).made_for(
            env
        ),
    ]
    files = [((FIXTURE_DIRECTORY / "turn.skill").read_bytes(), load_task("maze-bot").env())]
    with tempfile.TemporaryDirectory() as directory:
        for skill in skills:
            origin = {"sequence": ["north"], "success_rate": 1.0, "primitive_steps": 9}
            write_skill(Path(directory, "skill"), skill, env, origin)
            files.append((Path(directory, "skill").read_bytes(), env))
    return files


def fuzz_skills(rng, directory):
    data, env = rng.choice(make_skill_files())
    (directory / "skill").write_bytes(mutate_archive(rng, data))
    skill, lanes = read_skill(directory / "skill", env)[0], np.arange(4)
    skill_env = SkillEnv(env, [skill], Objective(max_steps=30))
    skill_env.reset(lanes, lanes)
    assert skill_env.step(lanes, np.zeros((4, 1), np.float32)).durations.min() >= 1


def fuzz_snapshots(rng, directory):
    if not (directory / "run").exists():
        shutil.copytree(FIXTURE_DIRECTORY / "run", directory / "run")
    run = load_run(directory / "run", load_cached_task("maze-bot"))
    name = "snapshots/000100.snapshot"
    (run.path / name).write_bytes(
        mutate_archive(rng, (FIXTURE_DIRECTORY / "run" / name).read_bytes())
    )
    with contextlib.suppress(AsaError):
        mine(run)
    if not rng.randrange(100):  # This builds TensorFlow graphs, which is slow.
        with contextlib.closing(run.restore()[0]) as method:
            method.get_state()
    assert run.evaluate(2)["decisions"] >= 1


def fuzz_logs(rng, directory):
    path, variant = directory / "sweep.json", rng.randrange(3)
    source = [
        FIXTURE_DIRECTORY / "run" / "progress.csv",
        ROOT / "data/results/rooms-small-default.csv",
    ]
    if variant < 2:
        path.write_bytes(
            mutate_bytes(rng, b"".join(source[variant].read_bytes().splitlines(True)[:3]))
        )
        (read_progress, Results.read)[variant](path)
        return
    manifest = b'{"version": 1, "runs": [{"arm": "asa", "seed": 1}, {"arm": "a b", "seed": 2}]}'
    path.write_bytes(rng.choice((mutate_bytes, mutate_json))(rng, manifest))
    sweep = SweepDirectory(directory)
    assert all(sweep.get_run_path(entry).parents[1] == directory for entry in sweep.list_entries())


@functools.cache
def make_demonstration():
    """Return an episode, a matching environment, and the episode's Minari dataset files."""
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    env, all_false = (
        SkillEnv(load_task("CartPole-v1").make_env().batch.env, [], Objective()),
        [False] * 3,
    )
    episode = {"observations": np.full((4, 4), 0.1, "f"), "actions": np.array([0, 1, 1])}
    with tempfile.TemporaryDirectory() as directory:
        spaces = env.env.observation_space, env.env.action_space
        storage = MinariStorage.new(Path(directory, "data"), *spaces, data_format="hdf5")
        ends = {"rewards": [1.0] * 3, "terminations": all_false, "truncations": all_false}
        storage.update_episodes([EpisodeBuffer(**episode, **ends)])
        storage.update_metadata({"dataset_id": "pole-v0", "minari_version": version("minari")})
        return episode, env, {path.name: path.read_bytes() for path in storage.data_path.iterdir()}


def fuzz_demonstrations(rng, directory):
    episode, env, files = make_demonstration()
    if rng.randrange(2):
        key, array = rng.choice(list(episode.items()))
        np.save(file := io.BytesIO(), array)
        corrupted = np.load(io.BytesIO(mutate_array(rng, file.getvalue())))
        source = [
            rng.choice(
                [episode | {key: corrupted}] * 4
                + [episode | {key: rng.choice(VALUES)}, rng.choice(VALUES)]
            )
        ]
    else:
        metadata = rng.choice((mutate_bytes, mutate_json))(rng, files["metadata.json"])
        for name, content in (files | {"metadata.json": metadata}).items():
            (directory / name).write_bytes(content)
        source = directory
    for solution in read_demonstrations(source, env):
        assert solution.observations.shape == (len(solution.skill_indices), 4)
        assert np.isfinite(solution.observations).all() and set(solution.skill_indices) <= {0, 1}


PARSERS = {
    "maps": fuzz_maps,
    "settings": fuzz_settings,
    "sweeps": fuzz_sweeps,
    "skills": fuzz_skills,
    "snapshots": fuzz_snapshots,
    "logs": fuzz_logs,
    "demonstrations": fuzz_demonstrations,
}


def run_case(parser, case, directory):
    """Return True if `parser` accepts the input of `case`, or False if it raises `AsaError`."""
    try:
        with np.errstate(all="ignore"):
            PARSERS[parser](random.Random(case), directory)
    except AsaError as error:
        assert "\n" not in str(error), error
        return False
    return True


def main(
    parsers: Annotated[list[str] | None, typer.Argument()] = None,
    minutes: float = 10,
    first_case: int = 0,
):
    faulthandler.enable()
    for parser in parsers or PARSERS:
        end, accepted, failures = time.process_time() + 60 * minutes, 0, set()
        with tempfile.TemporaryDirectory() as directory:
            for case in itertools.count(first_case):
                try:
                    accepted += run_case(parser, case, Path(directory))
                except Exception as error:
                    frame = traceback.extract_tb(error.__traceback__)[-1]
                    failure = (
                        f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                    )
                    if failure not in failures:
                        print(f"  case {case}: {failure}: {str(error)[:150]!r}", flush=True)
                    failures.add(failure)
                if time.process_time() > end:
                    break
        cases = case + 1 - first_case
        print(f"{parser}: {cases:,} cases, {accepted:,} accepted, {len(failures)} unique failures")


if __name__ == "__main__":
    typer.run(main)
