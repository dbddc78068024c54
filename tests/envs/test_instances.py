"""Instances preserve files, are closed, and keep the environment's own limits and options."""

import fcntl
import gc
import time
import warnings
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from asa_garage.core.errors import AsaError, RestoreError, TaskWarning
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.adapters.atari import cache_rom_loading
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.fingerprint import Fingerprint
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.numerics.network import pack_network
from asa_garage.policies.actors import NetworkActor
from asa_garage.policies.normalizer import Normalizer
from asa_garage.policies.policy import Policy
from asa_garage.skills.skill import Skill
from asa_garage.tasks.catalogue import load_task
from asa_garage.tasks.task import Task


class Counter(gymnasium.Env):
    """Observes the step index, and truncates after `length` steps without declaring a limit."""

    observation_space, action_space = spaces.Box(0, 1e6, (1,)), spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = (options or {}).get("start", 0)
        return np.float32([self.index]), {"start": self.index}

    def step(self, action):
        self.index += 1
        info = {"index": self.index}
        return np.float32([self.index]), 1.0, False, self.index == self.length, info


class EpisodeLog(gymnasium.Wrapper):
    """Writes a header and then a row per episode, as Stable-Baselines3's `Monitor` does."""

    def __init__(self, path):
        super().__init__(Counter())
        self.start_time, self.start_counter = time.time(), time.perf_counter()
        self.file = Path(path).open("w")  # noqa: SIM115
        self.file.write("header\n")

    def step(self, action):
        result = self.env.step(action)
        if result[3]:
            self.file.write("row\n")
        return result

    def close(self):
        self.file.close()


def run_episodes(env, count):
    lanes = np.arange(count)
    env.reset(lanes, lanes)
    return [env.step(lanes, np.zeros((count, 1), np.float32)) for _ in range(3)][-1]


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_lanes_share_one_log_and_an_existing_log_is_preserved(tmp_path):
    for episode_count in (5, 2):
        with closing(as_batch_env(lambda: EpisodeLog(tmp_path / "log.csv"))) as env:
            run_episodes(env, episode_count)
    assert read_files(tmp_path) == {
        "log.csv": "header\n" + "row\n" * 5,
        "1.log.csv": "header\n" + "row\n" * 2,
    }


def test_a_constructor_that_rewrites_a_header_keeps_the_rows(tmp_path):
    def make_env():
        (tmp_path / "log.csv").write_text("header\n")
        return Counter()

    (tmp_path / "log.csv").write_text("header\nrow\n")
    run_episodes(as_batch_env(make_env), 2)
    assert read_files(tmp_path) == {"log.csv": "header\nrow\n"}


def test_a_generated_file_keeps_its_path_and_the_previous_file_is_renamed(tmp_path):
    def make_env():
        (tmp_path / "model.xml").write_text("new")
        return Counter()

    (tmp_path / "model.xml").write_text("old")
    run_episodes(as_batch_env(make_env), 2)
    assert read_files(tmp_path) == {"model.xml": "new", "1.model.xml": "old"}


def test_a_video_is_written_once_and_replaces_no_file(tmp_path):
    class Recorder(gymnasium.Wrapper):
        """Has the attributes of `RecordVideo`, and likewise does not write through `open`."""

        def __init__(self):
            super().__init__(Counter())
            self.video_folder, self._video_name, self.recorded_frames = str(tmp_path), None, []

        def reset(self, **arguments):
            self._video_name = "episode"
            self.stop_recording()
            return self.env.reset(**arguments)

        def stop_recording(self):
            Path(self.video_folder, f"{self._video_name}.mp4").touch()

    (tmp_path / "episode.mp4").write_text("old")
    run_episodes(as_batch_env(Recorder), 3)
    assert read_files(tmp_path) == {"episode.mp4": "old", "episode-2.mp4": ""}


