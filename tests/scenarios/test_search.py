"""Searches on the pure core: the test plays the gateway, and sends each suggestion and pruning."""

import pytest

from rota.projections.live import snapshot
from rota.projections.live.archive import archive
from rota.scheduler.explain.why import why
from rota.scheduler.lifecycle import trials
from rota.scheduler.simulator.history import replay
from rota.schemas.base.ids import Ref
from rota.schemas.http.simulation import Scenario
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("n", cpus=8, streams_files=True)
    return core


def search(core, count=3, **keys):
    tune = {"search": {"x": "0..99"}, "trials": count, "minimize": "loss", "max_parallel": 1} | keys
    core.submit({"tune": tune, "report": {"needs": "tune"}})
    sample(core)


def group(core):
    return core.state.experiments[1].groups["tune"]


def sample(core):
    while (index := trials.next_to_sample(core.state.experiments[1], group(core))) is not None:
        core.act(commands.Suggest, f"1/tune.{index}", params={"x": str(index)})


def end(core, index, loss=None, code=0, **fields):
    core.advance(10)
    core.end(f"1/tune.{index}", code, **({} if loss is None else {"metrics": {"loss": loss}}), **fields)
    sample(core)


def test_a_trial_is_sampled_only_when_it_can_start_and_only_once(core):
    search(core, 20, max_parallel=2)
    assert core.running() == ["1/tune.0", "1/tune.1"] and len(group(core).trials.params) == 2
    assert core.start_order("1/tune.1").params == {"x": "1"}
    assert core.act(commands.Suggest, "1/tune.1", params={"x": "7"}).changed == 0
    assert core.counts(1) == {"running": 2, "queued": 18, "blocked": 1}


def test_without_max_parallel_one_sampled_trial_waits_for_the_cluster(core):
    search(core, 20, max_parallel=None)
    assert (len(core.running()), len(group(core).trials.params)) == (8, 9)
    assert "1/tune.8 has yet to start" in why(core.state, Ref(1, "tune", 15), core.now).summary


@pytest.mark.parametrize(("keys", "best"), [({}, 1), ({"minimize": None, "maximize": "loss"}, 2)])
def test_the_best_follows_the_direction(core, keys, best):
    search(core, **keys)
    for index, loss in enumerate([2.0, 1.0, 3.0]):
        end(core, index, loss)
    assert group(core).trials.best == best


def test_a_pruned_trial_is_no_failure_and_never_the_best(core):
    search(core, 2, retries=2)
    core.act(commands.Prune, "1/tune.0", attempt=1, step=3, score=0.1)
    end(core, 0, 0.1, 143, reason="cancelled")
    end(core, 1, 5.0)
    core.end("1/report")
    assert [fact.reason for fact in core.facts_of(facts.AttemptEnded)] == ["pruned", "exit", "exit"]
    assert (group(core).trials.best, core.state.experiments[1].outcome) == (1, "succeeded")


def test_a_trial_that_ends_before_its_stop_order_arrives_counts_as_complete(core):
    search(core, 1)
    core.act(commands.Prune, "1/tune.0", attempt=1, step=3, score=0.1)
    end(core, 0, 0.1)
    assert (group(core).trials.best, group(core).trials.pruned) == (0, {})


def test_a_pruning_meant_for_an_earlier_attempt_changes_nothing(core):
    search(core, 1, retries=1, retry_delay="0")
    end(core, 0, 9.0, code=1)
    assert core.act(commands.Prune, "1/tune.0", attempt=1, step=3, score=9.0).changed == 0
    end(core, 0)
    assert core.job_state("1/tune.0") == "failed", (
        "the first attempt's score must not stand in for the second's"
    )


def test_failed_and_silent_trials_do_not_fail_the_search(core):
    search(core)
    end(core, 0, 0.0, code=1)
    end(core, 1)
    end(core, 2, 4.0)
    core.end("1/report")
    assert core.counts(1) == {"failed": 2, "succeeded": 2}
    assert (group(core).trials.best, core.state.experiments[1].outcome) == (2, "succeeded")


