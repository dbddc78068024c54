"""Every setting of a run, and how defaults, the task, the preset and overrides are merged.

Settings classes live in modules that do not load TensorFlow, so that errors are reported quickly.
"""

import reprlib
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from asa_garage.acquisition.effects.settings import EffectSettings
from asa_garage.acquisition.settings import ASASettings, SkillSettings
from asa_garage.algos.habs.settings import HABSSettings
from asa_garage.algos.hippo.settings import HiPPOSettings
from asa_garage.core.errors import AsaError, make_unknown_name_error
from asa_garage.core.settings import Settings
from asa_garage.hierarchy.objective import Objective
from asa_garage.learners.settings import MAX_BATCH_SIZE, STANDARD_TRPO_SETTINGS, TopSettings
from asa_garage.learners.value.settings import GreedyTestSettings, ValueSettings
from asa_garage.runs.method_defaults import METHODS
from asa_garage.storage.text import read_text
from asa_garage.tasks.task import Task

_MAX_FILE_LENGTH = 1_000_000
_MAX_NESTING_DEPTH = 8
#: The values of these settings are paths or names, so they are case-sensitive.
_CASE_SENSITIVE_SETTINGS = ("task", "demonstrations", "skills")


def _convert_path_to_str(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _make_paths_absolute(value: Any) -> Any:
    paths = [value] if isinstance(value, str | Path) else value
    if not isinstance(paths, list | tuple) or not all(paths):
        raise ValueError("expected skill files or directories of them")
    return [
        str(Path(path).expanduser().absolute()) if isinstance(path, str | Path) else path
        for path in paths
    ]


class SnapshotSettings(Settings):
    """How often snapshots are written, and how much disk space they may use."""

    every: int = Field(10, ge=0)
    """Iterations between snapshots. With 0, only the last and those before new skills are kept."""
    max_megabytes: float = Field(80, gt=0)
    """Above this total size, some older periodic snapshots are deleted."""


class Config(Settings):
    """All settings of a run, laid out as in `config.toml`."""

    task: str
    """A built-in task, `file.py:function` or `module:function`."""
    method: str = "asa"
    """What to train."""
    preset: Literal["default", "thesis"] = "default"
    """Which parts of ASA, and which objective."""
    seed: int = Field(1, ge=0, lt=2**32)
    """The seed of every random stream in the run."""
    iterations: int = Field(200, ge=1, le=10**7)
    """Batches, each with its update."""
    steps: int = Field(0, ge=0, le=10**12)
    """A budget of primitive steps for the whole run, search and skills included. It replaces
    `iterations`; 0 for none."""
    batch_size: int = Field(5000, ge=1, le=MAX_BATCH_SIZE)
    """Decisions in a batch, or primitive steps for a method with no skills."""
    batch_episodes: int = Field(100, ge=0)
    """A batch of decisions also ends at this many episodes; 0 for no such limit."""
    workers: int = Field(1, ge=1, le=1024)
    """Processes that sample. The result does not depend on it."""
    demonstrations: Annotated[str, BeforeValidator(_convert_path_to_str)] = ""
    """The directory of a Minari data set to learn from before the first iteration."""
    skills: Annotated[tuple[str, ...], BeforeValidator(_make_paths_absolute)] = ()
    """Skill files, or directories of them, to start with besides the task's own skills. The run
    keeps a copy."""
    objective: Objective = Objective()
    top: TopSettings = TopSettings()
    asa: ASASettings = ASASettings()
    skill: SkillSettings = SkillSettings()
    effects: EffectSettings = EffectSettings()
    hippo: HiPPOSettings = HiPPOSettings()
    value: ValueSettings = ValueSettings()
    habs: HABSSettings = HABSSettings()
    test: GreedyTestSettings = GreedyTestSettings()
    snapshots: SnapshotSettings = SnapshotSettings()

    def to_toml(self, exclude: dict[str, set[str]] | None = None) -> str:
        """Return the text of `config.toml`, without the settings in `exclude`, by group."""
        return tomli_w.dumps(self.model_dump(exclude=exclude, exclude_none=True))


PRESETS: dict[str, dict[str, Any]] = {
    "default": {"objective": {"one_hot_codes": True}},
    "thesis": {
        "batch_episodes": 0,
        "objective": {"clock": "decision", "time_limit": "end"},
        "top": STANDARD_TRPO_SETTINGS,
        "asa": {
            "score": "f-score",
            "max_length": 5,
            "trigger": "fixed",
            "integration": "all-skills",
            "forced_exploration": 0.0,
            "probation": 0,
            "adaptive_scaling": False,
            "search": False,
        },
        "skill": {"trainer": "thesis"},
    },
}


def resolve_config(task: Task, overrides: Mapping[str, Any]) -> Config:
    """Merge all layers of settings into a validated config.

    Later layers win: the task's settings, the preset, the task's settings for that preset, the
    method's defaults, the task's settings for that method, and `overrides`. A control method's
    defaults win over all of them.

    Raises:
        AsaError: If a setting is invalid, or the method cannot use the skills or demonstrations.
    """
    selection = validate_config(
        {key: overrides[key] for key in ("task", "method", "preset") if key in overrides}
    )
    preset, method = selection.preset, selection.method
    defaults = METHODS[method]
    layers = [
        task.settings,
        PRESETS[preset],
        task.settings_for.get(preset, {}),
        defaults.settings,
        task.settings_for.get(method, {}),
        overrides,
        defaults.settings if defaults.is_control else {},
    ]
    config = validate_config(merge_settings(layers))
    if (config.demonstrations or task.demonstrations) and not defaults.uses_skills:
        raise AsaError(f"--method {method} cannot use demonstrations. Use asa or search.")
    if (config.skills or task.library) and not defaults.uses_skills:
        raise AsaError(f"--method {method} cannot use --skills. Use asa, search or base.")
    if config.top.memory and not (defaults.uses_skills or method == "flat"):
        raise AsaError(f"--method {method} cannot use top.memory=true. Use asa, base or flat.")
    if len(config.to_toml()) > _MAX_FILE_LENGTH:
        raise AsaError(
            f"The settings take over {_MAX_FILE_LENGTH:,} characters, the limit. Shorten the "
            "longest list, such as habs.boxes."
        )
    return config


def validate_config(values: Mapping[str, Any]) -> Config:
    """Return the config for nested `values`, with defaults for the rest.

    Raises:
        AsaError: For the first setting that is unknown, missing or invalid.
    """
    try:
        config = Config.model_validate(_normalize_values(values))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        if first["type"] == "extra_forbidden":
            raise _make_unknown_setting_error(key) from None
        if first["type"] == "missing":
            raise AsaError(f"Setting {key} is missing.") from None
        reason = first["msg"].removeprefix("Value error, ")
        value = "" if isinstance(first["input"], dict) else f" = {reprlib.repr(first['input'])}"
        raise AsaError(f"Bad setting {key}{value}: {reason[0].lower()}{reason[1:]}.") from None
    if config.method not in METHODS:
        raise make_unknown_name_error("method", config.method, METHODS)
    return config


def _normalize_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Strip and lowercase each string value that selects an option, at any depth."""
    normalized = dict(values)
    for key, value in values.items():
        if isinstance(value, Mapping):
            normalized[key] = _normalize_values(value)
        elif isinstance(value, str) and key not in _CASE_SENSITIVE_SETTINGS:
            normalized[key] = value.strip().lower()
    return normalized


def _make_unknown_setting_error(key: str) -> AsaError:
    names = list_setting_names(Config)
    if matches := [name for name in names if name.split(".")[-1] == key.split(".")[-1]]:
        return AsaError(f"Unknown setting {key!r}. Did you mean {' or '.join(matches)}?")
    error = make_unknown_name_error("setting", key, names)
    if "Did you mean" in str(error):
        return error
    return AsaError(f"Unknown setting {key!r}. `asa settings` lists them.")


def list_setting_names(model: type[BaseModel], prefix: str = "") -> list[str]:
    """Return the dotted name of every setting in `model` and its groups, each after `prefix`."""
    names = []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            names += list_setting_names(type(field.default), f"{prefix}{name}.")
        else:
            names.append(prefix + name)
    return names


def merge_settings(layers: Iterable[Mapping[str, Any]], depth: int = 0) -> dict[str, Any]:
    """Merge mappings recursively into one nested dictionary. Later layers win.

    Args:
        layers: Settings whose keys may be dotted, in any case, and with `-` for `_`.
        depth: The current recursion depth.

    Raises:
        AsaError: If a key is nested more deeply than any setting can be.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            name, dot, subkey = _normalize_key(key).partition(".")
            if depth > _MAX_NESTING_DEPTH:
                raise AsaError(
                    f"No setting is nested as deep as {name!r}. `asa settings` lists them."
                )
            value = {subkey: value} if dot else value
            if isinstance(value, Mapping):
                previous = merged.get(name)
                group = previous if isinstance(previous, dict) else {}
                value = merge_settings([group, value], depth + 1)
            merged[name] = value
    return merged


def read_settings(path: Path) -> dict[str, Any]:
    """Return the nested settings in a TOML file, without validating their values.

    Raises:
        AsaError: If the file is unreadable, is not TOML, or sets one key twice.
    """
    try:
        settings = tomllib.loads(read_text(path, _MAX_FILE_LENGTH))
    except (ValueError, RecursionError) as error:
        raise AsaError(f"{path} is not valid TOML: {error}.") from None
    merged = merge_settings([settings])
    for name, count in Counter(_iterate_dotted_names(settings)).most_common(1):
        if count > 1:
            raise AsaError(f"{path} sets {name} twice, in different spellings. Keep one.")
    return merged


def _iterate_dotted_names(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        name = prefix + _normalize_key(key)
        if isinstance(value, Mapping):
            yield from _iterate_dotted_names(value, f"{name}.")
        else:
            yield name


def _normalize_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def parse_value(text: str) -> Any:
    """Return `text` parsed as a TOML value, or else unchanged, so that strings need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Return the nested settings for `KEY=VALUE` strings. Later ones win.

    Raises:
        AsaError: If a string has no `=`.
    """
    layers = []
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise AsaError(f"--set needs KEY=VALUE, such as top.entropy=0.01, not {assignment!r}.")
        layers.append({key: parse_value(text)})
    return merge_settings(layers)
