"""The task as the methods with no skills see it."""

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.envs.action_scale import ActionScale
from asa_garage.envs.batch import BatchEnv, Step
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.objective import Objective


class PrimitiveEnv(BatchWrapper):
    """Applies the `objective`'s step limit, and ignores any columns after an action in its row.

    Args:
        env: The task's environment.
        objective: Provides the step limit.
        action_scale: Maps the actions given to `step` to those of `env`, so that a training batch
            holds the policy's own outputs.

    Raises:
        AsaError: If episodes have no limit in primitive steps.
    """

    def __init__(
        self, env: BatchEnv, objective: Objective, action_scale: ActionScale | None = None
    ) -> None:
        super().__init__(env)
        self.action_scale = action_scale
        self.max_steps = objective.max_steps or env.max_steps
        if not self.max_steps:
            raise AsaError(
                "This method takes no decisions, so episodes need a limit in primitive steps. "
                "Add --set objective.max_steps=N."
            )

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        if self.action_scale:
            actions = self.action_scale.to_actions(actions)
        return super().step(lanes, np.ascontiguousarray(actions[:, : self.action_size]))
