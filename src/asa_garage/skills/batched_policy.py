"""A skill policy that is a Python function of a batch, with recurrent state for each episode."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from asa_garage.core.errors import UserCodeError
from asa_garage.envs.batch import BatchEnv, encode_actions, make_action_validator
from asa_garage.numerics.streams import split_keys_by_row
from asa_garage.skills.controller import Controller, PolicyRunner
from asa_garage.skills.policy import SkillPolicy
from asa_garage.skills.randomness import get_rng_states, seed_global_rngs
from asa_garage.skills.termination import Termination
from asa_garage.skills.torch_modules import freeze_modules

#: A native action for each lane, and the next state.
QueryResult = tuple[Sequence[Any], Any]
#: `query(env, lanes, state, keys)`. A state is arrays or tensors with one row for each lane, alone
#: or in tuples, lists and dictionaries. It is None at step 0, and always for a stateless policy.
PolicyQuery = Callable[[BatchEnv, np.ndarray, Any, np.ndarray], QueryResult]


@dataclass(frozen=True)
class BatchedPolicy(SkillPolicy):
    """Calls `query` once per step for all the episodes that are running the skill.

    Attributes:
        query: Selects the actions.
        is_keyed: True if `query` samples only from its keys, so that the global random generators
            need no monitoring.
        check_env: Gets the skill's name and the environment, and raises `AsaError` on a mismatch.
    """

    query: PolicyQuery
    is_keyed: bool = False
    check_env: Callable[[str, BatchEnv], None] | None = None

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        if self.check_env is not None:
            self.check_env(name, env)
        policy = replace(self, query=freeze_modules(self.query))
        return [_BatchedController(name=name, termination=termination, policy=policy)]


@dataclass(frozen=True, eq=False, kw_only=True)
class _BatchedController(Controller):
    policy: BatchedPolicy

    def make_runner(self, env: BatchEnv, lanes: np.ndarray) -> PolicyRunner:
        return _BatchedRunner(self, env, lanes)


class _BatchedRunner(PolicyRunner):
    def __init__(self, controller: _BatchedController, env: BatchEnv, lanes: np.ndarray) -> None:
        super().__init__(controller, env, lanes)
        self._policy = controller.policy
        self._states: dict[int, Any] = {}
        self._uses_global_rngs = False

    def start(self, slots: np.ndarray, keys: np.ndarray) -> None:
        super().start(slots, keys)
        for slot in slots.tolist():
            self._states.pop(slot, None)

    def select_actions(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Slots that have a state cannot share a call with slots whose state is still None.
        has_state = np.array([slot in self._states for slot in slots.tolist()])
        groups, space = [slots[has_state], slots[~has_state]], self.env.action_space
        try:
            actions = [
                action for group in groups if len(group) for action in self._query_policy(group)
            ]
            rows = encode_actions(space, list(map(make_action_validator(space), actions)))
        except Exception as error:
            raise UserCodeError(f"Skill {self.controller.name!r}", error) from error
        return np.concatenate(groups), rows

    def _query_policy(self, slots: np.ndarray) -> list[Any]:
        """Return native actions for `slots`, and store their next states.

        A policy that samples from the global generators is queried one episode at a time, so that
        no episode depends on the rest of its batch.
        """
        if self._uses_global_rngs and len(slots) > 1:
            return [action for single in slots[:, None] for action in self._query_policy(single)]
        slot_list, keys = slots.tolist(), split_keys_by_row(self.keys, self.steps, slots)
        states = [self._states[slot] for slot in slot_list if slot in self._states]
        state = _map_leaves(_concatenate_rows, *states) if states else None
        with seed_global_rngs(int(keys[0])):
            is_monitored = len(slots) > 1 and not self._policy.is_keyed
            rng_states = is_monitored and get_rng_states()
            actions, state = self._policy.query(self.env, self.lanes[slots], state, keys)
            if is_monitored and get_rng_states() != rng_states:
                self._uses_global_rngs = True
                return self._query_policy(slots)
        if not np.ndim(actions) or len(actions) != len(slots):
            raise ValueError(
                f"it must return one action for each of {len(slots)} observations, got shape "
                f"{np.shape(actions)}"
            )
        if state is not None:
            for row, slot in enumerate(slot_list):
                self._states[slot] = _map_leaves(partial(_copy_row, row, len(slots)), state)
        return list(actions)


def _map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    first = trees[0]
    if isinstance(first, dict):
        return {key: _map_leaves(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple | list):
        children = [_map_leaves(function, *members) for members in zip(*trees, strict=True)]
        return getattr(type(first), "_make", type(first))(children)
    return None if first is None else function(*trees)


def _concatenate_rows(*rows: Any) -> Any:
    is_tensor = hasattr(rows[0], "detach")
    return sys.modules["torch"].cat(rows) if is_tensor else np.concatenate(rows)


def _copy_row(row: int, row_count: int, leaf: Any) -> Any:
    if np.shape(leaf)[:1] != (row_count,):
        raise ValueError(
            f"its state must have a row for each of {row_count} episodes, got shape "
            f"{np.shape(leaf)}"
        )
    view = leaf[row : row + 1]
    return view.detach().clone() if hasattr(view, "detach") else view.copy()
