"""requeue, `paused`, `start_at`, lists of nodes, `ends_with`, and conditions on `after`."""

from datetime import UTC, datetime

import pytest

from rota.projections.live import snapshot
from rota.scheduler.explain.why import why
from rota.schemas.base.ids import Ref
from rota.schemas.messages import commands, reports
from rota.specfile import Invalid
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1")
    core.add_node("n2")
    return core


def explained(core, ref):
    return why(core.state, Ref.parse(ref), core.now)


def in_seconds(core, seconds):
    return datetime.fromtimestamp(core.now + seconds, UTC).isoformat()


@pytest.mark.parametrize("exit_code", [0, 255])
def test_a_requeue_wins_over_the_exit_and_uses_no_retry(core, exit_code):
    core.submit({"a": {}})
    assert core.act(commands.Requeue, 1).message == "Requeued 1 job of 1."
    assert core.act(commands.Requeue, 1).changed == 0
    core.end("1/a", exit_code)
    assert core.state.attempts["1/a"].number == 2
    core.end("1/a")
    assert core.job_state("1/a") == "succeeded"


def test_a_cancel_wins_over_a_requeue_in_either_order(core):
    core.submit({"a": {}, "b": {}})
    for kind, ref in [(commands.Requeue, "1/a"), (commands.Cancel, 1), (commands.Requeue, "1/b")]:
        core.act(kind, ref)
    core.finish_stopping()
    assert core.counts(1) == {"cancelled": 2}
    assert core.act(commands.Requeue, 1).status == "conflict"


def test_an_interactive_job_cannot_be_requeued(core):
    core.add_node("new", streams_files=True)
    core.submit({"a": {"stdin": True}})
    assert core.act(commands.Requeue, 1).status == "conflict"
    assert core.job_state("1/a") == "running"


def test_a_paused_submission_waits_for_unpause_and_then_for_its_needs(core):
    core.submit({"a": {"paused": True}, "b": {"needs": "a", "paused": True}})
    assert core.counts(1) == {"paused": 2}
    core.act(commands.Unpause, 1)
    assert core.counts(1) == {"running": 1, "blocked": 1}


def test_start_at_holds_through_a_retry_and_a_snapshot(core):
    core.submit({"a": {"start_at": in_seconds(core, 7200), "count": 2}})
    core.act(commands.Retry, 1)
    assert "Its start_at is in 2h" in explained(core, "1/a.0").summary
    core.act(commands.Cancel, 1)
    core.act(commands.Retry, 1)
    assert list(snapshot.load(snapshot.dump(core.state)).timers) == list(core.state.timers) != []
    core.advance(7199)
    assert core.running() == []
    core.advance(1)
    assert core.running() == ["1/a.0", "1/a.1"]


def test_nodes_and_exclude_choose_the_node(core):
    core.add_node("n3")
    core.submit({"a": {"node": ["n2", "n3"], "exclude": "n3", "count": 5}})
    assert {core.seats(job)[0][0] for job in core.running()} == {"n2"} and len(core.running()) == 4
    reasons = {each.name: each.reason for each in explained(core, "1/a.4").nodes}
    assert (reasons["n1"], reasons["n3"]) == ("the job is pinned to n2 and n3", "the job excludes it")
    with pytest.raises(Invalid, match="rules out every node"):
        core.submit({"a": {"node": "n1", "exclude": "n1"}})


@pytest.mark.parametrize(("exit_code", "outcome"), [(0, "succeeded"), (3, "failed")])
def test_a_gang_can_end_with_its_first_rank(core, exit_code, outcome):
    core.submit({"a": {"ranks": 2, "placement": "spread", "ends_with": "first"}})
    assert [node for node, _ in core.seats("1/a")] == ["n1", "n2"]
    core.end("1/a", exit_code, rank=0)
    assert core.job_state("1/a") == "stopping"
    core.finish_stopping()
    assert core.job_state("1/a") == outcome


@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled"])
def test_each_reference_can_have_its_own_condition(core, ending):
    core.submit({"first": {}})
    core.submit({name: {"after": f"1:{name}"} for name in ("success", "unsuccessful", "always")})
    if ending == "cancelled":
        core.act(commands.Cancel, 1)
    core.end("1/first", int(ending == "failed"))
    expected, other = ("success", "unsuccessful")[:: 1 if ending == "succeeded" else -1]
    assert core.running() == ["2/always", f"2/{expected}"]
    assert "It was skipped, because it" in explained(core, f"2/{other}").summary


def test_a_job_can_come_after_the_start_of_another(core):
    core.submit({"first": {"paused": True, "count": 2, "max_parallel": 1}})
    core.submit({"one": {"after": "1/first.0:started"}, "all": {"after": "1/first:started"}})
    assert "which must start first" in explained(core, "2/one").summary
    core.act(commands.Unpause, 1)
    assert core.running() == ["1/first.0", "2/one"]
    core.end("1/first.0", 1)
    assert core.running() == ["1/first.1", "2/all", "2/one"]
    assert core.try_submit({"a": {"after": "1:started"}, "b": {"after": "1"}}).status == "invalid"


def test_rank_0_gets_the_optional_folder_when_too_few_nodes_have_it(core):
    core.auto_start = False
    submission = {"folder": "/work", "folder_optional": True}
    core.submit({"a": {"ranks": 2, "placement": "spread"}}, submission=submission)
    core.end("1/a", None, "declined", rank=0, declined=reports.Declined("no_folder"), message="no folder")
    assert [node for node, _ in core.seats("1/a")] == ["n2", "n1"]
    assert core.start_order("1/a").without_folder
