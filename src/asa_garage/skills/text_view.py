"""Run a skill on the texts that it was trained to observe, in a task that observes others.

Two tasks with one native space differ in that way if a mission is constant in only one of them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.envs.adapters.observations import flatten_observations, get_numeric_subspace
from asa_garage.envs.adapters.text import set_text_members
from asa_garage.envs.batch import BatchEnv
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.skills.controller import Controller, PolicyRunner
from asa_garage.skills.spaces import TEXT_FORM


class TextView(BatchWrapper):
    """`env`, with its observations flattened according to `native_space`."""

    def __init__(self, env: BatchEnv, native_space: spaces.Space[Any]) -> None:
        super().__init__(env)
        self.native_observation_space = native_space
        self.observation_space = get_numeric_subspace(native_space) or env.observation_space

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        return flatten_observations(self.native_observation_space, self.env.observe_native(lanes))


def make_text_view(structure: dict[str, Any] | None, env: BatchEnv) -> TextView | None:
    """Return `env` with the text members of a skill's `structure`, or None if it has just those."""
    source = env
    while not hasattr(source, "native_observation_space") and isinstance(source, BatchWrapper):
        source = source.env
    if (space := getattr(source, "native_observation_space", None)) is None:
        return None
    forms = [member["form"] for member in structure["observation"]] if structure else []
    names = {form.removesuffix(TEXT_FORM) for form in forms if form.endswith(TEXT_FORM)}
    view_space = set_text_members(space, names)
    return None if view_space is space else TextView(env, view_space)


@dataclass(frozen=True, eq=False, kw_only=True)
class TextViewController(Controller):
    """Runs `controller` on a `TextView` with `native_space`."""

    controller: Controller
    native_space: spaces.Space[Any]

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        return self.controller.make_runner(TextView(env, self.native_space), lanes)


def attach_text_view(controller: Controller, view: TextView) -> Controller:
    """Return a controller that runs `controller`, which is bound to `view`, in `view.env`."""
    if controller.make_instance_routine(view) is not None:  # It reads no flat observations.
        return controller
    return TextViewController(
        name=controller.name,
        termination=controller.termination,
        controller=controller,
        native_space=view.native_observation_space,
    )
