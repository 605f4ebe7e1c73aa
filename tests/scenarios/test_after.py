"""`after`: jobs that wait for another experiment."""

import pytest

from rota import specfile
from rota.projections.live import archive, snapshot
from rota.scheduler.engine import Engine
from rota.scheduler.explain import why
from rota.scheduler.forecast import estimate
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.messages import commands
from rota.schemas.spec.policy import Actor
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=8)
    core.submit({"fit": {"count": 2}, "report": {"needs": "fit"}})
    return core


@pytest.mark.parametrize(
    ("ref", "ends"), [("1/fit.0", 1), ("1/fit", 2), ("1", 3), (["1/fit.0", "1/report"], 3)]
)
def test_it_starts_when_what_it_names_has_ended(core, ref, ends):
    core.submit({"next": {}}, after=ref)
    for job in ["1/fit.0", "1/fit.1", "1/report"][:ends]:
        answer = why.why(core.state, Ref(2), core.now)
        assert (core.job_state("2/next"), answer.estimated_start) == ("blocked", None)
        assert "It comes after 1" in answer.summary
        assert estimate.forecast(core.state, core.state.experiments[2], core.now).finish_at is None
        core.end(job)
    assert core.job_state("2/next") == "running"


@pytest.mark.parametrize("ref", ["1", "1/fit", "1/report"])
@pytest.mark.parametrize("code", [0, 1])
@pytest.mark.parametrize("submitted", ["before", "after"])
def test_when_applies(core, ref, code, submitted):
    jobs = {when: {"after": ref, "when": when} for when in ("success", "failure", "always")}
    if submitted == "before":
        core.submit(jobs)
    core.end("1/fit.0", code)
    while first := [job for job in core.running() if job.startswith("1/")]:
        core.end(first[0])
    if submitted == "after":
        core.submit(jobs)
    assert core.running() == ["2/always", "2/failure" if code else "2/success"]


def test_a_skip_passes_along_a_chain_of_experiments(core):
    for number in range(1, 5):
        core.submit({"next": {}}, after=str(number) if number == 1 else f"{number}/next")
    core.act(commands.Cancel, 1)
    core.finish_stopping()
    assert core.counts(5) == {"skipped": 1}
    assert "4/next did not succeed" in why.why(core.state, Ref(5, "next"), core.now).summary


def test_an_input_from_another_experiment_is_waited_for(core):
    core.submit({"next": {"inputs": ["1/fit.1/*.json"]}})
    assert core.job_state("2/next") == "blocked"
    core.end("1/fit.1")
    assert core.job_state("2/next") == "running"


def test_a_new_leader_follows_an_end_that_the_last_one_had_only_recorded(core):
    core.submit({"next": {"after": "1/fit.0"}})
    core.engine.schedule = lambda now: False
    core.end("1/fit.0")
    core.state = snapshot.load(snapshot.dump(core.state))
    core.engine = Engine(core.state, epoch=0)
    core.tick()
    assert core.job_state("2/next") == "running"


def test_retrying_both_makes_the_second_wait_again(core):
    core.submit({"next": {"after": "1/fit.0"}})
    core.end("1/fit.0", 1)
    kept = archive.archive(core.state.experiments[2])
    core.advance(700)
    core.act(commands.Retry, "1/fit.0")
    assert core.act(commands.Retry, 2, archive=kept).changed == 1
    assert core.job_state("2/next") == "blocked"
    core.end("1/fit.0")
    assert core.job_state("2/next") == "running"


def test_queued_jobs_wait_while_their_input_is_made_again(core):
    core.end("1/fit.0")
    core.submit({"next": {"inputs": ["1/fit.0"], "count": 2, "max_parallel": 1}})
    first = core.start_order("2/next.0").inputs_revision
    core.act(commands.Retry, "1/fit.0", lost_outputs={"fit": [(0, 1)]})
    core.end("2/next.0")
    assert core.job_state("2/next.1") == "blocked"
    core.end("1/fit.0")
    assert core.start_order("2/next.1").inputs_revision != first


def test_the_gateway_supplies_the_outcome_of_an_archived_experiment(core):
    core.act(commands.Cancel, 1)
    core.finish_stopping()
    core.advance(700)
    spec = specfile.from_json(codec.encode({"after": "1", "jobs": {"next": {"command": "true"}}}))
    assert core.command(commands.Submit(spec)).status == "conflict"
    core.command(commands.Submit(spec, ended={"1": "cancelled"}))
    assert core.counts(2) == {"skipped": 1}


@pytest.mark.parametrize("ref", ["2", "1/nothing", "1/fit.2", "1/report.0"])
def test_what_does_not_exist_is_refused(core, ref):
    assert core.try_submit({"next": {"after": ref}}).status == "invalid"


def test_what_the_caller_may_not_see_is_refused(core):
    spec = specfile.from_json(
        codec.encode({"project": "b", "after": "1", "jobs": {"n": {"command": "true"}}})
    )
    assert core.command(commands.Submit(spec), Actor("bob", "member", ("b",))).status == "invalid"
