"""What the scheduler decides when a user enters or signals a job."""

import pytest

from rota.schemas.journal import facts
from rota.schemas.messages import commands, orders
from rota.specfile import Invalid
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    for name in ("a", "b"):
        core.add_node(name, cpus=2, streams_files=True)
    return core


def enter(core, ref, kind="exec", rank=0, **fields):
    return core.act(commands.Enter, ref, kind=kind, tunnel="t", rank=rank, **fields)


def sent(core, kind):
    found = ((node, order) for node, record in core.dispatches for order in getattr(record, "orders", ()))
    return [(node, order.rank) for node, order in found if isinstance(order, kind)]


def test_only_the_nodes_of_running_ranks_are_told_to_connect(core):
    core.submit({"gang": {"ranks": 4}})
    nodes = [node for node, _ in core.seats("1/gang")]
    core.end("1/gang", rank=1)
    assert "Rank 1 of 1/gang has ended" in enter(core, "1", rank=1).message
    assert "its ranks are 0 to 3" in enter(core, "1", rank=4).message
    assert enter(core, "1", "stack", rank=None).status == "done"
    assert sorted(sent(core, orders.OpenTunnel)) == sorted((nodes[rank], rank) for rank in (0, 2, 3))


def test_a_grid_must_be_narrowed_to_enter_but_not_to_signal(core):
    core.submit({"grid": {"count": 6}})
    assert "name one of 1/grid.0, 1/grid.1" in enter(core, "1/grid").message
    assert "1/grid.5 is queued" in enter(core, "1/grid.5").message
    assert (
        core.act(commands.SendSignal, "1/grid", signal="USR1").message
        == "Sent USR1 to 4 running jobs of 1/grid."
    )
    assert len(sent(core, orders.SendSignal)) == 4


def test_a_lost_connection_never_resumes_in_a_later_attempt(core):
    core.submit({"main": {"retries": 1}})
    core.act(commands.Pause, "1")
    assert "is paused" in enter(core, "1").message
    assert enter(core, "1", attempt=1).status == "done"
    core.act(commands.Unpause, "1")
    core.end("1/main", 1)
    core.advance(3600)
    assert enter(core, "1", attempt=1).message == "Attempt 1 of 1 has ended."
    assert enter(core, "1").status == "done"
    assert [(each.attempt, each.resumed) for each in core.facts_of(facts.RankEntered)] == [
        (1, True),
        (2, False),
    ]


def test_an_older_agent_is_sent_no_order_that_it_cannot_read():
    core = Core()
    core.add_node("old", version="1")
    core.submit({"plain": {}, "shell": {"tty": True}})
    assert core.running() == ["1/plain"]
    for outcome in (enter(core, "1/plain"), core.act(commands.SendSignal, "1/plain", signal="USR1")):
        assert "agent is too old" in outcome.message
    assert sent(core, orders.OpenTunnel | orders.SendSignal) == []


def test_an_interactive_job_is_not_run_again_when_its_node_is_lost(core):
    core.submit({"shell": {"tty": True}}, defaults={"retries": 2})
    core.silent.add(core.seats("1/shell")[0][0])
    core.tick(301)
    assert core.job_state("1/shell") == "failed"


@pytest.mark.parametrize("keys", [{"count": 2}, {"ranks": 2}, {"retries": 1}, {"preemptible": True}])
def test_an_interactive_job_is_one_command_that_runs_once(core, keys):
    with pytest.raises(Invalid, match="cannot go with `stdin` or `tty`"):
        core.submit({"shell": {"stdin": True, **keys}})
