import pytest
import threadpoolctl
from hypothesis import settings
from rooms import make_env, two_rooms, write_map  # noqa: F401
from toys import QUICK_SETTINGS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _limit_blas_threads():
    """Use one thread, as `Trainer` does. BLAS threads contend when tests share the cores."""
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def corner_run(tmp_path_factory):
    """A finished run that added one skill. Tests must not modify it."""
    from asa_garage.api import train

    return train("toys:corner", tmp_path_factory.mktemp("corner") / "run", QUICK_SETTINGS)


@pytest.fixture
def session():
    """A new TensorFlow session, which is the default one during the test."""
    from asa_garage.learners.graphs import make_session, use_session

    with make_session() as tf_session, use_session(tf_session):
        yield tf_session
