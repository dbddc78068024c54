"""The controller of a policy that is a Numba kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import types

from asa_garage.envs.batch import BatchEnv, decode_actions
from asa_garage.numerics.jit import FLOAT32_ARRAY, get_kernel_address, jit, make_kernel_caller
from asa_garage.skills.controller import Controller, PolicyRunner
from asa_garage.skills.execution import InstanceRoutine

_KERNEL_SIGNATURE = types.boolean(
    FLOAT32_ARRAY, FLOAT32_ARRAY, FLOAT32_ARRAY, types.int64, types.int64, FLOAT32_ARRAY
)
call_skill_kernel = make_kernel_caller(_KERNEL_SIGNATURE)
#: An open-loop kernel counts as deterministic if its actions are equal under this many keys.
_DETERMINISM_KEY_COUNT = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelController(Controller):
    """Calls a compiled function for each action.

    Attributes:
        kernel: `kernel(parameters, observation, memory, step, key, action)` fills `action` and
            returns True, or returns False to stop, though not at step 0. All arrays are float32.
        parameters: The kernel's constants, as one flat array.
        memory_size: The length of `memory`, which is per episode and is zero at step 0.
        open_loop: True if the kernel never reads the observation and never stops early.
        encoder: Maps flat observations (N, D) to the rows that the kernel receives.
    """

    kernel: Callable[..., bool]
    parameters: np.ndarray
    memory_size: int = 0
    open_loop: bool = False
    encoder: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def address(self) -> int:
        """The address of the kernel, which is compiled on first use."""
        return get_kernel_address(self.kernel, _KERNEL_SIGNATURE)

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        return _KernelRunner(self, env, lanes)

    def make_instance_routine(self, env: BatchEnv) -> InstanceRoutine | None:
        """Return a deterministic open-loop kernel's fixed list of actions, and otherwise None."""
        if self.termination.needs_python or not self.open_loop:
            return None
        slots = np.arange(_DETERMINISM_KEY_COUNT)
        runner = self.make_runner(env, slots)
        runner.start(slots, keys=slots)
        actions = np.array([runner.act(slots)[1] for _ in range(self.max_steps)])
        if np.ptp(actions, axis=1).any():
            return None
        native_actions = decode_actions(env.action_space, actions[:, 0])
        return lambda instance: native_actions


class _KernelRunner(PolicyRunner):
    def __init__(self, controller: KernelController, env: BatchEnv, lanes: np.ndarray) -> None:
        super().__init__(controller, env, lanes)
        self._memory = np.zeros((len(lanes), controller.memory_size), np.float32)
        self._constants = controller.address, controller.parameters, env.action_size

    def select_actions(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observations = self._memory  # A placeholder, which an open-loop kernel does not read.
        if not self.controller.open_loop:
            observations = self.env.observe(self.lanes[slots])
            if encoder := self.controller.encoder:
                observations = np.ascontiguousarray(encoder(observations), np.float32)
        return _call_kernel_on_batch(
            *self._constants, observations, self._memory, slots, self.steps, self.keys
        )


@jit
def _call_kernel_on_batch(
    address: int,
    parameters: np.ndarray,
    action_size: int,
    observations: np.ndarray,
    memory: np.ndarray,
    slots: np.ndarray,
    steps: np.ndarray,
    keys: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slots for which the kernel returns True, and their actions."""
    actions = np.zeros((len(slots), action_size), np.float32)
    active_slots, count = np.empty_like(slots), 0
    for row, slot in enumerate(slots):
        if steps[slot] == 0:
            memory[slot] = 0
        actions[count], active_slots[count] = 0, slot
        count += call_skill_kernel(
            address,
            (parameters, observations[row], memory[slot], steps[slot], keys[slot], actions[count]),
        )
    return active_slots[:count], actions[:count]
