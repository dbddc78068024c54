import os
import threading
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from experiments.quick_sweeps import ASA_ARM, BASE_ARM, RecordingObserver, read_comparable_log

from asa_garage.experiments.sweep import sweep
from asa_garage.report.sweep_directory import SweepDirectory
from asa_garage.sampler import cluster
from asa_garage.tasks.maze_bot import maze_bot


@pytest.fixture
def cluster_address(tmp_path, monkeypatch):
    """Yield the address of a loopback cluster whose second node is killed during its first job."""
    # By default Ray takes about twenty seconds to mark a node as dead.
    monkeypatch.setenv("RAY_health_check_initial_delay_ms", "0")
    monkeypatch.setenv("RAY_health_check_period_ms", "300")
    monkeypatch.setenv("RAY_worker_niceness", "0")
    assert cluster.connect("local", cpus=1)
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    address, marker_path = ray.get_runtime_context().gcs_address, tmp_path / "job-started"
    parameters = RayParams(
        gcs_address=address,
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=0,
        object_store_memory=100 * 2**20,
        include_log_monitor=False,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    with mock.patch.dict(os.environ, JOB_STARTED_MARKER=str(marker_path)):
        node = Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
    test_finished = threading.Event()

    def kill_node_after_job_starts():
        while not (marker_path.exists() or test_finished.wait(0.1)):
            pass
        node.kill_all_processes(check_alive=False, allow_graceful=False)

    kill_thread = threading.Thread(target=kill_node_after_job_starts)
    kill_thread.start()
    yield address
    test_finished.set()
    kill_thread.join()
    cluster.disconnect()


def test_sweep_recovers_from_node_loss_and_matches_a_local_sweep(cluster_address, tmp_path):
    maze = maze_bot()

    def make_env():
        if "JOB_STARTED_MARKER" in os.environ:
            Path(os.environ["JOB_STARTED_MARKER"]).touch()
            threading.Event().wait()
        return maze.env()

    task, observer = replace(maze, env=make_env), RecordingObserver()
    distributed, local = (
        SweepDirectory(tmp_path / "distributed"),
        SweepDirectory(tmp_path / "local"),
    )
    assert (
        sweep(
            task,
            [BASE_ARM, ASA_ARM],
            [1, 2],
            distributed.path,
            address=cluster_address,
            observer=observer,
        )
        == {}
    )
    assert len(observer.lost_entries) >= 1
    assert sweep(task, [BASE_ARM, ASA_ARM], [1, 2], local.path, workers=1) == {}
    assert len(local.list_entries()) == 4
    for entry in local.list_entries():
        assert (
            distributed.read_result(entry)["evaluation"] == local.read_result(entry)["evaluation"]
        )
        assert read_comparable_log(distributed.get_run_path(entry)) == read_comparable_log(
            local.get_run_path(entry)
        )
