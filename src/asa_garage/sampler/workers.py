"""Distribute episodes over Ray actors. An episode depends only on its key, so any may run it."""

import math
import time
from collections import Counter, deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from asa_garage.core.errors import AsaError, RestoreError, UserCodeError
from asa_garage.data.transitions import TransitionBatch
from asa_garage.envs.adapters.adapter import AdaptedEnv
from asa_garage.envs.batch import BatchEnv
from asa_garage.envs.success import SuccessEvidence
from asa_garage.hierarchy.rollout import collect
from asa_garage.hierarchy.skill_env import SkillEnv
from asa_garage.policies.actors import Actor, GarageActor
from asa_garage.policies.policy import Policy
from asa_garage.sampler import cluster
from asa_garage.sampler.distributed_env import DistributedSkillEnv, LaneHost, Reply, Request

#: Several chunks for each worker even out episodes of unequal length.
_CHUNKS_PER_WORKER = 3
_MAX_ATTEMPTS = 3
#: With quicker steps than this, an exchange in every round of a search costs more than it saves.
_MIN_DISTRIBUTED_STEP_SECONDS = 2e-3


class _Worker:
    """Runs in a Ray actor. Nothing that it needs loads TensorFlow."""

    def __init__(self, search_path: list[str]) -> None:
        cluster.extend_search_path(search_path)
        self._base: BatchEnv | None = None
        self._job: tuple[bytes, BatchEnv] | None = None
        self._host: LaneHost | None = None

    def collect(
        self, base: bytes | None, env: bytes, policy: bytes, keys: np.ndarray
    ) -> tuple[TransitionBatch, int, SuccessEvidence, float]:
        """Return the episodes, their steps, the success evidence, and the seconds taken.

        The task's environment, `base`, is sent only once. `env` is a wrapper of it.
        """
        if base is not None:
            self._base = cluster.deserialize(base)
        assert self._base is not None
        if self._job is None or self._job[0] != env:
            self._job = env, cluster.deserialize(env, self._base)
        steps_before, start = self._base.steps_taken, time.perf_counter()
        batch = collect(self._job[1], cluster.deserialize(policy, self._base), keys)
        steps, seconds = self._base.steps_taken - steps_before, time.perf_counter() - start
        return batch, steps, self._base.success_evidence, seconds

    def host(self, base: bytes | None, env: bytes) -> None:
        if base is not None:
            self._base = cluster.deserialize(base)
        self._host = LaneHost(cluster.deserialize(env, self._base))

    def serve(self, request: Request) -> Reply:
        assert self._host is not None
        return self._host.serve(request)


