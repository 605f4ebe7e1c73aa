"""Maintenance windows: what starts before one, what happens at its start, and how the node returns."""

import pytest

from rota.projections import views as show
from rota.projections.live import snapshot
from rota.scheduler.commands.windows import MAX_WINDOWS
from rota.scheduler.engine import Engine
from rota.scheduler.explain.why import warnings, why
from rota.scheduler.forecast.estimate import forecast
from rota.scheduler.simulator.history import replay
from rota.schemas.base.ids import Ref
from rota.schemas.http.simulation import Scenario
from rota.schemas.journal import facts
from rota.schemas.messages import commands, orders, reports
from rota.schemas.spec.policy import Actor
from rota.schemas.views import timestamp, whole_timestamp
from tests.support.core import Core

HOUR = 3600.0
ADA = Actor("ada", "member")
WARNED = {"warn_signal": "USR1", "warn_before": "5m"}


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1", labels={"rack": "a"}, streams_files=True)
    return core


def window(core, after=HOUR, duration=4 * HOUR, nodes="n1", **fields):
    starts_at = None if after is None else core.now + after
    return core.command(commands.ScheduleMaintenance(nodes, starts_at, duration, **fields))


def state_of(core, name="n1"):
    return core.state.nodes[name].state


def explain(core, ref):
    return why(core.state, Ref.parse(ref), core.now)


def sent(core, kind):
    records = ((node, getattr(record, "orders", ())) for node, record in core.dispatches)
    return [(node, order) for node, each in records for order in each if isinstance(order, kind)]


def test_before_a_window_only_jobs_whose_limit_ends_in_time_start_and_the_rest_follow_it(core):
    assert "jobs with no time_limit do not" in window(core).message
    core.submit({"fits": {"time_limit": "1h"}, "long": {"time_limit": "61m"}, "unlimited": {}})
    assert core.running() == ["1/fits"]
    core.advance(HOUR)
    assert state_of(core) == "draining"
    core.end("1/fits")
    core.submit({"brief": {"time_limit": "1s"}})
    core.advance(4 * HOUR - 1)
    assert (state_of(core), core.running()) == ("drained", [])
    core.advance(1)
    assert (state_of(core), core.running()) == ("ready", ["1/long", "1/unlimited", "2/brief"])
    assert not core.state.nodes["n1"].windows


def test_why_says_that_a_job_waits_for_the_window_and_until_when(core):
    ends_at = timestamp(core.now + 5 * HOUR)
    window(core, reason="new fan")
    core.submit({"unlimited": {}, "long": {"time_limit": "2h"}})
    assert "must wait" in warnings(core.state, core.state.experiments[1])[0]
    for job, cause in (("1/unlimited", "no time_limit"), ("1/long", "time_limit would run into")):
        answer = explain(core, job)
        assert cause in answer.summary and "under 1h" in answer.summary and cause in answer.nodes[0].reason
        assert answer.can_ever_fit and answer.estimated_start == ends_at
    core.advance(2 * HOUR)
    answer = explain(core, "1/long")
    assert "waits for the maintenance of n1" in answer.summary and "(new fan) until" in answer.nodes[0].reason
    assert answer.can_ever_fit and answer.estimated_start == ends_at


def test_a_job_that_outlasts_the_gap_between_windows_waits_for_the_last(core):
    began = core.now
    window(core, HOUR, HOUR)
    window(core, 4 * HOUR, HOUR)
    core.submit({"gap": {"time_limit": "2h"}, "long": {"time_limit": "3h"}})
    assert explain(core, "1/gap").estimated_start == timestamp(began + 2 * HOUR)
    assert explain(core, "1/long").estimated_start == timestamp(began + 5 * HOUR)
    core.advance(HOUR)
    assert whole_timestamp(began + 5 * HOUR) in explain(core, "1/long").summary
    core.advance(HOUR)
    assert core.running() == ["1/gap"]
    core.advance(3 * HOUR)
    assert core.running() == ["1/gap", "1/long"]


