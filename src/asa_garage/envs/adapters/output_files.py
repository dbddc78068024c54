"""Keep the instances of one environment from overwriting files, their own or the user's.

Each instance is built by the same function, so all use the same paths. No path is redirected,
because an environment may read back a file that it generates. Instead, a file that `open` would
truncate is first renamed, and the conflict is resolved when the environment's call returns.
"""

import builtins
import contextlib
import fcntl
import io
import itertools
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

from asa_garage.envs.adapters.introspection import find_components

#: The modification time of each file that a temporary instance in this process left behind.
_TEMPORARY_FILES: dict[Path, int] = {}
_LOCK_TIMEOUT_SECONDS = 5


class _Write(NamedTuple):
    """A file opened for writing, and the new path of the file that had its name, if any."""

    handle: IO[Any]
    backup: Path | None


class OutputGuard:
    """Guards the files that one instance opens with a mode that truncates.

    Args:
        shared_logs: Maps each requested path to the text file that the lanes of one environment
            append to. It is updated in place. None for a temporary instance, whose output is
            discarded.

    Attributes:
        write_count: The number of files that guarded calls have opened for writing.
    """

    def __init__(self, shared_logs: dict[Path, Path] | None = None) -> None:
        self._shared_logs, self.write_count = shared_logs, 0
        self._own_paths: set[Path] = set()

    @property
    def is_temporary(self) -> bool:
        """Whether the instance only probes or replays, so that its output is discarded."""
        return self._shared_logs is None

    def call(
        self, function: Callable[..., Any], *args: Any, owner: Any = None, **kwargs: Any
    ) -> Any:
        """Return `function(*args, **kwargs)`, preserving every file that it would truncate.

        Args:
            function: The environment's factory, or one of its methods.
            *args: Its positional arguments.
            owner: The environment, or None if `function` creates it.
            **kwargs: Its keyword arguments.
        """
        writes: dict[Path, _Write] = {}
        locks: dict[Path, int] = {}
        original_open, thread_id, result = builtins.open, threading.get_ident(), None

        def open_with_guard(file: Any, mode: Any = "r", *options: Any, **named_options: Any) -> Any:
            is_guarded = "w" in mode and threading.get_ident() == thread_id
            path = self._resolve_path(file) if is_guarded else None
            if path is None or path in writes:
                return original_open(file, mode, *options, **named_options)
            _lock_directory(path.parent, locks)
            backup = _rename_existing_file(path)
            try:
                writes[path] = _Write(original_open(file, mode, *options, **named_options), backup)
            except BaseException:
                if backup:
                    backup.replace(path)
                raise
            return writes[path].handle

        saved_functions = builtins.open, io.open
        builtins.open = io.open = open_with_guard
        try:
            result = function(*args, **kwargs)
        finally:
            builtins.open, io.open = saved_functions
            thread_id = 0  # The environment may have kept a reference to `guarded_open`.
            try:
                for path, write in writes.items():
                    self._resolve_write(path, write, owner, result)
            finally:
                for descriptor in locks.values():
                    os.close(descriptor)
        return result

    def _resolve_path(self, file: Any) -> Path | None:
        """Return the real path of `file`, or None if it needs no guard."""
        if isinstance(file, int):
            return None
        path = Path(os.path.realpath(os.fsdecode(file)))
        is_special = path.exists() and not path.is_file()
        is_writable = os.access(path.parent, os.W_OK | os.R_OK) and path.parent.is_dir()
        return path if is_writable and not is_special and path not in self._own_paths else None

    def _resolve_write(self, path: Path, write: _Write, owner: Any, result: Any) -> None:
        self.write_count += 1
        handle, backup = write
        if not path.exists():  # The environment has renamed or removed its file.
            if backup:
                backup.replace(path)
        elif handle.closed:
            self._resolve_closed_file(path, backup, is_construction=owner is None)
        else:
            # A batched environment is used as it is, so it is never a temporary instance.
            is_batched = hasattr(result, "lane_count") or hasattr(result, "num_envs")
            components = [] if is_batched else find_components(result if owner is None else owner)
            is_held = any(handle is each for each in components)
            is_shareable = is_held and owner is None and isinstance(handle, io.TextIOWrapper)
            self._resolve_log(path, write, is_held, is_shareable)

    def _resolve_closed_file(self, path: Path, backup: Path | None, is_construction: bool) -> None:
        """Keep the new file at `path`, from where it may be read back, unless it is redundant."""
        if backup and backup.stat().st_mtime_ns == _TEMPORARY_FILES.get(path):
            backup.unlink()
        elif backup:
            old_content, new_content = backup.read_bytes(), path.read_bytes()
            # A constructor that writes only the header of a log must not remove its rows.
            is_header = is_construction and old_content.startswith(new_content)
            if (
                is_header
                or old_content == new_content
                or (self.is_temporary and not is_construction)
            ):
                backup.replace(path)
                return
        if self.is_temporary:
            _TEMPORARY_FILES[path] = path.stat().st_mtime_ns
        else:
            self._own_paths.add(path)

    def _resolve_log(self, path: Path, write: _Write, is_held: bool, is_shareable: bool) -> None:
        """Give an open file its final name, and return `path` to the file that had it."""
        (handle, backup), logs = write, self._shared_logs
        if _is_locked(path):  # A lock file must keep its identity.
            return
        handle.flush()
        if logs is None and is_held:
            path.unlink()
        elif logs is not None and is_shareable and path in logs:
            path.unlink()  # It holds only a duplicate header.
            if backup:
                backup.replace(path)
            _append_to(handle, logs[path])
            return
        else:
            final_path = path
            if backup and not backup.stat().st_size:
                backup.unlink()
                backup = None
            elif backup:  # Swap the two files.
                spare_path = backup.replace(_find_unused_path(path))
                final_path, backup = path.replace(backup), spare_path
            if logs is not None and is_shareable:
                logs[path] = final_path
                _append_to(handle, final_path)
        if backup:
            backup.replace(path)


