"""Nodes with a lifetime take no job that would outlast them, and leave by themselves."""

import pytest
from msgspec.structs import replace

from rota.scheduler.explain.why import why
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages import reports
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("brief", ends_at=core.now + 3600, streams_files=True)
    return core


def begin_leaving(core):
    inventory = replace(core.state.nodes["brief"].inventory, leaving=True)
    core.take(core.record("brief", reports.InventoryChanged(inventory)))


def test_it_takes_only_jobs_that_are_not_known_to_outlast_it(core):
    core.submit({"long": {"time_limit": "2h"}, "short": {"time_limit": "30m"}, "unlimited": {}})
    assert core.running() == ["1/short", "1/unlimited"]
    answer = why(core.state, Ref(1, "long"), core.now)
    assert "would outlast brief" in answer.summary and "leaves the cluster" in answer.nodes[0].reason
    core.advance(1801)
    core.submit({"short": {"time_limit": "30m"}})
    assert core.job_state("2/short") == "queued"
    core.add_node("lasting")
    assert core.seats("1/long") == core.seats("2/short") == [("lasting", [])]


def test_a_job_that_would_outlast_it_neither_reserves_nor_preempts_there(core):
    core.add_node("lasting")
    core.submit({"a": {"node": "lasting", "cpus": 3}, "b": {"node": "brief", "cpus": 3, "preemptible": True}})
    core.submit({"big": {"cpus": 4, "time_limit": "2h", "priority": 1}})
    core.submit({"small": {"count": 2}})
    core.advance(2)
    assert core.job_state("1/b") == "running"
    assert [each.nodes for each in core.state.reservations] == [["lasting"]]
    assert core.seats("3/small.0") == [("brief", [])] and core.job_state("3/small.1") == "queued"


def test_a_leaving_node_is_evacuated_and_then_removed(core):
    core.submit({"a": {}})
    begin_leaving(core)
    core.end("1/a", 143, "node_lost")
    assert core.job_state("1/a") == "queued"
    [sent] = core.facts_of(facts.FileOperationSent)
    core.take(core.record("brief", reports.FileOperationDone(sent.id)))
    core.silent.add("brief")
    core.tick(16)
    assert core.state.nodes == {}


def test_a_node_that_was_killed_is_removed_once_its_time_is_over(core):
    core.submit({"a": {}})
    core.silent.add("brief")
    core.tick(16)
    assert core.state.nodes["brief"].state == "unreachable"
    core.advance(3600)
    core.tick()
    assert core.state.nodes == {} and core.job_state("1/a") == "queued"


def test_a_node_that_returns_in_a_new_allocation_takes_work(core):
    begin_leaving(core)
    core.add_node("brief", session="second", starts=2, ends_at=core.now + 60)
    assert core.state.nodes["brief"].state == "ready"
