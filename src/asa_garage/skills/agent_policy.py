"""A complete agent as a skill policy, such as a hierarchy within a higher level (thesis ch. 6)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from gymnasium import spaces

from asa_garage.envs.batch import BatchEnv
from asa_garage.policies.policy import Policy
from asa_garage.skills.agent_controllers import HierarchyController, PolicyController
from asa_garage.skills.controller import Controller
from asa_garage.skills.policy import ChildSkillT, SkillLoader, SkillPolicy
from asa_garage.skills.spaces import make_size_mismatch_error
from asa_garage.skills.termination import Termination


@dataclass(frozen=True, eq=False)
class AgentPolicy(SkillPolicy, Generic[ChildSkillT]):
    """A top-level policy with the skills that it selects.

    The skill's stop rule is evaluated after each decision, and the actions in its trace are skill
    names. Its timeout and termination condition apply to primitive steps.

    Attributes:
        policy: Selects among `skills`, or selects primitive actions if there are none.
        skills: The agent's skills.
        observation_size: The size of the flat observations that it was trained on.
        max_decisions: The decisions after which the skill ends.
    """

    kind = "agent"
    policy: Policy
    skills: Sequence[ChildSkillT]
    observation_size: int
    max_decisions: int

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        self._check_sizes(name, env)
        if not self.skills:
            max_steps = min(self.max_decisions, termination.max_steps or self.max_decisions)
            termination = replace(termination, max_steps=max_steps)
            return [PolicyController(name=name, termination=termination, policy=self.policy)]
        top = PolicyController(
            name=name,
            termination=Termination(self.max_decisions, termination.stop),
            policy=self.policy,
            skill_names=[skill.name for skill in self.skills],
        )
        return [
            HierarchyController(
                name=name,
                termination=replace(termination, stop=None),
                top=top,
                skills=[skill.bind(env) for skill in self.skills],
            )
        ]

    def _check_sizes(self, name: str, env: BatchEnv) -> None:
        if env.observation_size != self.observation_size:
            raise make_size_mismatch_error(name, env)
        space = env.action_space
        continuous = not self.skills and not isinstance(space, spaces.Discrete)
        output_size = len(self.skills) or (env.action_size if continuous else spaces.flatdim(space))
        try:
            self.policy.check_sizes(env.observation_size, output_size, continuous)
        except ValueError as error:
            raise make_size_mismatch_error(name, env) from error

    def to_record(self) -> dict[str, Any] | None:
        if (policy_record := self.policy.to_record()) is None:
            return None
        return {
            "policy": policy_record,
            "skills": [skill.to_record() for skill in self.skills],
            "observation_size": self.observation_size,
            "max_decisions": self.max_decisions,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], load_skill: SkillLoader) -> "AgentPolicy[Any]":
        return cls(
            Policy.from_record(record["policy"], record["observation_size"]),
            list(map(load_skill, record["skills"])),
            record["observation_size"],
            record["max_decisions"],
        )
