"""`Run`: a stored run, opened for reading."""

import html
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.adapters.gymnasium_adapter import GymnasiumAdapter
from asa_garage.hierarchy.agent_skill import make_agent_skill
from asa_garage.hierarchy.evaluation import Agent
from asa_garage.hierarchy.skill_env import UNLIMITED
from asa_garage.runs.agents import load_agent, load_asa_agent
from asa_garage.runs.config import Config, merge_settings, read_settings, validate_config
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.library import read_library
from asa_garage.runs.method_defaults import METHODS
from asa_garage.runs.methods import BUILDERS
from asa_garage.runs.origins import get_learned_skills
from asa_garage.runs.progress import read_progress
from asa_garage.runs.snapshots import get_launcher_objective, load_snapshot, make_checked_env
from asa_garage.skills.skill import Skill
from asa_garage.skills.termination import StopRule
from asa_garage.storage.files import read_summary
from asa_garage.storage.migrations.settings import find_implied_settings
from asa_garage.tasks.catalogue import canonicalize_task_name, load_task
from asa_garage.tasks.task import Task

if TYPE_CHECKING:
    from asa_garage.algos.base import Method
    from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv

#: The `task` in `config.toml` when the task was passed as an object, and so has no name to load.
UNNAMED_TASK = "<a Task object>"
EVALUATION_EPISODES = 1200


