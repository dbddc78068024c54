"""ASA's stages one at a time, on a stored run: mine, learn a skill, and add it to a branch."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import threadpoolctl

from asa_garage.acquisition.candidate import measure_sequence
from asa_garage.acquisition.decision_log import DecisionLog
from asa_garage.acquisition.integration import SCHEMES
from asa_garage.acquisition.proposers.scores import make_score
from asa_garage.acquisition.settings import ASASettings
from asa_garage.core.errors import AsaError, make_unknown_name_error
from asa_garage.hierarchy.step_limit import BUDGET_TOLERANCE
from asa_garage.runs.changes import apply_overrides, make_change_record
from asa_garage.runs.config import Config
from asa_garage.runs.demonstrations import copy_demonstrations
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.library import write_library
from asa_garage.runs.run import Run, RunLike, build_method, open_run
from asa_garage.runs.snapshots import is_asa_snapshot, load_snapshot, wrap_snapshot_errors
from asa_garage.runs.training import open_trainer, write_config
from asa_garage.skills.skill import Skill
from asa_garage.storage.atomic import stage_directory
from asa_garage.storage.files import read_skill_file, write_skill_file

if TYPE_CHECKING:
    from asa_garage.algos.asa import ASA


def mine(run: RunLike, at: int | None = None) -> list[dict[str, Any]]:
    """Return the candidates in a snapshot's last batch, best first, without loading the task.

    Args:
        run: A `Run` or its directory.
        at: The iteration of the snapshot. By default the latest.

    Returns:
        Each candidate's `sequence` of skill names, and its statistics.

    Raises:
        AsaError: If the snapshot is missing or corrupt, or has no batch of decisions.
    """
    run = open_run(run)
    log, skill_names = _read_last_batch(run, at)
    settings = run.config.asa if run.directory.config_path.exists() else ASASettings()
    with wrap_snapshot_errors():
        candidates = make_score(settings).rank(log, len(skill_names))
        return [candidate.to_record(skill_names) for candidate in candidates]


def learn_skill(
    run: RunLike,
    out: Path | str | None = None,
    *,
    at: int | None = None,
    sequence: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    accept_changed_task: bool = False,
) -> Skill:
    """Train and return a skill for a snapshot's best candidate. The run is not modified.

    Args:
        run: A `Run` or its directory.
        out: A new skill file to write.
        at: The iteration of the snapshot. By default the latest.
        sequence: The names of the skills to replace, instead of the best candidate.
        settings: Settings for this skill only. Its file records them, as does a run that adds it.
        accept_changed_task: Continue even if the task has been edited.

    Raises:
        AsaError: If `out` exists, the sequence does not occur, or no skill is learned.
    """
    run = open_run(run, accept_changed_task=accept_changed_task)
    config, path = apply_overrides(run.config, settings), Path(out) if out is not None else None
    if path and path.exists():
        raise AsaError(f"{path} exists. Choose another name for the skill file.")
    if path and not path.parent.is_dir():
        raise AsaError(f"The directory {path.parent} does not exist. Create it first.")
    log, skill_names = _read_last_batch(run, at)
    if sequence is None:
        shortlist = make_score(config.asa).rank(log, len(skill_names))
    else:
        skill_indices = [_find_skill_index(name, skill_names) for name in sequence]
        shortlist = [measure_sequence(skill_indices, log, len(skill_names))]
    if not shortlist or not shortlist[0].count:
        problem = "No sequence recurs" if sequence is None else "That sequence never occurs"
        raise AsaError(f"{problem} in this snapshot. See `asa mine`, or choose another with --at.")

    method, env = run.restore(at, config)
    with contextlib.closing(_require_asa(method)) as asa, threadpoolctl.threadpool_limits(1):
        family = asa.mine_family() if sequence is None else None
        result = asa.train_skill([*shortlist, family] if family else shortlist, requested=True)
    if path:
        result.save(path, env.batch)
        if change := make_change_record(run.config, config, run.accept_changed_task):
            write_skill_file(path, read_skill_file(path) | {"trained_with": change})
    return result.get_skill()


def add_skill(
    run: RunLike,
    skill: Skill | Path | str,
    out: Path | str,
    *,
    at: int | None = None,
    scheme: str | None = None,
    sequence: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    accept_changed_task: bool = False,
) -> Run:
    """Create a branch of a run with one more skill, and return it. `resume` then trains it.

    The original run is not modified, and nothing is written unless every step succeeds.

    Args:
        run: A `Run` or its directory.
        skill: A skill or a skill file.
        out: The branch's directory, which must be new or empty.
        at: The iteration of the snapshot to branch from. By default the latest.
        scheme: The integration scheme. By default the run's `asa.integration`.
        sequence: The names of the skills that a `Skill` replaces. A skill file records its own.
        settings: Settings that apply to the branch.
        accept_changed_task: Continue even if the task has been edited.

    Raises:
        AsaError: If `out` is not empty, a name is unknown, or the skill does not match the task.
    """
    run, directory = open_run(run, accept_changed_task=accept_changed_task), RunDirectory(out)
    if scheme is not None and scheme.lower() not in SCHEMES:
        raise make_unknown_name_error("scheme", scheme, SCHEMES)
    directory.require_empty()
    snapshot, config = run.directory.read_snapshot(at), apply_overrides(run.config, settings)
    change = make_change_record(run.config, config, run.accept_changed_task)
    method, env = build_method(run.task, config, snapshot)
    load_snapshot(snapshot, method, env, run.accept_changed_task)
    asa, integrator = _require_asa(method), SCHEMES[scheme.lower()] if scheme else None
    with threadpoolctl.threadpool_limits(1):
        if isinstance(skill, Skill):
            skill_indices = [_find_skill_index(name, env.batch.skill_names) for name in sequence]
            asa.add_skill(skill, skill_indices, None, integrator, config.batch_size)
        else:
            asa.add_skill_file(skill, integrator, config.batch_size)
            if trained_with := read_skill_file(Path(skill))["trained_with"]:
                change["skill_trained_with"] = trained_with
    config = _extend_if_finished(config, snapshot, method.steps_taken)
    with (
        stage_directory(directory.path) as staging,
        open_trainer(RunDirectory(staging), config, method, env) as trainer,
    ):
        trainer.restore_counters(run.directory, snapshot)
        trainer.record_change(change)
        trainer.resume(snapshot["iteration"])
        write_config(trainer.directory, config)
        write_library(trainer.directory, run.task.library)
        copy_demonstrations(run.directory, trainer.directory)
    return run.open_branch(directory.path, [skill] if isinstance(skill, Skill) else [])


def _read_last_batch(run: Run, at: int | None) -> tuple[DecisionLog, list[str]]:
    """Return the decisions of a snapshot's last batch, and the names of its skills."""
    snapshot = run.directory.read_snapshot(at)
    if not is_asa_snapshot(snapshot):
        raise AsaError(f"{run.path} has no skills to mine. Use a run of --method asa or base.")
    state = snapshot["method"]
    if not state["miner"]["batches"]:
        raise AsaError(
            "The skills had just changed at this snapshot. Choose a later one with --at."
        )
    with wrap_snapshot_errors():
        return DecisionLog.from_state(state["miner"]["batches"][0]), state["skill_names"]


def _extend_if_finished(config: Config, snapshot: dict[str, Any], steps_taken: int) -> Config:
    """Return `config`, with its length doubled if the branch would have nothing left to train."""
    if not config.steps and config.iterations <= snapshot["iteration"]:
        return config.model_copy(update={"iterations": 2 * snapshot["iteration"]})
    if 0 < (1 - BUDGET_TOLERANCE) * config.steps <= steps_taken:
        return config.model_copy(update={"steps": steps_taken + snapshot["total_primitive_steps"]})
    return config


def _find_skill_index(name: str, skill_names: list[str]) -> int:
    """Return the index of the exact match, or else of the only case-insensitive one."""
    stripped = name.strip()
    if stripped in skill_names:
        return skill_names.index(stripped)
    matches = [
        index for index, other in enumerate(skill_names) if other.lower() == stripped.lower()
    ]
    if len(matches) != 1:
        raise make_unknown_name_error("skill", name, skill_names)
    return matches[0]


def _require_asa(method: Any) -> "ASA":
    from asa_garage.algos.asa import ASA  # Loads TensorFlow.

    if not isinstance(method, ASA):
        raise AsaError("This run has no top policy to add a skill to. Use --method asa or base.")
    return method
