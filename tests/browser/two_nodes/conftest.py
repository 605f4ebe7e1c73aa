"""These tests share one cluster of two nodes, and each leaves it with no job running."""

import pytest

from tests.support.two_nodes import two_nodes
from tests.support.work import cancel_all


@pytest.fixture(scope="session")
def pair(broker, tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("pair"), broker) as cluster:
        yield cluster


@pytest.fixture
def tab(open_tab, pair):
    """Signed in as the admin."""
    return open_tab(pair).sign_in(pair.token)


@pytest.fixture(autouse=True)
def leave_nothing_running(pair):
    yield
    cancel_all(pair.client)
