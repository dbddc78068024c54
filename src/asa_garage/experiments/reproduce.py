"""Plan the sweeps of studies. Each task and preset has one sweep, which all studies share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asa_garage.core.errors import AsaError
from asa_garage.experiments.arms import Arm
from asa_garage.experiments.study import Study
from asa_garage.runs.config import merge_settings


class Setup(NamedTuple):
    """A task and a preset, which identify one sweep."""

    task: str
    preset: str

    @property
    def name(self) -> str:
        """The name of the sweep's directory, and the stem of its CSV file."""
        return f"{self.task}-{self.preset}"

    def get_directory(self, output_directory: Path) -> Path:
        """Return the path of the sweep's directory under `output_directory`."""
        return output_directory / self.name


def list_setups(study: Study) -> list[Setup]:
    """Return every combination of the study's presets and tasks."""
    return [Setup(task, preset) for preset in study.presets for task in study.tasks]


def group_arms_by_setup(
    studies: Sequence[Study], task: str | None = None, preset: str | None = None
) -> dict[Setup, list[Arm]]:
    """Return the arms of `studies` by setup, deduplicated by name and with the preset applied.

    Args:
        studies: The studies.
        task: If provided, only setups with this task are returned.
        preset: If provided, only setups with this preset are returned.

    Raises:
        AsaError: If no setup has `task` or `preset`.
    """
    sweeps: dict[Setup, dict[str, Arm]] = {}
    for study in studies:
        for setup in list_setups(study):
            arms = sweeps.setdefault(setup, {})
            for arm in study.build_arms(setup.task):
                settings = merge_settings([arm.settings, {"preset": setup.preset}])
                arms[arm.name] = replace(arm, settings=settings)
    for field, requested in (("task", task), ("preset", preset)):
        if requested is None:
            continue
        available = dict.fromkeys(getattr(setup, field) for setup in sweeps)
        value = requested.strip().lower().replace("_", "-")
        if value not in available:
            raise AsaError(
                f"The experiment has no {field} {requested!r}. Choose from: {', '.join(available)}."
            )
        sweeps = {setup: arms for setup, arms in sweeps.items() if getattr(setup, field) == value}
    return {setup: list(arms.values()) for setup, arms in sweeps.items()}


def plan_sweeps(
    studies: Sequence[Study], task: str | None, preset: str | None, seeds: Sequence[int] | None
) -> Iterator[tuple[Setup, list[Arm], Sequence[int]]]:
    """Yield the setup, the arms and the seeds of each sweep that `studies` need.

    Args:
        studies: The studies. A setup is yielded once per distinct set of seeds among them.
        task: If provided, only setups with this task are yielded.
        preset: If provided, only setups with this preset are yielded.
        seeds: If provided, these override each study's seeds.

    Raises:
        AsaError: If no setup has `task` or `preset`.
    """
    selected_setups = group_arms_by_setup(studies, task, preset)
    studies_by_seeds = defaultdict(list)
    for study in studies:
        studies_by_seeds[tuple(seeds or study.seeds)].append(study)
    for group_seeds, group in studies_by_seeds.items():
        for setup, arms in group_arms_by_setup(group).items():
            if setup in selected_setups:
                yield setup, arms, group_seeds


def select_arms(arms: Sequence[Arm], names: str | None) -> list[Arm]:
    """Return the `arms` in the comma-separated list `names`, or all of them if it is None.

    Raises:
        AsaError: If no arm matches.
    """
    requested = names and [name.strip().lower() for name in names.split(",")]
    if selected := [arm for arm in arms if not requested or arm.name in requested]:
        return selected
    available = ", ".join(arm.name for arm in arms)
    raise AsaError(f"The experiment has no arm {names!r}. Choose from: {available}.")
