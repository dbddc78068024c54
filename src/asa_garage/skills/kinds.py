"""The classes of skill policies, termination conditions and initiation sets, by stored kind."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from asa_garage.core.errors import AsaError
from asa_garage.skills.agent_policy import AgentPolicy
from asa_garage.skills.effect_policy import EffectPolicy, ValueThreshold
from asa_garage.skills.initiation import InitiationSet
from asa_garage.skills.macro import Macro
from asa_garage.skills.neural_policy import NeuralPolicy
from asa_garage.skills.open_loop_policies import FixedActions, RandomActions
from asa_garage.skills.policy import SkillPolicy
from asa_garage.skills.termination import EndRegions, TerminationCondition

BaseT = TypeVar("BaseT", SkillPolicy, TerminationCondition, InitiationSet)


class KindRegistry(Generic[BaseT]):
    """Maps the `kind` in a record to the class that rebuilds it.

    Args:
        description: Names what the classes are in error messages, such as "a policy".
        classes: The built-in classes.
    """

    def __init__(self, description: str, classes: Iterable[type[BaseT]]) -> None:
        self._description = description
        self._classes: dict[str, type[BaseT]] = {cls.kind: cls for cls in classes}

    def register(self, cls: type[BaseT]) -> type[BaseT]:
        """Add `cls` under `cls.kind` and return it, so that this can be a class decorator."""
        self._classes[cls.kind] = cls
        return cls

    def get_class(self, kind: str, skill_name: str) -> type[BaseT]:
        """Return the class of `kind`.

        Raises:
            AsaError: If none is registered. The message names `skill_name`.
        """
        if kind not in self._classes:
            raise AsaError(
                f"Skill {skill_name!r} has {self._description} of the unknown kind {kind!r}. "
                "Upgrade asa-garage, or import the module that registers that kind."
            )
        return self._classes[kind]


POLICY_KINDS = KindRegistry[SkillPolicy](
    "a policy", [FixedActions, RandomActions, Macro, NeuralPolicy, EffectPolicy, AgentPolicy]
)
CONDITION_KINDS = KindRegistry[TerminationCondition]("a termination condition", [EndRegions])
INITIATION_KINDS = KindRegistry[InitiationSet]("an initiation set", [ValueThreshold])
