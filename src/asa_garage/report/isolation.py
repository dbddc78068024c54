"""Run code that can crash the process, such as OpenGL without a display, in a child process."""

import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

ResultT = TypeVar("ResultT")
_TIMEOUT_SECONDS = 20


def run_isolated(function: Callable[[], ResultT]) -> ResultT | None:
    """Call `function` in a forked child process whose output is discarded.

    Only Linux forks safely. Other platforms always have a display, and call it in this process.

    Returns:
        The result, which must be picklable, or None if the call raises, crashes or exceeds 20 s.
    """
    try:
        return _run_forked(function) if sys.platform == "linux" else function()
    except Exception:
        return None


def _run_forked(function: Callable[[], ResultT]) -> ResultT | None:
    with tempfile.TemporaryFile() as result_file:
        if not (child_pid := os.fork()):
            try:
                _configure_child_process()
                pickle.dump(function(), result_file)
                result_file.flush()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child_pid, 0)[1]:
            return None
        result_file.seek(0)
        result: ResultT = pickle.load(result_file)
        return result


def _configure_child_process() -> None:
    """Disable crash tracebacks and core dumps, start the timeout, and discard all output."""
    import faulthandler
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_TIMEOUT_SECONDS)
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
