"""Node sessions and liveness: which agent may use a name, which reports count, and when a node is declared lost."""

import pytest
from msgspec.structs import replace

from rota.scheduler.engine import Engine
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.orders import Refused
from tests.support.core import Core, inventory


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1", cpus=1)
    core.submit({"a": {}})
    core.add_node("n2", cpus=1)
    return core


def refusals(core):
    return [record for _, record in core.dispatches if isinstance(record, Refused)]


def test_reports_count_once_and_only_in_sequence(core):
    record = core.record("n1", reports.RankEnded("1/a", 1, 0, "exit", 0))
    core.take(replace(record, first=record.first + 1))
    core.take(replace(record, timeline="former"))
    assert core.job_state("1/a") == "running"
    core.take(record)
    core.take(record)
    assert len(core.facts_of(facts.RankEnded)) == 1
    assert core.dispatches[-1][1].taken == record.first


def test_a_node_cannot_end_the_rank_of_another(core):
    core.take(core.record("n2", reports.RankEnded("1/a", 1, 0, "exit", 0)))
    assert core.job_state("1/a") == "running"
    assert core.state.nodes["n2"].taken == 1


def test_a_node_that_lags_for_two_heartbeats_is_sent_a_sync(core):
    behind = core.record("n1")
    core.act(commands.Pause, "1/a")
    core.silent = {"n1"}
    core.tick(5)
    core.take(behind)
    assert core.dispatches[-1][1].sync is None
    core.tick(5)
    core.take(behind)
    assert [(each.start.job, each.paused) for each in core.dispatches[-1][1].sync.ranks] == [("1/a", True)]


def test_a_silent_node_is_unreachable_and_then_lost_and_its_job_moves(core):
    core.silent = {"n1"}
    core.tick(14)
    assert core.state.nodes["n1"].state == "ready"
    core.tick(1)
    assert core.state.nodes["n1"].state == "unreachable"
    core.tick(284)
    assert core.seats("1/a") == [("n1", [])]
    core.tick(1)
    assert core.state.nodes["n1"].state == "lost"
    assert core.seats("1/a") == [("n2", [])]

    core.take(core.record("n1", reports.RankEnded("1/a", 1, 0, "exit", 0)))
    assert core.state.nodes["n1"].state == "ready"
    assert core.job_state("1/a") == "running", "the old attempt has lost its authority"
    assert core.dispatches[-1][1].sync.ranks == []


def test_silence_is_timed_while_the_leaders_clock_is_behind_the_journals(core):
    core.now -= 3600
    core.silent = {"n1"}
    core.tick(16)
    assert core.state.nodes["n1"].state == "unreachable"


def test_an_outage_of_the_scheduler_or_kafka_blames_no_node(core):
    core.silent = {"n1", "n2"}
    core.tick(10)
    core.now += 1000
    for number in range(1000):
        core.take(reports.Tick(0, number))
    core.tick(10)
    assert not core.facts_of(facts.NodeUnreachable)


def test_while_most_nodes_are_silent_none_is_lost(core):
    core.add_node("n3")
    core.silent = {"n1", "n2"}
    core.tick(400)
    assert not core.facts_of(facts.NodeLost)


def test_a_new_leader_gives_no_work_to_a_node_that_has_not_answered_it(core):
    core.end("1/a")
    core.engine = Engine(core.state, epoch=0)
    core.silent = {"n1"}
    core.submit({"b": {"count": 2}})
    core.tick(2)
    assert [core.seats(job) for job in core.running()] == [[("n2", [])]]
    core.take(core.record("n1"))
    assert core.running() == ["2/b.0", "2/b.1"]


def test_a_restart_is_accepted_at_once_and_keeps_its_job(core):
    core.add_node("n1", session="second", starts=2, cpus=1)
    assert core.state.nodes["n1"].session == "second"
    assert core.state.attempts["1/a"].number == 1


def test_a_second_agent_with_the_same_name_is_refused_while_the_first_is_alive(core):
    core.add_node("n1", incarnation="other", session="rival")
    core.tick()
    assert [refusal.session for refusal in refusals(core)] == ["rival"]
    assert core.state.nodes["n1"].session == "first"


def test_a_wiped_node_is_accepted_once_the_first_is_silent_and_its_job_is_lost(core):
    core.silent = {"n1"}
    core.add_node("n1", incarnation="other", session="second")
    core.tick(15)
    core.add_node("n1", incarnation="other", session="second")
    assert not refusals(core)
    assert [ended.reason for ended in core.facts_of(facts.AttemptEnded)] == ["node_lost"]


def test_an_agent_of_another_protocol_is_refused_with_both_versions(core):
    core.take(reports.Reports("n3", "i", "s", "", 0, hello=reports.Hello("nonce", 99, 1, inventory())))
    assert "protocol 99 and the cluster 1" in refusals(core)[0].reason
    assert "n3" not in core.state.nodes


def test_a_drained_node_finishes_its_job_and_takes_no_more(core):
    assert core.command(commands.RemoveNode("n1")).status == "conflict"
    core.command(commands.Drain("n1", "new disk"))
    assert core.state.nodes["n1"].state == "draining"
    core.end("1/a")
    assert core.state.nodes["n1"].state == "drained"
    core.submit({"b": {"count": 2}})
    assert core.running() == ["2/b.0"]
    core.command(commands.Undrain("n1"))
    assert core.running() == ["2/b.0", "2/b.1"]


def test_removing_an_unreachable_node_frees_its_job(core):
    core.silent = {"n1"}
    core.tick(15)
    core.command(commands.RemoveNode("n1"))
    assert core.seats("1/a") == [("n2", [])]


def test_heartbeats_are_answered_together_at_the_next_tick():
    core = Core()
    core.add_node("a")
    core.add_node("b")
    core.dispatches.clear()
    core.take(core.record("a"))
    core.take(core.record("b"))
    assert core.dispatches == []
    core.take(reports.Tick(0, 1))
    assert [name for name, _ in core.dispatches] == ["a", "b"]
