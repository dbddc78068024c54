"""A batched environment whose actions are skills."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv, Step
from asa_garage.envs.kernel import KernelEnv
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.objective import Objective
from asa_garage.numerics.jit import jit
from asa_garage.numerics.streams import SKILL_STREAM, split_key, split_keys
from asa_garage.skills.compiled import make_skill_table, run_skills
from asa_garage.skills.dispatch import run_selected_skills
from asa_garage.skills.execution import Execution
from asa_garage.skills.primitives import make_primitive_skills
from asa_garage.skills.skill import Skill

UNLIMITED = 2**40
_MIN_HORIZON, _HORIZONS_PER_EPISODE = 200, 10


class SkillEnv(BatchWrapper):
    """One step runs one skill to its end. Observations are those of `env`, unchanged.

    Its own `max_steps` counts decisions, and `primitive_limit` counts the steps of `env`.

    Args:
        env: The environment in which the skills act.
        skills: The actions. With none, there is one skill for each primitive action.
        objective: The discounts and limits. Those left open are filled in from `env`.

    Raises:
        AsaError: If episodes would have no limit, or a skill does not fit `env`.
    """

    def __init__(self, env: BatchEnv, skills: Sequence[Skill], objective: Objective) -> None:
        super().__init__(env)
        if objective.max_steps is None:
            objective = objective.model_copy(update={"max_steps": env.max_steps or 0})
        skills = skills or make_primitive_skills(env.action_space)
        max_duration = max(skill.termination.max_steps or 1 for skill in skills)
        limit = objective.max_steps or max_duration * (objective.max_decisions or 0)
        horizon = max(_MIN_HORIZON, limit / _HORIZONS_PER_EPISODE)
        self.objective = objective.model_copy(
            update={
                "max_decisions": objective.max_decisions or 0,
                "step_discount": objective.step_discount or 1 - 1 / horizon,
            }
        )
        self.primitive_limit = objective.max_steps or UNLIMITED
        self.max_steps = min(self.primitive_limit, objective.max_decisions or UNLIMITED)
        if self.max_steps == UNLIMITED:
            raise AsaError("Episodes have no limit. Give the task `max_steps` or `max_decisions`.")
        self._elapsed = np.zeros(env.lane_count, np.int64)
        self._keys = np.zeros(env.lane_count, np.int64)
        self.set_skills(skills)

    def set_skills(self, skills: Sequence[Skill]) -> None:
        """Replace the actions.

        Raises:
            AsaError: If two skills share a name, or one does not fit the environment.
        """
        skills = skills or make_primitive_skills(self.env.action_space)
        name, count = Counter(skill.name for skill in skills).most_common(1)[0]
        if count > 1:
            raise AsaError(f"Two skills are named {name!r}. Skill names must be unique.")
        self.controllers = [skill.bind(self.env) for skill in skills]
        self.skills = list(skills)
        self.table = make_skill_table(self.env, self.controllers)
        self.action_space = spaces.Discrete(len(skills))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.set_skills(self.skills)  # The table holds addresses from another process.

    def with_env(self, env: BatchEnv) -> "SkillEnv":
        """Return the same skills over another `env`, such as a recorder of primitive steps."""
        return SkillEnv(env, self.skills, self.objective)

    def with_skills(self, skills: Sequence[Skill]) -> "SkillEnv":
        """Return the same task and limits with other `skills`."""
        other = SkillEnv(self.env, skills, self.objective)
        other.primitive_limit = self.primitive_limit
        return other

    @property
    def skill_names(self) -> list[str]:
        """The name of each action."""
        return [skill.name for skill in self.skills]

    def reset(self, lanes: np.ndarray, keys: np.ndarray) -> None:
        super().reset(lanes, keys)
        self._elapsed[lanes], self._keys[lanes] = 0, split_keys(keys, SKILL_STREAM)

    def restore(self, lanes: np.ndarray, states: Sequence[Any], keys: np.ndarray) -> None:
        super().restore(lanes, states, keys)
        self._elapsed[lanes], self._keys[lanes] = 0, split_keys(keys, SKILL_STREAM)

    def action_masks(self, lanes: np.ndarray) -> None:
        """Return None: a mask of `env` is over primitive actions, and any skill may start."""

    def save_lazily(self, lanes: np.ndarray) -> Sequence[Any]:
        return self.env.save_lazily(lanes)

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Step:
        skill_indices, elapsed = actions[:, 0].astype(np.int64), self._elapsed[lanes]
        keys = _make_decision_keys(self._keys, lanes, elapsed)
        budgets, discount = self.primitive_limit - elapsed, self.objective.within_skill_discount
        if self.table is not None:
            assert isinstance(self.env, KernelEnv)
            rewards, status, durations, discounted_rewards = run_skills(
                self.env.compiled, self.table, lanes, skill_indices, keys, budgets, discount
            )
            self.steps_taken += int(durations.sum())
        else:
            execution, rows = Execution(self.env, lanes, budgets, discount), np.arange(len(lanes))
            run_selected_skills(self.controllers, skill_indices, execution, rows, keys)
            rewards, discounted_rewards = execution.rewards, execution.discounted_rewards
            status, durations = execution.status, execution.durations
        self._elapsed[lanes] = elapsed + durations
        discounts = self.compute_discounts(durations)
        return Step(rewards, status, durations, discounted_rewards, discounts)

    def repeat_actions(
        self, lanes: np.ndarray, actions: np.ndarray, steps: int
    ) -> tuple[np.ndarray, ...]:
        """Take primitive `actions` for `steps` steps, as part of a decision.

        Returns:
            The fields of a `Step`, each of shape (len(lanes),).
        """
        budgets = self.primitive_limit - self._elapsed[lanes]
        discount = self.objective.within_skill_discount
        execution, rows = Execution(self.env, lanes, budgets, discount), np.arange(len(lanes))
        for _ in range(steps):
            if len(rows):
                rows = rows[execution.step(rows, actions[rows])]
        durations = execution.durations
        self._elapsed[lanes] += durations
        discounted_rewards, discounts = execution.discounted_rewards, discount**durations
        return execution.rewards, execution.status, durations, discounted_rewards, discounts

    def compute_discounts(self, durations: np.ndarray) -> np.ndarray:
        """Return the discount on what follows decisions of these `durations`."""
        objective = self.objective
        return objective.between_skills_discount * objective.within_skill_discount**durations


@jit
def _make_decision_keys(keys: np.ndarray, lanes: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
    decision_keys = np.empty(len(lanes), np.int64)
    for row, lane in enumerate(lanes):
        decision_keys[row] = split_key(keys[lane], elapsed[row])
    return decision_keys
