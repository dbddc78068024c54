"""Forward a training run's log messages and progress to callbacks."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from asa_garage.core.formatting import format_number
from asa_garage.runs.config import Config

#: The text template and the format spec of each `Evaluation/` column in a status line.
_STATUS_FORMATS = {
    "AverageReturn": ("return {}", ".2f"),
    "SuccessRate": ("success {}", ".0%"),
    "AveragePrimitiveSteps": ("{} steps", ".0f"),
}


def format_status(row: Mapping[str, float]) -> str:
    """Format the return, success rate and episode length of a progress row, if they are finite."""
    return ", ".join(
        template.format(format_number(value, format_spec))
        for column, (template, format_spec) in _STATUS_FORMATS.items()
        if math.isfinite(value := row.get(f"Evaluation/{column}", math.nan))
    )


@contextlib.contextmanager
def monitor_progress(
    config: Config | None,
    on_message: Callable[[str], None],
    on_progress: Callable[[int, str], None],
) -> Iterator[None]:
    """Attach callbacks to dowel's global logger for the duration of the context.

    Args:
        config: The run's settings, or None if it has no config file.
        on_message: Called with each log message, prefixed with the completed iteration count.
        on_progress: Called after each iteration with the progress and `format_status` of its row.
            Progress is in primitive steps if `config.steps` is set, and otherwise in iterations.
    """
    import dowel

    from asa_garage.learners.logs import LogMessage  # Loads TensorFlow.

    class CallbackOutput(dowel.LogOutput):
        types_accepted = (LogMessage, dowel.TabularInput)
        message_prefix = ""

        def record(self, data: Any, prefix: str = "") -> None:
            if isinstance(data, LogMessage):
                on_message(f"{self.message_prefix}{data}")
                return
            row = data.as_dict
            iteration_count = row["Iteration"] + 1
            self.message_prefix = f"Iteration {iteration_count}: "
            completed = row["TotalEnvSteps"] if config and config.steps else iteration_count
            on_progress(completed, format_status(row))

    dowel.logger.add_output(CallbackOutput())
    try:
        yield
    finally:
        dowel.logger.remove_output_type(CallbackOutput)
