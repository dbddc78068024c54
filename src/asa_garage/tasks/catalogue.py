"""Load a task by its name, its Gymnasium id, `file.py:function` or `module:function`."""

import importlib
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium

from asa_garage.core.errors import AsaError, UserCodeError
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.adapters.gymnasium_adapter import GymnasiumAdapter
from asa_garage.tasks.jax_tasks import JAX_LIBRARIES, make_jax_task
from asa_garage.tasks.registered import make_registered_task, require_registered
from asa_garage.tasks.task import Task

BUILT_IN_TASKS = {
    "maze-bot": "asa_garage.tasks.maze_bot:maze_bot",
    "coin-gatherer": "asa_garage.tasks.coin_gatherer:coin_gatherer",
    "mujoco-bot": "asa_garage.tasks.mujoco_bot:mujoco_bot",
    "rooms-small": "asa_garage.tasks.rooms:rooms_small",
    "rooms-large": "asa_garage.tasks.rooms:rooms_large",
}
#: The module that registers the Gymnasium ids of each namespace.
_MODULE_BY_NAMESPACE = {"ALE": "ale_py"}


@dataclass(frozen=True)
class _NamedFactory:
    """A task's `env` factory, with the name from which the task can be loaded again."""

    make: Callable[[], Any]
    name: str

    def __call__(self) -> Any:
        return self.make()

    def load_again(self) -> Task:
        """Return a new copy of the task, from which a fingerprint detects unseeded values."""
        return load_task(self.name)


def canonicalize_task_name(name: str) -> str:
    """Return the name that a run stores, which is independent of the working directory.

    Raises:
        AsaError: If `name` has no colon, and is neither a built-in task nor a Gymnasium id.
    """
    if not isinstance(name, str):
        raise AsaError(f"A task's name must be a string, got {type(name).__name__}.")
    source, colon, function = name.rpartition(":")
    if colon:
        return f"{Path(source).resolve()}:{function}" if source.endswith(".py") else name
    if (built_in := name.strip().lower().replace("_", "-")) in BUILT_IN_TASKS:
        return built_in
    if module := _MODULE_BY_NAMESPACE.get(name.partition("/")[0]):
        return f"{module}:{name}"
    choices = [
        *BUILT_IN_TASKS,
        "a Gymnasium id",
        "module:id",
        "file.py:function",
        "module:function",
    ]
    require_registered(name, list(BUILT_IN_TASKS), f"Choose from: {', '.join(choices)}.")
    return name


def load_task(name: str) -> Task:
    """Build a task. Loading a user-defined task runs its code.

    Args:
        name: A built-in task, a Gymnasium id, `module:id`, `file.py:function` or
            `module:function`.

    Raises:
        AsaError: If the task is not found, or its function does not return a `Task`.
        UserCodeError: If the task's code raises an exception.
    """
    name = canonicalize_task_name(name)
    try:
        task = _build_task(BUILT_IN_TASKS.get(name, name))
    except AsaError:
        raise
    except Exception as error:
        raise UserCodeError(f"Task {name}", error) from error
    if not isinstance(task, Task):
        raise AsaError(f"{name} must return a Task, not {type(task).__name__}.")
    return task if name in BUILT_IN_TASKS else replace(task, env=_NamedFactory(task.env, name))


def _build_task(name: str) -> Any:
    source, colon, member = name.rpartition(":")
    if not colon:
        return make_registered_task(name)
    if source in JAX_LIBRARIES:
        return make_jax_task(source, member)
    is_file = source.endswith(".py")
    namespace = _run_file(Path(source)) if is_file else _import_namespace(source)
    is_id = not is_file and (member in gymnasium.registry or not member.isidentifier())
    function = namespace.get(member)
    # An id with no version may also be the name of the environment's class.
    if callable(function) and not (is_id and isinstance(function, type)):
        return function()
    if not is_id:
        raise AsaError(f"{source} has no function {member!r}.")
    require_registered(member, [], f"Importing {source} registers no such Gymnasium id.")
    return make_registered_task(name)


def _run_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise AsaError(f"The task file {path} does not exist.")
    # As when Python runs a script, the file may import modules from its own directory.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    return runpy.run_path(str(path), run_name=f"asa_task_{path.stem}")


def _import_namespace(module: str) -> dict[str, Any]:
    if "" not in sys.path:
        sys.path.append("")
    try:
        return vars(importlib.import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise AsaError(
            f"There is no module {module!r}. Install it, or for a file write file.py:function."
        ) from None


def make_gymnasium(task: str, render_mode: str | None = None) -> GymnasiumAdapter:
    """Return the primitive environment of the task named `task`, as a Gymnasium environment."""
    return GymnasiumAdapter(as_batch_env(load_task(task).env), render_mode)


make_gymnasium.metadata = GymnasiumAdapter.metadata  # type: ignore[attr-defined]
