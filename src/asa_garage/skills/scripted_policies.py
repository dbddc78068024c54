"""Skill policies that are a user's function of one observation, interpreted or compiled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.core.errors import UserCodeError
from asa_garage.envs.adapters.instance import EnvInstance
from asa_garage.envs.adapters.observations import copy_observation
from asa_garage.envs.batch import BatchEnv, encode_actions, make_action_validator
from asa_garage.numerics.streams import split_key
from asa_garage.skills.controller import Controller, PolicyRunner
from asa_garage.skills.execution import InstanceRoutine
from asa_garage.skills.kernel_controller import KernelController
from asa_garage.skills.policy import SkillPolicy
from asa_garage.skills.randomness import seed_global_rngs
from asa_garage.skills.termination import Termination, Trace, evaluate_stop_rule
from asa_garage.skills.torch_modules import freeze_modules


@dataclass(frozen=True, eq=False)
class KernelPolicy(SkillPolicy):
    """A user's Numba-compilable kernel. `KernelController` describes the attributes."""

    kernel: Callable[..., bool]
    parameters: np.ndarray
    memory_size: int

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        return [
            KernelController(
                name=name,
                termination=termination,
                kernel=self.kernel,
                parameters=self.parameters,
                memory_size=self.memory_size,
            )
        ]


@dataclass(frozen=True)
class ScriptedPolicy(SkillPolicy):
    """A Python function, `act`, from a native observation to a native action."""

    act: Callable[[Any], Any]

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        return [
            ScriptedController(name=name, termination=termination, act=freeze_modules(self.act))
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class ScriptedController(Controller):
    """Calls `act(observation)` for each action."""

    act: Callable[[Any], Any]

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        return _ScriptedRunner(self, env, lanes)

    def make_instance_routine(self, env: BatchEnv) -> InstanceRoutine | None:
        if self.termination.condition is not None:
            return None
        # The routine is cached under a weak reference to `self`, so it must not capture `self`.
        name, act, stop, max_steps = self.name, self.act, self.termination.stop, self.max_steps
        validate = make_action_validator(env.action_space)

        def generate_actions(instance: EnvInstance) -> Iterator[Any]:
            trace = Trace([copy_observation(instance.observation)])
            for _ in range(max_steps):
                action = _call_script(name, act, validate, trace.observations[-1])
                yield action
                trace.add(action, copy_observation(instance.observation))
                if stop and evaluate_stop_rule(name, stop, trace):
                    return

        return generate_actions


class _ScriptedRunner(PolicyRunner):
    def select_actions(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        name, act, space = self.controller.name, self.controller.act, self.env.action_space
        observations = self.env.observe_native(self.lanes[slots])
        validate = make_action_validator(space)
        with seed_global_rngs(split_key(self.keys[slots[0]], self.steps[slots[0]])):
            actions = [_call_script(name, act, validate, item) for item in observations]
        return slots, encode_actions(space, actions)


def _call_script(
    name: str, act: Callable[[Any], Any], validate: Callable[[Any], Any], observation: Any
) -> Any:
    try:
        return validate(act(observation))
    except Exception as error:
        raise UserCodeError(f"Skill {name!r}", error) from error
