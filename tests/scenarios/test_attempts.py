"""How attempts end, and what that means for their jobs."""

import pytest

from rota.schemas.journal import facts
from rota.schemas.messages import commands, orders, reports
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1", cpus=1)
    return core


def sent(core, kind):
    return [
        (node, order)
        for node, record in core.dispatches
        for order in record.orders
        if isinstance(order, kind)
    ]


def test_a_failure_is_retried_after_its_delay_until_the_retries_are_spent(core):
    core.submit({"a": {"retries": 1, "retry_delay": "30s"}})
    core.end("1/a", 1)
    assert core.engine.due_at == core.now + 30
    core.advance(29)
    assert core.job_state("1/a") == "queued"
    core.advance(1)
    core.end("1/a", 1)
    assert core.job_state("1/a") == "failed"


@pytest.mark.parametrize(
    ("on_timeout", "state"), [("fail", "failed"), ("succeed", "succeeded"), ("requeue", "running")]
)
def test_on_timeout(core, on_timeout, state):
    core.submit({"a": {"time_limit": "1m", "on_timeout": on_timeout}})
    core.end("1/a", 143, "timeout")
    assert core.job_state("1/a") == state


def test_a_cancel_that_races_a_clean_exit_still_cancels(core):
    core.submit({"a": {"retries": 3}, "b": {}})
    core.act(commands.Cancel, "1/a")
    assert core.running() == ["1/a"], "its resources stay allocated until the node reports its end"
    core.end("1/a", 0)
    assert core.job_state("1/a") == "cancelled"
    assert core.running() == ["1/b"]


def test_a_preempted_job_goes_again_whatever_its_exit_code_and_uses_no_retry(core):
    core.submit({"low": {"preemptible": True}})
    core.submit({"high": {"priority": 1}})
    core.end("1/low", 0, "preempted")
    core.end("2/high")
    assert core.state.attempts["1/low"].number == 2


def test_a_job_that_finished_before_its_eviction_arrived_has_succeeded(core):
    core.submit({"low": {"preemptible": True}})
    core.submit({"high": {"priority": 1}})
    core.end("1/low", 0, "exit")
    assert core.job_state("1/low") == "succeeded"


def test_pause_keeps_the_allocation_and_stops_queued_jobs_from_starting(core):
    core.submit({"a": {"count": 2}, "b": {"needs": "a"}})
    core.act(commands.Pause, 1)
    core.submit({"other": {}})
    assert core.counts(1) == {"paused": 3}
    assert core.job_state("2/other") == "queued"
    core.advance(100)
    core.act(commands.Unpause, 1)
    assert core.counts(1) == {"running": 1, "queued": 1, "blocked": 1}
    assert core.state.attempts["1/a.0"].run_seconds(core.now) == 0
    assert len(sent(core, orders.Pause)) == len(sent(core, orders.Unpause)) == 1


def test_later_ranks_start_once_the_first_has_chosen_the_port(core):
    core.add_node("n2", cpus=1, address="10.0.0.2")
    core.auto_start = False
    core.submit({"a": {"ranks": 2}})
    [(first, start)] = sent(core, orders.Start)
    core.take(core.record(first, reports.PortsChosen("1/a", 1, 0, {reports.MASTER_PORT: 20001})))
    second = sent(core, orders.Start)[1][1]
    assert (second.rank, second.master_address, second.master_port) == (1, start.master_address, 20001)


def test_a_gang_whose_first_rank_cannot_start_ends_without_the_others(core):
    core.add_node("n2", cpus=1)
    core.auto_start = False
    core.submit({"a": {"ranks": 2}})
    core.end("1/a", None, "start_error", rank=0)
    assert core.job_state("1/a") == "failed"
    assert len(sent(core, orders.Start)) == 1


def test_one_failed_rank_stops_the_rest_and_gives_the_job_its_exit_code(core):
    core.add_node("n2", cpus=2)
    core.submit({"a": {"ranks": 3}})
    core.end("1/a", 7, rank=1)
    assert sorted(order.rank for _, order in sent(core, orders.Stop)) == [0, 2]
    core.end("1/a", 143, "cancelled")
    [ended] = core.facts_of(facts.AttemptEnded)
    assert (ended.reason, ended.exit_code) == ("exit", 7)
    assert core.job_state("1/a") == "failed"


def test_three_lost_nodes_use_no_retry_and_the_fourth_does(core):
    core.submit({"a": {}})
    for _ in range(3):
        core.end("1/a", None, "node_lost")
        assert core.job_state("1/a") == "running"
    core.end("1/a", None, "node_lost")
    assert core.job_state("1/a") == "failed"


def test_on_lost_fail_never_runs_again_even_when_it_was_being_evicted(core):
    core.submit({"low": {"preemptible": True, "on_lost": "fail", "retries": 5}})
    core.submit({"high": {"priority": 1}})
    core.end("1/low", None, "node_lost")
    assert core.job_state("1/low") == "failed"
