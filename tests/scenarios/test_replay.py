"""`rota simulate --history`: an unchanged replay matches the real run, and what-if changes have their effect."""

import random

import pytest

from rota.scheduler.simulator.history import replay
from rota.schemas.http.simulation import Scenario
from rota.schemas.messages import commands
from tests.support.core import Core


def again(core, since=None, **changes):
    return replay(lambda: core.facts, len(core.facts), Scenario(**changes), since, core.now)


def run_all(core, seconds):
    while core.running():
        core.advance(seconds)
        for job in core.running():
            core.end(job)


def busy_past(seed):
    """One thing happens at each instant, as on a live cluster."""
    chance, core = random.Random(seed), Core(validate=False)
    for name in "abc":
        core.add_node(name, cpus=8, gpus=4)
    for _ in range(150):
        then = core.now + chance.uniform(2, 30)
        while (due := core.engine.due_at) is not None and due < then:
            core.advance(due - core.now)
        core.advance(then - core.now)
        live = list(core.state.experiments)
        roll = chance.random()
        if stopping := [each for each in core.state.attempts.values() if each.stopping]:
            core.end(stopping[0].job, 143, stopping[0].stopping.reason)
        elif roll < 0.2 or not live:
            job = {"gpus": chance.choice([0.5, 1, 1, 2, 4]), "count": chance.randint(1, 4), "retries": 1}
            job |= {"ranks": chance.choice([1, 1, 1, 2]), "priority": chance.choice([0, 0, 1])}
            jobs = {"first": job, "then": {"needs": "first", "gpus": 1}}
            core.submit(jobs, chance.choice(["ada", "bob"]), deadline="5m")
        elif roll < 0.3:
            action = chance.choice([commands.Cancel, commands.Retry, commands.Pause, commands.Unpause])
            core.act(action, chance.choice(live))
        elif roll < 0.34:
            core.command(chance.choice([commands.Drain, commands.Undrain])(chance.choice("ab")))
        elif jobs := [job for job in core.running() if core.job_state(job) == "running"]:
            core.end(chance.choice(jobs), chance.choice([0, 0, 0, 1]))
    return core


@pytest.mark.parametrize("seed", range(12))
def test_an_unchanged_past_comes_out_the_same(seed):
    core = busy_past(seed)
    result = again(core)
    assert result.actual.waits.jobs > 5
    assert result.simulated.never_started == result.actual.never_started
    assert result.simulated.users == result.actual.users
    assert result.simulated.missed_deadlines == result.actual.missed_deadlines


@pytest.mark.parametrize("seed", range(12))
def test_any_past_can_be_played_on_other_hardware(seed):
    core = busy_past(seed)
    fewer = again(
        core, core.now - 1500, remove_nodes=["c"], policy=["max_time_limit=1m", "user:ada:weight=5"]
    )
    more = again(core, add_nodes=["20x8"])
    assert more.simulated.waits.mean <= more.actual.waits.mean
    assert fewer.simulated.series[-1].gpus <= 8


@pytest.fixture
def core():
    """Ada's four jobs and then Bob's four, of 100 s each, on two GPUs."""
    core = Core()
    core.add_node("a", cpus=8, gpus=2)
    core.advance(1000)
    core.submit({"grid": {"count": 4, "gpus": 1}}, "ada")
    core.advance(0.5)
    core.submit({"grid": {"count": 4, "gpus": 1}}, "bob", deadline="250s")
    core.now -= 0.5
    run_all(core, 100)
    return core


def test_the_figures_of_a_small_past(core):
    result = again(core, add_nodes=["1x6:a100"])
    assert result.changes == ["1 more node with 6 x A100, 24 CPUs and 192G"]
    assert (result.seconds, result.actual.waits.max, result.actual.utilisation.gpus) == (400, 299.5, 1)
    assert (result.actual.missed_deadlines, result.simulated.missed_deadlines) == (1, 0)
    assert (result.simulated.waits.max, result.simulated.utilisation.gpus) == (0, 0.25)


def test_weights_move_the_waits_between_users(core):
    result = again(core, policy=["user:bob:weight=1000"])
    assert result.simulated.users["bob"].mean < result.actual.users["bob"].mean
    assert result.simulated.users["ada"].mean > result.actual.users["ada"].mean


def test_since_starts_from_the_cluster_as_it_was(core):
    result = again(core, since=core.now - 150, add_nodes=["1x2"])
    assert (result.actual.waits.jobs, result.actual.makespan, result.simulated.makespan) == (2, 150, 100)


def test_a_preemption_is_made_again_only_where_it_is_needed():
    core = Core()
    core.add_node("a", gpus=1)
    core.submit({"spot": {"gpus": 1, "preemptible": True}})
    core.advance(50)
    core.submit({"urgent": {"gpus": 1, "priority": 1}})
    core.advance(7)
    core.finish_stopping()
    run_all(core, 100)
    same = again(core)
    assert same.simulated == same.actual
    assert (same.actual.preemptions, again(core, add_nodes=["1x1"]).simulated.preemptions) == (1, 0)


def test_an_empty_past():
    assert again(Core()).simulated.jobs == 0
