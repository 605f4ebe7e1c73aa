"""The policy's limits hold for every way of making work, and for every way of holding resources."""

import pytest

from rota.projections.live.archive import archive
from rota.scheduler.lifecycle import attempts, overstays
from rota.scheduler.policy import admission
from rota.scheduler.policy.parsing import read_value
from rota.schemas.journal import facts
from rota.schemas.messages import commands, orders
from rota.schemas.spec.policy import Actor
from tests.support.core import Core

ADA = Actor("ada", "member")
SEARCH = {"search": {"x": "1..9"}, "trials": 1, "minimize": "loss"}


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1", streams_files=True, version="0.2.0")
    return core


def submit(core, job=None, **top):
    return core.try_submit({"main": job or {}}, role="member", **top)


def spec_of(core, number, group="main"):
    return core.state.experiments[number].groups[group].spec


def test_a_grace_above_the_bound_is_refused_and_the_default_grace_is_lowered(core):
    assert "max_grace of 1h" in submit(core, {"grace": "3650d"}).message
    assert submit(core, {"grace": "1h"}).status == "done"
    core.set_policy(max_grace=5)
    assert "max_grace of 5s" in submit(core, {"grace": "6s"}).message
    assert spec_of(core, submit(core).experiment).launch.grace == 5


def test_a_forced_cancel_cuts_a_grace_period_short_and_survives_a_sync(core):
    submit(core, {"grace": "1h"})
    core.act(commands.Cancel, 1, ADA)
    assert core.act(commands.Cancel, 1, force=True).message == "Killed 1 job of 1."
    core.act(commands.Cancel, 1, ADA)
    stops = [each for _, sent in core.dispatches for each in sent.orders if isinstance(each, orders.Stop)]
    assert [stop.force for stop in stops] == [False, True]
    core.add_node("n1", session="second", starts=2, streams_files=True)
    assert core.dispatches[-1][1].sync.ranks[0].force


def test_a_forced_cancel_says_when_the_agent_is_too_old_for_it():
    core = Core()
    core.add_node("old", version="0.1.0")
    submit(core)
    assert "The agent of old is too old" in core.act(commands.Cancel, 1, force=True).message


@pytest.mark.parametrize("archived", [False, True])
def test_a_retry_of_work_from_before_a_policy_is_brought_within_it(core, archived):
    core.set_policy(max_priority=9)
    submit(core, {"priority": 9, "grace": "10m"})
    core.end("1/main", 1)
    kept = archive(core.state.experiments[1])
    core.set_policy(max_priority=2, max_time_limit=60, max_grace=5)
    core.advance(3600 * archived)

    outcome = core.act(commands.Retry, 1, ADA, archive=kept)

    assert "lowers the priority to 2 and the time limit to 1m and the grace to 5s" in outcome.message
    launch = core.start_order("1/main").launch
    assert (launch.time_limit, launch.grace, core.state.experiments[1].groups["main"].priority) == (60, 5, 2)


def test_a_retry_leaves_the_limit_of_a_sibling_that_is_running(core):
    submit(core, {"count": 2, "time_limit": "2h"})
    core.act(commands.SetTimeLimit, "1/main.0", ADA, time_limit=10 * 3600)
    core.end("1/main.0", 1)
    core.set_policy(max_time_limit=60)
    core.act(commands.Retry, "1/main.0", ADA)
    group = core.state.experiments[1].groups["main"]
    assert (group.time_limit(0), group.time_limit(1)) == (60, 7200)


def test_extending_a_search_is_admitted_like_a_submission(core):
    core.submit({"tune": SEARCH, "report": {"needs": "tune"}}, role="member")
    core.set_policy(max_time_limit=60, max_queued_jobs=10)
    assert "max_queued_jobs of 10" in core.act(commands.SetTrials, 1, ADA, trials=10).message
    assert "time limit to 1m" in core.act(commands.SetTrials, 1, ADA, trials=9).message
    assert [spec_of(core, 1, name).launch.time_limit for name in ("tune", "report")] == [60, 60]


def test_unfinished_jobs_are_bounded_for_each_user_also_through_a_retry(core):
    core.set_policy(max_queued_jobs=100)
    submit(core, {"count": 60, "cpus": 99})
    assert "ada would have 101 unfinished jobs" in submit(core, {"count": 41}).message
    assert core.try_submit({"main": {"count": 100, "cpus": 99}}, user="bob").status == "done"
    core.act(commands.Cancel, 1, ADA)
    assert submit(core, {"count": 41, "cpus": 99}).status == "done"
    assert core.act(commands.Retry, 1, ADA).status == "forbidden"


