"""`Task`: an environment, its starting skills, its limits and its default settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asa_garage.core.errors import AsaError
from asa_garage.data.demonstrations import EncodedDemonstrations
from asa_garage.envs.adapters.adapter import as_batch_env
from asa_garage.envs.adapters.profile import SuccessPredicate
from asa_garage.hierarchy.gymnasium_env import GymnasiumSkillEnv
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.skills.files import load_skills, split_skills_and_paths
from asa_garage.skills.primitives import make_primitive_skills
from asa_garage.skills.skill import Skill

if TYPE_CHECKING:
    from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv


@dataclass(frozen=True)
class Task:
    """The definition of a problem to train on.

    Raises:
        AsaError: If `env` is not callable, or a skill is not a `Skill`.
    """

    #: Makes a Gymnasium, gym, garage or batched environment.
    env: Callable[[], Any]
    #: The starting skills. HABS and the flat value learners need none.
    skills: Sequence[Skill] = ()
    #: The episode limit in primitive steps. By default, the environment's own.
    max_steps: int | None = None
    max_decisions: int | None = None
    #: `success(observation, info)` after an episode's last step. By default, `info["is_success"]`
    #: or `info["success"]`.
    success: SuccessPredicate | None = None
    #: Skills that the top policy does not start with, but that a run may be given. The methods
    #: `ideal` and `bad` add those under these two keys.
    spare_skills: Mapping[str, Skill] = field(default_factory=dict)
    #: The task's default settings, structured as in `config.toml`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Further defaults for a preset or a method, by its name.
    settings_for: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: Episodes to learn from first, each with `observations`, `actions` and any `rewards`.
    demonstrations: Iterable[Any] | EncodedDemonstrations = ()
    #: Skills from other runs. They follow `skills`, or the primitive skills if there are none.
    library: Sequence[Skill] = ()

    def __post_init__(self) -> None:
        if not callable(self.env):
            raise AsaError(
                f"A Task's `env` must be a function, got {type(self.env).__name__}. Write "
                "`env=lambda: make_env()`."
            )
        for skill in [*self.skills, *self.library, *self.spare_skills.values()]:
            if not isinstance(skill, Skill):
                raise AsaError(f"{skill!r} is not a Skill. Make one with `Skill.from_actions`.")

    def resolve_objective(self, objective: Objective | None = None) -> Objective:
        """Return `objective` or the task's default, with unset limits taken from the task."""
        objective = objective or Objective(**self.settings.get("objective", {}))
        limits = {"max_steps": self.max_steps, "max_decisions": self.max_decisions}
        return Objective(**(limits | objective.model_dump(exclude_none=True)))

    def make_env(
        self, objective: Objective | None = None, step_budget: int = 0
    ) -> "HierarchizedEnv":
        """Return the garage environment whose actions are the task's skills.

        Args:
            objective: Replaces the task's default objective.
            step_budget: The run's primitive steps, of which calibration takes at most a third.
        """
        from asa_garage.hierarchy.hierarchized_env import HierarchizedEnv  # Loads TensorFlow.

        limits = {"max_steps": self.max_steps, "max_decisions": self.max_decisions}
        return HierarchizedEnv(
            self.env,
            self.skills,
            self.resolve_objective(objective),
            self.success,
            limits,
            self.library,
            step_budget,
        )

    def make_gymnasium(
        self,
        skills: Iterable[Skill | Path | str] | Path | str | None = None,
        render_mode: str | None = None,
    ) -> GymnasiumSkillEnv:
        """Return a Gymnasium environment whose actions are skills.

        Args:
            skills: Skills, skill files and directories of skill files. Loaded skills follow the
                `Skill` objects. By default, the task's starting skills and its library.
            render_mode: Gymnasium's render mode.

        Raises:
            AsaError: If a skill file is unreadable, or does not fit the environment.
        """
        action_skills, paths = split_skills_and_paths(self.skills if skills is None else skills)
        env = as_batch_env(self.env, self.success, self.resolve_objective().observe_text)
        if skills is None:
            action_skills = [
                *(action_skills or make_primitive_skills(env.action_space)),
                *self.library,
            ]
        action_skills += load_skills(paths, env, action_skills)
        return GymnasiumSkillEnv(
            SkillEnv(env, action_skills, self.resolve_objective()), render_mode
        )