@pytest.mark.parametrize("second", [2 * HOUR, 1.5 * HOUR])
def test_windows_that_touch_or_overlap_drain_the_node_once(core, second):
    window(core, HOUR, HOUR)
    window(core, second, 3 * HOUR - second)
    for _ in range(5):
        core.advance(HOUR / 2)
    assert state_of(core) == "drained"
    core.advance(HOUR / 2)
    assert len(core.facts_of(facts.NodeDraining)) == len(core.facts_of(facts.NodeUndrained)) == 1


def test_for_alone_starts_now_and_at_alone_lasts_until_undrained(core):
    window(core, after=None, duration=HOUR)
    assert state_of(core) == "drained"
    core.advance(HOUR)
    assert state_of(core) == "ready"
    assert "until `rota undrain`" in window(core, duration=None).message
    core.submit({"a": {}})
    core.advance(1000 * HOUR)
    assert state_of(core) == "drained" and explain(core, "1/a").estimated_start is None
    core.command(commands.Undrain("n1"))
    assert core.running() == ["1/a"]


@pytest.mark.parametrize("drained_after", [0, 2 * HOUR])
def test_a_manual_drain_outlasts_the_window(core, drained_after):
    window(core)
    core.advance(drained_after)
    core.command(commands.Drain("n1", "bad memory"))
    core.advance(HOUR)
    core.advance(5 * HOUR)
    assert (state_of(core), core.state.nodes["n1"].drain.reason) == ("drained", "bad memory")


def test_scaling_up_does_not_undrain_a_node_in_maintenance(core):
    core.command(commands.Keep(0))
    window(core, after=None)
    core.command(commands.Keep(1))
    assert state_of(core) == "drained"


def test_undrain_cancels_every_window_unless_told_to_keep_later_ones(core):
    window(core, after=None, duration=HOUR)
    window(core, after=2 * HOUR)
    core.submit({"a": {}})
    assert core.command(commands.Undrain("n1", keep_later=True)).message == "n1 takes work again."
    assert (state_of(core), core.running()) == ("ready", [])
    assert "Cancelled 1 maintenance window" in core.command(commands.Undrain("n1")).message
    assert core.running() == ["1/a"] and not core.state.timers
    assert core.command(commands.Undrain("n1")).changed == 0


def test_labels_select_the_nodes_that_have_them_all(core):
    core.add_node("n2", labels={"rack": "a", "gpu": "yes"})
    core.add_node("n3", labels={"rack": "b"})
    assert core.command(commands.DrainLabelled({"rack": "a", "gpu": "yes"})).nodes == ["n2"]
    assert window(core, nodes={"rack": "a"}).nodes == ["n1", "n2"]
    core.submit({"a": {}})
    assert core.seats("1/a") == [("n3", [])]
    assert core.command(commands.UndrainLabelled({"rack": "a"})).nodes == ["n1", "n2"]
    assert all(node.takes_work and not node.windows for node in core.state.nodes.values())
    assert core.command(commands.DrainLabelled({"rack": "c"})).status == "not_found"
    assert core.command(commands.DrainLabelled({})).status == "invalid"


def test_bad_windows_are_refused(core):
    assert "ago" in window(core, after=-HOUR).message
    assert "ten years" in window(core, after=1e12).message
    assert "at least 1s" in window(core, duration=0).message
    assert window(core, nodes="n2").status == "not_found"
    assert not core.state.nodes["n1"].windows
    for number in range(MAX_WINDOWS):
        window(core, HOUR + number)
    assert window(core, 2 * HOUR).status == "conflict"
    assert window(core, HOUR, duration=60).status == "done"
    assert core.state.nodes["n1"].windows[0].ends_at == core.now + HOUR + 60


