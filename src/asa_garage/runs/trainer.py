"""`Trainer`: garage's `TFTrainer`, with snapshots that are data and a log that can be resumed."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import threadpoolctl
from dowel import logger, tabular
from garage.trainer import NotSetupError, TFTrainer, TrainArgs

from asa_garage.algos.asa import ASA
from asa_garage.algos.online import OnlineMethod
from asa_garage.algos.primitive import PrimitiveMethod
from asa_garage.core.errors import AsaError
from asa_garage.learners.graphs import make_session
from asa_garage.learners.logs import ProgressCsv
from asa_garage.policies.actors import NetworkActor
from asa_garage.runs.budget import UNLIMITED_ITERATIONS, fit_batch_to_budget
from asa_garage.runs.config import SnapshotSettings
from asa_garage.runs.directory import RunDirectory
from asa_garage.runs.log_outputs import open_log_outputs
from asa_garage.runs.provenance import get_provenance
from asa_garage.runs.signals import StopRequest, defer_stop_signals
from asa_garage.runs.snapshots import load_snapshot
from asa_garage.storage.files import write_summary


class Trainer(TFTrainer):
    """A trainer for algorithms with `get_state` and `set_state`, as all of this package's have.

    To continue a run, build the same objects, then call `setup`, `restore` and `resume`.

    Args:
        snapshot_config: garage's `SnapshotConfig`, or the context that `wrap_experiment` passes.
        sess: A TensorFlow session. By default a new one.
        snapshots: Overrides the snapshot interval that `snapshot_config` implies.
    """

    def __init__(
        self, snapshot_config: Any, sess: Any = None, snapshots: SnapshotSettings | None = None
    ) -> None:
        super().__init__(snapshot_config, sess or make_session())
        self.directory = RunDirectory(snapshot_config.snapshot_dir)
        intervals = {"all": 1, "last": SnapshotSettings().every, "none": 0}
        interval = intervals.get(snapshot_config.snapshot_mode, snapshot_config.snapshot_gap)
        self._snapshot_settings = snapshots or SnapshotSettings(every=interval)
        #: The run whose log and snapshots this one continues.
        self._source = self.directory
        self._milestones: list[int] = []
        #: Infinite until `save` first measures the directory.
        self._snapshot_bytes = float("inf")
        self._saved_iteration: int | None = None
        self._stop_request = StopRequest(self.directory.path)
        self._progress_csv: ProgressCsv | None = None
        self._changes: list[dict[str, Any]] = []
        self._step_budget = 0
        self._batch_size: int | None = None
        #: The iteration whose batch was truncated to fit the step budget, if any.
        self._truncated_iteration: int | None = None
        self.step_itr = 0

    def __enter__(self) -> Self:
        self._exit_stack = contextlib.ExitStack()
        self._exit_stack.callback(self.directory.acquire_lock().release)
        # More threads slow down matrices this small, and would make results depend on the machine.
        self._exit_stack.enter_context(threadpoolctl.threadpool_limits(1))
        super().__enter__()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        with self._exit_stack:
            super().__exit__(*exception_info)

    def setup(self, algo: Any, env: Any) -> None:
        """Set the algorithm and the environment.

        Raises:
            AsaError: If `algo` has no `get_state`.
        """
        if not hasattr(algo, "get_state"):
            raise AsaError(
                f"{type(algo).__name__} has no `get_state`. Wrap it in ASA, or use TFTrainer."
            )
        # `TFTrainer.setup` also searches the graph for uninitialized variables, which is slow.
        super(TFTrainer, self).setup(algo, env)

    def train(
        self,
        n_epochs: int | None = None,
        batch_size: int | None = None,
        *,
        steps: int = 0,
        **garage_options: Any,
    ) -> Any:
        """Train a new run, and return the result of the algorithm's `train`.

        Args:
            n_epochs: The number of iterations.
            batch_size: Decisions per batch, or primitive steps for a method with no skills.
            steps: A budget of primitive steps for the whole run. It replaces `n_epochs`.
            **garage_options: garage's `plot`, `store_episodes` and `pause_for_plot`, if false.

        Raises:
            AsaError: If no length is given, a garage option is set, or the directory has a run.
            NotSetupError: If `setup` has not been called.
            TrainingInterrupted: On SIGINT or SIGTERM.
        """
        if n_epochs is None and not steps:
            raise AsaError("Pass `n_epochs` or `steps` to set how long to train.")
        if not self._has_setup:
            raise NotSetupError("Call setup() before train().")
        if any(garage_options.values()):
            raise AsaError(
                f"This trainer has no {', '.join(garage_options)}. Use garage's TFTrainer."
            )
        if self.directory.list_snapshots():
            raise AsaError(
                f"{self.directory.path} contains a run. Call restore() and resume() to continue it."
            )
        self._train_args = TrainArgs(n_epochs, batch_size, False, False, False, start_epoch=0)
        return self.resume(steps=steps)

    def restore(
        self,
        from_dir: Path | str,
        from_epoch: int | str = "last",
        *,
        accept_changed_task: bool = False,
    ) -> TrainArgs:
        """Load a snapshot into the objects given to `setup`, and return its training arguments.

        Args:
            from_dir: The run directory to read.
            from_epoch: The snapshot's iteration, or `"last"`.
            accept_changed_task: Continue even if the task has been edited.

        Raises:
            AsaError: If the snapshot is missing, is corrupt or does not match those objects, or if
                resuming from it would overwrite snapshots.
            NotSetupError: If `setup` has not been called.
        """
        if not self._has_setup:
            raise NotSetupError("Build the algorithm and call setup() before restore().")
        source = RunDirectory(from_dir)
        snapshot = source.read_snapshot(None if from_epoch == "last" else int(from_epoch))
        iteration, in_place = snapshot["iteration"], source.path.samefile(self.directory.path)
        existing = self.directory.list_snapshots()
        if existing and not (in_place and iteration == existing[-1]):
            raise AsaError(
                f"Resuming from iteration {iteration} would overwrite later snapshots in "
                f"{self.directory.path}. Use a new directory."
            )
        source.read_progress_prefix(iteration)  # Rejects a corrupt log before anything is written.
        load_snapshot(snapshot, self._algo, self._env, accept_changed_task)
        self._saved_iteration = iteration if in_place else None
        return self.restore_counters(source, snapshot)

    def restore_counters(self, source: RunDirectory, snapshot: dict[str, Any]) -> TrainArgs:
        """Continue from a snapshot of `source` whose state the algorithm has already loaded."""
        self._source, self._milestones = source, snapshot["milestones"]
        iteration = snapshot["iteration"]
        self._train_args = TrainArgs(
            snapshot["total_iterations"], snapshot["batch_size"], False, False, False, iteration
        )
        self.step_itr, self.total_env_steps = iteration, snapshot["total_primitive_steps"]
        self._step_budget, self._changes = snapshot["step_budget"], snapshot["changes"]
        self._truncated_iteration = snapshot["truncated_iteration"]
        return self._train_args

    def record_change(self, record: dict[str, Any]) -> None:
        """Append a non-empty `make_change_record` to the `changes` of snapshots and the summary."""
        if record:
            self._changes.append({"iteration": self.step_itr, **record})
            self._saved_iteration = None

    def resume(
        self, n_epochs: int | None = None, batch_size: int | None = None, *, steps: int = 0
    ) -> Any:
        """Continue a restored run, and return the result of the algorithm's `train`.

        Args:
            n_epochs: The new total number of iterations.
            batch_size: The new batch size. By default the stored one.
            steps: The new total budget of primitive steps, which replaces `n_epochs`. With neither
                total, the run keeps its own.

        Raises:
            NotSetupError: If `restore` has not been called.
            TrainingInterrupted: On SIGINT or SIGTERM.
        """
        if self._train_args is None:
            raise NotSetupError("Call restore() before resume().")
        step_budget = steps or (0 if n_epochs else self._step_budget)
        if step_budget != self._step_budget:
            self._revert_truncated_batch()
        self._step_budget = self._algo.step_budget = step_budget
        self._batch_size = batch_size or self._train_args.batch_size
        interval = self._snapshot_settings.every
        with (
            open_log_outputs(self.directory, self._source, self.step_itr, interval) as progress_csv,
            defer_stop_signals(self.directory.path, self._is_saved) as stop_request,
        ):
            self._source = self.directory
            self._progress_csv, self._stop_request = progress_csv, stop_request
            try:
                total_iterations = UNLIMITED_ITERATIONS if step_budget else n_epochs
                return super().resume(total_iterations, self._batch_size)
            finally:
                self._train_args.batch_size = self._batch_size
                self._shutdown_worker()

    def _is_saved(self) -> bool:
        return self._saved_iteration == self.step_itr

    def _revert_truncated_batch(self) -> None:
        """Rewind to before the truncated batch, so that an extended run equals a longer one."""
        if self._truncated_iteration in self._source.list_snapshots():
            snapshot = self._source.read_snapshot(self._truncated_iteration)
            # `restore` has checked the task. This also rewinds the environment's carried state.
            load_snapshot(snapshot, self._algo, self._env, accept_changes=True)
            changes = self._changes
            self.restore_counters(self._source, snapshot)
            self._changes = [
                change | {"iteration": min(change["iteration"], self.step_itr)}
                for change in changes
            ]
            self.directory.summary_path.unlink(missing_ok=True)
            self.directory.delete_snapshots_after(self.step_itr)
            self._saved_iteration = None
        self._truncated_iteration = None

    def step_epochs(self) -> Iterator[int]:
        """Yield each iteration's index. After each, write the log's row and any due snapshot."""
        interval, self._start_time = self._snapshot_settings.every, time.time()
        # Only a finished run has a summary.
        self.directory.summary_path.unlink(missing_ok=True)
        if self.step_itr and self._saved_iteration is None:
            self.save(self.step_itr)
        while not self._is_finished():
            iteration = self.step_itr
            self._set_next_batch_size()
            self._itr_start_time = time.time()
            yield iteration
            self.step_itr = iteration + 1
            self._log_iteration(iteration)
            is_milestone = getattr(self._algo, "is_milestone", False)
            is_finished = self._is_finished()
            if is_milestone:
                self._milestones.append(self.step_itr)
            is_periodic = interval and self.step_itr % interval == 0
            if is_finished or is_milestone or is_periodic or self._stop_request.is_pending:
                self.save(self.step_itr)
            if not is_finished:
                self._stop_request.raise_if_pending()
        self._write_summary()

    def _log_iteration(self, iteration: int) -> None:
        tabular.record("Iteration", iteration)
        tabular.record("TotalEnvSteps", self.total_env_steps)
        tabular.record("EpochTime", time.time() - self._itr_start_time)
        logger.log(tabular)
        logger.dump_all(self.step_itr)
        tabular.clear()

    def _is_finished(self) -> bool:
        if self.step_itr >= self._train_args.n_epochs:
            return True
        # Every run has at least one iteration, so that it has a policy, however small its budget.
        return self.step_itr > 0 and (
            getattr(self._algo, "is_finished", False) or self._get_budgeted_batch_size() == 0
        )

    def _get_budgeted_batch_size(self) -> int | None:
        """Return the size of the next batch under the step budget, or 0 if the run should end."""
        if not self._step_budget:
            return self._batch_size
        if isinstance(self._algo, PrimitiveMethod | OnlineMethod) and self._batch_size:
            return fit_batch_to_budget(self._batch_size, self._steps_taken, self._step_budget)
        # Only the algorithm knows how many primitive steps a batch of decisions takes.
        return self._batch_size if self._steps_taken < self._step_budget else 0

    def _set_next_batch_size(self) -> None:
        """Before the first truncated batch, also write the snapshot that extending rewinds to."""
        batch_size = self._get_budgeted_batch_size()
        if batch_size != self._batch_size and self._truncated_iteration is None:
            self._milestones.append(self.step_itr)
            self.save(self.step_itr)
            self._truncated_iteration = self.step_itr
        self._train_args.batch_size = 1 if batch_size == 0 else batch_size

    def save(self, epoch: int) -> None:
        """Write the state after `epoch` iterations, and thin the snapshots if they are too large.

        Raises:
            AsaError: If the snapshot cannot be written.
        """
        assert self._progress_csv is not None
        self._progress_csv.sync()
        self._snapshot_bytes += self.directory.write_snapshot(self._make_snapshot(epoch))
        self._saved_iteration = epoch
        max_bytes = self._snapshot_settings.max_megabytes * 1e6
        if self._snapshot_bytes > max_bytes:
            self._snapshot_bytes = self.directory.thin_snapshots(max_bytes, self._milestones)

    def _make_snapshot(self, iteration: int) -> dict[str, Any]:
        fingerprint = getattr(self._env, "fingerprint", None)
        asa = self._algo if isinstance(self._algo, ASA) else None
        return {
            "iteration": iteration,
            "total_iterations": self._train_args.n_epochs,
            "step_budget": self._step_budget,
            "truncated_iteration": self._truncated_iteration,
            "batch_size": self._batch_size,
            "total_primitive_steps": self._steps_taken,
            "milestones": self._milestones,
            "task": fingerprint and fingerprint.get_state(),
            "changes": self._changes,
            "method": self._algo.get_state(),
            # With these two, `asa eval` rebuilds the agent of a run that has no config.toml.
            "has_mlp_top_policy": asa is not None and isinstance(asa.learner.actor(), NetworkActor),
            "objective": asa and asa.env.batch.objective.model_dump(),
        }

    @property
    def _steps_taken(self) -> int:
        return int(getattr(self._algo, "steps_taken", self.total_env_steps))

    def _write_summary(self) -> None:
        has_summary = hasattr(self._algo, "get_summary")
        summary = {
            "iterations": self.step_itr,
            "total_primitive_steps": self._steps_taken,
            **({"step_budget": self._step_budget} if self._step_budget else {}),
            **({"changes": self._changes} if self._changes else {}),
            **(self._algo.get_summary() if has_summary else {"skills_added": []}),
            **get_provenance(),
        }
        write_summary(self.directory.summary_path, summary)
