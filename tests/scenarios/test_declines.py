"""A node declines a job: the group waits, goes elsewhere, or fails, and no retry is used."""

import pytest

from rota.projections.live import snapshot
from rota.projections.live.invariants import validate
from rota.scheduler.explain import why as explain
from rota.scheduler.forecast import estimate
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.messages.reports import Declined
from tests.support.core import Core


def cluster(*names, cpus=1):
    core = Core()
    core.auto_start = False
    for name in names:
        core.add_node(name, cpus=cpus)
    return core


def decline(core, job, cause, *nodes, rank=0):
    node = core.seats(job)[rank][0]
    message = f"On {node}, there is no folder /home/ada/x." if cause == "no_folder" else "A transfer broke."
    core.end(
        job, None, "declined", rank, declined=Declined(cause, list(nodes)), message=message, outputs=None
    )


def why(core, ref):
    return explain.why(core.state, Ref.parse(ref), core.now)


def silence(core, name):
    core.silent.add(name)
    core.tick(20)
    assert core.state.nodes[name].state == "unreachable"


def test_try_again_defers_the_whole_grid_for_ten_seconds():
    core = cluster("a", cpus=2)
    core.submit({"fit": {"count": 100_000}})
    decline(core, "1/fit.0", "try_again")
    decline(core, "1/fit.1", "try_again")
    assert "tried again in 10s. A transfer broke." in why(core, "1/fit.0").summary
    validate(snapshot.load(snapshot.dump(core.state)))
    core.advance(9)
    assert (core.running(), len(core.facts_of(facts.GroupDeferred))) == ([], 1)
    core.advance(1)
    assert core.running() == ["1/fit.0", "1/fit.1"]
    assert not any(fact.charged for fact in core.facts_of(facts.AttemptEnded))


def test_a_gang_is_stopped_and_queued_again():
    core = cluster("a", "b")
    core.auto_start = True
    core.submit({"gang": {"ranks": 2}})
    decline(core, "1/gang", "try_again", rank=1)
    assert core.job_state("1/gang") == "stopping"
    core.finish_stopping()
    assert [(fact.reason, fact.charged) for fact in core.facts_of(facts.AttemptEnded)] == [
        ("declined", False)
    ]
    core.advance(10)
    assert core.state.attempts["1/gang"].number == 2


@pytest.mark.parametrize("event", ["heard", "removed", "wiped"])
def test_a_group_waits_for_the_node_that_has_its_inputs(event):
    core = cluster("a", "b", "c")
    silence(core, "b")
    core.submit({"fit": {"count": 50, "node": "a"}})
    decline(core, "1/fit.0", "inputs_away", "b")
    written = len(core.facts)
    core.tick(60)
    assert (len(core.facts), core.running(), core.state.reservations) == (written, [], [])
    answer = why(core, "1/fit")
    assert "waits for its inputs, which are on b (unreachable)" in answer.summary
    assert answer.estimated_start is None
    assert estimate.forecast(core.state, core.state.experiments[1], core.now).finish_at is None
    validate(snapshot.load(snapshot.dump(core.state)))
    if event == "heard":
        core.take(core.record("b"))
    elif event == "removed":
        core.command(commands.RemoveNode("b"))
    else:
        core.add_node("b", incarnation="second", session="second")
    assert core.running() == ["1/fit.0"]


@pytest.mark.parametrize("holder", ["b", "unknown"])
def test_inputs_on_a_node_that_is_not_away_are_tried_again(holder):
    core = cluster("a", "b")
    core.submit({"fit": {}})
    decline(core, "1/fit", "inputs_away", holder)
    assert core.running() == []
    core.advance(10)
    assert core.running() == ["1/fit"]


def test_a_deferred_group_that_is_cancelled_leaves_no_timer():
    core = cluster("a")
    core.submit({"fit": {}})
    decline(core, "1/fit", "try_again")
    core.act(commands.Cancel, 1)
    assert not core.state.timers


def test_a_group_avoids_the_node_that_lacks_its_folder():
    core = cluster("a", "b")
    core.submit({"fit": {"count": 3}})
    lacking, other = core.seats("1/fit.0")[0][0], core.seats("1/fit.1")[0][0]
    decline(core, "1/fit.0", "no_folder")
    answer = why(core, "1/fit.0")
    assert f"working folder is missing on {lacking}" in answer.summary
    assert "about to be placed" not in answer.summary
    core.submit({"other": {}})
    assert core.seats("2/other") == [(lacking, [])]
    core.end("2/other")
    for job in ("1/fit.1", "1/fit.0", "1/fit.2"):
        assert (core.running(), core.seats(job)) == ([job], [(other, [])])
        core.end(job)
    assert core.state.experiments[1].outcome == "succeeded"


def test_all_fail_at_once_when_no_node_has_the_folder_and_a_retry_asks_again():
    core = cluster("a", "b")
    core.add_node("small", cpus=0.5)
    core.submit({"fit": {"count": 10_000, "retries": 3}, "report": {"needs": "fit"}})
    decline(core, "1/fit.0", "no_folder")
    decline(core, "1/fit.1", "no_folder")
    assert core.counts(1) == {"failed": 10_000, "skipped": 1}
    assert len(core.facts_of(facts.AttemptPlaced)) == 2
    message = core.facts_of(facts.JobEnded)[0].message
    assert all(part in message for part in ("/home/ada/x", "a and b", "`--code .`"))
    core.act(commands.Retry, 1)
    assert core.running() == ["1/fit.0", "1/fit.1"]


def test_on_one_node_a_missing_folder_is_a_start_error():
    core = cluster("a")
    core.submit({"fit": {}})
    decline(core, "1/fit", "no_folder")
    (ended,) = core.facts_of(facts.AttemptEnded)
    assert (ended.reason, core.job_state("1/fit")) == ("start_error", "failed")
    assert ended.message == "On a, there is no folder /home/ada/x. Ship the folder with `--code .`."


def test_a_job_waits_for_an_absent_node_that_may_have_the_folder_until_that_is_removed():
    core = cluster("a", "b", "c")
    core.command(commands.Drain("b"))
    core.command(commands.Drain("c"))
    core.submit({"fit": {}})
    decline(core, "1/fit", "no_folder")
    assert core.act(commands.Retry, 1).changed == 1
    decline(core, "1/fit", "no_folder")
    core.command(commands.RemoveNode("b"))
    assert core.job_state("1/fit") == "queued"
    core.command(commands.RemoveNode("c"))
    assert core.state.experiments[1].outcome == "failed"


def test_a_job_in_an_image_runs_without_the_folder_when_no_node_has_it():
    core = cluster()
    core.add_node("a", docker=True)
    core.submit({"fit": {"image": "alpine"}})
    assert not core.start_order("1/fit").without_folder
    decline(core, "1/fit", "no_folder")
    order = core.start_order("1/fit")
    assert (order.attempt, order.without_folder) == (2, True)
