"""Read the episodes of a Minari data set, without running any code that it names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.observations import apply_origin, get_numeric_subspace
from asa_garage.envs.adapters.text import unwrap_text_members
from asa_garage.envs.batch import BatchEnv, EnumeratedActionSpace


def open_dataset(path: Path) -> Any:
    """Return the `MinariDataset` in the directory `path`.

    Raises:
        AsaError: If Minari is not installed, or the data set is unreadable or declares no spaces.
    """
    try:
        from minari import MinariDataset
    except ImportError:
        raise AsaError(
            'Reading a Minari data set needs minari: pip install "asa-garage[demonstrations]".'
        ) from None
    directory = path / "data" if (path / "data").is_dir() else path
    if not (directory / "metadata.json").is_file():
        raise AsaError(f"{path} is not a Minari data set directory: it has no metadata.json.")
    try:
        metadata = json.loads((directory / "metadata.json").read_bytes())
        # For a missing space, Minari would import and call the entry point in `env_spec`.
        missing_keys = [key for key in ("observation_space", "action_space") if key not in metadata]
        if not missing_keys:
            return MinariDataset(directory)
    except Exception as error:  # Minari validates little, so a corrupt file can raise anything.
        raise AsaError(f"The data set in {path} cannot be read ({error!r}).") from error
    raise AsaError(
        f"The data set in {path} has no {' or '.join(missing_keys)} in its metadata.json. Save it "
        "again with a current Minari."
    )


def iterate_episodes(dataset: Any, env: BatchEnv) -> Iterator[Any]:
    """Yield the `EpisodeData` of a `MinariDataset` that was recorded in the spaces of `env`.

    Raises:
        AsaError: If its spaces differ, its images are lossy, or it is unreadable.
    """
    from minari.dataset.minari_storage import is_image_space

    subject = f"The data set in {dataset.storage.data_path}"
    native_space = getattr(env, "native_observation_space", env.observation_space)
    task_observations = unwrap_text_members(apply_origin(native_space, None))
    action_space = env.action_space
    if isinstance(action_space, EnumeratedActionSpace):
        action_space = action_space.native_space
    for role, recorded_space, task_space in (
        ("observations", dataset.observation_space, task_observations),
        ("actions", dataset.action_space, action_space),
    ):
        recorded, expected = (
            dict(_list_members(get_numeric_subspace(space), role))
            for space in (recorded_space, task_space)
        )
        if difference := _find_difference(recorded, expected, allow_wider=role == "observations"):
            raise AsaError(
                f"{subject} has {difference}. Record it on this task, with the same wrappers."
            )
        image_paths = [path for path, member in recorded.items() if is_image_space(member)]
        if image_paths and getattr(dataset.storage, "jpeg_encoding", True):
            raise AsaError(
                f"{subject} stores {image_paths[0]} as JPEG, which changes the values. Record it "
                "with jpeg_encoding=False."
            )
    try:
        yield from dataset.iterate_episodes()
    except Exception as error:
        raise AsaError(f"{subject} cannot be read ({error!r}).") from error


def _list_members(space: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _list_members(member, f"{path}[{key!r}]")
    elif space is not None:
        yield path, space


def _find_difference(
    recorded: dict[str, Any], expected: dict[str, Any], allow_wider: bool
) -> str | None:
    """Compare spaces by member. A recorder may have made a bound infinite, or else widened it."""
    if recorded.keys() != expected.keys():
        return f"{', '.join(recorded) or 'no numbers'}, but the task has {', '.join(expected)}"
    for path, member in recorded.items():
        layouts = [_describe_layout(space) for space in (member, expected[path])]
        if layouts[0] != layouts[1]:
            return f"{path} {layouts[0]}, but the task has {layouts[1]}"
        if not isinstance(member, spaces.Box):
            continue
        limit = np.finfo(np.float32).max
        bounds, task_bounds = (
            np.array([box.low.ravel(), box.high.ravel()], float) for box in (member, expected[path])
        )
        is_close = np.isclose(bounds.clip(-limit, limit), task_bounds, rtol=1e-5, atol=0)
        is_wider = np.array([bounds[0] <= task_bounds[0], bounds[1] >= task_bounds[1]])
        matches = is_close | (abs(bounds) >= limit) | (is_wider & allow_wider)
        if not matches.all():
            index = int(matches.all(axis=0).argmin())
            return (
                f"{path} value {index} from {bounds[0, index]:g} to {bounds[1, index]:g}, but the "
                f"task has it from {task_bounds[0, index]:g} to {task_bounds[1, index]:g}"
            )
    return None


def _describe_layout(space: spaces.Space[Any]) -> str:
    """Describe `space` without its dtype, or the bounds of a `Box`."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        start = f", start={np.asarray(space.start).tolist()}" if np.any(space.start) else ""
        return f"{type(space).__name__}({counts}{start})"
    return f"{type(space).__name__}{space.shape}"
