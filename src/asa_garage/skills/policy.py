"""`SkillPolicy`: how a skill selects actions, independent of any environment instance."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Protocol, TypeVar

from asa_garage.core.errors import AsaError
from asa_garage.envs.batch import BatchEnv
from asa_garage.skills.controller import Controller
from asa_garage.skills.termination import MAX_STEPS, Termination


class ChildSkill(Protocol):
    """The part of `Skill` that a composite policy uses. `Skill` itself imports those policies."""

    @property
    def name(self) -> str:
        """The skill's name."""

    def bind(self, env: BatchEnv) -> list[Controller]:
        """Return the skill's controllers for `env`."""

    def to_record(self) -> dict[str, Any]:
        """Return the skill's record."""


ChildSkillT = TypeVar("ChildSkillT", bound=ChildSkill)
#: Rebuilds a child `Skill` from its record.
SkillLoader = Callable[[dict[str, Any]], Any]


class SkillPolicy(ABC):
    """The policy of a skill.

    A new kind implements `bind`, typically with a `Controller` and a `PolicyRunner` of its own. The
    runner applies the timeout, the stop rule and the termination condition. To make the kind
    storable, set `kind`, override `to_record` and `from_record`, register it in
    `kinds.POLICY_KINDS`, and add its schema to `storage/schemas/skills.py`.
    """

    kind: ClassVar[str]

    @abstractmethod
    def bind(self, name: str, env: BatchEnv, termination: Termination) -> list[Controller]:
        """Return the controllers that run the skill in `env`, in order.

        Args:
            name: The skill's name, for error messages.
            env: The environment, of which only the spaces are read.
            termination: The skill's termination criteria.

        Raises:
            AsaError: If the policy does not fit the spaces of `env`.
        """

    def check_termination(self, name: str, termination: Termination) -> None:
        """Raise `AsaError`, naming skill `name`, if this policy cannot apply `termination`."""
        check_max_steps(name, termination.max_steps)
        if termination.needs_neural_policy:
            raise AsaError(
                f"Skill {name!r} sets last_action, max_abs_input or stall_timeout, which need a "
                f"NeuralPolicy, got {type(self).__name__}. Use a stop rule instead."
            )

    def to_record(self) -> dict[str, Any] | None:
        """Return the fields as arrays and JSON values, or None if the policy is Python code."""
        return None

    @classmethod
    def from_record(cls, record: dict[str, Any], load_skill: SkillLoader) -> "SkillPolicy":
        """Rebuild a policy.

        Args:
            record: The skill's record: its `name`, and the result of `to_record`.
            load_skill: Rebuilds any child skill from its record.

        Raises:
            AsaError: If the record's values are invalid.
        """
        raise NotImplementedError


def check_max_steps(name: str, max_steps: object) -> None:
    """Raise `AsaError`, naming skill `name`, unless `max_steps` is a valid timeout."""
    if not isinstance(max_steps, Integral) or not 1 <= int(max_steps) <= MAX_STEPS:
        raise AsaError(
            f"Skill {name!r} needs an integer max_steps from 1 to {MAX_STEPS:,}, got {max_steps!r}."
        )
