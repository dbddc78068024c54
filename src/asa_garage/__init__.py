"""Adaptive Skill Acquisition (Holas, 2021) for the garage toolkit."""

from typing import Any

import gymnasium

from asa_garage.core.process import check_bundled_garage, set_default_environment

__all__ = [
    "ASA",
    "HABS",
    "TRPO",
    "AsaError",
    "EncoderPolicy",
    "HierarchicalPolicy",
    "HierarchicalSampler",
    "HierarchizedEnv",
    "Objective",
    "Skill",
    "Task",
    "Trainer",
    "add_skill",
    "habs_skills",
    "learn_skill",
    "load_run",
    "load_task",
    "mine",
    "resume",
    "train",
    "train_skill",
    "write_report",
]

_TASKS_BY_GYMNASIUM_NAME = {
    "MazeBot": "maze-bot",
    "CoinGatherer": "coin-gatherer",
    "MujocoBot": "mujoco-bot",
    "RoomsSmall": "rooms-small",
    "RoomsLarge": "rooms-large",
}

set_default_environment()

for _name, _task in _TASKS_BY_GYMNASIUM_NAME.items():
    # Gymnasium can serialize an environment's spec only if its entry point is a string.
    gymnasium.register(
        f"asa_garage/{_name}-v0",
        "asa_garage.tasks.catalogue:make_gymnasium",
        kwargs={"task": _task},
    )


def __getattr__(name: str) -> Any:
    """Import a public name on first use, because several load TensorFlow, which takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module 'asa_garage' has no attribute {name!r}")
    check_bundled_garage()
    value: Any
    match name:
        case "ASA":
            from asa_garage.algos.asa import ASA as value
        case "AsaError":
            from asa_garage.core.errors import AsaError as value
        case "EncoderPolicy":
            from asa_garage.hierarchy.encoder_policy import EncoderPolicy as value
        case "HABS":
            from asa_garage.algos.habs.habs import HABS as value
        case "HierarchicalPolicy":
            from asa_garage.hierarchy.hierarchical_policy import HierarchicalPolicy as value
        case "HierarchicalSampler":
            from asa_garage.sampler.hierarchical import HierarchicalSampler as value
        case "HierarchizedEnv":
            from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv as value
        case "Objective":
            from asa_garage.hierarchy.objective import Objective as value
        case "Skill":
            from asa_garage.skills.skill import Skill as value
        case "TRPO":
            from asa_garage.learners.trpo.trpo import TRPO as value
        case "Task":
            from asa_garage.tasks.task import Task as value
        case "Trainer":
            from asa_garage.runs.trainer import Trainer as value
        case "add_skill":
            from asa_garage.runs.stages import add_skill as value
        case "habs_skills":
            from asa_garage.runs.habs_skills import habs_skills as value
        case "learn_skill":
            from asa_garage.runs.stages import learn_skill as value
        case "load_run":
            from asa_garage.runs.run import load_run as value
        case "load_task":
            from asa_garage.tasks.catalogue import load_task as value
        case "mine":
            from asa_garage.runs.stages import mine as value
        case "resume":
            from asa_garage.api import resume as value
        case "train":
            from asa_garage.api import train as value
        case "train_skill":
            from asa_garage.acquisition.training.pretraining import train_skill as value
        case "write_report":
            from asa_garage.report.writing import write_report as value
    return value


def __dir__() -> list[str]:
    return __all__