class Run:
    """A stored run. `load_run` describes the arguments.

    Only `task`, `restore`, `agent`, `make_env`, `skills`, `as_skill`, `evaluate` and
    `require_same_task` run the task's code. Any member raises `AsaError` if a file that it reads
    is missing or corrupt.
    """

    def __init__(
        self,
        path: Path | str,
        task: Task | str | None = None,
        skills: Sequence[Skill] = (),
        accept_changed_task: bool = False,
    ) -> None:
        self.directory, self._code_skills = RunDirectory(path), list(skills)
        self.path, self.accept_changed_task = self.directory.path, accept_changed_task
        if not (self.directory.config_path.exists() or self.directory.list_snapshots()):
            raise AsaError(f"{self.path} is not a run: it has no config.toml and no snapshots.")
        self._task_name = canonicalize_task_name(task) if isinstance(task, str) else None
        self._task = None if isinstance(task, str) else task

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str | None:
        """Return the report for a notebook, in an iframe that isolates its styles."""
        report_path = self.path / "report.html"
        if not report_path.exists():
            return None
        page = html.escape(report_path.read_text(encoding="utf-8"))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'

    def open_branch(self, path: Path, added_skills: Sequence[Skill] = ()) -> "Run":
        """Open the branch at `path` with this run's task and code skills, plus `added_skills`."""
        return Run(path, self._task, [*self._code_skills, *added_skills])

    def with_overrides(
        self, task: Task | str | None, skills: Sequence[Skill], accept_changed_task: bool
    ) -> "Run":
        """Return a copy with `task` in place of its own, if given, and with `skills` added."""
        run = Run(
            self.path,
            task or self._task_name,
            [*self._code_skills, *skills],
            accept_changed_task or self.accept_changed_task,
        )
        if task is None:
            run._task = self._task
        return run

    @property
    def config(self) -> Config:
        """The settings in `config.toml`, which a launcher's run lacks."""
        if not self.directory.config_path.exists():
            raise AsaError(
                f"{self.path} has no config.toml. If a launcher made it, restore it in one."
            )
        overrides = {"task": self._task_name} if self._task_name else {}
        stored = read_settings(self.directory.config_path)
        return validate_config(merge_settings([find_implied_settings(stored), stored]) | overrides)

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`, which only a finished run has."""
        if not self.directory.summary_path.exists():
            raise AsaError(f"{self.path} has not finished. Finish it with `asa resume`.")
        return read_summary(self.directory.summary_path)

    @property
    def progress(self) -> dict[str, np.ndarray]:
        """The columns of `progress.csv`, each of shape (iterations,)."""
        return read_progress(self.directory.progress_path)

    @property
    def snapshots(self) -> list[int]:
        """The iterations that have a snapshot, in ascending order."""
        return self.directory.list_snapshots()

    @property
    def task(self) -> Task:
        """The run's task, with its library and with any given `skills` as spare skills."""
        if self._task is None:
            self._task = load_task(self._task_name) if self._task_name else self._load_stored_task()
        task = self._task
        spare_skills = {**{skill.name: skill for skill in self._code_skills}, **task.spare_skills}
        library = self._load_library(task, [*task.skills, *task.library, *spare_skills.values()])
        return replace(task, spare_skills=spare_skills, library=library)

    def _load_library(self, task: Task, available: Sequence[Skill]) -> Sequence[Skill]:
        if self.directory.library_path.exists():
            return read_library(self.directory, available)
        if self.directory.config_path.exists() and self.config.skills:
            raise AsaError(
                f"{self.directory.library_path} is missing, and held the skills that the run was "
                "given. Restore it, or train again into a new directory."
            )
        return task.library

    def _load_stored_task(self) -> Task:
        usage = "with --task, or in Python as `task=`."
        if not self.directory.config_path.exists():
            raise AsaError(f"{self.path} has no config.toml to name its task. Give that {usage}")
        if self.config.task == UNNAMED_TASK:
            raise AsaError(f"{self.path} was trained on a Task object. Give it again, {usage}")
        try:
            return load_task(self.config.task)
        except AsaError as error:
            raise AsaError(f"{error} If the task has moved, give it {usage}") from error

    def require_same_task(self) -> None:
        """Raise `TaskChangedError` if the task has been edited since the latest snapshot."""
        task, config = adapt_task_to_method(self.task, self.config), self.config
        snapshot = self.directory.read_snapshot()
        make_checked_env(snapshot, task, config.objective, self.accept_changed_task).close()

    def restore(
        self, at: int | None = None, config: Config | None = None
    ) -> "tuple[Method, HierarchizedEnv]":
        """Return the algorithm and its environment, restored with one worker. Close both.

        Args:
            at: The iteration of the snapshot. By default the latest.
            config: Settings to use instead of the stored ones.

        Raises:
            TaskChangedError: If the task has been edited.
        """
        snapshot, task = self.directory.read_snapshot(at), self.task
        method, env = build_method(
            task, (config or self.config).model_copy(update={"workers": 1}), snapshot
        )
        load_snapshot(snapshot, method, env, self.accept_changed_task)
        return method, env

    def agent(self, at: int | None = None, greedy: bool = False) -> Agent:
        """Return the agent of a snapshot, without loading TensorFlow.

        Args:
            at: The iteration of the snapshot. By default the latest.
            greedy: Take the most probable action instead of sampling.

        Raises:
            TaskChangedError: If the task has been edited.
        """
        snapshot, task = self.directory.read_snapshot(at), self.task
        if not self.directory.config_path.exists():
            objective = get_launcher_objective(snapshot)
            env = make_checked_env(snapshot, task, objective, self.accept_changed_task)
            return load_asa_agent(snapshot, task, env, greedy)
        config = self.config
        task = adapt_task_to_method(task, config)
        env = make_checked_env(snapshot, task, config.objective, self.accept_changed_task)
        return load_agent(snapshot, task, env, config, greedy)

    def make_env(self, at: int | None = None) -> gymnasium.Env[Any, Any]:
        """Return the task's environment with the state that the run stored. The caller closes it.

        That state includes a wrapper's statistics and a curriculum's level, so this is the
        environment in which to call the agent's `predict`.

        Args:
            at: The iteration of the snapshot. By default the latest.

        Returns:
            A Gymnasium environment of primitive actions, which truncates at the run's step limit.

        Raises:
            TaskChangedError: If the task has been edited.
        """
        agent = self.agent(at)
        env, limit = agent.primitive_env, getattr(agent.env, "primitive_limit", agent.env.max_steps)
        if isinstance(env, AdaptedEnv):
            native_env = env.make_native_env()
            own_limit = env.profile.episode_bound if env.profile.time_limits else None
        else:
            native_env, own_limit = GymnasiumAdapter(env, "rgb_array"), env.max_steps
        if limit is None or limit >= (own_limit or UNLIMITED):
            return native_env
        return gymnasium.wrappers.TimeLimit(native_env, limit)

    @property
    def skills(self) -> list[Skill]:
        """The skills that the run learned and kept, each ready to `save`."""
        return get_learned_skills(self.directory.read_snapshot(), self.agent(), self.task)

    def as_skill(
        self,
        name: str,
        max_decisions: int | None = None,
        stop: StopRule | None = None,
        max_steps: int | None = None,
    ) -> Skill:
        """Return the final policy and its skills as one skill, for a higher level or another task.

        With no limit given, its timeout is twice the usual length of a successful episode.

        Args:
            name: The skill's name.
            max_decisions: The skill ends after this many decisions of the top policy.
            stop: The skill ends when `stop(trace)` is true.
            max_steps: The skill ends after this many primitive steps.
        """
        with closing(self.agent()) as agent:
            skill = make_agent_skill(agent, name, max_decisions, stop, max_steps)
        primitive_steps = self.directory.read_snapshot()["total_primitive_steps"]
        return replace(skill, origin={"primitive_steps": primitive_steps})

    def evaluate(
        self, episodes: int = EVALUATION_EPISODES, seed: int = 0, greedy: bool = False
    ) -> dict[str, Any]:
        """Evaluate the final policy on new episodes.

        Args:
            episodes: The number of episodes.
            seed: Selects the episodes.
            greedy: Take the most probable action instead of sampling.

        Returns:
            The mean `return`, `discounted_return`, `success_rate`, `decisions` and
            `primitive_steps` per episode, and each skill's fraction of decisions as `skill_usage`.
            If an assumed limit cut any episodes short, `shortened_episodes` is their number.

        Raises:
            AsaError: If `episodes` or `seed` is out of range.
        """
        if episodes < 1 or seed < 0:
            raise AsaError(
                f"episodes must be >= 1 and seed >= 0, got episodes={episodes}, seed={seed}."
            )
        with closing(self.agent(greedy=greedy)) as agent:
            return agent.evaluate(episodes, seed)


RunLike = Run | Path | str


def open_run(
    run: RunLike,
    task: Task | str | None = None,
    skills: Sequence[Skill] = (),
    accept_changed_task: bool = False,
) -> Run:
    """Return a new `Run` for a run or its directory. `load_run` describes the other arguments."""
    base = run if isinstance(run, Run) else Run(run)
    return base.with_overrides(task, skills, accept_changed_task)


def adapt_task_to_method(task: Task, config: Config) -> Task:
    """Return `task`, with its skills replaced by one random skill if the method uses none."""
    if METHODS[config.method].uses_skills:
        return task
    # Calibration still samples the environment with random decisions.
    return replace(task, skills=[Skill.random("random", 1)])


def build_method(
    task: Task, config: Config, snapshot: dict[str, Any] | None = None
) -> "tuple[Method, HierarchizedEnv]":
    """Return the untrained algorithm that `config` selects, and its environment.

    If a `snapshot` will be loaded into them, calibration repeats that of its run.
    """
    step_budget = config.steps
    if snapshot is not None:
        step_budget = snapshot["task"]["initial_step_budget"] if snapshot["task"] else 0
    task = adapt_task_to_method(task, config)
    env = task.make_env(config.objective, step_budget)
    return BUILDERS[config.method](task, env, config), env


def load_run(
    path: Path | str,
    task: Task | str | None = None,
    skills: Sequence[Skill] = (),
    *,
    accept_changed_task: bool = False,
) -> Run:
    """Open a stored run, without running any of its task's code.

    Args:
        path: The run directory.
        task: The task, if it was passed as an object, has moved, or was used by a launcher.
        skills: Any added skills that are Python code.
        accept_changed_task: Use the task even if it has been edited.

    Raises:
        AsaError: If `path` is not a run directory.
    """
    return Run(path, task, skills, accept_changed_task)