class WorkerPool:
    """Runs `collect` for `env` on `count` processes, which start when first needed.

    A single worker is this process. So is the only worker of an environment that can be open only
    once, or whose wrappers learn statistics, which the run could not store from other processes.

    Raises:
        AsaError: If `count` is below 1.
    """

    def __init__(self, env: SkillEnv, count: int) -> None:
        if count < 1:
            raise AsaError(f"workers must be >= 1, got {count}.")
        profile = env.env.profile if isinstance(env.env, AdaptedEnv) else None
        if count > 1 and profile and (profile.stateful_wrappers or profile.is_exclusive):
            reason = (
                "can be open only once"
                if profile.is_exclusive
                else "learns its observations' statistics"
            )
            profile.warn(f"{profile.name} {reason}, so workers={count} samples in one process.")
            count = 1
        self._env, self._worker_count = env, count
        self.actors: list[Any] = []
        self._owns_ray = False
        #: The pickled environment of the task, and the workers that have it.
        self._base = b""
        self._initialized: set[int] = set()
        #: The seconds of a primitive step in a worker, in the fastest chunk so far.
        self._step_seconds = math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._env, self._worker_count)

    def collect(self, policy: Policy, keys: np.ndarray) -> TransitionBatch:
        """Return one episode of `policy` for each of `keys`.

        Raises:
            AsaError: If there are several workers and `policy` needs TensorFlow.
        """
        if self._worker_count > 1 and isinstance(policy.actor, GarageActor):
            raise AsaError(
                "Workers run without TensorFlow, so they need a top policy that is a plain "
                "CategoricalMLPPolicy. Use one worker with this policy."
            )
        return self.collect_in(self._env, policy, keys)

    def collect_in(
        self, env: BatchEnv, policy: Policy | Actor, keys: np.ndarray
    ) -> TransitionBatch:
        """As `collect`, for another wrapper of the environment, such as one with a new skill."""
        if self._worker_count == 1:
            return collect(env, policy, keys)
        base = self._env.env
        job = cluster.serialize(env, base), cluster.serialize(policy, base)
        self._start_workers()
        size = math.ceil(len(keys) / (_CHUNKS_PER_WORKER * self._worker_count))
        chunks = [keys[index : index + size] for index in range(0, len(keys), size)]
        try:
            batches, steps, worker_evidence, seconds = zip(
                *self._run_chunks(job, chunks), strict=True
            )
        except BaseException:
            self.close()  # The other workers are still busy with a batch that is now abandoned.
            raise
        self._env.steps_taken += sum(steps)
        for evidence in worker_evidence:
            self._env.add_success_evidence(evidence)
        self._step_seconds = min(self._step_seconds, *np.divide(seconds, steps))
        return TransitionBatch.concatenate(batches)

    def distribute(self, env: SkillEnv) -> SkillEnv:
        """Return `env` with its lanes on the workers, if that is faster and changes nothing.

        This process acts as the first worker, so a search of one lane needs no exchange.
        """
        base = self._env.env
        is_slow = self._worker_count > 1 and self._step_seconds >= _MIN_DISTRIBUTED_STEP_SECONDS
        is_divisible = isinstance(base, AdaptedEnv) and not base.carries_state
        if not (is_slow and is_divisible and base.lane_count > 1):
            return env
        job = cluster.serialize(env, base)
        self._start_workers()
        others = range(1, self._worker_count)
        hosting = [
            self.actors[index].host.remote(self._get_base_once(index), job) for index in others
        ]
        local_host = LaneHost(cluster.deserialize(job, cluster.deserialize(self._base)))
        _fetch_from_hosts(hosting)
        return DistributedSkillEnv(env, self._worker_count, partial(self._exchange, local_host))

    def _exchange(self, local_host: LaneHost, requests: Mapping[int, Request]) -> dict[int, Reply]:
        calls = {
            index: self.actors[index].serve.remote(request)
            for index, request in requests.items()
            if index
        }
        replies = {0: local_host.serve(requests[0])} if 0 in requests else {}
        return replies | dict(zip(calls, _fetch_from_hosts(list(calls.values())), strict=True))

    def _start_workers(self) -> None:
        if not self.actors:
            self._base = cluster.serialize(self._env.env)
            self._owns_ray |= cluster.connect(cpus=self._worker_count)
            self.actors = [self._spawn_worker() for _ in range(self._worker_count)]

    def _get_base_once(self, worker: int) -> bytes | None:
        payload = None if worker in self._initialized else self._base
        self._initialized.add(worker)
        return payload

    def close(self) -> None:
        """End the workers, and Ray if this pool started it."""
        actors, self.actors, self._initialized = self.actors, [], set()
        if actors:
            import ray

            for actor in actors if ray.is_initialized() else ():
                ray.kill(actor)
        if self._owns_ray:
            self._owns_ray = False
            cluster.disconnect()

    def _spawn_worker(self) -> Any:
        import ray

        # Reserving no core means that a run inside a busy cluster never waits for one for ever.
        remote = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Worker)
        return remote.remote(cluster.get_search_path())

    def _run_chunks(self, job: tuple[bytes, bytes], chunks: list[np.ndarray]) -> list[Any]:
        import ray

        pending, idle = deque(range(len(chunks))), list(range(self._worker_count))
        running: dict[Any, tuple[int, int]] = {}
        results: dict[int, Any] = {}
        failure_counts: Counter[int] = Counter()
        while pending or running:
            while pending and idle:
                worker, chunk = idle.pop(), pending.popleft()
                call = self.actors[worker].collect.remote(
                    self._get_base_once(worker), *job, chunks[chunk]
                )
                running[call] = worker, chunk
            (call,), _ = ray.wait(list(running))
            worker, chunk = running.pop(call)
            idle.append(worker)
            try:
                results[chunk] = _fetch_results(call)
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                failure_counts[chunk] += 1
                if failure_counts[chunk] == _MAX_ATTEMPTS:
                    raise AsaError(
                        f"A worker died {_MAX_ATTEMPTS} times on the same episodes. Run with one "
                        "worker to see what makes the environment crash."
                    ) from error
                ray.kill(self.actors[worker])
                self.actors[worker] = self._spawn_worker()
                self._initialized.discard(worker)
                pending.append(chunk)
        return [results[chunk] for chunk in range(len(chunks))]


def _fetch_results(calls: Any) -> Any:
    import ray

    try:
        return ray.get(calls)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, AsaError | UserCodeError):
            raise error.cause from error  # Ray's error holds the worker's traceback.
        raise


def _fetch_from_hosts(calls: list[Any]) -> Any:
    import ray

    try:
        return _fetch_results(calls) if calls else []
    except ray.exceptions.RayActorError as error:
        raise RestoreError("A worker died, and its saved states are lost.") from error
