"""Reservations and backfill: large jobs are not starved, and small ones use the resources that they leave."""

import pytest

from rota.scheduler.engine import Engine
from rota.scheduler.explain.why import why
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import ReservationsChanged
from rota.schemas.messages import commands
from tests.support.core import Core


@pytest.fixture
def core():
    return Core()


def churn(core, until, spare=(), user="ada", **keys):
    """End the oldest small job and submit another, until the given job starts. Returns the number of rounds."""
    for rounds in range(1, 50):
        core.submit({"small": {"gpus": 1} | keys}, user)
        core.advance(10)
        core.end(next(job for job in core.state.attempts if job not in spare))
        if until in core.running():
            return rounds
    pytest.fail(f"{until} starved")


@pytest.mark.parametrize("user", ["ada", "bob"])
@pytest.mark.parametrize("keys", [{}, {"time_limit": "45s"}, {"estimate": "1s"}])
def test_s2_a_stream_of_small_jobs_cannot_starve_a_large_one(core, keys, user):
    core.add_node("a", cpus=16, gpus=4)
    core.submit({"small": {"count": 4, "gpus": 1} | keys}, user)
    core.submit({"large": {"gpus": 4}})
    assert churn(core, "2/large", user=user, **keys) == 4
    assert not core.state.reservations


def test_s2_for_a_gang(core):
    for name in "abc":
        core.add_node(name, cpus=16, gpus=2)
    core.submit({"small": {"count": 6, "gpus": 1}})
    core.submit({"large": {"gpus": 2, "ranks": 2}})
    assert churn(core, "2/large") <= 6


def test_s3_a_job_that_can_never_fit_reserves_nothing(core):
    core.add_node("a", gpus=8)
    core.submit({"huge": {"gpus": 16}})
    core.submit({"small": {"gpus": 1}})
    assert core.running() == ["2/small"]
    assert not core.facts_of(ReservationsChanged)
    core.add_node("b", gpus=16)
    assert "1/huge" in core.running()


def test_a_job_that_never_ends_does_not_pin_a_reservation_to_its_node(core):
    core.add_node("a", cpus=16, gpus=4)
    core.add_node("b", cpus=16, gpus=4)
    core.submit({"notebook": {"gpus": 1, "node": "a"}, "small": {"count": 4, "gpus": 1, "node": "b"}})
    core.submit({"large": {"gpus": 4}})
    assert churn(core, "2/large", spare=["1/notebook"]) <= 8


def test_only_jobs_that_end_in_time_backfill(core):
    core.add_node("a", cpus=16, gpus=4)
    core.submit({"holder": {"gpus": 2, "time_limit": "1h"}})
    core.submit({"large": {"gpus": 4}})
    for limit in ({}, {"time_limit": "2h"}, {"estimate": "1m"}, {"time_limit": "30m"}):
        core.submit({"small": {"gpus": 1} | limit})
    assert core.running() == ["1/holder", "6/small"]
    assert core.state.reservations[0].start == core.now + 3600


def test_what_a_reservation_does_not_need_stays_open(core):
    core.add_node("a", cpus=8, gpus=4)
    core.submit({"holder": {"gpus": 2}})
    core.submit({"large": {"gpus": 4, "cpus": 4}})
    core.submit({"cpu": {"count": 9}})
    assert core.counts(3)["running"] == 3
    core.end("1/holder")
    assert "2/large" in core.running()


def test_higher_priority_passes_a_reservation(core):
    core.add_node("a", cpus=16, gpus=4)
    core.submit({"holder": {"gpus": 2}, "large": {"gpus": 4}, "small": {"gpus": 1}})
    core.submit({"urgent": {"gpus": 1, "priority": 1}})
    assert core.running() == ["1/holder", "2/urgent"]


@pytest.mark.parametrize("action", [commands.Cancel, commands.Pause])
def test_reserved_resources_are_released_when_the_job_leaves_the_queue(core, action):
    core.add_node("a", cpus=16, gpus=4)
    core.submit({"holder": {"gpus": 2}, "large": {"gpus": 4}, "small": {"gpus": 1}})
    core.act(action, "1/large")
    assert core.running() == ["1/holder", "1/small"]
    assert not core.state.reservations


