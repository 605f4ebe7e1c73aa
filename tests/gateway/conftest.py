"""One gateway for each module, on a journal that its tests write."""

import pytest

from tests.support.gateway import Gateway, Journal, core_with_tokens


@pytest.fixture(scope="module")
def journal(broker):
    with Journal(broker.fresh(), core_with_tokens()) as written:
        written.core.add_node("n1", cpus=64, gpus=4, outputs="/out", address="10.0.0.1")
        written.write()
        yield written


@pytest.fixture(scope="module")
def core(journal):
    return journal.core


@pytest.fixture(scope="module")
def gateway(journal, tmp_path_factory):
    with Gateway(journal.kafka, tmp_path_factory.mktemp("gateway")) as started:
        yield started.start()
        assert started.stop() == 0
        assert "Traceback" not in started.log()
        assert "secret-token" not in started.log()
