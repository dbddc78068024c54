"""Defer SIGINT and SIGTERM to the end of an iteration, where a snapshot can be written."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType


class TrainingInterrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped training. The run in `directory` can be resumed."""

    def __init__(self, directory: Path, signal_number: int) -> None:
        super().__init__(f"Stopped. The run in {directory} can be resumed from its last snapshot.")
        self.directory, self.signal_number = directory, signal_number


@dataclass
class StopRequest:
    """The deferred signal, if any, that asked the run in `directory` to stop."""

    directory: Path
    signal_number: int | None = None

    @property
    def is_pending(self) -> bool:
        """Whether a signal has been deferred."""
        return self.signal_number is not None

    def raise_if_pending(self) -> None:
        """Raise `TrainingInterrupted` if a signal has been deferred."""
        if self.signal_number is not None:
            raise TrainingInterrupted(self.directory, self.signal_number)


@contextlib.contextmanager
def defer_stop_signals(directory: Path, is_saved: Callable[[], bool]) -> Iterator[StopRequest]:
    """Record the first SIGINT or SIGTERM in the yielded request, for the block to act on.

    Outside the main thread no handlers are installed.

    Args:
        directory: The run directory, for the error message.
        is_saved: Returns whether every finished iteration is in a snapshot.

    Raises:
        TrainingInterrupted: Immediately on a second signal, or on the first if `is_saved()`. It
            also replaces an exception that follows a deferred signal.
    """
    request = StopRequest(directory)

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        if request.is_pending or is_saved():
            raise TrainingInterrupted(directory, signal_number)
        request.signal_number = signal_number

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield request
    except Exception:
        request.raise_if_pending()  # The signal may have killed the sampler's workers.
        raise
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
