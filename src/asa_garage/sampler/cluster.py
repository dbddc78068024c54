"""Start Ray so that it contacts nothing but loopback, or join a cluster that is running."""

import functools
import io
import logging
import os
import pickle
import secrets
import socket
import sys
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import cloudpickle

from asa_garage.core.errors import AsaError

_LOOPBACK = "127.0.0.1"
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_TEMPORARY_PATH_LENGTH = 32


def connect(address: str | None = None, cpus: int | None = None) -> bool:
    """Make Ray ready for use. Return whether this call did so, and thus should `disconnect`.

    A connection that the process already has is kept. Otherwise it joins the cluster at `address`
    or at `$RAY_ADDRESS`, and with neither it starts a private Ray with `cpus` cores.

    Raises:
        AsaError: If no cluster answers at the address.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return False
    address = address or os.environ.get("RAY_ADDRESS")
    if address and address != "local":
        _join_cluster(address)
    else:
        _start_private_cluster(cpus)
    return True


def _init_ray(address: str, **options: Any) -> None:
    """`ray.init`, but leaving this process its environment and its handling of SIGTERM."""
    # Ray's own handler would end training with no snapshot.
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"
    import ray
    from ray._private import ray_constants, utils

    # Under `uv run`, Ray would upload the working directory, and wait for workers to install it.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True
    with mock.patch.object(utils, "set_sigterm_handler"):
        ray.init(address, logging_level=logging.ERROR, **options)


def disconnect() -> None:
    """End a private Ray, or leave a cluster running."""
    import ray

    ray.shutdown()


def get_search_path() -> list[str]:
    """Return where this process finds modules.

    A task file may import its neighbours, in workers too.
    """
    return [str(Path(directory).resolve()) for directory in sys.path]


def extend_search_path(directories: list[str]) -> None:
    """Append `directories` to the module search path."""
    sys.path += [directory for directory in directories if directory not in sys.path]


def serialize(value: Any, shared: Any = None) -> bytes:
    """Pickle `value` without `shared`, of which each worker has its own copy.

    Raises:
        AsaError: If `value` cannot be pickled.
    """
    pickler = _Pickler(file := io.BytesIO())
    pickler.shared = shared
    try:
        pickler.dump(value)
        return file.getvalue()
    except Exception as error:
        raise AsaError(
            f"The task cannot be sent to workers ({error}). Create what cannot be pickled "
            "inside the task's `env` function, or use one worker."
        ) from error


def deserialize(pickled: bytes, shared: Any = None) -> Any:
    """Invert `serialize`, with this process's copy of `shared`."""
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.shared = shared
    return unpickler.load()


class _Pickler(cloudpickle.Pickler):
    shared: Any

    def persistent_id(self, value: Any) -> str | None:
        return "shared" if value is self.shared and value is not None else None


class _Unpickler(pickle.Unpickler):
    shared: Any

    def persistent_load(self, name: Any) -> Any:
        return self.shared


def _join_cluster(address: str) -> None:
    scheme, separator, _ = address.partition("://")
    if separator and scheme != "ray":
        raise AsaError(
            f"The Ray address {address!r} has the scheme {scheme}://. Use the head's HOST:PORT "
            "(port 6379 by default) or ray://HOST:PORT, not the dashboard's URL."
        )
    try:
        server = urlsplit(address if "://" in address else f"//{address}")
        if server.port:  # Ray itself would keep trying for minutes.
            socket.create_connection(
                (server.hostname, server.port), _CONNECT_TIMEOUT_SECONDS
            ).close()
        if server.hostname in (_LOOPBACK, "localhost"):
            _restrict_to_loopback()
        _init_ray(address)
    except ValueError as error:
        raise AsaError(f"The Ray address {address!r} cannot be used: {error}") from error
    except OSError as error:
        raise AsaError(
            f"No Ray cluster answers at {address}. Start one with `ray start --head`, "
            "or give no address to run on this machine."
        ) from error


def _restrict_to_loopback() -> None:
    # Without this, Ray swaps the loopback address for the machine's outward one. Its processes
    # read the variable, but this one has read it already if Ray was imported earlier.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def _provide_token() -> None:
    """Ray guards a private cluster with a token, and fails if it cannot store that under home."""
    home = Path(os.environ.get("HOME", os.devnull))
    is_stored = "RAY_AUTH_TOKEN_PATH" in os.environ or os.access(home / ".ray/auth_token", os.R_OK)
    if not is_stored and not os.access(home, os.W_OK | os.X_OK):
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


def _shorten_socket_paths() -> None:
    """A socket's path holds about a hundred bytes, most of which Ray's own names take."""
    directory = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
    if len(os.fsencode(directory)) > _MAX_TEMPORARY_PATH_LENGTH:
        os.environ["RAY_TMPDIR"] = "/tmp"


def _start_private_cluster(cpus: int | None) -> None:
    _restrict_to_loopback()
    _provide_token()
    _shorten_socket_paths()
    from ray._private import services
    from ray._private.node import Node

    options: dict[str, Any] = {"num_cpus": cpus, "num_gpus": 0, "_node_ip_address": _LOOPBACK}
    # `timeout` and job schedulers signal an entire process group, and a run needs its workers to
    # reach a snapshot. On Linux, Ray's processes end with their parent wherever they are.
    open_in_new_session = functools.partial(
        services.ConsolePopen, start_new_session=sys.platform == "linux"
    )
    # Even with no dashboard, the API server starts and probes the cloud metadata address. This is
    # private API, which is why Ray's version is pinned.
    with (
        mock.patch.object(Node, "start_api_server"),
        mock.patch.object(services, "ConsolePopen", open_in_new_session),
    ):
        _init_ray("local", include_dashboard=False, **options)
