import importlib.util
import os
import platform
import shutil

import pytest
from hypothesis import settings
from paths import DATA

from benchmarks.postgres import running as running_postgres
from vpr_ros.fleet.store.connection import connected
from vpr_ros.nodes.common.processes import isolate

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

isolate()
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def ros_home(tmp_path_factory):
    """Nodes keep their maps there, and must not push out the developer's own."""
    os.environ["ROS_HOME"] = str(tmp_path_factory.mktemp("ros_home"))


def pytest_configure(config):
    """A parallel worker keeps to one core, or its threads would spin against the others'."""
    if hasattr(config, "workerinput"):
        cores = sorted(os.sched_getaffinity(0))
        number = int(config.workerinput["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, {cores[number % len(cores)]})


def pytest_runtest_setup(item):
    if item.get_closest_marker("data") and not DATA.is_dir():
        pytest.skip(f"no real data in {DATA}")
    if item.get_closest_marker("ros") and not all(
        map(importlib.util.find_spec, ["rclpy", "vpr_ros.msg"])
    ):
        pytest.skip("no rclpy, or the messages are not built")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI on x86-64 has all that these tests need, so there a skip is a failure."""
    report = yield
    required = any(item.get_closest_marker(name) for name in ("ros", "data", "tool", "install"))
    if (
        report.skipped
        and required
        and os.environ.get("VPR_NO_SKIPS")
        and platform.machine() == "x86_64"
    ):
        report.outcome, report.longrepr = "failed", f"must not be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    """A real server on loopback. Tests that use it are marked `tool`."""
    if not shutil.which("initdb"):
        pytest.skip("PostgreSQL with pgvector is not on the path")
    with running_postgres(fsync="off") as server:  # It still outlives a kill.
        with connected(server.address()) as connection:
            query = "SELECT FROM pg_available_extensions WHERE name = 'vector'"
            if not connection.execute(query).fetchall():
                pytest.skip("the PostgreSQL on the path has no pgvector")
        yield server


@pytest.fixture
def store(postgres):
    """The address of an empty database, with its password."""
    return postgres.new_database()


@pytest.fixture
def peers():
    """Makes participants, each in a namespace of its own."""
    import rclpy
    from graph import Peer

    made = []
    rclpy.init()
    yield lambda: made.append(Peer()) or made[-1]
    for participant in made:
        participant.node.destroy_node()
    rclpy.shutdown()


@pytest.fixture
def peer(peers):
    return peers()