def test_jobs_that_are_written_out_have_a_bound_of_their_own(core, monkeypatch):
    monkeypatch.setattr(admission, "MAX_QUEUED_GROUPS", 3)
    core.submit({"a": {}, "b": {"count": 1000}})
    assert "counting a grid as one" in core.try_submit({"a": {}, "b": {}}).message


def test_a_project_admits_only_its_members_and_confines_them(core):
    submit(core, project="vision")
    core.end("1/main", 1)
    core.set_policy("project:vision", members=("bob",), max_gpus=1)

    def statuses(user):
        return [submit(core, user=user, project=name).status for name in ("vision", "other")]

    assert statuses("ada") == ["forbidden", "done"]
    assert statuses("bob") == ["done", "forbidden"]
    assert "use --project with vision" in submit(core, user="bob").message
    assert core.act(commands.Retry, 1, ADA).status == "forbidden"
    assert core.command(commands.PublishFolders("vision", None, "ab" * 32), ADA).status == "forbidden"
    core.set_policy("project:vision", members=("*",))
    assert statuses("ada") == ["done", "forbidden"]


@pytest.mark.parametrize(
    "job",
    [{"retries": 1_000_000, "retry_delay": "0s"}, {"time_limit": "1s", "on_timeout": "requeue"}],
    ids=["failure", "timeout"],
)
def test_a_job_that_keeps_ending_at_once_backs_off(core, job):
    submit(core, job)
    waits = []
    for _ in range(attempts.FREE_BRIEF_ATTEMPTS + 14):
        core.end("1/main", 1, "timeout" if "time_limit" in job else "exit")
        waits.append((core.engine.due_at or core.now) - core.now)
        core.advance(waits[-1])
    assert waits == [0] * attempts.FREE_BRIEF_ATTEMPTS + [2**n for n in range(12)] + [3600, 3600]
    core.advance(60)
    core.end("1/main", 1, "timeout" if "time_limit" in job else "exit")
    assert core.running() == ["1/main"], "an attempt that ran for a while ends the back-off"


def test_a_negative_max_priority_is_obeyed(core):
    core.set_policy(max_priority=-5)
    assert spec_of(core, submit(core).experiment).priority == -5
    assert submit(core, {"priority": -4}).status == "forbidden"
    assert core.act(commands.SetPriority, 1, ADA, priority=0).status == "forbidden"
    assert spec_of(core, core.submit({"main": {}})).priority == 0, "an admin is not bound"


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("max_time_limit", "0s"),
        ("max_time_limit", "0"),
        ("default_time_limit", "0s"),
        ("max_command_rate", "0"),
        ("max_queued_jobs", "-1"),
        ("max_gpus", "nan"),
        ("members", " , "),
        ("members", "ada;bob"),
    ],
)
def test_a_policy_value_that_could_not_be_obeyed_is_refused(key, text):
    with pytest.raises(ValueError, match=f"{key} cannot be"):
        read_value(key, text)


def test_a_policy_key_is_refused_for_a_scope_where_it_would_be_ignored(core):
    assert core.set_policy(members=("ada",)).status == "invalid"
    assert core.set_policy("project:vision", max_command_rate=1).status == "invalid"


def test_a_max_time_limit_of_zero_that_an_earlier_release_stored_admits_nothing(core):
    core.set_policy(max_time_limit=0)
    assert "max_time_limit is 0" in submit(core).message


def test_pausing_or_staging_cannot_hold_resources_past_max_time_limit(core):
    core.set_policy(max_time_limit=60)
    for _ in range(3):
        submit(core)
    core.act(commands.Pause, 1, ADA)
    core.act(commands.Pause, 2)
    core.act(commands.Pause, 3)
    core.auto_start = False
    submit(core)
    core.advance(overstays.MIN_ALLOWANCE_SECONDS - 10)
    core.tick()
    assert not core.facts_of(facts.AttemptStopping)
    core.advance(overstays.CHECK_SECONDS)
    core.act(commands.Unpause, 3)
    core.act(commands.Pause, 3, ADA)
    core.tick()
    assert [fact.job for fact in core.facts_of(facts.AttemptStopping)] == ["1/main", "4/main"]
