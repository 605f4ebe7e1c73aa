"""The latest-resource fold, idle GPUs, and the gauges made from real states."""

import pytest

from rota.projections.gauges import reading_points, state_points
from rota.projections.resources import fold, idle_gpus, idle_seconds
from rota.schemas.messages import commands
from rota.schemas.messages.samples import MetricPoint, RankReading
from rota.schemas.views import IdleGpu
from rota.streams.metrics.forecasts import forecast_points
from tests.support.core import Core
from tests.support.telemetry import sample


def folded(*steps):
    """Each step is a time and a sample."""
    latest = None
    for received_at, each in steps:
        latest = fold(latest, each, received_at)
    return latest


def steady(each, start, stop):
    return [(float(at), each) for at in range(start, stop + 1, 2)]


def series(points):
    return {(gauge.name, *labels): value for gauge, labels, value in points if value is not None}


def shown(core):
    return series([*state_points(core.state, core.now), *forecast_points(core.state, core.now)])


def test_the_table_keeps_no_points_and_ignores_an_older_sample():
    reported = sample("n", [0.0], {"1/a": [0]})
    reported.ranks[0].points = [MetricPoint("loss", 1)]
    reported.ranks.append(RankReading("1/b", 1, 0, ended=True))
    latest = folded((10, reported))
    assert [(rank.job, rank.points) for rank in latest.sample.ranks] == [("1/a", [])]
    assert fold(latest, reported, 10) == latest
    assert fold(latest, sample("n"), 9) is None


@pytest.mark.parametrize(
    ("before", "seconds"),
    [
        (steady(sample("n", [0.01], {"1/a": [0]}), 0, 98), 200),
        (steady(sample("n", [0.9], {"1/a": [0]}), 0, 98), 100),
        (steady(sample("n", [None], {"1/a": [0]}), 0, 98), 100),
        (steady(sample("n", [0.0]), 0, 98), 100),
        (steady(sample("n", [0.0], {"1/other": [0]}), 0, 98), 100),
        (steady(sample("n", [0.0], {"1/a": [0]}), 0, 10), 100),
    ],
    ids=["idle", "busy", "unknown", "free", "another's", "silent"],
)
def test_idleness_counts_only_while_it_was_seen_under_this_holder(before, seconds):
    latest = folded(*before, *steady(sample("n", [0.0], {"1/a": [0]}), 100, 200))
    assert idle_seconds(latest, 0, now=201) == seconds


def test_idle_gpus_are_named_with_their_holder_while_the_reading_is_fresh():
    core = Core()
    core.add_node("n", gpus=3)
    core.submit({"a": {"gpus": 2}}, user="ada", project="vision")
    each = sample("n", [0.9, 0.0, 0.0], {"1/a": [0, 1]})
    latest = {"n": folded(*steady(each, 0, 100))}
    assert idle_gpus(core.state, latest, 101) == [IdleGpu("n", 1, "1/a", "ada", "vision", 100)]
    assert series(reading_points(latest["n"], 101))["rota_node_held_idle_gpus", "n"] == 1
    assert idle_gpus(core.state, {"n": folded(*steady(each, 0, 30))}, 31) == []
    assert idle_gpus(core.state, latest, 200) == []
    core.end("1/a")
    assert idle_gpus(core.state, latest, 101) == []


def test_a_stale_reading_is_marked_and_left_out():
    assert series(reading_points(folded((10, sample("n", [0.5]))), now=100)) == {
        ("rota_node_reading_stale", "n"): 1,
        ("rota_node_reading_timestamp_seconds", "n"): 10,
    }


def test_the_series_return_to_where_they_were_after_a_thousand_jobs():
    core = Core(validate=False)
    core.add_node("n", cpus=100)
    before = shown(core)
    for number in range(10):
        core.submit({"a": {"count": 100}}, user=f"user{number}", project=f"project{number}", deadline="1h")
    busy = [*state_points(core.state, core.now), *forecast_points(core.state, core.now)]
    assert not {"job", "instance"} & {label for gauge, _, _ in busy for label in gauge.labels}
    assert len(before) < len(series(busy)) < len(before) + 100
    while core.state.attempts:
        core.end(next(iter(core.state.attempts)))
    assert shown(core) == before | {("rota_jobs", "succeeded"): 1000}


def test_the_queue_counts_what_could_start_given_free_resources():
    core = Core()
    core.add_node("n", cpus=2)
    core.submit({"a": {"count": 10, "max_parallel": 5}, "b": {"needs": "a"}, "c": {"gpus": 2, "ranks": 3}})
    core.advance(30)
    names = ["jobs", "cpus", "gpus", "longest_wait_seconds"]
    assert [shown(core)[f"rota_queue_{name}",] for name in names] == [4, 6, 6, 30]


def test_a_drained_node_is_published_as_safe_to_remove():
    core = Core()
    core.add_node("n")
    core.submit({"a": {}})
    core.command(commands.Drain("n"))
    assert shown(core)["rota_node_state", "n", "drained"] == 0
    core.end("1/a")
    assert shown(core)["rota_node_state", "n", "drained"] == shown(core)["rota_nodes", "drained"] == 1
