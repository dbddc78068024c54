"""The properties and counters that all instances of one external environment share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from asa_garage.core.errors import AsaError, UserCodeError, emit_task_warning
from asa_garage.envs.adapters.change_tracking import TrackingRules
from asa_garage.envs.adapters.exclusive import close_exclusive_pools
from asa_garage.envs.adapters.introspection import AttributePath
from asa_garage.envs.adapters.output_files import OutputGuard
from asa_garage.envs.adapters.randomness import redirect_global_rngs
from asa_garage.envs.adapters.snapshots import SnapshotLayout
from asa_garage.envs.adapters.time_limits import TimeLimitInfo
from asa_garage.envs.adapters.wrapper_state import StatefulWrapper
from asa_garage.envs.success import SuccessEvidence

#: `success(observation, info)`, evaluated after an episode's last step.
SuccessPredicate = Callable[[Any, dict[str, Any]], bool]
#: The `info` keys that report success in Stable-Baselines3 and in garage.
SUCCESS_KEYS = ("is_success", "success")


@dataclass(eq=False)
class EnvProfile:
    """An environment's factory and step counter, and the properties that `probe_env` measures."""

    factory: Callable[[], Any]
    success: SuccessPredicate | None
    #: Whether text that can vary is encoded into the flat observations.
    observe_text: bool = True
    #: The text members that are omitted because they never varied in probing, by key path.
    constant_texts: dict[tuple[Any, ...], str] = field(default_factory=dict)
    #: The subject of error messages.
    name: str = "The environment"
    steps_taken: int = 0
    success_evidence: SuccessEvidence = SuccessEvidence.NONE
    #: Whether an episode with no success flag succeeds if a positive terminal reward is its first.
    infers_success: bool = True
    #: The warnings emitted so far.
    notes: list[str] = field(default_factory=list)
    observation_space: Any = None
    action_space: Any = None
    generator_paths: list[AttributePath] = field(default_factory=list)
    #: The generators that each reset replaces with new ones, created from its seed.
    replaced_generator_paths: list[AttributePath] = field(default_factory=list)
    #: Whether the environment draws from `numpy.random` or `random`.
    uses_global_rngs: bool = False
    time_limits: list[TimeLimitInfo] = field(default_factory=list)
    #: The step at which two probe episodes were truncated, if no layer declares that limit.
    undeclared_time_limit: int | None = None
    #: An upper bound on episode length, unless the limit grows far beyond its probed values.
    episode_bound: int | None = None
    #: Whether an instance's pre-reset state, the key and the actions determine an episode.
    is_replayable: bool = False
    #: Whether instances interfere with each other, as those of a simulator with global state do.
    shares_state: bool = False
    #: Whether probing found state that persists across episodes.
    carries_state: bool = False
    #: Whether some of its state cannot be stored with a run.
    has_unstored_state: bool = False
    #: None if loading tracked changes breaks an instance, in which case none are stored.
    tracking_rules: TrackingRules | None = None
    #: The snapshot layout of the pre-reset state, from which a replay starts.
    pre_reset_layout: SnapshotLayout | None = None
    records_pre_reset_state: bool = False
    #: Whether only one instance can be open at a time.
    is_exclusive: bool = False
    #: The observation wrappers that learn, innermost first.
    stateful_wrappers: list[StatefulWrapper] = field(default_factory=list)
    #: Whether `step` runs under an `OutputGuard`: during probing, and later if that saw a write.
    guards_steps: bool = True
    writes_files: bool = False
    #: See `OutputGuard`. While it is None, the output of all new instances is discarded.
    shared_logs: dict[Path, Path] | None = field(default_factory=dict)
    #: The episodes truncated by a limit that was assumed, because the environment states none.
    shortened_episode_count: int = 0

    @contextmanager
    def wrap_user_errors(self) -> Iterator[None]:
        """Re-raise an exception from the environment as a `UserCodeError` that names it."""
        try:
            yield
        except (AsaError, UserCodeError):
            raise
        except Exception as error:
            raise UserCodeError(self.name, error) from error

    def make_env(self, guard: OutputGuard | None = None) -> Any:
        """Call `factory` with seeded global generators, so all lanes get the same random layout.

        Args:
            guard: Guards the files that `factory` writes. By default, that of a temporary instance.

        Raises:
            UserCodeError: If `factory` raises.
        """
        guard = guard or OutputGuard()
        if self.is_exclusive:
            close_exclusive_pools(self.name)
        try:
            with self.wrap_user_errors(), redirect_global_rngs(np.random.default_rng(0)):
                env = guard.call(self.factory)
        except UserCodeError:
            if not close_exclusive_pools():  # Another task may hold the only possible instance.
                raise
            return self.make_env(guard)
        self.writes_files |= guard.write_count > 0
        return env

    def warn(self, message: str) -> None:
        """Emit `message` as a `TaskWarning` and append it to `notes`, unless it is a duplicate."""
        if message not in self.notes:
            self.notes.append(message)
            emit_task_warning(message)