def guard_video_recorder(layer: Any, shared_logs: dict[Path, Path] | None) -> None:
    """If `layer` is Gymnasium's `RecordVideo`, which writes through ffmpeg, guard its videos.

    Of the lanes that share `shared_logs` (see `OutputGuard`), the first to finish a video of some
    name writes it, with a numeric suffix if that file exists. A temporary instance writes none.
    """
    if not {"video_folder", "_video_name", "recorded_frames"} <= vars(layer).keys():
        return

    def stop_recording() -> None:
        path = Path(layer.video_folder, f"{layer._video_name}.mp4")
        if shared_logs is None or path in shared_logs:
            layer.recorded_frames, layer.recording, layer._video_name = [], False, None
            return
        name, locks = layer._video_name, dict[Path, int]()
        names = (f"{name}-{number}" if number > 1 else name for number in itertools.count(1))
        directory = path.parent
        with contextlib.ExitStack() as stack:
            _lock_directory(directory, locks)
            for descriptor in locks.values():
                stack.callback(os.close, descriptor)
            layer._video_name = next(
                each for each in names if not (directory / f"{each}.mp4").exists()
            )
            shared_logs[path] = directory / f"{layer._video_name}.mp4"
            type(layer).stop_recording(layer)

    layer.stop_recording = stop_recording


def _lock_directory(directory: Path, locks: dict[Path, int]) -> None:
    """Exclude other processes, such as workers, until the descriptor in `locks` is closed.

    After a timeout it continues without the lock, which may be a run's or this process's own.
    """
    if directory not in locks:
        locks[directory] = os.open(directory, os.O_RDONLY)
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(locks[directory], fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                time.sleep(0.01)
            except OSError:  # The file system has no locks.
                return


def _rename_existing_file(path: Path) -> Path | None:
    """Rename the file at `path`, unless it is missing or locked, and return its new path."""
    return path.replace(_find_unused_path(path)) if path.exists() and not _is_locked(path) else None


def _is_locked(path: Path) -> bool:
    """Return whether any descriptor holds an `flock` on `path`."""
    with contextlib.suppress(OSError), contextlib.closing(io.FileIO(path)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _find_unused_path(path: Path) -> Path:
    """Return `path` with a numeric prefix, which Stable-Baselines3's `load_results` also finds."""
    candidates = (path.with_name(f"{number}.{path.name}") for number in itertools.count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def _append_to(handle: Any, path: Path) -> None:
    """Make the text file `handle` append complete lines to `path`."""
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(descriptor, handle.fileno(), inheritable=False)
    os.close(descriptor)
    handle.reconfigure(line_buffering=True)
