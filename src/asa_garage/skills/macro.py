"""A skill policy that runs other skills in order."""

from dataclasses import dataclass
from typing import Any, Generic

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv
from asa_garage.skills.controller import Controller
from asa_garage.skills.policy import ChildSkillT, SkillLoader, SkillPolicy
from asa_garage.skills.termination import Termination


@dataclass(frozen=True)
class Macro(SkillPolicy, Generic[ChildSkillT]):
    """Runs each of `skills` until its own termination, and ends after the last."""

    kind = "sequence"
    skills: tuple[ChildSkillT, ...]

    def check_termination(self, name: str, termination: Termination) -> None:
        if not self.skills:
            raise AsaError(f"Skill {name!r} needs at least one skill to run.")
        if termination != Termination():
            raise AsaError(
                f"Skill {name!r} is a macro, which has no termination criteria of its own. Set "
                "them on the skills that it runs."
            )

    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        return [controller for skill in self.skills for controller in skill.bind(env)]

    def to_record(self) -> dict[str, Any]:
        return {"skills": [skill.to_record() for skill in self.skills]}

    @classmethod
    def from_record(cls, record: dict[str, Any], load_skill: SkillLoader) -> "Macro[Any]":
        return cls(tuple(map(load_skill, record["skills"])))
