"""Finish times, nodes needed and `drain --keep`."""

from datetime import datetime

import pytest

from rota.scheduler.forecast.estimate import forecast, nodes_needed
from rota.schemas.messages import commands
from rota.schemas.views import timestamp
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=4)
    return core


def of(core, experiment=1):
    return forecast(core.state, core.state.experiments[experiment], core.now)


def ready(core):
    return sorted(name for name, node in core.state.nodes.items() if node.state == "ready")


def test_nothing_is_forecast_without_a_run_time(core):
    core.submit({"grid": {"count": 8}}, deadline="1h")
    assert (of(core).finish_at, of(core).nodes_needed) == (None, None)
    assert nodes_needed(core.state, core.now) == 1


def test_a_finish_beyond_the_calendar_is_not_forecast(core):
    core.submit({"grid": {"count": 1_000_000, "cpus": 4, "estimate": "7d"}})
    assert of(core).finish_at is None


def test_the_time_that_jobs_take_to_start_is_counted(core, monkeypatch):
    with monkeypatch.context() as slow:
        slow.setattr(core, "_start_placed", lambda: False)
        core.submit({"grid": {"count": 12}})
    core.advance(2)
    core.advance(1)
    for job in core.running():
        core.end(job)
    assert of(core).finish_at == timestamp(core.now + 2 * 3)


def test_jobs_written_out_correct_each_others_estimate(core):
    core.submit({f"job{n}": {"estimate": "5m"} for n in range(12)})
    core.advance(10)
    for job in core.running():
        core.end(job)
    assert of(core).finish_at == timestamp(core.now + 20)


def test_measured_times_replace_the_estimate(core):
    core.submit({"grid": {"count": 12, "estimate": "1m"}})
    assert of(core).finish_at == timestamp(core.now + 180)
    core.advance(10)
    for job in core.running():
        core.end(job)
    assert of(core).finish_at == timestamp(core.now + 20)


def test_the_graph_and_real_sizes_count(core):
    core.add_node("b", cpus=4)
    jobs = {
        "prepare": {"estimate": "100s"},
        "train": {"needs": "prepare", "count": 5, "cpus": 3, "estimate": "10s"},
        "report": {"needs": "train", "estimate": "1s"},
        "alarm": {"needs": "train", "when": "failure", "estimate": "1h"},
    }
    core.submit(jobs)
    assert of(core).finish_at == timestamp(core.now + 100 + 3 * 10 + 1)


def test_a_million_jobs(core):
    core.submit({"grid": {"count": 1_000_000, "estimate": "4s"}}, deadline="10000s")
    assert (of(core).finish_at, of(core).nodes_needed) == (timestamp(core.now + 1_000_000), 100)


def test_other_peoples_work_and_quotas_count(core):
    core.submit({"job": {"cpus": 2, "estimate": "1d"}}, "bob")
    core.submit({"grid": {"count": 8, "estimate": "10s"}})
    assert of(core, 2).finish_at == timestamp(core.now + 40)
    core.set_policy("user:eve", max_cpus=1)
    core.act(commands.Cancel, 2)
    core.finish_stopping()
    core.submit({"grid": {"count": 8, "estimate": "10s"}}, "eve")
    assert of(core, 3).finish_at == timestamp(core.now + 80)


@pytest.mark.parametrize(
    ("deadline", "nodes"), [("600s", 1), ("300s", 2), ("150s", 5), ("60s", 10), ("59s", None)]
)
def test_jobs_are_not_split_to_meet_a_deadline(core, deadline, nodes):
    core.submit({"grid": {"count": 10, "cpus": 3, "estimate": "60s"}}, deadline=deadline)
    assert of(core).nodes_needed == nodes
    assert of(core).late is (nodes != 1)
    assert nodes_needed(core.state, core.now) == (nodes or 10)


def test_the_clusters_count_adds_up_and_returns_to_nothing(core):
    assert nodes_needed(core.state, core.now) == 0
    for _ in range(2):
        core.submit({"grid": {"count": 24, "estimate": "60s"}}, deadline="130s")
    assert nodes_needed(core.state, core.now) == 6
    for experiment in (2, 1):
        core.act(commands.Cancel, experiment)
    core.finish_stopping()
    assert nodes_needed(core.state, core.now) == 0