def test_eviction_warns_then_stops_with_grace_and_uses_no_retry(core):
    core.submit({"a": WARNED, "ends_first": WARNED | {"time_limit": "59m"}})
    assert "1 job (1/a) will be requeued" in window(core, evict=True).message
    assert "evicts it at" in explain(core, "1/a").summary
    core.advance(HOUR - 302)
    core.tick()
    assert not sent(core, orders.SendSignal)
    core.tick(3)
    [(_, signal)] = sent(core, orders.SendSignal)
    assert (signal.job, signal.signal, signal.is_warning) == ("1/a", "USR1", True)
    core.end("1/ends_first")
    core.advance(298)
    [(_, stop)] = sent(core, orders.Stop)
    assert (stop.job, stop.reason, stop.force) == ("1/a", "preempted", False)
    core.finish_stopping()
    assert (core.job_state("1/a"), state_of(core)) == ("queued", "drained")
    assert not any(fact.charged for fact in core.facts_of(facts.AttemptEnded))
    core.advance(4 * HOUR)
    assert core.state.attempts["1/a"].number == 2


def test_without_evict_a_running_job_is_left_to_finish(core):
    core.submit({"a": WARNED})
    assert "--evict requeues" in window(core).message
    core.advance(HOUR)
    core.tick()
    assert (core.job_state("1/a"), state_of(core)) == ("running", "draining")
    assert not sent(core, orders.SendSignal)


def test_a_job_that_exits_on_the_warning_uses_no_retry_unless_the_window_was_cancelled(core):
    core.submit({"quits": WARNED, "later": WARNED})
    window(core, after=60, evict=True)
    core.end("1/quits", 99)
    assert core.job_state("1/quits") == "queued"
    core.command(commands.Undrain("n1"))
    core.end("1/later", 99)
    assert core.job_state("1/later") == "failed"


def test_a_gang_is_warned_once_and_an_old_agent_only_gets_the_stop(core):
    core.add_node("old", labels={"rack": "a"}, version="0.1")
    core.submit({"gang": WARNED | {"ranks": 2, "placement": "spread"}})
    assert "agent of old is too old" in window(core, 60, nodes={"rack": "a"}, evict=True).message
    core.tick(61)
    assert [node for node, _ in sent(core, orders.SendSignal)] == ["n1"]
    assert sorted(node for node, _ in sent(core, orders.Stop)) == ["n1", "old"]


def test_an_interactive_job_is_cancelled_since_it_cannot_run_again(core):
    core.submit({"shell": {"tty": True}})
    assert "cancelled instead" in window(core, after=None, evict=True).message
    core.finish_stopping()
    assert core.job_state("1/shell") == "cancelled"


def test_a_window_that_passed_with_no_scheduler_evicts_nothing(core):
    core.submit({"a": WARNED})
    window(core, evict=True)
    core.advance(6 * HOUR)
    assert (core.job_state("1/a"), state_of(core), core.state.nodes["n1"].windows) == ("running", "ready", [])


def test_only_an_admin_may_extend_a_running_job_into_a_window(core):
    core.submit({"a": {"time_limit": "30m"}}, role="member")
    window(core)
    core.advance(600)
    assert core.act(commands.SetTimeLimit, "1/a", ADA, time_limit=HOUR).status == "done"
    for limit in (HOUR + 1, None):
        refused = core.act(commands.SetTimeLimit, "1/a", ADA, time_limit=limit)
        assert refused.status == "conflict" and "maintenance of n1" in refused.message
    allowed = core.act(commands.SetTimeLimit, "1/a", time_limit=2 * HOUR)
    assert allowed.status == "done" and "maintenance of n1" in allowed.message


def test_a_shorter_limit_lets_a_waiting_job_start(core):
    window(core)
    core.submit({"a": {}}, role="member")
    core.act(commands.SetTimeLimit, "1/a", ADA, time_limit=600.0)
    assert core.running() == ["1/a"]


@pytest.mark.parametrize(("limit", "is_reserved"), [("10m", True), ("40m", False), (None, False)])
def test_a_job_reserves_a_node_only_if_it_could_end_before_the_window(core, limit, is_reserved):
    window(core)
    core.submit({"running": {"cpus": 2, "time_limit": "30m"}})
    core.submit({"big": {"cpus": 4} | ({"time_limit": limit} if limit else {})})
    core.submit({"small": {"time_limit": "50m"}})
    core.advance(2)
    assert bool(core.state.reservations) == is_reserved
    assert core.job_state("3/small") == ("queued" if is_reserved else "running")


