"""GPU faults, health checks, and nodes on which nothing starts."""

import pytest
from msgspec.structs import replace

from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from tests.support.core import Core

FAULT = "On a, GPU 0 (A100, GPU-0) failed: Xid 79."


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", gpus=2)
    return core


def check(core, output):
    inventory = replace(core.state.nodes["a"].inventory, failed_check=output)
    core.take(core.record("a", reports.InventoryChanged(inventory)))


def reason(core):
    return (drain := core.state.nodes["a"].drain) and drain.reason


def test_a_job_that_a_fault_ended_is_requeued_without_a_retry_and_the_card_is_named(core):
    core.submit({"main": {"gpus": 1}})
    core.end("1/main", 1, gpu_fault=FAULT)
    [ended] = core.facts_of(facts.AttemptEnded)
    assert (ended.reason, ended.message, ended.charged) == ("node_lost", FAULT, False)
    assert core.state.attempts["1/main"].number == 2


def test_so_is_a_gang_whose_other_rank_fails_first(core):
    core.submit({"main": {"gpus": 1, "ranks": 2}})
    core.end("1/main", 1, rank=1)
    core.end("1/main", 143, "cancelled", rank=0, gpu_fault=FAULT)
    assert core.state.attempts["1/main"].number == 2


def test_a_job_that_must_not_run_twice_fails_and_a_cancelled_one_stays_cancelled(core):
    core.submit({"once": {"gpus": 1, "on_lost": "fail"}, "other": {"gpus": 1}})
    core.act(commands.Cancel, "1/other")
    core.end("1/once", 1, gpu_fault=FAULT)
    core.end("1/other", 143, "cancelled", gpu_fault=FAULT)
    assert (core.job_state("1/once"), core.job_state("1/other")) == ("failed", "cancelled")


def test_a_node_is_drained_for_as_long_as_its_health_check_fails(core):
    check(core, "/data is not mounted")
    core.submit({"main": {}})
    assert (reason(core), core.running()) == ("its health check fails: /data is not mounted", [])
    refused = core.command(commands.Undrain("a"))
    assert refused.status == "conflict" and "/data is not mounted" in refused.message
    check(core, "")
    assert (reason(core), core.running()) == (None, ["1/main"])


def test_a_health_check_leaves_an_admins_drain_and_outlasts_a_maintenance_window(core):
    core.command(commands.Drain("a", "new fans"))
    check(core, "hot")
    check(core, "")
    assert reason(core) == "new fans"
    core.command(commands.Undrain("a"))
    core.command(commands.ScheduleMaintenance("a", starts_at=core.now, duration=3))
    check(core, "hot")
    core.tick(5)
    assert reason(core) == "its health check fails: hot"


def fail_to_start(core, self_test, user="ada", *, runs_elsewhere=False):
    """Submit an experiment with a job that fails to start on the node `a`."""
    jobs = (
        {"main": {"node": "a", "needs": "first"}, "first": {"node": "b"}}
        if runs_elsewhere
        else {"main": {"node": "a"}}
    )
    core.auto_start = runs_elsewhere
    number = core.submit(jobs, user)
    core.auto_start = False
    if runs_elsewhere:
        core.end(f"{number}/first")
    core.end(f"{number}/main", None, "start_error", self_test=self_test, message="On a, it cannot.")


def test_failed_starts_of_three_experiments_drain_a_node_that_fails_its_self_test(core):
    for _ in range(2):
        fail_to_start(core, "failed")
    assert reason(core) is None
    fail_to_start(core, "failed")
    assert (
        reason(core) == "jobs of experiments 1, 2 and 3 failed to start in a row. The last: On a, it cannot"
    )
    core.command(commands.Undrain("a"))
    fail_to_start(core, "failed")
    assert reason(core) is None


def test_a_start_in_between_begins_the_count_again(core):
    for _ in range(2):
        fail_to_start(core, "failed")
    core.auto_start = True
    core.submit({"main": {}})
    fail_to_start(core, "failed")
    assert reason(core) is None


@pytest.mark.parametrize("self_test", ["passed", "disk_full", None])
def test_typing_mistakes_and_a_full_disk_drain_nothing(core, self_test):
    for user in ("ada", "bob", "cy", "di"):
        fail_to_start(core, self_test, user)
    assert reason(core) is None


def test_jobs_that_run_elsewhere_drain_a_node_only_if_they_are_not_all_one_members(core):
    core.add_node("b")
    core.submit({"main": {"paused": True}}, "bob")
    for _ in range(4):
        fail_to_start(core, "passed", runs_elsewhere=True)
    assert reason(core) is None
    fail_to_start(core, "passed", "bob", runs_elsewhere=True)
    assert "failed to start in a row" in reason(core)


def test_one_grid_is_not_eaten_by_a_node_that_fails_its_self_test(core):
    core.auto_start = False
    core.submit({"main": {"count": 100, "cpus": 4}})
    while core.running():
        core.end(core.running()[0], None, "start_error", self_test="failed")
    assert core.counts(1) == {"failed": 20, "queued": 80}