@pytest.mark.parametrize("count", [3, 5])
def test_max_failures_counts_silent_trials_and_fails_the_search(core, count):
    search(core, count, max_failures=1)
    end(core, 0, 1.0)
    end(core, 1)
    end(core, 2, code=1)
    assert (core.job_state("1/report"), core.state.experiments[1].outcome) == ("skipped", "failed")


def test_a_metric_that_is_never_reported_stops_the_search_and_names_the_others(core):
    search(core, 40)
    for index in range(5):
        end(core, index, metrics={"val_loss": 1.0, "acc": 0.5})
    assert core.counts(1) == {"failed": 5, "skipped": 36}
    assert (
        "never reported loss; the trials have reported acc, val_loss"
        in core.facts_of(facts.JobEnded)[-2].message
    )


def test_trials_that_diverge_do_not_stop_the_search(core):
    search(core, 40)
    for index in range(6):
        end(core, index, not_finite=["loss"])
    assert core.running() == ["1/tune.6"]


def test_cancelling_a_search_skips_what_needs_it(core):
    search(core)
    end(core, 0, 1.0)
    core.act(commands.Cancel, "1/tune")
    core.finish_stopping()
    assert (core.job_state("1/report"), core.state.experiments[1].outcome) == ("skipped", "cancelled")


def test_pausing_and_retrying_keep_each_trials_parameters(core):
    search(core)
    core.act(commands.Pause, "1")
    assert core.counts(1) == {"paused": 4}
    core.act(commands.Unpause, "1")
    core.act(commands.Cancel, "1")
    core.finish_stopping()
    core.act(commands.Retry, "1")
    assert core.start_order("1/tune.0").params == {"x": "0"} and group(core).count("unsampled") == 2


@pytest.mark.parametrize("is_archived", [False, True])
def test_extending_an_ended_search_runs_its_dependants_again(core, is_archived):
    search(core, 1)
    end(core, 0, 2.0)
    core.end("1/report")
    kept = archive(core.state.experiments[1])
    core.advance(3600 * is_archived)
    assert core.act(commands.SetTrials, "1/tune", trials=2, archive=kept).changed == 1
    sample(core)
    assert (core.job_state("1/report"), group(core).trials.best) == ("blocked", 0)
    end(core, 1, 1.0)
    assert (core.state.attempts["1/report"].number, group(core).trials.best) == (2, 1)


def test_a_search_only_grows_and_only_to_the_limit(core):
    search(core)
    asked = [("1/tune", 2), ("1/tune", 10_001), ("1/report", 5), ("1/tune.0", 5)]
    assert {core.act(commands.SetTrials, ref, trials=count).status for ref, count in asked} == {"invalid"}


def test_a_plain_grid_has_a_best_and_fails_as_any_grid_does(core):
    core.submit({"tune": {"count": 3, "minimize": "loss"}})
    end(core, 0, 2.0)
    end(core, 1)
    end(core, 2, 1.0, code=1)
    assert core.counts(1) == {"succeeded": 2, "failed": 1}
    assert (group(core).trials.best, core.state.experiments[1].outcome) == (0, "failed")


def test_a_snapshot_and_a_simulation_keep_the_search(core):
    search(core, 2)
    core.advance(5)
    core.act(commands.Prune, "1/tune.0", attempt=1, step=3, score=0.1)
    end(core, 0, 0.1, 143, reason="cancelled")
    core.act(commands.SetTrials, "1", trials=3)
    assert snapshot.load(snapshot.dump(core.state)).experiments == core.state.experiments
    end(core, 1)
    end(core, 2, 1.0)
    core.end("1/report")
    compared = replay(lambda: core.facts, len(core.facts), Scenario(), None, core.now)
    assert (compared.simulated.jobs, compared.simulated.never_started) == (4, 0)
    assert compared.simulated.makespan == compared.actual.makespan
