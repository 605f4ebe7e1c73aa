"""The leader on real Kafka: fencing, failover, and inputs that would stop it."""

import signal
import socket
import time

import psutil
import pytest

from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.journal.records import Batch, Claim
from rota.schemas.messages import reports
from rota.schemas.messages.commands import Submit
from rota.schemas.messages.orders import Claimed
from rota.streams.kafka.topics import COMMANDS, JOURNAL, REPORTS
from tests.support.processors import Bench, spec
from tests.support.waiting import until

POISON = """
from rota.scheduler.commands import dispatch
from rota.scheduler.planning import planner
from rota.schemas.journal import facts
command, report, step = dispatch.command, dispatch.report, planner.Planner.step

def poisoned_command(state, message, now):
    yield from command(state, message, now)
    if message.id == "raises":
        raise ZeroDivisionError
    if message.id == "unreadable":
        yield facts.JobViewed(now, 1, None, None, "logs", "ada")

def poisoned_report(state, node, message, now):
    if getattr(message, "errand", None) == "raises":
        raise ZeroDivisionError
    return report(state, node, message, now)

def poisoned_step(self, now):
    for fact in step(self, now):
        if isinstance(fact, facts.AttemptPlaced) and fact.group == "raises":
            raise ZeroDivisionError
        yield fact

dispatch.command, dispatch.report, planner.Planner.step = poisoned_command, poisoned_report, poisoned_step
"""


@pytest.fixture
def bench(kafka, tmp_path):
    with Bench(kafka, tmp_path) as bench:
        yield bench


def names(commander):
    return [fact.spec.name for fact in commander.of(facts.ExperimentSubmitted)]


def test_a_leader_decides_once_and_sets_bad_records_aside(bench):
    processor, commander = bench.processor().wait_until_leading(), bench.commander
    node = bench.node()
    for topic in (COMMANDS, REPORTS, JOURNAL):
        for junk in (b"\xff\x00", b"", b'{"type":"other.v9"}', b"[" * 5000):
            commander.producer.send(topic, junk)
    commander.send(commander.command(Submit(spec("from a node"))), REPORTS)

    assert commander.submit("first", key="once").experiment == 1
    assert commander.submit("again", key="once").experiment == 1
    assert commander.submit("large", env={"BIG": "é" * 600_000}).experiment == 2

    until(lambda: len(node.starts()) == 2)
    assert names(commander) == ["first", "large"]
    assert node.starts()[1].launch.env == {"BIG": "é" * 600_000}
    assert processor.metric("rejected_records_total", topic="commands") == 4
    assert processor.metric("rejected_records_total", topic="reports") == 5
    assert processor.metric("rebuilds_total") == 0
    assert max(len(record.value) for record in bench.records(JOURNAL)) <= 512 * 1024
    assert processor.stop() == 0
    assert "Traceback" not in processor.log.read_text()


def test_a_foreign_claim_fences_the_leader_until_it_claims_again(bench):
    processor, commander = bench.processor().wait_until_leading(), bench.commander
    node = bench.node()
    epoch = commander.producer.submit(JOURNAL, codec.encode(Claim("rival", time.time()))).result()
    rivals = facts.ExperimentSubmitted(time.time(), 1, "ada", spec("the rival's"))
    commander.producer.submit(JOURNAL, codec.encode(Batch(epoch, 1, [rivals]))).result()

    assert commander.submit("ours").experiment == 2

    until(lambda: len(node.starts()) == 2)
    assert names(commander) == ["the rival's", "ours"]
    assert sorted(start.job for start in node.starts()) == ["1/main", "2/main"]
    assert any(isinstance(dispatch, Claimed) and dispatch.epoch > epoch for dispatch in node.read())
    assert processor.metric("rebuilds_total") == 1

    commander.producer.send(JOURNAL, codec.encode(Claim("a rival while it is idle", time.time())))
    until(lambda: processor.metric("claims_total") == 3)


def test_a_standby_takes_over_from_a_stopped_a_killed_and_a_paused_leader(bench):
    first, commander = bench.processor(failover_seconds=3).wait_until_leading(), bench.commander
    commander.submit("a")
    second = bench.processor(failover_seconds=3).wait_until_ready()
    first.wait_until_leading()
    commander.submit("b")
    until(lambda: second.metric("position") == first.metric("position"))
    assert (second.metric("leader"), first.metric("rebuilds_total")) == (0, 0)

    assert first.stop() == 0
    commander.submit("c")
    first.start()
    first.wait_until_ready()

    second.kill()
    commander.submit("d")
    second.start()
    second.wait_until_ready()

    first.wait_until_leading().process.send_signal(signal.SIGSTOP)
    commander.submit("e")
    first.process.send_signal(signal.SIGCONT)
    commander.submit("f")
    until(lambda: {first.metric("leader"), second.metric("leader")} == {0, 1})
    assert names(commander) == list("abcdef")
    assert [fact.experiment for fact in commander.of(facts.ExperimentSubmitted)] == [1, 2, 3, 4, 5, 6]


def test_a_standby_replaces_a_killed_leader_without_waiting_for_its_session_to_end(bench):
    """The session lasts longer than a command is waited for."""
    first = bench.processor(failover_seconds=120).wait_until_leading()
    second = bench.processor(failover_seconds=120).wait_until_ready()
    bench.commander.submit("a")
    standby = psutil.Process(second.process.pid)
    until(lambda: any(each.raddr[1:] == (first.settings.metrics_port,) for each in standby.net_connections()))

    first.kill()

    bench.commander.submit("b")
    assert second.metric("leader") == 1


def test_no_input_or_pass_stops_the_leader_for_good(bench):
    processor, commander = bench.processor(POISON).wait_until_leading(), bench.commander
    node = bench.node()

    assert commander.submit("poison", key="raises").status == "failed"

    def rejected():
        node.report(reports.FileOperationDone("raises"), reports.FileOperationDone("harmless"))
        return any(answer.taken == 2 for answer in node.answers())

    until(rejected)
    assert [fact.node for fact in commander.of(facts.InputRejected)] == ["n1"]

    unplaceable = spec("unplaceable")
    unplaceable.groups = {"raises": unplaceable.groups["main"]}
    held = commander.ask(Submit(unplaceable)).experiment
    assert [
        fact.experiment for fact in until(lambda: node.read() and commander.of(facts.ExperimentHeld))
    ] == [held]

    assert commander.submit("unreadable", key="unreadable").status == "failed"

    sound = commander.submit("sound").experiment
    until(lambda: [start for start in node.starts() if start.job == f"{sound}/main"])
    assert names(commander) == ["unplaceable", "sound"]
    assert processor.process.poll() is None


def test_a_port_in_use_is_one_sentence(bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        processor = bench.processor(metrics_port=taken.getsockname()[1])
        assert processor.process.wait(60) != 0
    assert "--metrics-port" in processor.log.read_text()
    assert "Traceback" not in processor.log.read_text()
