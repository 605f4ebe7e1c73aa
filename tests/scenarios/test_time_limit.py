"""`rota set REF time_limit=...`."""

import pytest

from rota.projections.live import orders
from rota.scheduler.forecast import estimate
from rota.schemas import views
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.messages.orders import SetTimeLimit
from rota.schemas.spec.policy import Actor
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=2, streams_files=True)
    return core


def set_limit(core, ref, seconds, **fields):
    return core.act(commands.SetTimeLimit, ref, Actor("ada", "member"), time_limit=seconds, **fields)


def sent(core):
    found = (order for _, record in core.dispatches for order in record.orders)
    return {order.job: order.time_limit for order in found if isinstance(order, SetTimeLimit)}


@pytest.mark.parametrize(
    ("ref", "running", "queued"),
    [
        ("1", {"1/fit.0": 60, "1/fit.1": 60}, 60),
        ("1/fit", {"1/fit.0": 60, "1/fit.1": 60}, 60),
        ("1/fit.1", {"1/fit.1": 60}, 3600),
        ("1/fit.2", {}, 60),
    ],
)
def test_running_and_queued_jobs_get_the_new_limit(core, ref, running, queued):
    core.submit({"fit": {"count": 3, "time_limit": "1h"}})
    assert set_limit(core, ref, 60).status == "done"
    assert sent(core) == running
    wanted = orders.sync(core.state, core.state.nodes["a"], None).ranks
    assert {w.start.job: w.start.launch.time_limit for w in wanted} == {
        "1/fit.0": 3600,
        "1/fit.1": 3600,
    } | running
    core.end("1/fit.0")
    assert core.start_order("1/fit.2").launch.time_limit == queued
    assert core.facts_of(facts.ExperimentSubmitted)[0].spec.groups["fit"].launch.time_limit == 3600


def test_a_shorter_limit_lets_a_job_backfill_and_moves_the_forecast(core):
    core.submit({"long": {"time_limit": "1h"}})
    core.submit({"wide": {"cpus": 2}})
    core.submit({"small": {}})
    assert core.running() == ["1/long"]
    set_limit(core, 3, 600)
    assert core.running() == ["1/long", "3/small"]
    set_limit(core, 1, 120)
    assert estimate.forecast(core.state, core.state.experiments[1], core.now).finish_at == views.timestamp(
        core.now + 120
    )


def test_one_job_of_a_grid_with_a_longer_limit_does_not_backfill(core):
    core.submit({"long": {"time_limit": "1h"}})
    core.submit({"wide": {"cpus": 2}})
    core.submit({"small": {"count": 2, "time_limit": "10m"}})
    set_limit(core, "3/small.1", 7200)
    core.end("3/small.0")
    assert core.running() == ["1/long"]


@pytest.mark.parametrize(
    ("seconds", "fields", "words"),
    [
        (7201, {}, "max_time_limit of 2h"),
        (None, {}, "max_time_limit of 2h"),
        (60, {}, "warn_before"),
        (600, {"priority": 5}, "max_priority"),
    ],
)
def test_a_refusal_changes_nothing(core, seconds, fields, words):
    core.set_policy(max_time_limit=7200)
    core.submit({"fit": {"warn_signal": "USR1", "warn_before": "1m"}})
    outcome = set_limit(core, 1, seconds, **fields)
    assert outcome.status != "done"
    assert words in outcome.message
    assert not core.facts_of(facts.TimeLimitSet)


def test_an_old_agent_is_never_sent_the_order():
    core = Core()
    core.add_node("old", cpus=1)
    core.submit({"fit": {"count": 2}})
    assert "too old" in set_limit(core, 1, 60).message
    assert set_limit(core, "1/fit.1", 60).status == "done"
    assert sent(core) == {}
