"""A node that is short of disk gets no new work, keeps what runs, and is used again when it has room."""

import pytest
from msgspec.structs import replace

from rota.scheduler.explain.why import why
from rota.schemas.base.ids import Ref
from rota.schemas.messages import reports
from rota.schemas.views import timestamp
from tests.support.core import Core

SHORT = "the disk of /data needs 3G free"


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=2)
    return core


def set_shortage(core, name, text):
    inventory = replace(core.state.nodes[name].inventory, short_of_disk=text)
    core.take(core.record(name, reports.InventoryChanged(inventory)))


def explain(core, ref):
    return why(core.state, Ref.parse(ref), core.now)


def test_running_jobs_go_on_and_new_ones_wait_until_there_is_room(core):
    core.submit({"old": {}})
    set_shortage(core, "a", SHORT)
    core.submit({"new": {}})
    assert core.running() == ["1/old"]
    answer = explain(core, "2/new")
    assert "a is short of disk" in answer.summary
    assert [(node.name, node.reason) for node in answer.nodes] == [("a", f"is short of disk ({SHORT})")]
    assert answer.can_ever_fit and answer.estimated_start is None
    set_shortage(core, "a", "")
    assert core.running() == ["1/old", "2/new"]


def test_a_reservation_and_its_forecast_leave_the_node(core):
    core.add_node("b", cpus=2)
    core.submit({"soon": {"node": "a", "time_limit": "1h"}, "late": {"node": "b", "time_limit": "5h"}})
    core.submit({"wide": {"cpus": 2}})
    core.submit({"narrow": {"count": 2, "time_limit": "2h"}})
    answer = explain(core, "2/wide")
    assert "reserved for it on a" in answer.summary
    assert answer.estimated_start == timestamp(core.now + 3600)
    set_shortage(core, "a", SHORT)
    assert all("a" not in reservation.nodes for reservation in core.state.reservations)
    assert explain(core, "2/wide").estimated_start >= timestamp(core.now + 5 * 3600)


def test_nothing_is_preempted_for_a_job_that_could_not_start_there(core):
    core.submit({"low": {"cpus": 2, "preemptible": True}})
    set_shortage(core, "a", SHORT)
    core.submit({"high": {"cpus": 2, "priority": 10}})
    core.advance(1)
    assert core.state.attempts["1/low"].stopping is None
    set_shortage(core, "a", "")
    core.advance(1)
    assert core.state.attempts["1/low"].stopping.reason == "preempted"


def test_prefetching_stops(core):
    core.submit({"a": {"count": 50, "cpus": 2}})
    core.end("1/a.0", line_length=3)
    assert len(core.state.nodes["a"].prefetched_jobs()) == 3
    set_shortage(core, "a", SHORT)
    for index in range(1, 5):
        core.end(f"1/a.{index}", line_length=3)
    assert core.counts(1) == {"succeeded": 5, "queued": 45}