def test_a_reservation_leaves_a_node_that_is_drained(core):
    for name in "ab":
        core.add_node(name, cpus=16, gpus=4)
    core.submit({name: {"gpus": 3, "node": name} for name in "ab"})
    core.submit({"large": {"gpus": 4}, "small": {"gpus": 1, "node": "a"}})
    assert core.state.reservations[0].nodes == ["a"]
    core.command(commands.Drain("a"))
    core.submit({"small": {"gpus": 1}})
    assert core.state.reservations[0].nodes == ["b"]


def test_reservations_are_journalled_only_when_they_change_and_outlive_a_leader(core):
    core.add_node("a", cpus=16, gpus=4)
    core.submit({"holder": {"gpus": 2, "time_limit": "1h"}, "large": {"gpus": 4}, "small": {"gpus": 1}})
    core.tick(10)
    core.engine = Engine(core.state, epoch=0)
    core.advance(10)
    assert len(core.facts_of(ReservationsChanged)) == 1
    assert core.running() == ["1/holder"]


def test_a_queue_of_like_jobs_needs_no_reservation(core):
    core.add_node("a", cpus=2)
    for user in ("ada", "bob"):
        core.submit({"grid": {"count": 5}}, user)
    while core.running():
        core.advance(2)
        core.end(core.running()[0])
    assert not core.facts_of(ReservationsChanged)


def turn_over(core, experiment, rounds, until):
    """End the experiment's oldest jobs one by one. Returns how many ended before the given job started, or None."""
    for ended in range(1, rounds + 1):
        core.advance(10)
        core.end(
            next(job for job, attempt in core.state.attempts.items() if attempt.experiment == experiment)
        )
        if until in core.running():
            return ended
    return None


def test_s2_behind_an_endless_grid_the_large_job_becomes_overdue(core):
    core.add_node("a", cpus=16, gpus=4)
    core.submit({"stream": {"count": 1_000_000, "gpus": 1}})
    core.advance(1)
    core.submit({"large": {"gpus": 4}})
    assert 32 <= turn_over(core, 1, 50, "2/large") <= 40


def test_age_does_not_overturn_fair_share(core):
    core.add_node("a", cpus=16, gpus=4)
    core.submit({"hog": {"gpus": 4}}, "bob")
    core.advance(86_400)
    core.submit({"stream": {"count": 1000, "gpus": 1}})
    core.end("1/hog")
    core.submit({"large": {"gpus": 4}}, "bob")
    assert turn_over(core, 2, 50, "3/large") is None


def test_only_small_jobs_pass_an_overdue_one_and_why_says_so(core):
    for name in "ab":
        core.add_node(name, cpus=16, gpus=8)
    core.submit({"a": {"gpus": 1, "node": "a", "time_limit": "1d"}, "b": {"gpus": 1, "node": "b"}})
    core.submit({"large": {"gpus": 8}})
    core.advance(1)
    core.submit({"stream": {"count": 40, "gpus": 1, "max_parallel": 1}})
    turn_over(core, 3, 40, "2/large")
    core.submit({"half": {"gpus": 4}, "small": {"gpus": 1}})
    assert core.running() == ["1/a", "1/b", "4/small"]
    assert "only much smaller jobs" in why(core.state, Ref(4, "half"), core.now).summary
    core.end("1/a")
    assert core.running() == ["1/b", "2/large", "4/half", "4/small"]


def test_a_gang_starts_on_whichever_nodes_come_free(core):
    for name in "abcd":
        core.add_node(name, gpus=1)
    core.submit({name: {"gpus": 1, "node": name} for name in "abcd"})
    core.submit({"gang": {"gpus": 1, "ranks": 2}, "small": {"gpus": 1, "count": 9}})
    core.end("1/a")
    spare = next(name for name in "bcd" if name not in core.state.reservations[0].nodes)
    core.end(f"1/{spare}")
    assert sorted(node for node, _ in core.seats("2/gang")) == ["a", spare]
