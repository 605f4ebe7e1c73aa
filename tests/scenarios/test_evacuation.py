"""`rota drain NODE --evacuate`."""

import pytest

from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.file_operations import Evacuate
from tests.support.core import Core

EVACUATE = commands.Drain("a", evacuate=True)


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=2, streams_files=True)
    return core


def finish(core, error=None):
    (operation,) = core.state.nodes["a"].errands
    core.take(core.record("a", reports.FileOperationDone(operation, error=error)))


def test_preemptible_jobs_move_the_others_finish_and_then_the_files_are_copied(core):
    core.submit({"train": {"preemptible": True}, "other": {}})
    core.add_node("b")
    core.command(EVACUATE)
    assert (core.job_state("1/train"), core.job_state("1/other")) == ("stopping", "running")
    core.finish_stopping()
    node = core.state.nodes["a"]
    assert (core.seats("1/train"), node.errands) == ([("b", [])], {})
    core.end("1/other")
    assert (node.state, list(node.errands.values()), node.is_evacuated) == ("drained", [Evacuate()], False)
    finish(core)
    assert node.is_evacuated


def test_asking_again_evacuates_again_but_not_twice_at_once(core):
    for _ in range(2):
        core.command(EVACUATE)
    finish(core, "the disk is full")
    node = core.state.nodes["a"]
    assert (node.is_evacuated, node.evacuation.error) == (False, "the disk is full")
    core.command(EVACUATE)
    core.command(commands.Drain("a"))
    finish(core)
    assert node.is_evacuated
    assert len({fact.id for fact in core.facts_of(facts.FileOperationSent)}) == 2


def test_undrain_calls_it_off(core):
    core.command(EVACUATE)
    core.command(commands.Undrain("a"))
    core.command(commands.Drain("a"))
    assert (core.state.nodes["a"].errands, core.state.nodes["a"].evacuation) == ({}, None)


def test_an_old_agent_is_refused(core):
    core.add_node("old")
    assert "too old" in core.command(commands.Drain("old", evacuate=True)).message
    assert core.state.nodes["old"].state == "ready"


def test_nothing_waits_for_an_evacuated_node(core):
    core.command(EVACUATE)
    finish(core)
    core.add_node("b")
    core.add_node("c")
    core.silent.add("a")
    core.tick(20)
    core.submit({"fit": {}})
    core.end("1/fit", None, "declined", declined=reports.Declined("inputs_away", ["a"]))
    core.advance(10)
    assert core.running() == ["1/fit"]
