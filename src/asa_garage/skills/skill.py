"""`Skill`: a named option, made of a policy, termination criteria and an initiation set."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.wrapper_state import WrapperState
from asa_garage.envs.batch import BatchEnv
from asa_garage.skills.controller import Controller
from asa_garage.skills.external_policies import adapt_policy
from asa_garage.skills.initiation import EVERYWHERE, InitiationSet
from asa_garage.skills.macro import Macro
from asa_garage.skills.open_loop_policies import FixedActions, RandomActions
from asa_garage.skills.policy import SkillPolicy
from asa_garage.skills.records import decode_components, encode_components
from asa_garage.skills.scripted_policies import KernelPolicy, ScriptedPolicy
from asa_garage.skills.spaces import (
    check_spaces,
    check_structure,
    describe_spaces,
    describe_structure,
    make_size_mismatch_error,
)
from asa_garage.skills.termination import StopRule, Termination
from asa_garage.skills.text_view import attach_text_view, make_text_view
from asa_garage.skills.wrapper_statistics import (
    ConvertingController,
    adopt_wrapper_state,
    get_wrapper_state,
)
from asa_garage.storage.archive import MALFORMED_DATA_ERRORS, to_canonical_json
from asa_garage.storage.files import read_skill_file, write_skill_file

PolicyT = TypeVar("PolicyT", bound=SkillPolicy, covariant=True)

#: The kind of a record that holds only a name, because the skill is Python code.
_CODE_KIND = "code"


@dataclass(frozen=True)
class Skill(Generic[PolicyT]):
    """A temporally extended action, which takes at least one primitive step.

    Make one with a factory method such as `from_actions` or `scripted`. Like the constructor, each
    raises `AsaError` for an invalid `name`, or a `max_steps` outside 1 to 10,000,000.

    Attributes:
        name: Non-blank text with no comma.
        policy: Selects the primitive actions.
        termination: Determines when the skill ends.
        initiation: The observations in which it may start.
        spaces: The sizes of the spaces that it was made for, if known.
        structure: The structure of those spaces, if known.
        origin: The `sequence` that it replaces, its `success_rate` and its training cost in
            `primitive_steps`, if it was learned.
        wrapper_state: What the observation wrappers of its run had learned, if it depends on that.
    """

    name: str
    policy: PolicyT
    termination: Termination = field(default_factory=Termination)
    initiation: InitiationSet = EVERYWHERE
    _: KW_ONLY
    spaces: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    structure: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    origin: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    wrapper_state: WrapperState | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip() or "," in self.name:
            raise AsaError(f"A skill's name must be text with no comma, got {self.name!r}.")
        self.policy.check_termination(self.name, self.termination)

    @staticmethod
    def from_actions(name: str, actions: Iterable[Any]) -> "Skill":
        """Make a skill that takes the native `actions`, at least one, in order."""
        array = np.array(list(actions))
        return Skill(name, FixedActions(array), Termination(len(array)))

    @staticmethod
    def scripted(
        name: str, act: Callable[[Any], Any], stop: StopRule | None = None, max_steps: int = 100
    ) -> "Skill":
        """Make a skill from a Python function.

        Args:
            name: The skill's name.
            act: Maps one native observation to one native action.
            stop: Gets the skill's `Trace` after each step, and returns True to end the skill.
            max_steps: The timeout in primitive steps.
        """
        return Skill(name, ScriptedPolicy(act), Termination(max_steps, stop))

    @staticmethod
    def from_policy(
        name: str,
        policy: Any,
        stop: StopRule | None = None,
        max_steps: int = 100,
        deterministic: bool = False,
    ) -> "Skill":
        """Make a skill from another library's policy.

        Args:
            name: The skill's name.
            policy: A garage policy, whose session must be the default one, a Stable-Baselines3
                model, a PyTorch module or a function. The last two map a batch of observations to
                actions or logits. If one also takes a state, None at first, it returns
                `(actions, state)` with one row of state for each episode.
            stop: Gets the skill's `Trace` after each step, and returns True to end the skill.
            max_steps: The timeout in primitive steps.
            deterministic: Take the mode of each action distribution instead of sampling.

        Raises:
            AsaError: If `policy` is of none of those types.
        """
        return Skill(name, adapt_policy(policy, deterministic), Termination(max_steps, stop))

    @staticmethod
    def compiled(
        name: str,
        kernel: Callable[..., bool],
        parameters: Iterable[float] = (),
        max_steps: int = 100,
        memory_size: int = 0,
    ) -> "Skill":
        """Make a skill from a function that Numba compiles.

        Args:
            name: The skill's name.
            kernel: `kernel(parameters, observation, memory, step, key, action)` fills `action` and
                returns True, or returns False to stop, though not at step 0. The arrays are flat
                and float32.
            parameters: The kernel's constants.
            max_steps: The timeout in primitive steps.
            memory_size: The length of `memory`, which is per episode and is zero at step 0.
        """
        policy = KernelPolicy(kernel, np.fromiter(parameters, np.float32), memory_size)
        return Skill(name, policy, Termination(max_steps))

    @staticmethod
    def random(name: str, steps: int) -> "Skill":
        """Make a skill that takes `steps` uniformly random actions."""
        return Skill(name, RandomActions(), Termination(steps))

    @staticmethod
    def sequence(name: str, skills: Sequence["Skill"]) -> "Skill":
        """Make a macro that runs `skills`, at least one, in order."""
        return Skill(name, Macro(tuple(skills)))

    def replace_policy(self, **changes: Any) -> Self:
        """Return a copy in which these fields of `policy`, a dataclass, are replaced."""
        policy: Any = self.policy
        return replace(self, policy=replace(policy, **changes))

    def replace_termination(self, **changes: Any) -> Self:
        """Return a copy in which these fields of `termination` are replaced."""
        return replace(self, termination=replace(self.termination, **changes))

    def made_for(self, env: BatchEnv) -> Self:
        """Return a copy that records the spaces of `env`, so that `bind` rejects any others.

        Unless the skill ignores observations, the copy also records the wrappers' statistics.
        """
        state = self.wrapper_state
        is_open_loop = isinstance(self.policy, FixedActions | RandomActions)
        if state is None and not (is_open_loop and self.termination.condition is None):
            state = get_wrapper_state(env)
        return replace(
            self,
            spaces=describe_spaces(env),
            structure=describe_structure(env),
            wrapper_state=state,
        )

    def bind(self, env: BatchEnv) -> list[Controller]:
        """Return the controllers that run this skill in `env`, in order.

        Raises:
            AsaError: If the skill does not fit the spaces of `env`, or its data is corrupt.
        """
        if self.spaces is None:
            return self._bind_components(env)
        try:
            # The caller evaluates an initiation set, on the observations of `env` itself.
            if self.initiation == EVERYWHERE and (view := make_text_view(self.structure, env)):
                return [attach_text_view(controller, view) for controller in self.bind(view)]
            check_spaces(self.spaces, env, f"Skill {self.name!r}")
            if self.structure is not None:
                check_structure(self.structure, env, f"Skill {self.name!r}")
            return self._bind_components(env)
        except MALFORMED_DATA_ERRORS as error:
            raise AsaError(f"The file of skill {self.name!r} is corrupt.") from error

    def _bind_components(self, env: BatchEnv) -> list[Controller]:
        for predicate in (self.initiation, self.termination.condition):
            if predicate is not None and not predicate.accepts_size(env.observation_size):
                raise make_size_mismatch_error(self.name, env)
        if not self.wrapper_state:
            return self.policy.bind(self.name, env, self.termination)
        affine_map = adopt_wrapper_state(self.wrapper_state, env, f"Skill {self.name!r}")
        return [
            ConvertingController(
                name=each.name, termination=each.termination, controller=each, affine_map=affine_map
            )
            for each in self.policy.bind(self.name, env, self.termination)
        ]

    @property
    def is_code(self) -> bool:
        """Whether its own policy, termination or initiation set is Python code, not data."""
        return self.to_record()["kind"] == _CODE_KIND

    def list_code_skills(self) -> list[str]:
        """Return the names of the skills that are Python code: this one, or any that it runs."""
        return list(dict.fromkeys(_find_code_skills(self.to_record())))

    def is_equivalent_to(self, other: "Skill") -> bool:
        """Return True if both are the same data under any names, or code under the same name."""
        first, second = (
            skill.name if skill.is_code else skill.to_record() | {"name": "", "wrapper_state": None}
            for skill in (self, other)
        )
        return to_canonical_json(first) == to_canonical_json(second)

    def to_record(self) -> dict[str, Any]:
        """Return the skill as arrays and JSON values. For Python code, that is only its name."""
        components = encode_components(self.policy, self.termination, self.initiation)
        if components is None:
            return {"name": self.name, "kind": _CODE_KIND}
        return {"name": self.name, **components, "wrapper_state": self.wrapper_state}

    @staticmethod
    def from_record(record: dict[str, Any], available: Iterable["Skill"] = ()) -> "Skill":
        """Rebuild a skill.

        Args:
            record: The result of `to_record`.
            available: The skills in which those that are Python code are looked up by name.

        Raises:
            AsaError: If a kind is unknown, a value is invalid, or code is not in `available`.
        """
        name, available = record["name"], list(available)
        if record["kind"] != _CODE_KIND:
            load_skill = partial(Skill.from_record, available=available)
            components = decode_components(record, load_skill)
            return Skill(name, *components, wrapper_state=record.get("wrapper_state"))
        for skill in available:
            if skill.name == name:
                return skill
        raise AsaError(
            f"Skill {name!r} is code, which is not stored. Add it to the task's `spare_skills`, or "
            "pass it as `skills=[...]` in Python."
        )

    @staticmethod
    def load(path: Path | str, available: Iterable["Skill"] = ()) -> "Skill":
        """Read a skill file, without running or importing any code.

        Args:
            path: The file.
            available: The skills in which those that are Python code are looked up by name.

        Raises:
            AsaError: If the file is unreadable or corrupt, or names code that is not `available`.
        """
        content = read_skill_file(Path(path))
        try:
            origin = content["origin"]
            success_rate = origin["success_rate"] and float(np.clip(origin["success_rate"], 0, 1))
            return replace(
                Skill.from_record(content["skill"], available),
                spaces=content["spaces"],
                structure=content["structure"],
                origin=origin
                | {"family": origin.get("family") or [], "success_rate": success_rate},
            )
        except MALFORMED_DATA_ERRORS as error:
            raise AsaError(f"{path} is corrupt, or is not an asa-garage skill.") from error

    def save(self, path: Path | str) -> None:
        """Write a self-contained skill file to `path`.

        Raises:
            AsaError: If any part of the skill is Python code, or the file cannot be written.
        """
        if code_skills := self.list_code_skills():
            raise AsaError(
                f"Skill {code_skills[0]!r} is Python code or has a stop rule, and a skill file "
                "contains only data. Share it by importing it."
            )
        self.save_with_code_references(Path(path))

    def save_with_code_references(self, path: Path) -> None:
        """Write a skill file to `path`, storing only the name of any skill that is Python code.

        Raises:
            AsaError: If the file cannot be written.
        """
        default_origin = {"sequence": [], "primitive_steps": 0, "success_rate": None}
        content = {
            "skill": self.to_record(),
            "spaces": self.spaces,
            "structure": self.structure,
            "origin": default_origin | (self.origin or {}),
        }
        write_skill_file(path, content)


def _find_code_skills(record: dict[str, Any]) -> Iterator[str]:
    if record["kind"] == _CODE_KIND:
        yield record["name"]
    for child in record.get("skills", ()):
        yield from _find_code_skills(child)
