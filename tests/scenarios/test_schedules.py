"""Schedules on the virtual clock: a year in several time zones, overlaps, outages, failovers and rights."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from rota import specfile
from rota.projections.apply import apply
from rota.projections.live import snapshot
from rota.scheduler.commands import scheduled_runs
from rota.scheduler.engine import Engine
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.spec.policy import Actor, Token
from rota.schemas.spec.schedule import ScheduleSpec
from tests.support.core import ADMIN, Core

ADA = Actor("ada", "member")


@pytest.fixture
def core():
    core = Core()
    core.now = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
    core.add_node("n1")
    core.command(commands.CreateToken(Token("ada", "ab" * 32, ADA)))
    return core


def add(core, when, timezone="UTC", name="job", actor=ADA, job=None, replace=False, **options):
    spec = specfile.from_json(codec.encode({"jobs": {"main": {"command": "true"} | (job or {})}}))
    return core.command(
        commands.AddSchedule(ScheduleSpec(name, when, timezone, spec, **options), replace), actor
    )


def finish(core):
    while core.running():
        core.end(core.running()[0])


def run_until(core, end):
    """Wake the scheduler only when it asks to be, and end each run at once."""
    while core.engine.due_at < end:
        core.advance(core.engine.due_at - core.now)
        finish(core)


def local_times(core, timezone):
    fired = core.facts_of(facts.ScheduleFired)
    assert all(fact.at == fact.due_at for fact in fired)
    return [datetime.fromtimestamp(fact.due_at, ZoneInfo(timezone)) for fact in fired]


def outcomes(core, start):
    """For each due time, in seconds from `start`: its experiment, or why it was skipped."""
    decided = core.facts_of(facts.ScheduleFired | facts.ScheduleSkipped)
    found = {fact.due_at - start: getattr(fact, "reason", None) or fact.experiment for fact in decided}
    assert len(found) == len(decided)
    return found


def fail_over(core, seconds):
    core.state = snapshot.load(snapshot.dump(core.state))
    core.engine = Engine(core.state, epoch=0)
    core.now += seconds
    core.tick(0)
    core.take(core.record("n1"))


@pytest.mark.parametrize(
    ("timezone", "hour", "dropped", "moved_to"),
    [
        ("Europe/Berlin", 2, date(2030, 3, 31), "03:00"),
        ("America/New_York", 2, date(2030, 3, 10), "03:00"),
        ("America/New_York", 1, None, None),
        ("Australia/Lord_Howe", 2, date(2030, 10, 6), "02:30"),
    ],
)
def test_a_nightly_schedule_runs_once_on_each_day_of_a_year(core, timezone, hour, dropped, moved_to):
    add(core, f"15 {hour} * * *", timezone)
    run_until(core, core.now + 365 * 86_400)
    times = local_times(core, timezone)
    assert [each.date() for each in times] == [times[0].date() + timedelta(days) for days in range(365)]
    unusual = {each.date(): f"{each:%H:%M}" for each in times if f"{each:%H:%M}" != f"0{hour}:15"}
    assert unusual == ({dropped: moved_to} if dropped else {})
    assert core.state.last_experiment == 365 and not core.facts_of(facts.ScheduleSkipped)


@pytest.mark.parametrize(
    ("day", "when", "expected"),
    [
        (date(2030, 10, 27), "*/30 2 * * *", ["02:00+0200", "02:30+0200"]),
        (date(2030, 3, 31), "*/30 2,3 * * *", ["03:00+0200", "03:30+0200"]),
        (date(2030, 10, 27), "0 * * * *", ["01:00+0200", "02:00+0200", "02:00+0100", "03:00+0100"]),
        (date(2030, 10, 27), "0 0-23 * * *", ["01:00+0200", "02:00+0200", "02:00+0100", "03:00+0100"]),
        (date(2030, 3, 31), "@every 1h", ["01:00+0100", "03:00+0200", "04:00+0200"]),
    ],
)
def test_the_night_of_a_change_of_clocks(core, day, when, expected):
    core.now = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    add(core, when, "Europe/Berlin")
    run_until(core, core.now + 3600 * (4.5 if day.month == 10 else 3.5))
    assert [f"{each:%H:%M%z}" for each in local_times(core, "Europe/Berlin")] == expected


def test_a_run_knows_its_due_time_even_when_it_starts_late(core):
    add(core, "@hourly")
    core.advance(3607)
    assert core.start_order("1/main").launch.env == {"ROTA_SCHEDULED_AT": "2030-01-01T01:00:00Z"}


@pytest.mark.parametrize(
    ("when", "timezone", "cause"),
    [
        ("0 2 * *", "UTC", "five fields"),
        ("0 0 2 * * *", "UTC", "five fields"),
        ("0 25 * * *", "UTC", "bad hour"),
        ("0 0 31 2 *", "UTC", "day-of-month"),
        ("@reboot", "UTC", "five fields"),
        ("@every 0.5s", "UTC", "at least one"),
        ("@every soon", "UTC", "soon"),
        ("@daily", "Mars/Olympus", "not a time zone"),
        ("@daily", "../../etc/passwd", "not a time zone"),
        ("@daily", "Europe", "not a time zone"),
    ],
)
def test_a_bad_time_is_refused_with_its_cause(core, when, timezone, cause):
    outcome = add(core, when, timezone)
    assert outcome.status == "invalid" and cause in outcome.message


def test_skip_leaves_a_fact_for_each_due_time_that_overlaps(core):
    start = core.now
    add(core, "@every 10s")
    core.tick(35)
    finish(core)
    core.tick(5)
    assert outcomes(core, start) == {10: 1, 20: "overlap", 30: "overlap", 40: 2}


def test_queue_runs_every_due_time_in_turn_up_to_a_bound(core, monkeypatch):
    monkeypatch.setattr(scheduled_runs, "MAX_PENDING", 2)
    start = core.now
    add(core, "@every 10s", overlap="queue")
    core.tick(45)
    for number in (1, 2, 3):
        assert core.running() == [f"{number}/main"]
        core.end(f"{number}/main")
    assert outcomes(core, start) == {10: 1, 20: 2, 30: 3, 40: "overlap"}


def test_replace_cancels_the_last_run_and_starts_once_it_has_stopped(core):
    start = core.now
    add(core, "@every 10s", overlap="replace")
    core.tick(30)
    assert (core.job_state("1/main"), core.state.last_experiment) == ("stopping", 1)
    core.finish_stopping()
    assert outcomes(core, start) == {10: 1, 20: "overlap", 30: 2}
    assert core.running() == ["2/main"]


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_each_due_time_in_a_failover_gets_exactly_one_experiment(core, overlap):
    start = core.now
    add(core, "@every 10s", overlap=overlap)
    for seconds in (10, 0, 35, 0, 4, 1):
        fail_over(core, seconds)
        finish(core)
    assert outcomes(core, start) == {10: 1, 20: 2, 30: 3, 40: 4, 50: 5}


@pytest.mark.parametrize(("missed", "last"), [("once", 1), ("skip", "missed")])
def test_times_that_pass_in_an_outage_run_once_or_not_at_all(core, missed, last):
    start = core.now
    add(core, "@hourly", missed=missed)
    fail_over(core, 3.5 * 3600)
    assert outcomes(core, start) == {3600: "missed", 7200: "missed", 10_800: last}


def test_a_long_outage_is_caught_up_in_bounded_steps(core):
    add(core, "@every 1s", missed="skip", overlap="queue")
    core.now += 1000
    assert core.engine.schedule(core.now)
    assert core.engine.undrained_facts == 2 * scheduled_runs.MAX_DUE_TIMES_A_STEP
    core.settle()
    assert Counter(fact.reason for fact in core.facts_of(facts.ScheduleSkipped))["missed"] == 699


def test_a_pause_drops_waiting_runs_and_an_admins_pause_stands(core):
    start = core.now
    add(core, "@every 10s", overlap="queue")
    core.tick(20)
    core.command(commands.PauseSchedule("ada", "job"), ADMIN)
    core.command(commands.PauseSchedule("ada", "job"), ADA)
    for action in (commands.UnpauseSchedule("ada", "job"), commands.RunSchedule("ada", "job")):
        assert "The admin root paused" in core.command(action, ADA).message
    assert add(core, "@daily", replace=True).status == "forbidden"
    finish(core)
    core.advance(105)
    core.command(commands.UnpauseSchedule("ada", "job"), ADMIN)
    core.tick(10)
    assert outcomes(core, start) == {10: 1, 20: "paused", 135: 2}


@pytest.mark.parametrize(
    "action",
    [commands.PauseSchedule("ada", "job"), commands.RemoveSchedule("ada", "job"), commands.RemoveUser("ada")],
    ids=lambda action: type(action).__name__,
)
def test_a_command_that_a_new_leader_decides_first_leaves_no_due_time_without_a_fact(core, action):
    start = core.now
    add(core, "@every 10s")
    core.now += 25
    core.command(action)
    assert outcomes(core, start) == {10: "paused", 20: "paused"}


def test_each_run_has_the_owners_present_rights_and_the_present_policy(core):
    core.set_policy(max_priority=5)
    core.command(commands.CreateToken(Token("more", "cd" * 32, Actor("ada", "admin"), core.now + 25)))
    add(core, "@every 10s", job={"priority": 5})
    core.set_policy(max_priority=0)
    core.tick(10)
    core.set_policy(max_priority=5, max_time_limit=60)
    core.command(commands.RevokeToken("ada"))
    core.tick(10)
    assert core.start_order("1/main").launch.time_limit == 60
    finish(core)
    core.tick(10)
    first, last = (fact.message for fact in core.facts_of(facts.ScheduleSkipped))
    assert "max_priority of 0" in first and "ada has no valid token" in last


def test_what_could_not_be_submitted_cannot_be_scheduled(core):
    assert "max_grace" in add(core, "@daily", job={"grace": "2h"}).message
    core.set_policy(max_command_rate=1)
    assert add(core, "@every 1s").status == "done"
    assert "max_command_rate" in add(core, "@every 1s", name="more").message
    assert add(core, "@every 1s").status == "conflict"
    assert add(core, "@every 1s", replace=True).status == "done"


def test_a_run_on_request_moves_no_due_time(core):
    start = core.now
    add(core, "@every 10s", overlap="queue")
    core.tick(3)
    assert core.command(commands.RunSchedule("ada", "job")).experiment == 1
    assert core.state.experiments[1].user == "ada"
    core.tick(7)
    finish(core)
    assert outcomes(core, start) == {3: 1, 10: 2}


def test_removing_a_user_removes_their_schedules(core):
    add(core, "@every 10s", overlap="queue")
    core.tick(20)
    assert "1 job and 1 schedule." in core.command(commands.RemoveUser("ada")).message
    core.finish_stopping()
    core.tick(20)
    assert (core.state.schedules, core.state.last_experiment) == ({}, 1)


def test_a_restore_pauses_schedules_since_they_may_have_run_after_the_backup(core):
    add(core, "@hourly")
    apply(core.state, facts.TimelineStarted(core.now, "restored", restored=True))
    core.advance(86_400)
    assert core.state.last_experiment == 0
    assert core.command(commands.UnpauseSchedule("ada", "job"), ADA).changed == 1