def test_a_start_time_is_not_a_difference_between_builds(tmp_path):
    def make_fingerprint():
        env = as_batch_env(lambda: EpisodeLog(tmp_path / "log.csv"))
        return Fingerprint(SkillEnv(env, [], Objective()))

    stored = make_fingerprint().get_state()
    with warnings.catch_warnings(action="error", category=TaskWarning):
        make_fingerprint().check(stored)


@pytest.mark.filterwarnings("ignore:.*cannot be stored")
def test_each_instance_is_closed_once_even_without_a_call_to_close():
    open_counts = {}

    class InstanceCountingEnv(Counter):
        def __init__(self):
            super().__init__()
            open_counts[self] = 1

        def close(self):
            open_counts[self] -= 1

    env = as_batch_env(InstanceCountingEnv)
    assert set(open_counts.values()) == {0}
    run_episodes(env, 4)
    assert sum(open_counts.values()) == 4
    del env
    gc.collect()
    assert set(open_counts.values()) == {0}


@pytest.mark.parametrize("locks_at_reset", [False, True])
def test_an_exclusive_environment_uses_one_instance(tmp_path, locks_at_reset):
    class ExclusiveEnv(Counter):
        def __init__(self):
            super().__init__()
            self.file = None
            if not locks_at_reset:
                self.acquire_lock()

        def acquire_lock(self):
            if self.file is None:
                self.file = (tmp_path / "lock").open("w")
                fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)

        def reset(self, **arguments):
            self.acquire_lock()
            return super().reset(**arguments)

        def close(self):
            if self.file:
                self.file.close()

    first = as_batch_env(ExclusiveEnv)
    run_episodes(first, 1)
    second = as_batch_env(ExclusiveEnv)
    for env in (second, first):
        assert env.lane_count == 1 and run_episodes(env, 1).status.all()
    with pytest.raises(RestoreError, match="only one instance"):
        first.verify_restore()
    first.close()


def test_make_gymnasium_passes_options_and_info():
    env = Task(lambda: Counter(100), [Skill.from_actions("twice", [0, 0])]).make_gymnasium()
    observation, info = env.reset(options={"start": 7})
    assert (observation.tolist(), info["start"]) == ([7], 7)
    assert env.step(0)[4].items() >= {"index": 9, "duration": 2}.items()
    assert env.reset()[0].tolist() == [0]


def test_a_batched_environment_rejects_options():
    with pytest.raises(AsaError, match="got options="):
        load_task("rooms-small").make_gymnasium().reset(options={"start": 7})


@pytest.mark.filterwarnings("ignore:.*states no time limit")
@pytest.mark.parametrize(
    ("length", "expected"),
    [(1500, {"return": 1500}), (None, {"return": 1000, "shortened_episodes": 2})],
)
def test_an_id_keeps_its_own_limit_or_the_result_reports_shortening(monkeypatch, length, expected):
    spec = gymnasium.envs.registration.EnvSpec("Counter-v0", lambda: Counter(length))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    task, skills = load_task(spec.id), [Skill.from_actions("wait", [0] * 100)]
    env = SkillEnv(as_batch_env(task.env), skills, task.resolve_objective())
    actor = NetworkActor(pack_network([np.zeros((1, 1)), np.zeros(1)]))
    result = Agent(env, Policy(actor, Normalizer.identity(1)), ["wait"], 1).evaluate(2, 0)
    assert {
        key: result[key] for key in result.keys() & {"return", "shortened_episodes"}
    } == expected


def test_atari_limit_is_read_from_the_emulator():
    pytest.importorskip("ale_py")
    assert load_task("ale_py:Breakout-v4").max_steps == 108_000 // 2


def test_cached_atari_seeding_gives_the_same_episodes():
    pytest.importorskip("ale_py")
    envs = [gymnasium.make("ale_py:ALE/Breakout-v5", obs_type="ram").unwrapped for _ in range(2)]
    cache_rom_loading(envs[1])
    for seed in range(3):
        expected, actual = (
            [env.reset(seed=seed)[0], *(env.step(step % 4)[0] for step in range(50))]
            for env in envs
        )
        np.testing.assert_array_equal(actual, expected)
