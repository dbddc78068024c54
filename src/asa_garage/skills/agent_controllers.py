"""Controllers that follow a `Policy`, over primitive actions or over skills."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv
from asa_garage.numerics.streams import ACTION_STREAM, split_keys, split_keys_by_row
from asa_garage.policies.policy import Policy
from asa_garage.skills.controller import NO_ACTIONS, Controller, PolicyRunner

#: The controller id of a slot that needs a decision.
_NEEDS_DECISION = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class PolicyController(Controller):
    """Takes the actions that `policy` selects.

    Attributes:
        policy: Maps raw observations to primitive actions or skill indices.
        skill_names: The skills that it selects among, if any. They are the actions of its trace.
    """

    policy: Policy
    skill_names: Sequence[str] = ()

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        return _ActorRunner(self, env, lanes)

    def get_action_keys(self, runner: PolicyRunner, slots: np.ndarray) -> np.ndarray:
        """Return the keys, shape (N,), with which `slots` (N,) of `runner` sample next."""
        return split_keys(split_keys_by_row(runner.keys, runner.steps, slots), ACTION_STREAM)


class _ActorRunner(PolicyRunner):
    def __init__(self, controller: PolicyController, env: BatchEnv, lanes: np.ndarray) -> None:
        super().__init__(controller, env, lanes)
        self._policy = controller.policy.copy()
        self._policy.begin(len(lanes))
        self._action_size = 1 if controller.skill_names else env.action_size

    def start(self, slots: np.ndarray, keys: np.ndarray) -> None:
        super().start(slots, keys)
        self._policy.restart(slots)

    def select_actions(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observations = self.env.observe(self.lanes[slots])
        rows = self._policy.act(slots, observations, self.controller.get_action_keys(self, slots))
        return slots, np.ascontiguousarray(rows[:, : self._action_size])

    def _decode_actions(self, actions: np.ndarray) -> list[Any]:
        if not self.controller.skill_names:
            return super()._decode_actions(actions)
        return [self.controller.skill_names[int(index)] for index in actions[:, 0]]


@dataclass(frozen=True, eq=False, kw_only=True)
class HierarchyController(Controller):
    """Runs the skills that `top` selects, until `top` ends.

    Attributes:
        top: Selects skill indices. Its timeout counts decisions.
        skills: Each skill's controllers.
    """

    top: PolicyController
    skills: Sequence[Sequence[Controller]]

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        return _HierarchyRunner(self, env, lanes)

    def get_skill_keys(
        self, runner: PolicyRunner, top_runner: PolicyRunner, slots: np.ndarray
    ) -> np.ndarray:
        """Return the keys, shape (N,), of the skills that `slots` (N,) of `runner` start next."""
        return split_keys_by_row(runner.keys, top_runner.steps, slots)


class _HierarchyRunner(PolicyRunner):
    """Controller c of skill s has the *controller id* c * len(skills) + s."""

    def __init__(self, controller: HierarchyController, env: BatchEnv, lanes: np.ndarray) -> None:
        super().__init__(controller, env, lanes)
        self._top_runner = controller.top.make_runner(env, lanes)
        self._controller_ids = np.full(len(lanes), _NEEDS_DECISION)
        self._skill_keys = np.zeros(len(lanes), np.int64)
        self._runners: dict[int, PolicyRunner] = {}

    def start(self, slots: np.ndarray, keys: np.ndarray) -> None:
        super().start(slots, keys)
        self._top_runner.start(slots, keys)
        self._controller_ids[slots] = _NEEDS_DECISION

    def select_actions(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        skills, results = self.controller.skills, []
        # Entries are (controller id, slots, whether they start that controller). Slots that need a
        # decision collect at the bottom of the stack, so that the top policy runs on one batch.
        stack = [(controller_id, group, False) for controller_id, group in self._group_slots(slots)]
        while stack:
            controller_id, group, is_start = stack.pop()
            if controller_id == _NEEDS_DECISION:
                stack += [(*selected, True) for selected in self._select_skills(group)]
                continue
            controller_index, skill_index = divmod(controller_id, len(skills))
            controller = skills[skill_index][controller_index]
            if (runner := self._runners.get(controller_id)) is None:
                runner = self._runners[controller_id] = controller.make_runner(self.env, self.lanes)
            if is_start:
                runner.start(group, split_keys(self._skill_keys[group], controller_index))
            active, actions = runner.act(group)
            if len(active):
                results.append((active, actions))
            if len(active) == len(group):
                continue
            if is_start and not controller_index:
                raise AsaError(
                    f"Skill {controller.name!r} stopped at step 0. It must take an action."
                )
            ended = _exclude_slots(group, active, len(self.lanes)) if len(active) else group
            if controller_index + 1 < len(skills[skill_index]):
                self._controller_ids[ended] += len(skills)
                stack.append((controller_id + len(skills), ended, True))
            else:
                if stack and stack[0][0] == _NEEDS_DECISION:
                    ended = np.concatenate([stack.pop(0)[1], ended])
                stack.insert(0, (_NEEDS_DECISION, ended, True))
        if len(results) == 1:
            return results[0]
        if not results:
            return slots[:0], NO_ACTIONS
        active, actions = map(np.concatenate, zip(*results, strict=True))
        return active, actions

    def _select_skills(self, slots: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Make a decision for `slots`, and group those that continue by their new skill."""
        self._skill_keys[slots] = self.controller.get_skill_keys(self, self._top_runner, slots)
        slots, skill_indices = self._top_runner.act(slots)
        self._controller_ids[slots] = skill_indices[:, 0]
        return self._group_slots(slots)

    def _group_slots(self, slots: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return (controller id, its slots) pairs, in ascending order of id."""
        ids = self._controller_ids[slots]
        unique_ids = sorted(set(ids.tolist()))
        if len(unique_ids) == 1:
            return [(unique_ids[0], slots)]
        return [(controller_id, slots[ids == controller_id]) for controller_id in unique_ids]


def _exclude_slots(slots: np.ndarray, excluded: np.ndarray, slot_count: int) -> np.ndarray:
    is_included = np.ones(slot_count, bool)
    is_included[excluded] = False
    return slots[is_included[slots]]
