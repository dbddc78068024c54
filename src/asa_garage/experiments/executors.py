"""Executors that run a sweep's jobs in this process or on Ray workers."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Protocol

import cloudpickle
import psutil

from asa_garage.experiments.jobs import Failure, FileContents, JobRequest, run_job
from asa_garage.sampler import cluster


class Executor(Protocol):
    """Runs job requests, possibly concurrently."""

    @property
    def capacity(self) -> int:
        """The maximum number of concurrent jobs."""

    def submit(self, request: JobRequest) -> Future[FileContents | Failure]:
        """Schedule `run_job(request)`. The future raises only if the job's worker was lost."""


class InProcessExecutor:
    """An `Executor` that runs each job synchronously in `submit`."""

    capacity = 1

    def submit(self, request: JobRequest) -> Future[FileContents | Failure]:
        """Submit a job for execution."""
        future: Future[FileContents | Failure] = Future()
        future.set_result(run_job(request))
        return future


class RayExecutor:
    """An `Executor` on a connected Ray cluster. Workers are reused, so TensorFlow loads once each.

    Args:
        max_workers: The maximum number of concurrent jobs, or None for the cluster's CPU count.
    """

    def __init__(self, max_workers: int | None) -> None:
        import ray

        self._ray, self._max_workers = ray, max_workers
        # `dispatch_jobs` does the retries, so that it can report them.
        self._remote_function = ray.remote(num_cpus=1, max_retries=0)(_run_serialized_job)

    @property
    def capacity(self) -> int:
        """The maximum number of concurrent jobs."""
        # Not cached, because nodes can join and leave the cluster.
        return self._max_workers or max(1, int(self._ray.cluster_resources().get("CPU", 1)))

    def submit(self, request: JobRequest) -> Future[FileContents | Failure]:
        """Submit a job for execution."""
        payload = cluster.serialize(request)
        return self._remote_function.remote(payload, cluster.get_search_path()).future()


def _run_serialized_job(payload: bytes, search_path: list[str]) -> FileContents | Failure:
    cluster.extend_search_path(search_path)
    try:
        request = cloudpickle.loads(payload)
    except ImportError as error:
        return Failure(f"{error} on a worker. Install the task's dependencies on every node.")
    return run_job(request)


@contextlib.contextmanager
def open_executor(workers: int | None, address: str | None, job_count: int) -> Iterator[Executor]:
    """Yield an executor, and disconnect from Ray on exit if this call connected to it.

    Args:
        workers: The maximum number of concurrent jobs, or None for one per CPU core.
        address: The address of a running Ray cluster, or None for this machine. Without an
            address, a single worker runs in this process and Ray is not started.
        job_count: The number of jobs, which bounds the number of local workers.
    """
    local_workers = min(workers or _count_cpu_cores(), job_count)
    if local_workers == 1 and not address:
        yield InProcessExecutor()
        return
    # By default Ray raises its workers' niceness, which starves them on a loaded machine.
    os.environ.setdefault("RAY_worker_niceness", "0")
    owns_connection = cluster.connect(address, cpus=local_workers)
    try:
        yield RayExecutor(workers)
    finally:
        if owns_connection:
            cluster.disconnect()


def _count_cpu_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
