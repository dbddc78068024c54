"""An error names its cause, and not a component that happened to fail because of it."""

import numba
import pytest

from asa_garage import AsaError, load_task, train
from asa_garage.numerics.jit import jit
from asa_garage.sampler import cluster


def test_a_list_of_tasks_is_refused(tmp_path):
    with pytest.raises(AsaError, match=r"`task` must be one Task .* got list"):
        train(["maze-bot", "coin-gatherer"], tmp_path / "run")
    with pytest.raises(AsaError, match="must be a string, got list"):
        load_task(["maze-bot"])
    assert not any(tmp_path.iterdir())


def test_disabled_compilation_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(AsaError, match="NUMBA_DISABLE_JIT is 1"):
        jit(lambda: 0)


def test_a_dashboard_url_is_refused_before_any_connection(monkeypatch):
    monkeypatch.delattr(cluster.socket, "create_connection")
    monkeypatch.delattr(cluster, "_init_ray")
    with pytest.raises(AsaError, match=r"scheme http://.*HOST:PORT"):
        cluster._join_cluster("http://127.0.0.1:8265")
