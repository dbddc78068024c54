"""What a snapshot stores of its task: enough to detect an edit, and what outlasts an episode."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium

from asa_garage.core.errors import AsaError, TaskChangedError, emit_task_warning
from asa_garage.envs.adapters.adapter import AdaptedEnv, as_batch_env
from asa_garage.envs.adapters.time_limits import DEFAULT_MAX_STEPS
from asa_garage.hierarchy.calibration import calibrate
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.hierarchy.task_traits import (
    ENVIRONMENT,
    TaskDependencies,
    Traits,
    compute_skill_weights,
    compute_traits,
    find_differences,
    find_roots,
)
from asa_garage.skills.skill import Skill
from asa_garage.skills.spaces import check_spaces, describe_spaces

#: A task that samples one of two layouts unseeded builds the same one this often in 1 case of 256.
_REBUILD_COUNT = 8


def check_added_skills(stored: dict[str, Any], skills: Iterable[Skill]) -> None:
    """Check the models in a run's library and added skills, which are stored only by name.

    Args:
        stored: What `Fingerprint.get_state` returned.
        skills: The skills in which those names are looked up. The first of each name is used.

    Raises:
        TaskChangedError: If one of them has different weights than the run was trained with.
    """
    expected = stored["added_skill_weights"]
    skills_by_name = {
        skill.name: skill for skill in reversed(list(skills)) if skill.name in expected
    }
    for name, digest in compute_skill_weights(skills_by_name.values()).items():
        if digest != expected[name]:
            raise TaskChangedError(
                f"The task has changed: skill {name!r} has different weights. Restore them, or "
                "continue with --accept-changed-task."
            )


class Fingerprint:
    """Digests of a task's code and values, and a few of its episodes.

    Args:
        env: The task, which must still have only its starting skills.
        limits: The episode limits that the task states, before any setting replaces them.
        step_budget: The budget with which the run began, which limits calibration; 0 for none.

    Attributes:
        calibration: What random decisions show of the observations.
    """

    def __init__(
        self, env: SkillEnv, limits: Mapping[str, int | None] | None = None, step_budget: int = 0
    ) -> None:
        self._step_budget = step_budget
        self._env, self._skills, self._skill_env = env.env, env.skills, env
        self._observe_text = env.objective.observe_text
        self._roots = find_roots(self._env, self._skills)
        self._roots |= {f"`{name}`": {"value": limit} for name, limit in (limits or {}).items()}
        self._traits = compute_traits(self._env, self._skills, self._roots)
        self.calibration = calibrate(env, step_budget)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_roots": {}}  # They may hold what cannot be pickled.

    def get_state(self) -> dict[str, Any]:
        """Return the fingerprint and the environment's carried state, for a snapshot."""
        self._drop_mutable_traits()
        return {
            "spaces": describe_spaces(self._env),
            "skills": [skill.name for skill in self._skills],
            "traits": {subject: dict(traits) for subject, traits in self._traits.items()},
            "initial_step_budget": self._step_budget,
            "carried": self._env.carried_state(),
            "added_skill_weights": compute_skill_weights(
                self._skill_env.skills[len(self._skills) :]
            ),
        }

    def check(self, stored: dict[str, Any], accept_changes: bool = False) -> None:
        """Check that the task is the `stored` one, and load the state that it carried.

        Args:
            stored: What `get_state` returned. With no `traits`, edits cannot be detected.
            accept_changes: Whether to continue with an edited task.

        Raises:
            AsaError: If the spaces or the starting skills differ, as the weights would not fit.
            TaskChangedError: If the task was edited, unless `accept_changes`.
        """
        check_spaces(stored["spaces"], self._env, "The snapshot")
        if stored["skills"] != (names := [skill.name for skill in self._skills]):
            raise AsaError(
                f"The task has changed: the run began with the skills {stored['skills']}, and it "
                f"now has {names}. Restore them, or start a new run."
            )
        steps_taken = self._env.steps_taken
        should_compare = stored["traits"] is not None and not accept_changes
        if should_compare and (edited := self._find_edited_subjects(stored["traits"])):
            raise TaskChangedError(
                f"The task has changed: there is an edit in {', and in '.join(edited)}. Revert "
                "it, or continue with --accept-changed-task."
            )
        self._env.load_carried_state(stored["carried"])
        self._env.steps_taken = steps_taken

    def _drop_mutable_traits(self) -> None:
        """Omit the values that change as the task runs, such as a counter or a log."""
        current = {name: TaskDependencies(roots).digests for name, roots in self._roots.items()}
        for subject, path in find_differences(self._traits, current):
            del self._traits[subject][path]
            for dependent in self._traits if subject == ENVIRONMENT else [subject]:
                self._traits[dependent].pop("episodes", None)

    def _find_edited_subjects(self, stored: Traits) -> list[str]:
        self._drop_mutable_traits()
        differences = edits = find_differences(stored, self._traits)
        # An id's own limit may replace the assumed one. The run keeps the limit that it stored.
        assumed_limit = TaskDependencies({"value": DEFAULT_MAX_STEPS}).digests
        task_name = getattr(self._env.source_factory, "name", "")
        is_id = str(task_name).rpartition(":")[2] in gymnasium.registry
        if is_id and stored.get("`max_steps`") == assumed_limit:
            differences = edits = differences - {("`max_steps`", "value")}
        # What differs each time that the task is built, as an unseeded layout does, is no edit.
        for _ in range(_REBUILD_COUNT):
            if edits:
                edits = edits - find_differences(self._traits, self._compute_rebuilt_traits())
        # Text alone, with equal episodes, is a placeholder, as MiniGrid's first mission is.
        is_only_text = all(
            isinstance(self._roots.get(subject, {}).get(path), str) for subject, path in differences
        )
        if not (edits or is_only_text):
            emit_task_warning(
                "The task is built differently each time, as with an unseeded layout, so it is "
                "not exactly the one that the run was trained on. Seed it to make runs repeat."
            )
        if any(subject == ENVIRONMENT for subject, _ in edits):
            edits = {edit for edit in edits if edit[0] == ENVIRONMENT or edit[1] != "episodes"}
        return sorted({subject for subject, _ in edits})

    def _compute_rebuilt_traits(self) -> Traits:
        env, skills, factory = self._env, self._skills, self._env.source_factory
        success = env.profile.success if isinstance(env, AdaptedEnv) else None
        if load_again := getattr(factory, "load_again", None):
            task = load_again()
            factory, success = task.env, task.success
            reloaded_skills = {skill.name: skill for skill in task.skills}
            skills = [reloaded_skills.get(skill.name, skill) for skill in skills]
        rebuilt_env = env if factory is None else as_batch_env(factory, success, self._observe_text)
        try:
            return compute_traits(rebuilt_env, skills, find_roots(rebuilt_env, skills))
        finally:
            if rebuilt_env is not env:
                rebuilt_env.close()
