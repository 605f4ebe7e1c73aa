"""Preemption evicts the least work, only when that helps, and for the job that needs it."""

import pytest

from rota.schemas.messages import commands
from tests.support.core import Core

SPOT = {"preemptible": True, "gpus": 1}


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=32, gpus=4)
    return core


def stopping(core):
    return sorted(job for job, attempt in core.state.attempts.items() if attempt.stopping)


def test_the_youngest_work_goes_and_is_queued_again(core):
    for _ in range(4):
        core.submit({"spot": SPOT})
        core.advance(60)
    core.submit({"urgent": {"gpus": 2, "priority": 1}})
    assert stopping(core) == ["3/spot", "4/spot"]
    core.finish_stopping()
    assert core.running() == ["1/spot", "2/spot", "5/urgent"]
    core.end("5/urgent")
    assert core.state.attempts["4/spot"].number == 2


def test_one_young_large_job_is_less_work_than_two_old_small_ones(core):
    core.submit({"old": SPOT | {"count": 2}})
    core.advance(100)
    core.submit({"young": SPOT | {"gpus": 2}})
    core.advance(150)
    core.submit({"urgent": {"gpus": 2, "priority": 1}})
    assert stopping(core) == ["2/young"]


def test_the_cheapest_node_is_chosen(core):
    core.submit({"old": SPOT | {"gpus": 4}})
    core.advance(100)
    core.add_node("b", cpus=32, gpus=4)
    core.submit({"young": SPOT | {"count": 4}})
    core.advance(10)
    core.submit({"urgent": {"gpus": 4, "priority": 1}})
    assert stopping(core) == [f"2/young.{n}" for n in range(4)]


@pytest.mark.parametrize(
    "urgent",
    [
        {"gpus": 4, "priority": 1},
        {"gpus": 2},
        {"gpus": 8, "priority": 1},
        {"gpus": 1, "ranks": 4, "priority": 1},
    ],
)
def test_nothing_is_evicted_when_that_would_not_help_or_is_not_allowed(core, urgent):
    core.submit({"firm": {"gpus": 1}, "spot": SPOT | {"count": 3}})
    core.submit({"urgent": urgent})
    core.tick(3)
    assert not stopping(core)


def test_nothing_is_evicted_beyond_a_quota_or_max_parallel(core):
    core.submit({"spot": SPOT | {"count": 4}}, "bob")
    core.set_policy("user:ada", max_gpus=1)
    core.submit({"urgent": {"gpus": 1, "priority": 1, "count": 3}, "more": {"gpus": 1, "priority": 1}})
    core.submit({"urgent": {"gpus": 1, "priority": 1, "count": 3, "max_parallel": 1}}, "eve")
    core.tick(3)
    assert len(stopping(core)) == 2


def test_no_second_eviction_while_victims_stop_and_their_resources_are_reserved(core):
    core.submit({"spot": SPOT | {"count": 9}})
    core.submit({"urgent": {"gpus": 2, "priority": 1}})
    first, second = stopping(core)
    core.tick(5)
    core.end(first, 143, "preempted")
    core.tick(5)
    assert stopping(core) == [second]
    assert len(core.running()) == 3
    core.end(second, 143, "preempted")
    assert "2/urgent" in core.running()
    assert not stopping(core)


def test_each_urgent_job_gets_its_own_victim_at_once(core):
    core.submit({"spot": SPOT | {"count": 4}})
    core.submit({"grid": {"gpus": 1, "priority": 1, "count": 2}, "single": {"gpus": 1, "priority": 1}})
    assert len(stopping(core)) == 3
    while victims := stopping(core):
        core.end(victims[0], 143, "preempted")
        core.tick(2)
    assert core.counts(2) == {"running": 3}
    assert core.counts(1) == {"running": 1, "queued": 3}


def test_a_gang_evicts_on_every_node_that_it_needs(core):
    core.add_node("b", cpus=32, gpus=4)
    core.submit({"spot": SPOT | {"count": 8}})
    core.submit({"gang": {"gpus": 3, "ranks": 2, "priority": 1}})
    assert len(stopping(core)) == 6
    core.finish_stopping()
    assert core.job_state("2/gang") == "running"


def test_nothing_is_evicted_when_stopping_jobs_will_free_enough(core):
    core.submit({"firm": {"gpus": 2}, "spot": SPOT | {"count": 2}})
    core.act(commands.Cancel, "1/firm")
    core.submit({"urgent": {"gpus": 2, "priority": 1}})
    assert stopping(core) == ["1/firm"]


def test_lowering_a_running_jobs_priority_makes_it_a_victim(core):
    core.submit({"spot": SPOT | {"gpus": 4}})
    core.submit({"job": {"gpus": 1}})
    core.act(commands.SetPriority, 1, priority=-1)
    core.tick()
    assert stopping(core) == ["1/spot"]