def test_nothing_is_preempted_for_a_job_that_the_window_keeps_out(core):
    core.submit({"low": {"cpus": 4, "preemptible": True}})
    window(core)
    core.submit({"high": {"cpus": 4, "priority": 1}})
    core.advance(2)
    assert core.job_state("1/low") == "running"


def end_briefly(core, job):
    """End a job with a report that asks for prefetching."""
    core.take(core.record("n1", reports.RankEnded(job, 1, 0, "exit", 0, line_length=2)))


def test_jobs_with_no_limit_are_not_prefetched_before_a_window(core):
    core.submit({"a": {"count": 9, "cpus": 4}})
    end_briefly(core, "1/a.0")
    window(core)
    for job in ("1/a.1", "1/a.2", "1/a.3"):  # the last two were sent before the window was known
        end_briefly(core, job)
    assert not core.running() and core.counts(1) == {"succeeded": 4, "queued": 5}


def test_a_prefetched_job_that_starts_within_a_window_is_evicted_too(core):
    core.submit({"a": {"count": 3, "cpus": 4}})
    end_briefly(core, "1/a.0")
    window(core, after=None, evict=True)
    core.finish_stopping()
    assert core.running() == ["1/a.2"]
    core.tick()
    core.finish_stopping()
    assert (state_of(core), core.counts(1)) == ("drained", {"succeeded": 1, "queued": 2})


def test_a_new_leader_from_a_snapshot_keeps_the_windows_and_warns_no_second_time(core):
    core.submit({"a": WARNED})
    window(core, after=60, evict=True)
    for seconds, expected in ((60, "draining"), (4 * HOUR, "ready")):
        core.state = snapshot.load(snapshot.dump(core.state))
        core.engine = Engine(core.state, epoch=0)
        core.tick(2)
        core.advance(seconds)
        assert state_of(core) == expected
    assert len(core.facts_of(facts.EvictionWarned)) == len(core.facts_of(facts.AttemptStopping)) == 1


def test_a_node_keeps_its_window_through_a_reboot_and_loses_it_on_removal(core):
    window(core, after=None)
    core.add_node("n1", session="second", starts=2)
    [shown] = show.node(core.state, core.state.nodes["n1"], None, (), core.now).maintenance
    assert (state_of(core), shown.started, shown.ends_at) == ("drained", True, timestamp(core.now + 4 * HOUR))
    assert core.command(commands.RemoveNode("n1")).status == "done"
    assert not core.state.timers


def finish_of(core, number):
    return forecast(core.state, core.state.experiments[number], core.now).finish_at


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_forecast_of_a_grid_matches_its_run_around_a_window(core, nodes):
    if nodes == 2:
        core.add_node("n2")
    window(core, 2.5 * HOUR, 3.5 * HOUR)
    core.submit({"grid": {"count": 40, "estimate": "1h", "time_limit": "1h"}})
    expected = finish_of(core, 1)
    while core.state.experiments[1].outcome is None:
        core.now += HOUR
        for job in core.running():
            core.end(job)
        core.settle()
    assert expected == timestamp(core.now)


def test_the_forecast_counts_the_rerun_of_an_evicted_job(core):
    core.submit({"a": {"estimate": "2h"}})
    window(core, evict=True)
    assert finish_of(core, 1) == timestamp(core.now + 7 * HOUR)


def test_a_replay_has_the_windows_of_the_history(core):
    core.submit({"evicted": {}})
    core.advance(60)
    window(core, evict=True)
    window(core, after=9 * HOUR)
    core.submit({"waits": {}})
    core.advance(HOUR)
    core.finish_stopping()
    core.advance(4 * HOUR)
    core.advance(HOUR)
    core.command(commands.Undrain("n1"))
    core.advance(2 * HOUR)
    for job in core.running():
        core.end(job)
    compared = replay(lambda: core.facts, len(core.facts), Scenario(), None, core.now)
    assert compared.simulated == compared.actual