def test_keep_releases_the_cheapest_nodes_and_takes_them_back(core):
    for name in "bcd":
        core.add_node(name)
    core.submit({"long": {"node": "a", "estimate": "1h"}, "short": {"node": "b", "estimate": "1m"}})
    core.command(commands.Drain("d", "repair"))
    core.command(commands.Keep(1))
    assert [core.state.nodes[name].state for name in "abc"] == ["ready", "draining", "drained"]
    assert core.job_state("1/short") == "running"
    core.command(commands.Keep(2))
    assert ready(core) == ["a", "b"]
    core.command(commands.Keep(9))
    assert ready(core) == ["a", "b", "c"]


def test_keep_spares_the_only_node_that_waiting_work_can_use(core):
    core.add_node("gpu", gpus=1)
    core.submit({"prepare": {"node": "a"}, "train": {"needs": "prepare", "gpus": 1}})
    core.command(commands.Keep(1))
    assert ready(core) == ["gpu"]


def test_free_nodes_of_another_model_do_not_shorten_a_wait(core):
    core.add_node("h100", gpus=8, model="H100")
    core.add_node("a100", gpus=8)
    core.submit({"job": {"gpus": 8, "gpu_model": "H100", "estimate": "1h"}}, "bob")
    core.submit({"job": {"gpus": 8, "gpu_model": "H100", "estimate": "15m"}})
    assert of(core, 2).finish_at == timestamp(core.now + 75 * 60)


def test_halves_of_two_nodes_are_no_whole_node(core):
    core.add_node("b", cpus=4)
    core.submit({"a": {"node": "a", "estimate": "1m"}, "b": {"node": "b", "estimate": "1h"}}, "bob")
    core.submit({"job": {"cpus": 4, "estimate": "1m"}})
    assert of(core, 2).finish_at == timestamp(core.now + 120)


def written_out(shape):
    """600 jobs of several sizes and lengths, in a periodic pattern that would bias a sample of every nth job."""
    jobs = {f"j{n}": {"cpus": 1 + n % 2, "estimate": f"{20 + 20 * (n % 3) + n % 7}s"} for n in range(600)}
    if shape == "chains":
        for n in range(2, 600):
            jobs[f"j{n}"]["needs"] = f"j{n - 2}"
    elif shape == "long report":
        jobs["report"] = {"needs": list(jobs), "estimate": "1h"}
    elif shape == "beside a grid":
        jobs["grid"] = {"count": 3000, "estimate": "1s"}
    return jobs


@pytest.mark.parametrize("shape", ["flat", "chains", "long report", "beside a grid"])
def test_a_sample_of_many_groups_forecasts_as_all_of_them_do(shape, monkeypatch):
    def answers():
        core = Core(validate=False)
        for name in "ab":
            core.add_node(name, cpus=4)
        core.submit(written_out(shape), deadline="4h" if shape == "chains" else "80m")
        core.submit({"later": {"cpus": 4, "estimate": "1s"}})
        waits = [datetime.fromisoformat(of(core, n).finish_at).timestamp() - core.now for n in (1, 2)]
        return [*waits, of(core).nodes_needed]

    exact = answers()
    for module in ("capacity_model", "playback", "estimate"):
        monkeypatch.setattr(f"rota.scheduler.forecast.{module}.SAMPLED_GROUPS", 200)
    sampled = answers()
    assert sampled != exact
    assert sampled == pytest.approx(exact, rel=0.1)


def test_a_large_pool_is_estimated_from_a_sample_of_nodes(monkeypatch):
    monkeypatch.setattr("rota.scheduler.forecast.capacity_model.SAMPLED_NODES", 5)
    core = Core(validate=False)
    for number in range(20):
        core.add_node(f"n{number}", cpus=4)
    core.submit({"grid": {"count": 80, "estimate": "100s"}}, "bob")
    core.submit({"grid": {"count": 160, "estimate": "10s"}})
    assert of(core, 2).finish_at == timestamp(core.now + 120)
