"""Fixtures on real parts. Each is started only when a test asks for it."""

import pytest

from tests.support.brokers import Brokers


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real broker for the whole run. A test that must kill a broker starts its own `Brokers`."""
    with Brokers(tmp_path_factory.mktemp("kafka")) as brokers:
        yield brokers


@pytest.fixture
def kafka(broker):
    """The server's KafkaSettings under a fresh prefix, with the topics created."""
    return broker.fresh()
