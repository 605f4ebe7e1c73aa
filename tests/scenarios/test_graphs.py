"""Dependencies, grids and what becomes of an experiment."""

import pytest

from rota.projections.live.archive import archive
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from tests.support.core import ADMIN, Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1", cpus=4)
    return core


def test_a_job_waits_for_every_job_of_a_grid_that_it_needs(core):
    core.submit({"train": {"count": 3}, "report": {"needs": "train"}})
    core.end("1/train.0")
    core.end("1/train.2")
    assert core.job_state("1/report") == "blocked"
    core.end("1/train.1")
    assert core.running() == ["1/report"]
    core.end("1/report")
    assert core.state.experiments[1].state == "succeeded"


def test_a_skip_cascades_and_always_and_failure_still_run(core):
    core.submit(
        {
            "a": {},
            "b": {"needs": "a"},
            "c": {"needs": "b"},
            "tidy": {"needs": "c", "when": "always"},
            "alert": {"needs": "a", "when": "failure"},
        }
    )
    core.end("1/a", 1)
    assert [core.job_state(f"1/{name}") for name in "abc"] == ["failed", "skipped", "skipped"]
    assert core.running() == ["1/alert", "1/tidy"]
    core.end("1/alert")
    core.end("1/tidy")
    assert core.state.experiments[1].state == "failed"


def test_a_skipped_failure_handler_does_not_spoil_a_success(core):
    core.submit({"a": {}, "alert": {"needs": "a", "when": "failure"}})
    core.end("1/a")
    assert core.counts(1) == {"succeeded": 1, "skipped": 1}
    assert core.state.experiments[1].state == "succeeded"


def test_a_skip_runs_down_a_chain_deeper_than_the_stack(core):
    core.submit({f"j{n}": {"needs": f"j{n - 1}"} if n else {} for n in range(3000)})
    core.end("1/j0", 1)
    assert core.counts(1) == {"failed": 1, "skipped": 2999}


def test_max_parallel_limits_a_grid(core):
    core.submit({"a": {"count": 5, "max_parallel": 2}})
    assert core.running() == ["1/a.0", "1/a.1"]
    core.end("1/a.1")
    assert core.running() == ["1/a.0", "1/a.2"]


def test_past_max_failures_the_rest_is_skipped_and_what_runs_may_finish(core):
    core.submit({"a": {"count": 100, "max_failures": 1}})
    core.end("1/a.0", 1)
    assert "skipped" not in core.counts(1)
    core.end("1/a.1", 1)
    assert core.counts(1) == {"failed": 2, "running": 3, "skipped": 95}


def test_a_million_jobs_are_submitted_and_cancelled_in_a_few_facts(core):
    before = len(core.facts)
    core.submit({"a": {"count": 1_000_000}})
    assert core.act(commands.Cancel, 1).changed == 1_000_000
    core.finish_stopping()
    assert core.counts(1) == {"cancelled": 1_000_000}
    assert len(core.facts) - before < 60


def test_retry_keeps_successes_and_brings_back_what_was_skipped(core):
    core.submit({"a": {"count": 3}, "b": {"needs": "a"}})
    core.end("1/a.0")
    core.end("1/a.1", 1)
    core.end("1/a.2")
    assert core.act(commands.Retry, "1/a.1").changed == 2
    assert core.counts(1) == {"succeeded": 2, "running": 1, "blocked": 1}
    assert core.state.attempts["1/a.1"].number == 2
    core.end("1/a.1")
    core.end("1/b")
    assert core.state.experiments[1].state == "succeeded"


def test_retrying_a_job_whose_need_still_failed_says_so(core):
    core.submit({"a": {}, "b": {"needs": "a"}})
    core.end("1/a", 1)
    outcome = core.act(commands.Retry, "1/b")
    assert outcome.changed == 0
    assert "skipped again" in outcome.message
    assert core.state.experiments[1].state == "failed"


def test_a_finished_experiment_leaves_the_live_state_and_retry_recalls_it(core):
    core.submit({"a": {"count": 2}})
    core.end("1/a.0")
    core.end("1/a.1", 3)
    kept = archive(core.state.experiments[1])
    core.advance(3600)
    assert not core.state.experiments
    assert core.act(commands.Cancel, 1, archive=kept).changed == 0
    assert not core.facts_of(facts.ExperimentRecalled)

    assert core.act(commands.Retry, 1, archive=kept).changed == 1
    assert (core.state.attempts["1/a.1"].number, core.state.attempts["1/a.1"].previous_node) == (2, "n1")
    assert kept.groups["a"].tried[1].attempts == 1


def test_an_archive_from_before_the_last_recall_is_not_believed(core):
    core.submit({"a": {}})
    core.end("1/a", 3)
    kept = archive(core.state.experiments[1])
    core.advance(3600)
    seen = core.state.now
    core.advance(1)
    core.act(commands.Retry, 1, archive=kept)
    core.end("1/a")
    core.advance(3600)
    core.take(commands.Command("late", "timeline", seen, ADMIN, commands.Retry(experiment=1, archive=kept)))
    assert core.facts[-1].outcome.status == "conflict"
    assert core.running() == []
