"""Display training progress in a Jupyter notebook, without a dependency on ipywidgets."""

import contextlib
import html
import sys
import time
from collections.abc import Iterator

from asa_garage.report.progress_monitor import monitor_progress
from asa_garage.runs.config import Config

#: Jupyter drops output that exceeds its message rate limit.
_MIN_UPDATE_INTERVAL_SECONDS = 0.2


@contextlib.contextmanager
def show_notebook_progress(config: Config) -> Iterator[None]:
    """Display a progress bar and log messages within the context. A no-op outside Jupyter."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield
        return
    from IPython.display import display

    total, unit = (config.steps, "steps") if config.steps else (config.iterations, "iterations")
    mime_bundle, last_update_time = {"text/plain": "Nothing was trained."}, 0.0
    handle = display({"text/plain": "Starting"}, raw=True, display_id=True)

    def update_display(completed: int, status: str) -> None:
        nonlocal mime_bundle, last_update_time
        text = f"{completed:,} of {total:,} {unit}: {status}"
        bar = f'<progress value="{completed}" max="{total}"></progress> {html.escape(text)}'
        mime_bundle = {"text/plain": text, "text/html": bar}
        if time.monotonic() > last_update_time + _MIN_UPDATE_INTERVAL_SECONDS:
            handle.update(mime_bundle, raw=True)
            last_update_time = time.monotonic()

    try:
        with monitor_progress(config, print, update_display):
            yield
    finally:
        handle.update(mime_bundle, raw=True)
