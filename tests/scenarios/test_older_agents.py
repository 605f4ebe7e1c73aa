"""An agent that would ignore `environment` and `setup` gets no job that has them."""

import pytest
from msgspec.structs import replace

from rota.scheduler.explain import why
from rota.schemas.messages import reports
from rota.schemas.messages.parts import PROTOCOL
from tests.support.core import Core, inventory


def add_node(core, name, *, is_old):
    hardware = replace(inventory(), version="1", streams_files=not is_old)
    core.take(
        reports.Reports(name, "first", "first", "", 0, hello=reports.Hello("nonce", PROTOCOL, 1, hardware))
    )


@pytest.mark.parametrize("keys", [{"environment": "requirements.txt"}, {"setup": "make"}])
def test_the_job_waits_for_a_newer_agent_and_says_so(keys):
    core = Core()
    add_node(core, "old", is_old=True)
    core.submit({"prepared": keys, "plain": {}})
    assert core.counts(1) == {"running": 1, "queued": 1}
    assert "agent upgraded" in " ".join(why.warnings(core.state, core.state.experiments[1]))
    add_node(core, "new", is_old=False)
    assert [node for node, _ in core.seats("1/prepared")] == ["new"]
