"""Prefetching: short jobs that are sent to their node ahead of time."""

from collections import Counter

import pytest

from rota.projections.live import orders
from rota.scheduler.explain.why import why
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.orders import Start, Stop
from tests.support.core import Core, inventory


def end_briefly(core, job, line_length=3, **fields):
    attempt = core.state.attempts[job]
    ended = reports.RankEnded(job, attempt.number, 0, "exit", 0, line_length=line_length, **fields)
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


def run_briefly(core, count):
    """End the oldest attempt that many times, and return how many jobs of each experiment were promoted."""
    for _ in range(count):
        end_briefly(core, next(iter(core.state.attempts)))
    return Counter(fact.experiment for fact in core.facts_of(facts.AttemptPlaced) if fact.behind)


@pytest.mark.parametrize(
    "keys",
    [{"gpus": 1}, {"cpus": 2, "ranks": 2}, {"node": "other", "cpus": 2}, {"priority": -1}],
)
def test_a_job_that_could_not_have_the_allocation_does_not_stop_prefetching(keys):
    core = Core()
    core.add_node("n", cpus=2)
    core.submit({"a": {"count": 100}})
    core.submit({"waits": keys}, user="bob")
    assert run_briefly(core, 20)[1] >= 18


def test_several_users_are_prefetched_for_and_keep_their_weighted_shares():
    core = Core()
    core.add_node("n", cpus=8)
    core.set_policy("user:cy", weight=2)
    for user in ("ada", "bob", "cy"):
        core.submit({"a": {"count": 1000}}, user=user)
    before = run_briefly(core, 40)
    assert run_briefly(core, 200) - before == {1: 50, 2: 50, 3: 100}


@pytest.mark.parametrize("user", ["ada", "bob"])
def test_prefetching_does_not_starve_a_larger_job(user):
    core = Core()
    core.add_node("n", cpus=4)
    core.submit({"a": {"count": 1000}})
    run_briefly(core, 10)
    core.advance(0.1)
    core.submit({"large": {"cpus": 4}}, user=user)
    for _ in range(100):
        core.advance(0.01)
        run_briefly(core, 1)
    assert core.state.experiments[2].outcome == "succeeded"


def chain(takes_successors=True, **keys):
    """`b` runs, and is followed by `c` and `d`."""
    core = Core()
    core.add_node("n", cpus=2)
    core.submit({"a": {}, "b": {"needs": "a"}, "c": {"needs": "b"} | keys, "d": {"needs": "c"}})
    end_briefly(core, "1/a", takes_successors=takes_successors)
    return core


def test_successors_are_prefetched_and_each_names_the_attempt_that_it_needs():
    core = chain()
    assert [core.start_order(job).needs for job in ("1/b", "1/c", "1/d")] == [None, ("1/b", 1), ("1/c", 1)]
    assert run_briefly(core, 3) == {1: 2}
    assert core.counts(1) == {"succeeded": 4}


@pytest.mark.parametrize(
    "keys",
    [{"takes_successors": False}, {"when": "always"}, {"cpus": 2}, {"count": 2}, {"needs": ["a", "b"]}],
)
def test_other_dependants_wait_for_the_scheduler(keys):
    assert prefetched(chain(**keys)) == []


def test_the_successors_of_a_failed_job_are_skipped_whether_returned_or_promoted():
    core = chain()
    core.auto_start = False
    core.end("1/b", 1)
    assert orders.sync(core.state, core.state.nodes["n"], None).ranks[0].start.needs == ("1/b", 2)
    give_back(core, "1/d")
    core.end("1/c", None, "declined")
    assert core.counts(1) == {"succeeded": 1, "failed": 1, "skipped": 2}
