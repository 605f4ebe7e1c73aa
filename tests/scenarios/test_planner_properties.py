"""Checks the planner, with its indexes and caches, against a naive version of its rules, on random workloads."""

import os
import random
import subprocess
import sys
from functools import partial

import pytest

from rota.projections.live.invariants import validate
from rota.scheduler import fit
from rota.scheduler.explain import why
from rota.scheduler.forecast import estimate
from rota.scheduler.planning import aging, backfill
from rota.scheduler.policy import quota
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.messages import commands
from tests.support.core import Core

USERS = ["ada", "bob", "eve"]


def random_job(chance):
    job = {"cpus": chance.choice([0.5, 1, 3]), "gpus": chance.choice([0, 0.3, 0.5, 1, 1, 2, 4, "1..3", 9])}
    options = {
        "count": [2, 6],
        "ranks": [2, 3, "2..4"],
        "priority": [-1, 1, 2],
        "preemptible": [True],
        "time_limit": ["20s", "5m"],
        "estimate": ["30s"],
        "memory": ["30G"],
        "labels": [{"fast": "yes"}],
    }
    job |= {key: chance.choice(values) for key, values in options.items() if chance.random() < 0.25}
    if job["gpus"] and chance.random() < 0.2:
        job["gpu_model"] = "T4"
    where = chance.choice([{}, {}, {}, {"node": "a"}, {"placement": "spread"}, {"placement": "one_node"}])
    return job | where


def play(seed, check=lambda core: None):
    chance, core = random.Random(seed), Core(validate=False)
    core.add_node("a", cpus=8, gpus=4)
    core.add_node("b", cpus=8, gpus=4, labels={"fast": "yes"})
    core.add_node("c", cpus=16, gpus=2, model="T4")
    core.add_node("d", cpus=4)
    for _ in range(250):
        core.now += chance.choice([0, 0, 0.1, 0.1, 5])
        roll, running = chance.random(), core.running()
        if roll < 0.4 or not core.state.experiments:
            core.submit({"job": random_job(chance)}, chance.choice(USERS), project=chance.choice("pq"))
        elif roll < 0.45:
            action = chance.choice([commands.Cancel, commands.Pause, commands.Unpause, commands.Retry])
            core.act(action, chance.choice(list(core.state.experiments)))
        elif roll < 0.47:
            core.act(
                commands.SetPriority,
                chance.choice(list(core.state.experiments)),
                priority=chance.randint(-1, 2),
            )
        elif roll < 0.51:
            core.command(
                chance.choice([commands.Drain, commands.Undrain, commands.Undrain])(chance.choice("abcd"))
            )
        elif roll < 0.53:
            scope = chance.choice(["user:ada", "project:p"])
            core.set_policy(scope, max_gpus=chance.choice([2, 5, 99]), weight=chance.choice([1, 4]))
        elif roll < 0.62:
            core.finish_stopping()
        elif running:
            core.end(chance.choice(running))
        check(core)
    return core


def could_start(state, job_class, now):
    active, group = backfill.active_reservations(state), state.queue.first(job_class)
    ready = {name: node for name, node in state.nodes.items() if node.state == "ready"}
    bound = backfill.binding(active, group, job_class.priority, backfill.end_of(job_class.time_limit, now))
    free = [
        (name, backfill.left_by(bound, name, fit.free_resources_of(node))) for name, node in ready.items()
    ]
    covers = partial(backfill.covers, {name: fit.capacity_of(node) for name, node in ready.items()})
    return (
        fit.fits_among(free, job_class.shape)
        and quota.headroom(state, job_class.user, job_class.project).admits(job_class.shape)
        and not any(aging.blocks(state, reservation, job_class, now, covers) for reservation in bound)
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLANNER_SEEDS", 10))))
def test_no_job_waits_that_could_start_and_every_wait_has_an_answer(seed):
    def check(core):
        core.settle()
        state = core.state
        assert [
            job_class for job_class in state.queue.job_classes if could_start(state, job_class, core.now)
        ] == []
        if state.position % 25 == 0:
            for experiment in state.experiments.values():
                assert "about to be placed" not in why.why(state, Ref(experiment.id), core.now).summary
                codec.encode(estimate.forecast(state, experiment, core.now))
            assert estimate.nodes_needed(state, core.now) >= bool(state.attempts)

    validate(play(seed, check).state)


@pytest.mark.parametrize("seed", range(4))
def test_the_short_cuts_for_long_queues_change_no_decision(seed, monkeypatch):
    plain = play(seed).facts
    monkeypatch.setattr("rota.scheduler.planning.fair_share.FEW_JOB_CLASSES", 0)
    monkeypatch.setattr("rota.scheduler.planning.planner.FEW_SCHEDULING_KEYS", 0)
    assert play(seed).facts == plain


def test_decisions_do_not_depend_on_hashing():
    program = f"import runpy; print(runpy.run_path({__file__!r})['play'](1).facts)"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=environment | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert b"ReservationsChanged" in first
    assert first == second
