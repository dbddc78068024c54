"""A run's demonstrations. The run stores a copy, so it does not depend on the original data."""

import contextlib
import math
import shutil
from dataclasses import fields, replace

import numpy as np

from asa_garage.acquisition.search.demonstrations import encode_demonstrations
from asa_garage.core.errors import AsaError
from asa_garage.data.demonstrations import EncodedDemonstrations
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.runs.config import Config
from asa_garage.runs.directory import RunDirectory
from asa_garage.storage.atomic import stage_directory, wrap_write_errors
from asa_garage.storage.files import read_demonstrations_file, write_demonstrations_file
from asa_garage.tasks.task import Task

#: The `demonstrations` in `config.toml` when they were passed as an object, and so have no path.
UNNAMED_DEMONSTRATIONS = "<episodes>"
_MAX_FILE_BYTES = 128 * 2**20


def attach_demonstrations(task: Task, config: Config) -> Task:
    """Return `task` with the data set that `config` names, or else its own episodes, encoded.

    Raises:
        AsaError: If they are missing or unreadable, or do not fit the task.
    """
    is_unnamed = config.demonstrations == UNNAMED_DEMONSTRATIONS
    source = task.demonstrations if is_unnamed else config.demonstrations or task.demonstrations
    if isinstance(source, EncodedDemonstrations) or not (source or is_unnamed):
        return task
    if isinstance(source, tuple) and not source:
        raise AsaError(
            f"demonstrations={UNNAMED_DEMONSTRATIONS!r} stands for episodes that were given in "
            "Python, and no copy is available. Pass them to `train` as `demonstrations=`."
        )
    env = as_batch_env(task.env, task.success, config.objective.observe_text)
    with contextlib.closing(env):
        return replace(task, demonstrations=encode_demonstrations(source, env))


def write_demonstrations(directory: RunDirectory, task: Task) -> None:
    """Write the task's encoded demonstrations atomically. With none, write nothing."""
    if not isinstance(task.demonstrations, EncodedDemonstrations):
        return
    demonstrations = task.demonstrations
    arrays = {
        "observations": demonstrations.observations,
        "actions": demonstrations.actions,
        "lengths": demonstrations.lengths,
        "returns": demonstrations.returns,
        "is_unterminated": demonstrations.is_unterminated,
        "origin": demonstrations.origin,
    }
    file_count = math.ceil(sum(array.nbytes for array in arrays.values()) / _MAX_FILE_BYTES)
    with stage_directory(directory.demonstrations_path) as staging:
        for index in range(file_count):
            content = {
                key: np.array_split(array, file_count)[index] for key, array in arrays.items()
            }
            write_demonstrations_file(
                staging / f"{index:03d}.episodes", content | {"file_count": file_count}
            )


def read_stored_demonstrations(directory: RunDirectory) -> EncodedDemonstrations:
    """Return the run's copy.

    Raises:
        AsaError: If one of its files is missing or corrupt.
    """
    path = directory.demonstrations_path
    contents = [read_demonstrations_file(file) for file in sorted(path.glob("*.episodes"))]
    if not contents or contents[0]["file_count"] != len(contents):
        raise AsaError(f"{path} lacks a file. Restore it, or train again into a new directory.")
    names = [field.name for field in fields(EncodedDemonstrations)]
    return EncodedDemonstrations(
        *(np.concatenate([content[name] for content in contents]) for name in names)
    )


def restore_demonstrations(directory: RunDirectory, task: Task, config: Config) -> Task:
    """Return `task` with the run's demonstrations, if the run has yet to clone them.

    A run that has no copy reads the original data, and stores one.

    Raises:
        AsaError: If the run needs them, and they are missing or corrupt.
    """
    if any(directory.list_snapshots()):
        return task
    if directory.demonstrations_path.exists():
        return replace(task, demonstrations=read_stored_demonstrations(directory))
    task = attach_demonstrations(task, config)
    write_demonstrations(directory, task)
    return task


def copy_demonstrations(source: RunDirectory, destination: RunDirectory) -> None:
    """Give a branch the demonstrations of its parent, if that has any."""
    if source.demonstrations_path.exists():
        with wrap_write_errors(destination.demonstrations_path):
            shutil.copytree(source.demonstrations_path, destination.demonstrations_path)


def has_same_demonstrations(
    directory: RunDirectory, stored_source: str, task: Task, config: Config
) -> bool:
    """Return whether a run has the demonstrations that `configure_run` gave `task` and `config`.

    The run's copy is compared by value, so the original may have moved. With no copy, only
    `stored_source`, the run's `demonstrations` setting, is known.
    """
    episodes = task.demonstrations
    if not isinstance(episodes, EncodedDemonstrations):
        return not (stored_source or directory.demonstrations_path.exists())
    if directory.demonstrations_path.exists():
        return episodes.is_equal_to(read_stored_demonstrations(directory))
    is_known = bool(stored_source) or not directory.list_snapshots()
    return is_known and stored_source == config.demonstrations
