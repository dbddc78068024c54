"""The policy of a learned skill: a small frozen network, evaluated outside TensorFlow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv
from asa_garage.numerics.network import get_layer_sizes, is_well_formed
from asa_garage.policies.frames import Frames
from asa_garage.policies.normalizer import Normalizer
from asa_garage.skills import neural_kernel
from asa_garage.skills.controller import Controller
from asa_garage.skills.heads import (
    ActionValueHead,
    CategoricalHead,
    GaussianHead,
    Head,
    head_from_record,
)
from asa_garage.skills.kernel_controller import KernelController
from asa_garage.skills.neural_inputs import get_input_size
from asa_garage.skills.policy import SkillLoader, SkillPolicy, check_max_steps
from asa_garage.skills.spaces import make_size_mismatch_error
from asa_garage.skills.termination import MAX_STEPS, EndRegions, Termination

_NO_ACTION_TABLE = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class NeuralPolicy(SkillPolicy):
    """Normalizes the observation, evaluates a network and selects an action with a head.

    Attributes:
        network: A packed network (see `numerics.network`).
        normalizer: One normalizer, or `Frames` with one for each abstract state. With frames, the
            skill ends when it leaves the abstract state in which it started.
        head: Converts the network's outputs to an action.
        greedy: Take the most probable or highest-valued action instead of sampling.
        action_repeat: The primitive steps for which each selected action is repeated.
        self_stopping: The network also gets progress features (see `neural_inputs`), and has one
            more output that ends the skill: a last logit, or a last Gaussian sample above zero.
    """

    kind = "neural"
    network: np.ndarray
    normalizer: Normalizer | Frames
    head: Head
    greedy: bool = False
    action_repeat: int = 1
    self_stopping: bool = False

    def check_termination(self, name: str, termination: Termination) -> None:
        check_max_steps(name, termination.max_steps)

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        # The kernel checks no bounds, so every size is checked here.
        self._check_consistency(name)
        if not self._fits_spaces(env):
            raise make_size_mismatch_error(name, env)
        return [self.make_controller(name, termination, env.action_space)]

    def make_controller(
        self, name: str, termination: Termination, action_space: spaces.Space[Any] | None = None
    ) -> KernelController:
        """Return the controller without the checks of `bind`, for use in a training loop.

        Args:
            name: The skill's name, for error messages.
            termination: The skill's termination criteria.
            action_space: Required only by a Gaussian head.
        """
        normalizer, encoder, frame_count = self.normalizer, None, 0
        if isinstance(normalizer, Frames):
            (frame_count, observation_size), sections = normalizer.lows.shape, [normalizer.packed]
        else:
            if normalizer.categorical is not None:  # One-hot encoding runs outside the kernel.
                encoder, normalizer = normalizer, Normalizer.identity(normalizer.output_size)
            observation_size, sections = len(normalizer.shift), [normalizer.shift, normalizer.scale]

        regions, region_count = termination.condition, 0
        if isinstance(regions, EndRegions) and encoder is None:  # The kernel evaluates them.
            termination, region_count = replace(termination, condition=None), len(regions.centers)
            if region_count:
                sections += [regions.tolerance, regions.centers.ravel()]

        head, exploration, action_size, action_table = self._describe_head(action_space)
        last_action, max_abs_input = termination.last_action, termination.max_abs_input
        if head == neural_kernel.GAUSSIAN:  # `last_action` applies only to discrete actions.
            last_action = None
        header = neural_kernel.KernelHeader(
            head=head,
            greedy=self.greedy,
            exploration=exploration,
            self_stopping=self.self_stopping,
            action_repeat=self.action_repeat,
            max_steps=termination.max_steps or MAX_STEPS,
            last_action=np.nan if last_action is None else last_action,
            max_abs_input=np.inf if max_abs_input is None else max_abs_input,
            stall_timeout=termination.stall_timeout,
            frame_count=frame_count,
            region_count=region_count,
            action_table_size=len(action_table),
        )
        return KernelController(
            name=name,
            termination=termination,
            kernel=neural_kernel.select_neural_action,
            parameters=neural_kernel.pack_parameters(
                header, [*sections, action_table, self.network]
            ),
            memory_size=neural_kernel.get_memory_size(self.network, observation_size, action_size),
            encoder=encoder,
        )

    def _describe_head(
        self, action_space: spaces.Space[Any] | None
    ) -> tuple[int, float, int, np.ndarray]:
        """Return the kernel's head code, exploration rate, action size and flat action table."""
        head = self.head
        if isinstance(head, ActionValueHead):
            code = neural_kernel.RADIAL_VALUES if head.radial else neural_kernel.MLP_VALUES
            return code, 0.0 if self.greedy else head.exploration, 1, _NO_ACTION_TABLE
        if isinstance(head, CategoricalHead):
            if head.action_set is None:
                return neural_kernel.CATEGORICAL, 0.0, 1, _NO_ACTION_TABLE
            return neural_kernel.CATEGORICAL, 0.0, head.action_set.shape[1], head.action_set.ravel()
        assert action_space is not None
        scale = head.get_scale(action_space)
        table = scale.table.ravel() if scale else _NO_ACTION_TABLE
        return neural_kernel.GAUSSIAN, 0.0, spaces.flatdim(action_space), table

    def _check_consistency(self, name: str) -> None:
        """Raise `AsaError` unless the network is well formed and suits the head."""
        head = self.head
        has_values = isinstance(head, ActionValueHead)
        is_radial = isinstance(head, ActionValueHead) and head.radial
        if (
            not is_well_formed(self.network, gaussian=isinstance(head, GaussianHead))
            or (is_radial and self.network[0] != 2)
            or (has_values and self.self_stopping)
        ):
            raise AsaError(
                f"The weights of skill {name!r} are corrupt, or do not match its "
                f"{type(head).__name__}. Train it again."
            )
        if not 1 <= self.action_repeat <= MAX_STEPS:
            raise AsaError(
                f"Skill {name!r} needs an action_repeat from 1 to {MAX_STEPS:,}, got "
                f"{self.action_repeat}."
            )

    def _fits_spaces(self, env: BatchEnv) -> bool:
        normalizer, size = self.normalizer, env.observation_size
        if isinstance(normalizer, Frames):
            arrays = [normalizer.lows, normalizer.highs, normalizer.origins, normalizer.scales]
            expected_shape: tuple[int, ...] = (max(1, len(normalizer.lows)), size)
        else:
            arrays, expected_shape = [normalizer.shift, normalizer.scale], (size,)
            arrays += [] if normalizer.categorical is None else [normalizer.categorical]
        head_size = self.head.get_output_size(env)
        if head_size is None or any(array.shape != expected_shape for array in arrays):
            return False
        normalized_size = size if isinstance(normalizer, Frames) else normalizer.output_size
        input_size, *_, output_size = get_layer_sizes(self.network)
        return (
            input_size == get_input_size(normalized_size, self.self_stopping)
            and output_size == head_size + self.self_stopping
        )

    def to_record(self) -> dict[str, Any]:
        normalizer = self.normalizer
        return {
            "network": self.network,
            "normalizer": normalizer.get_state() if isinstance(normalizer, Normalizer) else None,
            "frames": normalizer.to_record() if isinstance(normalizer, Frames) else None,
            "head": self.head.to_record(),
            "greedy": bool(self.greedy),
            "action_repeat": self.action_repeat,
            "self_stopping": bool(self.self_stopping),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], load_skill: SkillLoader) -> "NeuralPolicy":
        state = record["normalizer"]
        policy = cls(
            record["network"],
            Frames.from_record(record["frames"])
            if state is None
            else Normalizer.from_state(state, len(state["shift"])),
            head_from_record(record["head"]),
            greedy=record["greedy"],
            action_repeat=record["action_repeat"],
            self_stopping=record["self_stopping"],
        )
        policy._check_consistency(record["name"])
        return policy
