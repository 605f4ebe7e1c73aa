"""Fixtures on real parts. Each is started, and imported, only when a test asks for it."""

import contextlib

import pytest

from tests.support.privileges import REASON, require_root

SHARED_NODE = ("--cpus", "64", "--memory", "256G", "--gpus", "4", "--gpu-model", "NVIDIA A100")


def pytest_configure(config):
    config.addinivalue_line("markers", "root: the test needs root")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("root"):
        require_root()


def pytest_terminal_summary(terminalreporter):
    if skipped := sum(REASON in str(each.longrepr) for each in terminalreporter.stats.get("skipped", ())):
        terminalreporter.write_line(
            f"{skipped} tests were skipped: they need root, for Docker or other accounts."
        )


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real broker for the whole run. A test that must kill a broker starts its own `Brokers`."""
    from tests.support.brokers import Brokers

    with Brokers(tmp_path_factory.mktemp("kafka")) as brokers:
        yield brokers


@pytest.fixture
def kafka(broker):
    """The server's KafkaSettings under a fresh prefix, with the topics created."""
    return broker.fresh()


@pytest.fixture(scope="session")
def cluster(broker, tmp_path_factory):
    """A cluster that all tests share. Leave it as you found it: one ready node, no policy, no running job."""
    from tests.support.cluster import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster"), *SHARED_NODE, broker=broker) as shared:
        yield shared


@pytest.fixture
def start_cluster(request, tmp_path_factory):
    """Starts private clusters with the given flags of `rota up`, on the shared broker unless `own_kafka`."""
    from tests.support.cluster import Cluster

    with contextlib.ExitStack() as stack:

        def start(*flags, own_kafka=False, env=None):
            broker = None if own_kafka else request.getfixturevalue("broker")
            folder = tmp_path_factory.mktemp("cluster")
            return stack.enter_context(Cluster(folder, *flags, broker=broker, env=env))

        yield start


@pytest.fixture(scope="session")
def docker_engine():
    """One real Docker engine for the whole run. Remove the containers that you start."""
    from tests.support.docker import DockerEngine

    with DockerEngine() as engine:
        yield engine
