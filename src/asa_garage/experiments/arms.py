"""The arms and seeds of a sweep, and parsers for their command-line syntax."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.runs.config import merge_settings, parse_value, validate_config
from asa_garage.runs.run import EVALUATION_EPISODES

MAX_RUNS = 10_000
#: The settings that `--grid` must not vary, each with the way to vary it.
_RESERVED_GRID_KEYS = {"seed": "--seeds", "method": "--methods", "task": "one sweep for each task"}


@dataclass(frozen=True)
class Arm:
    """A named configuration that a sweep trains once per seed."""

    name: str
    #: Settings with the keys of `config.toml`, nested or dotted, including `method`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: A task that overrides the sweep's, as `module:function` or any other task name.
    task: str | None = None
    #: The name of an earlier arm, whose exported run on the same seed is this arm's library.
    library_from: str | None = None
    evaluation_episodes: int = EVALUATION_EPISODES


def parse_seeds(text: str) -> list[int]:
    """Parse numbers and inclusive ranges, such as `1,3,10-12`, into unique seeds in order.

    Raises:
        AsaError: If `text` is malformed or lists more than `MAX_RUNS` seeds.
    """
    seeds: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?", item)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise AsaError(f"--seeds needs numbers or ranges, such as 1-8 or 1,3,5, got {text!r}.")
        seed_range = range(int(match[1]), int(match[2] or match[1]) + 1)
        check_run_count(len(seeds) + len(seed_range))
        seeds += seed_range
    return list(dict.fromkeys(seeds))


def parse_grid(axes: Sequence[str]) -> dict[str, list[Any]]:
    """Parse `--grid` options into the values of each setting.

    Args:
        axes: Strings of the form `KEY=A,B`. A value may be a list: `top.hidden_sizes=[32],[64,64]`.

    Raises:
        AsaError: If an axis is malformed, repeats a key, or varies `seed`, `method` or `task`.
    """
    grid: dict[str, list[Any]] = {}
    for axis in axes:
        key, _, text = axis.partition("=")
        key = key.strip().lower().replace("-", "_")
        values = parse_value(f"[{text}]")
        if not isinstance(values, list):
            values = [parse_value(token.strip()) for token in text.split(",")]
        if not key or not values:
            raise AsaError(f"--grid needs KEY=A,B, such as top.entropy=0,0.03, got {axis!r}.")
        if key in _RESERVED_GRID_KEYS:
            raise AsaError(f"--grid cannot vary the {key}. Use {_RESERVED_GRID_KEYS[key]}.")
        if key in grid:
            raise AsaError(f"--grid sets {key} twice. Pass all its values at once, as {key}=A,B.")
        grid[key] = values
    return grid


def build_grid_arms(
    methods: Sequence[str], grid: Mapping[str, Sequence[Any]], settings: Mapping[str, Any]
) -> list[Arm]:
    """Return an arm named `METHOD KEY=VALUE ...` for each method at each point of the grid.

    Args:
        methods: Method names.
        grid: The values of each varied setting.
        settings: The settings common to all arms. Grid values override them.

    Raises:
        AsaError: If there are more than `MAX_RUNS` arms.
    """
    arms: dict[str, Arm] = {}
    for method, *values in itertools.product(methods, *grid.values()):
        method, point = method.strip().lower(), dict(zip(grid, values, strict=True))
        assignments = (f"{key}={_format_grid_value(value)}" for key, value in point.items())
        name = " ".join([method, *assignments])
        arms[name] = Arm(name, merge_settings([settings, point, {"method": method}]))
        check_run_count(len(arms))
    return list(arms.values())


def parse_arm_name(name: str, settings: Mapping[str, Any]) -> Arm | None:
    """Return the valid arm that `build_grid_arms` names `name` under `settings`, or None."""
    method, *assignments = name.split(" ")
    try:
        (arm,) = build_grid_arms([method], parse_grid(assignments), settings)
        validate_config({**arm.settings, "task": ""})
    except (AsaError, ValueError):
        return None
    return arm


def check_run_count(run_count: int) -> None:
    """Raise `AsaError` if `run_count` exceeds `MAX_RUNS`."""
    if run_count > MAX_RUNS:
        raise AsaError(
            f"A sweep is limited to {MAX_RUNS:,} runs, got at least {run_count:,}. "
            "Split it into several sweeps."
        )


def _format_grid_value(value: Any) -> str:
    if isinstance(value, str):
        return value.strip().lower()
    return json.dumps(value, separators=(",", ":"), default=str)
