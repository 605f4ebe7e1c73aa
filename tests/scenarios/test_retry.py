"""What `rota retry` runs again: what failed, what depends on it, and what succeeded but lost its outputs."""

import pytest
from msgspec.structs import replace

from rota.projections.live import archive, snapshot
from rota.projections.live.invariants import validate
from rota.scheduler.explain import why
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from tests.support.core import Core

LOST = {"prepare": [(0, 1)]}


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=2)
    return core


def lose_inputs(core, job):
    core.end(job, None, "start_error", lost_outputs=["1/prepare"], message="Run `rota retry 1/prepare`.")


def attempts(core, job):
    return [fact.attempt for fact in core.facts_of(facts.AttemptPlaced) if fact.job == job]


@pytest.mark.parametrize("ref", ["1", "1/fit", "1/fit.1"])
def test_what_depends_on_a_retried_job_runs_again(core, ref):
    core.submit(
        {
            "fit": {"count": 2},
            "summary": {"needs": "fit", "when": "always"},
            "publish": {"needs": "summary"},
            "alarm": {"needs": "fit", "when": "failure"},
        }
    )
    for job, code in [("fit.0", 0), ("fit.1", 1), ("summary", 0), ("alarm", 0), ("publish", 0)]:
        core.end(f"1/{job}", code)
    assert core.act(commands.Retry, ref).changed == 4
    for job in ("1/fit.1", "1/summary", "1/publish"):
        assert core.running() == [job]
        assert core.start_order(job).attempt == 2
        core.end(job)
    assert core.start_order("1/summary").resume
    assert (core.job_state("1/alarm"), core.state.experiments[1].outcome) == ("skipped", "succeeded")


def test_dependants_that_run_or_wait_at_the_retry_run_after_it(core):
    core.submit({"fit": {}, "summary": {"needs": "fit", "when": "always", "count": 3}})
    core.end("1/fit", 1)
    core.act(commands.Retry, "1/fit")
    assert "will run again" in why.why(core.state, Ref.parse("1/summary.0"), core.now).summary
    core.end("1/summary.0")
    assert core.running() == ["1/fit", "1/summary.1"]
    core.end("1/fit")
    core.end("1/summary.1", 1)  # it began before the retry, so this does not count either
    while core.running():
        core.end(core.running()[0])
    assert [attempts(core, f"1/summary.{index}") for index in range(3)] == [[1, 2], [1, 2], [1]]
    assert core.counts(1) == {"succeeded": 4}


def test_a_job_that_is_skipped_again_takes_nothing_along(core):
    core.submit(
        {"a": {}, "alarm": {"needs": "a", "when": "failure"}, "z": {"needs": "alarm", "when": "always"}}
    )
    core.end("1/a")
    core.end("1/z")
    assert core.act(commands.Retry, 1).changed == 0
    assert attempts(core, "1/z") == [1]


@pytest.mark.parametrize(("first", "alarm"), [("failed", "running"), ("cancelled", "skipped")])
def test_a_failure_reaches_an_alarm_through_skipped_jobs(core, first, alarm):
    jobs = {"first": {}, "second": {"needs": "first"}, "third": {"needs": "second"}}
    core.submit(jobs | {"alarm": {"needs": "third", "when": "failure"}})
    if first == "cancelled":
        core.act(commands.Cancel, "1/first")
        core.finish_stopping()
    else:
        core.end("1/first", 1)
    assert core.job_state("1/alarm") == alarm


def test_lost_inputs_fail_the_whole_grid_at_once_and_use_no_retry(core):
    core.submit({"prepare": {}, "fit": {"needs": "prepare", "count": 10_000, "retries": 5}})
    core.end("1/prepare")
    lose_inputs(core, "1/fit.0")
    lose_inputs(core, "1/fit.1")
    assert core.counts(1) == {"succeeded": 1, "failed": 10_000}
    assert len(core.facts_of(facts.AttemptPlaced)) == 3
    assert "rota retry 1/prepare" in core.facts_of(facts.JobEnded)[2].message


@pytest.mark.parametrize("ref", ["1", "1/prepare"])
def test_a_job_whose_outputs_are_gone_runs_again_and_its_successful_dependants_are_kept(core, ref):
    core.submit({"prepare": {}, "fit": {"needs": "prepare"}, "report": {"needs": "fit"}})
    core.end("1/prepare")
    core.end("1/fit")
    lose_inputs(core, "1/report")
    assert core.act(commands.Retry, ref, lost_outputs=LOST).changed == 2
    assert core.running() == ["1/prepare"]
    assert "needs 1/prepare" in why.why(core.state, Ref.parse("1/report"), core.now).summary
    validate(snapshot.load(snapshot.dump(core.state)))
    core.end("1/prepare")
    core.end("1/report")
    assert (attempts(core, "1/fit"), core.counts(1)) == ([1], {"succeeded": 3})


@pytest.mark.parametrize("kept_as", ["live", "archive", "released archive"])
def test_attempt_numbers_go_on_after_a_success(core, kept_as):
    core.submit({"prepare": {"count": 2, "retries": 2, "retry_delay": 0}})
    for job, code in [("0", 1), ("0", 1), ("0", 0), ("1", 0)]:
        core.end(f"1/prepare.{job}", code)
    fields = {"lost_outputs": {"prepare": [(0, 2)]}}
    if kept_as != "live":
        fields["archive"] = kept = archive.archive(core.state.experiments[1])
        core.advance(700)
    if kept_as == "released archive":
        kept.groups["prepare"] = replace(kept.groups["prepare"], past_attempts={})
        fields["attempts"] = {"prepare": {3: [(0, 1)]}}
    for _ in range(2):
        core.act(commands.Retry, 1, **fields)
        core.end("1/prepare.0")
        core.end("1/prepare.1")
    assert (attempts(core, "1/prepare.0"), attempts(core, "1/prepare.1")) == ([1, 2, 3, 4, 5], [1, 2, 3])


def test_successes_at_the_first_attempt_leave_no_record(core):
    core.submit({"fit": {"count": 20}})
    while core.running():
        core.end(core.running()[0])
    group = core.state.experiments[1].groups["fit"]
    assert (group.tried, group.past_attempts) == ({}, {})
