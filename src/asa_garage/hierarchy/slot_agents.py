"""Select one primitive action for every slot of a vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asa_garage.envs.adapters.vector_adapter import VectorAdapter
from asa_garage.envs.batch import encode_actions
from asa_garage.envs.wrapper import BatchWrapper
from asa_garage.hierarchy.primitive_env import PrimitiveEnv
from asa_garage.hierarchy.skill_env import UNLIMITED, SkillEnv
from asa_garage.numerics.streams import split_keys
from asa_garage.skills.agent_controllers import HierarchyController, PolicyController
from asa_garage.skills.open_loop_policies import FixedActions
from asa_garage.skills.termination import Termination

#: The first column of a slot's decision row at a step where its skill continues.
NO_DECISION = -1


class SlotAgent:
    """Runs a policy that decides at every primitive step.

    Args:
        env: The environment in which the policy acts.
        adapter: The vector environment under `env`.
        key: Seeds the policy's samples.
        skill_actions: The action row of each skill, or None if the policy takes primitive actions.
    """

    has_long_skills = False

    def __init__(
        self,
        env: SkillEnv | PrimitiveEnv,
        adapter: VectorAdapter,
        key: int,
        skill_actions: np.ndarray | None = None,
    ) -> None:
        self._adapter, self._slots = adapter, np.arange(adapter.slot_count)
        self._keys, self._skill_actions = split_keys(key ^ self._slots, 0), skill_actions
        self._action_size = adapter.action_size
        self.policy: Any = None
        self.env = env

    def set_policy(self, policy: Any) -> None:
        """Continue all episodes with `policy`, from its initial state."""
        self.policy = policy
        policy.begin(len(self._slots))

    def start(self, slots: np.ndarray) -> None:
        """Start new episodes in `slots`."""
        if restart := getattr(self.policy, "restart", None):
            restart(slots)

    def act(self) -> tuple[np.ndarray, np.ndarray, Sequence[int]]:
        """Return every slot's decision row and primitive action row, and the slots that stop."""
        self._keys = split_keys(self._keys, 0)
        decisions = self.policy.act(self._slots, self._adapter.observations, self._keys)
        if self._skill_actions is not None:
            return decisions, self._skill_actions.take(decisions[:, 0].astype(np.int64), 0), ()
        assert isinstance(self.env, PrimitiveEnv)
        scale = self.env.action_scale
        actions = scale.to_actions(decisions) if scale else decisions
        return decisions, actions[:, : self._action_size], ()


class SkillSlotAgent(SlotAgent):
    """Runs skills of any duration. Each slot decides when its own skill ends."""

    has_long_skills = True

    def __init__(self, env: SkillEnv, adapter: VectorAdapter, key: int) -> None:
        super().__init__(env, adapter, key)
        recorder: Any = _DecisionRecorder(self)
        self._recorder = recorder
        top = PolicyController(
            name="agent",
            termination=Termination(env.max_steps),
            policy=recorder,
            skill_names=env.skill_names,
        )
        controller = HierarchyController(
            name="agent", termination=Termination(UNLIMITED), top=top, skills=env.controllers
        )
        self._runner = controller.make_runner(_SlotObserver(adapter), self._slots)

    def start(self, slots: np.ndarray) -> None:
        """Start new episodes in `slots`."""
        super().start(slots)
        self._keys[slots] = split_keys(self._keys[slots], 1)
        self._runner.start(slots, split_keys(self._keys[slots], 2))

    def act(self) -> tuple[np.ndarray, np.ndarray, Sequence[int]]:
        """Return what `SlotAgent.act` does. A slot stops at the limit on decisions."""
        decisions = self._recorder.rows = np.full((len(self._slots), 1), NO_DECISION, np.float32)
        active_slots, active_actions = self._runner.act(self._slots)
        actions = np.zeros((len(self._slots), self._action_size), np.float32)
        actions[active_slots] = active_actions
        if len(active_slots) == len(self._slots):
            return decisions, actions, ()
        return decisions, actions, np.setdiff1d(self._slots, active_slots).tolist()


def make_slot_agent(env: SkillEnv | PrimitiveEnv, adapter: VectorAdapter, key: int) -> SlotAgent:
    """Return the agent for `env`. Skills that are all single actions need only a lookup."""
    if isinstance(env, PrimitiveEnv):
        return SlotAgent(env, adapter, key)
    actions = [
        skill.policy.actions[0]
        for skill in env.skills
        if isinstance(skill.policy, FixedActions) and len(skill.policy.actions) == 1
    ]
    if len(actions) < len(env.skills):
        return SkillSlotAgent(env, adapter, key)
    return SlotAgent(env, adapter, key, encode_actions(adapter.action_space, actions))


class _SlotObserver(BatchWrapper):
    """Gives skills each slot's observation as that of a lane. It is never stepped."""

    def __init__(self, adapter: VectorAdapter) -> None:
        super().__init__(adapter)
        self._adapter, self.lane_count = adapter, adapter.slot_count

    def observe(self, lanes: np.ndarray) -> np.ndarray:
        return self._adapter.observations[lanes]

    def observe_native(self, lanes: np.ndarray) -> Sequence[Any]:
        return super(BatchWrapper, self).observe_native(lanes)


class _DecisionRecorder:
    """Stands in for the agent's current policy in a runner, and writes its decisions to `rows`."""

    rows: np.ndarray

    def __init__(self, agent: SlotAgent) -> None:
        self._agent = agent

    def copy(self) -> "_DecisionRecorder":
        return self

    def begin(self, count: int) -> None:
        pass

    def restart(self, slots: np.ndarray) -> None:
        pass

    def act(self, slots: np.ndarray, observations: np.ndarray, keys: np.ndarray) -> np.ndarray:
        rows = self._agent.policy.act(slots, observations, keys)
        self.rows[slots] = rows[:, :1]
        return rows
