"""Prefetching: short jobs that are sent to their node ahead of time."""

import pytest

from rota.projections.live import orders
from rota.scheduler.explain.why import why
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.orders import Start, Stop
from tests.support.core import Core, inventory


def end_briefly(core, job, line_length=3):
    attempt = core.state.attempts[job]
    ended = reports.RankEnded(job, attempt.number, 0, "exit", 0, line_length=line_length)
    core.take(core.record(attempt.ranks[0].node, ended))


def give_back(core, *jobs):
    core.take(core.record("n", *(reports.PrefetchReturned(job, 1) for job in jobs)))


def prefetched(core):
    return [each.job for each in core.state.nodes["n"].prefetched_jobs()]


def sent(core, kind):
    return [order.job for _, record in core.dispatches for order in record.orders if isinstance(order, kind)]


@pytest.fixture
def core():
    """`a.1` runs, and `a.2` to `a.4` wait behind it."""
    core = Core()
    core.add_node("n", cpus=1)
    core.submit({"a": {"count": 6}})
    end_briefly(core, "1/a.0")
    assert (core.running(), prefetched(core)) == (["1/a.1"], ["1/a.2", "1/a.3", "1/a.4"])
    return core


def test_jobs_take_over_the_allocation_in_order_and_are_ordered_once(core):
    assert core.counts(1) == {"succeeded": 1, "running": 1, "queued": 4}
    assert core.state.nodes["n"].cpu_millis == 1000
    assert (
        why(core.state, Ref.parse("1/a.3"), core.now).summary
        == "Prefetched to n, to start there after 1/a.1."
    )
    for index in range(1, 6):
        assert core.running() == [f"1/a.{index}"]
        end_briefly(core, f"1/a.{index}")
    assert core.counts(1) == {"succeeded": 6}
    assert sent(core, Start) == [f"1/a.{index}" for index in range(6)]


def test_a_returned_job_has_used_no_attempt(core):
    give_back(core, "1/a.2", "1/a.3", "1/a.4", "1/a.4")
    core.add_node("other", cpus=1)
    assert (core.running(), prefetched(core)) == (["1/a.1", "1/a.2"], [])
    assert core.state.attempts["1/a.2"].number == 1


def test_a_cancel_waits_for_the_report_of_the_node_which_may_have_started_the_job(core):
    assert core.act(commands.Cancel, 1).changed == 5
    assert core.counts(1) == {"succeeded": 1, "stopping": 4, "cancelled": 1}
    assert sorted(sent(core, Stop)) == ["1/a.1", "1/a.2", "1/a.3", "1/a.4"]
    assert [each.stop for each in orders.sync(core.state, core.state.nodes["n"], None).ranks] == [
        "cancelled"
    ] * 4
    end_briefly(core, "1/a.1")
    assert (core.running(), core.job_state("1/a.2")) == (["1/a.2"], "stopping")
    give_back(core, "1/a.3", "1/a.4")
    core.finish_stopping()
    assert core.state.experiments[1].outcome == "cancelled"
    assert [fact.job for fact in core.facts_of(facts.AttemptPlaced)] == ["1/a.0", "1/a.1", "1/a.2"]


def test_a_pause_reaches_both_started_and_returned_jobs(core):
    core.act(commands.Pause, 1)
    end_briefly(core, "1/a.1")
    give_back(core, "1/a.3")
    assert (core.counts(1), prefetched(core)) == ({"succeeded": 2, "paused": 4}, ["1/a.4"])
    assert core.act(commands.Unpause, 1).changed == 4
    assert core.counts(1) == {"succeeded": 2, "running": 1, "queued": 3}


def test_a_job_prefetched_to_a_lost_node_may_have_run_so_it_runs_again_as_a_second_attempt(core):
    core.add_node("n", incarnation="second", session="second", cpus=1)
    core.silent.add("n")
    core.tick(15)
    core.add_node("n", incarnation="second", session="second", cpus=8)
    numbers = {job: attempt.number for job, attempt in core.state.attempts.items()}
    assert numbers == {"1/a.1": 2, "1/a.2": 2, "1/a.3": 2, "1/a.4": 2, "1/a.5": 1}


def test_a_job_returned_late_is_not_mistaken_for_its_next_attempt(core):
    core.silent.add("n")
    core.tick(301)
    core.take(core.record("n"))
    end_briefly(core, "1/a.1")
    give_back(core, "1/a.3")
    assert prefetched(core) == ["1/a.3", "1/a.4", "1/a.5"]


@pytest.mark.parametrize(
    "lower",
    [
        lambda core: core.set_policy("user:ada", max_cpus=1),
        lambda core: core.take(core.record("n", reports.InventoryChanged(inventory(cpus=1)))),
    ],
)
def test_prefetching_stops_when_a_quota_or_the_node_shrinks(lower):
    core = Core()
    core.add_node("n", cpus=4)
    core.submit({"a": {"count": 100}})
    end_briefly(core, "1/a.0")
    lower(core)
    for _ in range(20):
        end_briefly(core, next(iter(core.state.attempts)))
    assert len(core.running()) == 1


def test_a_preemptible_job_gets_no_prefetch_queue_since_its_allocation_may_be_preempted():
    core = Core()
    core.add_node("n", cpus=2)
    core.submit({"soft": {"preemptible": True}, "a": {"count": 20}})
    end_briefly(core, "1/a.0")
    assert list(core.state.nodes["n"].lines) == ["1/a.1"]


def test_a_draining_node_gets_no_more_and_is_safe_only_when_its_prefetch_queue_is_empty(core):
    core.command(commands.Drain("n"))
    for index in range(1, 5):
        assert core.state.nodes["n"].state == "draining"
        end_briefly(core, f"1/a.{index}")
    assert (core.state.nodes["n"].state, core.job_state("1/a.5")) == ("drained", "queued")


def test_a_newcomer_waits_only_for_jobs_already_prefetched(core):
    core.submit({"urgent": {"priority": 1}})
    for index in range(1, 5):
        end_briefly(core, f"1/a.{index}")
    assert core.running() == ["2/urgent"]


def test_written_out_jobs_of_one_shape_share_a_prefetch_queue():
    core = Core()
    core.add_node("n", cpus=1)
    core.submit({name: {} for name in "abcd"})
    end_briefly(core, "1/a")
    assert prefetched(core) == ["1/c", "1/d"]


@pytest.mark.parametrize(
    "keys",
    [
        {"gpus": 1},
        {"ports": ["web"]},
        {"max_parallel": 4},
        {"max_failures": 1},
        {"preemptible": True},
        {"on_lost": "fail"},
        {"image": "busybox"},
    ],
)
def test_jobs_that_need_a_decision_at_each_start_are_never_prefetched(keys):
    core = Core()
    core.add_node("n", cpus=1, gpus=1, docker=True)
    core.submit({"a": {"count": 6} | keys})
    end_briefly(core, "1/a.0")
    assert (core.running(), prefetched(core)) == (["1/a.1"], [])


def test_a_job_that_has_run_for_a_while_gets_no_prefetch_queue():
    core = Core()
    core.add_node("n", cpus=2)
    core.submit({"a": {"count": 20}})
    core.advance(5)
    end_briefly(core, "1/a.1")
    assert list(core.state.nodes["n"].lines) == ["1/a.2"]
