"""Pins, and the scheduler's check of a gateway's decision that outputs have expired."""

import pytest

from rota.projections.live import snapshot
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.messages.file_operations import RemoveOutputs
from tests.support.core import Core
from tests.support.storage_history import expiry


@pytest.fixture
def core():
    """Experiment 1 has failed on `n1`."""
    core = Core()
    core.add_node("n1")
    core.submit({"fit": {"count": 2, "keep": "1h"}})
    core.end("1/fit.0")
    core.end("1/fit.1", 1)
    return core


def test_an_expiry_is_recorded_and_sent_to_the_experiments_nodes(core):
    assert core.command(expiry(core, 1)).nodes == ["n1"]
    assert [fact.experiment for fact in core.facts_of(facts.OutputsExpired)] == [1]
    assert len(core.state.nodes["n1"].errands) == 1


def test_outputs_expire_after_the_experiment_has_left_the_live_state(core):
    action = expiry(core, 1)
    core.advance(3600)
    assert 1 not in core.state.experiments and core.command(action).status == "done"


def lose_the_node(core):
    core.silent.add("n1")
    core.tick(60)


def retry_to_the_end(core):
    core.advance(1)
    core.act(commands.Retry, 1)
    core.end("1/fit.1")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda core: core.act(commands.PinOutputs, "1/fit.0"), "just changed"),
        (lambda core: core.act(commands.Retry, 1), "just changed"),
        (retry_to_the_end, "just changed"),
        (lambda core: core.submit({"a": {"inputs": ["1/fit.0"]}}), "experiment 2, which depends on it"),
        (
            lambda core: core.submit({"a": {"after": "1/fit.0", "paused": True}}),
            "experiment 2, which depends",
        ),
        (lose_the_node, "until n1 is back"),
    ],
    ids=["pin", "retry", "finished retry", "inputs", "after", "node away"],
)
def test_a_change_between_the_gateways_look_and_its_command_stops_the_expiry(core, change, words):
    action = expiry(core, 1)
    change(core)
    outcome = core.command(action)
    assert outcome.status == "conflict" and words in outcome.message
    assert not core.facts_of(facts.OutputsExpired) and not core.facts_of(facts.FileOperationSent)


def test_an_older_agent_is_not_sent_an_operation_that_it_cannot_decode(core):
    action = expiry(core, 1, {"fit": [(0, 1)]})
    action.operation = RemoveOutputs(1, jobs={"fit.0": 1})
    assert "agent of n1 is upgraded" in core.command(action).message


def test_pins_nest_and_outlive_the_experiments_time_in_the_live_state(core):
    assert core.act(commands.PinOutputs, "1/fit").changed == 1
    assert core.act(commands.PinOutputs, "1/fit.1").changed == 0
    assert "All of 1/fit is pinned" in core.act(commands.UnpinOutputs, "1/fit.1").message
    assert core.act(commands.PinOutputs, "1/fit.2").status == "not_found"
    assert core.act(commands.UnpinOutputs, 1).changed == 1 and not core.state.storage.pins
    core.act(commands.PinOutputs, "1/fit.1")
    core.advance(3600)
    assert snapshot.load(snapshot.dump(core.state)).storage.pins == {1: ["fit.1"]}
