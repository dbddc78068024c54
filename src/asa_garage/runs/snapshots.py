"""Check a snapshot against its task, and load it into an algorithm."""

import contextlib
from collections.abc import Iterator
from typing import Any

from asa_garage.core.errors import AsaError
from asa_garage.envs.adapters.adapter import AdaptedEnv, as_batch_env
from asa_garage.hierarchy.fingerprint import Fingerprint, check_added_skills
from asa_garage.hierarchy.objective import Objective
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.storage.archive import MALFORMED_DATA_ERRORS
from asa_garage.tasks.task import Task


@contextlib.contextmanager
def wrap_snapshot_errors() -> Iterator[None]:
    """Re-raise as `AsaError` what a schema cannot catch, such as an array of the wrong shape."""
    try:
        yield
    except MALFORMED_DATA_ERRORS as error:
        raise AsaError(
            "The snapshot does not fit this algorithm, or is corrupt. Use the method and the "
            "network sizes that wrote it."
        ) from error


def is_asa_snapshot(snapshot: dict[str, Any]) -> bool:
    """Return whether `snapshot["method"]` is the state of `ASA`."""
    state = snapshot["method"]
    return isinstance(state, dict) and state.get("schema") == "asa"


def load_snapshot(
    snapshot: dict[str, Any], algo: Any, env: Any, accept_changes: bool = False
) -> None:
    """Load the method's state into `algo`, and the carried state into `env`.

    Raises:
        AsaError: If the snapshot does not match `algo` or the spaces of `env`.
        TaskChangedError: If the task has been edited, unless `accept_changes`.
    """
    with wrap_snapshot_errors():
        if snapshot["task"] is not None:
            env.fingerprint.check(snapshot["task"], accept_changes)
        algo.set_state(snapshot["method"])
        if snapshot["task"] is not None and not accept_changes:
            check_added_skills(snapshot["task"], env.skills)


def get_launcher_objective(snapshot: dict[str, Any]) -> Objective | None:
    """Return the stored objective of a run that has no `config.toml`, or None if it is unknown.

    Raises:
        AsaError: If the run's agent cannot be rebuilt without its launcher.
    """
    learner = snapshot["method"]["learner"] if is_asa_snapshot(snapshot) else None
    has_encoder_policy = isinstance(learner, dict) and learner.get("architecture")
    if not (snapshot["has_mlp_top_policy"] or has_encoder_policy):
        raise AsaError(
            "A launcher's run can be read only if it trained ASA with garage's default "
            "CategoricalMLPPolicy, or an EncoderPolicy. Restore this one in a launcher."
        )
    with wrap_snapshot_errors():
        return Objective(**snapshot["objective"]) if snapshot["objective"] else None


def make_checked_env(
    snapshot: dict[str, Any], task: Task, objective: Objective | None, accept_changes: bool = False
) -> SkillEnv:
    """Return the task's environment, with its own skills and the snapshot's carried state.

    Raises:
        AsaError: If the task's spaces or skill names differ from the snapshot's.
        TaskChangedError: If the task has been edited, unless `accept_changes`.
    """
    objective = task.resolve_objective(objective)
    primitive_env = as_batch_env(task.env, task.success, objective.observe_text)
    is_adapted = isinstance(primitive_env, AdaptedEnv)
    with primitive_env.discard_output() if is_adapted else contextlib.nullcontext():  # type: ignore[attr-defined]
        env = SkillEnv(primitive_env, task.skills, objective)
        fingerprint = Fingerprint(
            env, {"max_steps": task.max_steps, "max_decisions": task.max_decisions}
        )
    with wrap_snapshot_errors():
        fingerprint.check(snapshot["task"], accept_changes)
        if not accept_changes:
            check_added_skills(snapshot["task"], [*task.library, *task.spare_skills.values()])
    return env
