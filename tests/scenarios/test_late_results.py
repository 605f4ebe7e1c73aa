"""Late results: a job finishes while its node is unreachable for so long that the job is declared lost."""

import pytest
from msgspec.structs import replace

from rota.scheduler.explain import why
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.parts import PROTOCOL
from tests.support.core import Core, inventory


def lost(**job):
    core = Core()
    core.add_node("a")
    core.submit({"train": job, "report": {"needs": "train"}})
    core.silent.add("a")
    core.tick(301)
    assert (core.state.nodes["a"].state, core.job_state("1/train")) == ("lost", "queued")
    return core


def say_hello(core):
    hello = reports.Hello("again", PROTOCOL, 1, inventory())
    core.take(replace(core.record("a"), obeyed=1, hello=hello))


def ended(reason="exit", exit_code=0, rank=0):
    return reports.RankEnded("1/train", 1, rank, reason, exit_code, elapsed=7.0, log_bytes=3)


@pytest.mark.parametrize("restarted", [False, True])
def test_the_result_stands(restarted):
    core = lost()
    core.take(replace(core.record("a"), obeyed=1))  # a heartbeat from before the outage
    core.add_node("a", session="second", starts=2) if restarted else say_hello(core)
    assert (core.state.nodes["a"].state, core.running()) == ("ready", [])
    stored = reports.OutputsStored("1/train", 1, "a" * 64, reports.OutputSize(1, 5), final=True)
    core.take(core.record("a", stored, ended()))
    assert (core.job_state("1/train"), core.running()) == ("succeeded", ["1/report"])
    assert len(core.facts_of(facts.OutputsStored)) == 1


@pytest.mark.parametrize(("retries", "state"), [(0, "failed"), (1, "running")])
def test_a_failure_stands_and_uses_a_retry(retries, state):
    core = lost(retries=retries)
    core.take(core.record("a", ended(exit_code=7)))
    assert core.job_state("1/train") == state
    tries = core.state.experiments[1].groups["train"].tried[0]
    assert (tries.failures, tries.losses) == (1, 0)


@pytest.mark.parametrize("sent", [[], [ended("node_lost", 137)]])
def test_a_job_that_had_not_finished_runs_again(sent):
    core = lost()
    say_hello(core)
    core.take(core.record("a", *sent))
    assert core.state.attempts["1/train"].number == 2


def test_a_long_backlog_is_read_to_its_end():
    core = lost()
    core.take(core.record("a", *[reports.TaskStarted("1/train", 1, 0, 0)] * reports.MAX_REPORTS_IN_FLIGHT))
    core.take(core.record("a", ended()))
    assert core.job_state("1/train") == "succeeded"


@pytest.mark.parametrize("meanwhile", ["placed", "cancelled"])
def test_it_is_too_late_once_the_job_has_moved_on(meanwhile):
    core = lost()
    core.add_node("b") if meanwhile == "placed" else core.act(commands.Cancel, 1)
    stored = reports.OutputsStored("1/train", 1, "a" * 64, reports.OutputSize(1, 5), final=True)
    core.take(core.record("a", stored, ended()))
    assert core.job_state("1/train") == ("running" if meanwhile == "placed" else "cancelled")
    assert not core.facts_of(facts.RankAmended | facts.OutputsStored)


@pytest.mark.parametrize(
    ("second", "state"), [(ended(rank=1), "succeeded"), (ended("node_lost", 137, 1), "running")]
)
def test_a_gang_needs_the_success_of_every_rank(second, state):
    core = lost(ranks=2)
    core.take(core.record("a", ended(), second))
    assert core.job_state("1/train") == state


@pytest.mark.parametrize(
    ("report", "state"),
    [
        (ended(), "succeeded"),
        (ended(exit_code=7), "running"),
        (ended("node_lost", 137), "running"),
        (None, "running"),
    ],
)
def test_a_job_whose_task_has_ended_waits_while_its_node_stores_the_outputs(report, state):
    core = lost(retries=1)
    core.take(core.record("a", reports.TaskEnded("1/train", 1, 0, 0, 0, 7.0)))
    core.add_node("b")
    assert core.running() == []
    assert "ended while its node was away" in why.why(core.state, Ref(1, "train"), core.now).summary
    core.take(core.record("a", report)) if report else core.advance(600)
    assert core.job_state("1/train") == state
