"""What a start order tells a node about inputs to stage and outputs to resume from."""

import pytest

from rota.projections.live import archive, orders
from rota.schemas.base import codec
from rota.schemas.messages import commands
from rota.schemas.messages.reports import OutputSize
from rota.schemas.spec.archive import Archive
from tests.support.core import Core

SOME = OutputSize(1, 100)


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=1)
    core.add_node("b", cpus=1)
    return core


def pipeline(core, **fit):
    return core.submit({"prepare": {"node": "a"}, "fit": {"needs": "prepare", "node": "b"} | fit})


@pytest.mark.parametrize(
    ("outputs", "fit", "staged"),
    [
        (SOME, {}, True),
        (None, {}, True),
        (OutputSize(0, 0), {}, False),
        (SOME, {"node": "a"}, False),
        (SOME, {"inputs": []}, False),
        (SOME, {"inputs": ["prepare/*.json"]}, True),
    ],
)
def test_inputs_are_staged_only_if_they_may_be_elsewhere(core, outputs, fit, staged):
    pipeline(core, **fit)
    assert core.start_order("1/prepare").inputs_revision == 0
    core.end("1/prepare", outputs=outputs)
    order = core.start_order("1/fit")
    assert (order.inputs_revision > 0) == staged
    (wanted,) = orders.sync(core.state, core.state.nodes[core.seats("1/fit")[0][0]], None).ranks
    assert wanted.start == order


def test_a_node_that_lost_its_state_counts_as_another(core):
    pipeline(core, node="a")
    core.act(commands.Pause, "1/fit")
    core.end("1/prepare", outputs=SOME)
    core.silent.add("a")
    core.tick(20)
    core.add_node("a", incarnation="second", session="second", cpus=1)
    core.act(commands.Unpause, "1/fit")
    assert core.start_order("1/fit").inputs_revision > 0


def test_another_experiments_outputs_are_always_staged(core):
    core.submit({"prepare": {}})
    core.end("1/prepare")
    core.submit({"fit": {"inputs": ["1/prepare"]}})
    assert core.start_order("2/fit").inputs_revision > 0


def test_each_retry_changes_the_revision_also_after_archiving(core):
    pipeline(core)
    core.end("1/prepare", outputs=SOME)
    seen = [core.start_order("1/fit").inputs_revision]
    for _ in range(2):
        core.end("1/fit", 1)
        kept = archive.archive(core.state.experiments[1])
        core.advance(700)
        core.act(commands.Retry, 1, archive=kept)
        seen.append(core.start_order("1/fit").inputs_revision)
    assert len(set(seen)) == 3
    assert min(seen) > 0


def test_a_job_resumes_once_any_attempt_may_have_left_outputs(core):
    core.submit({"train": {"retries": 5, "retry_delay": 0}})
    resumed = []
    for outputs in (OutputSize(0, 0), SOME, OutputSize(0, 0)):
        core.end("1/train", 1, outputs=outputs)
        resumed.append(core.start_order("1/train").resume)
    assert resumed == [False, True, True]


@pytest.mark.parametrize(("reason", "resume"), [("node_lost", True), ("start_error", False)])
def test_an_attempt_that_never_started_left_nothing_unless_it_was_lost(core, reason, resume):
    core.auto_start = False
    core.submit({"train": {"retries": 1, "retry_delay": 0}})
    core.end("1/train", None, reason, outputs=None)
    assert core.start_order("1/train").resume == resume


def test_an_archive_that_says_nothing_of_outputs_may_have_some(core):
    pipeline(core, node="a")
    core.end("1/prepare")
    core.end("1/fit", 1)
    document = codec.to_document(archive.archive(core.state.experiments[1]))
    del document["left_outputs"], document["only_incarnation"]
    del document["groups"]["fit"]["tried"]["0"]["left_outputs"]
    core.advance(700)
    core.act(commands.Retry, 1, archive=codec.decode(codec.encode(document), Archive))
    order = core.start_order("1/fit")
    assert order.resume
    assert order.inputs_revision > 0
