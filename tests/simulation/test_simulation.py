"""Seeded runs of the real core: inject faults, stop them, and check that all feasible jobs end.

Set SEEDS=1000 for a longer search.
"""

import os
from collections import Counter

import pytest

from rota.agents.ranks import prefetch
from rota.agents.ranks.table import RankTable
from rota.agents.state.session import Session
from rota.projections import journal
from rota.projections.live import snapshot
from rota.projections.live.state import BrokenInvariant
from rota.scheduler.lifecycle import attempts, dependencies
from tests.simulation.checker import Violation
from tests.simulation.world import ChainWorld, ShortJobWorld, run


def test_every_guarantee_holds_under_faults_and_every_feasible_job_ends():
    seen = Counter()
    for seed in range(int(os.environ.get("SEEDS", "12"))):
        print("seed", seed)
        seen += run(seed).checker.seen
    rare = [
        "preempted",
        "node_lost",
        "timeout",
        "NodeLost",
        "NodeDrained",
        "JobDeferred",
        "GroupDeferred",
        "GroupExcluded",
        "DependencyChanged",
        "TimeLimitSet",
        "JobBlocked",
        "FileOperationDone",
        "ExperimentRecalled",
    ]
    assert [name for name in rare if not seen[name]] == []


@pytest.fixture
def eager_nodes(monkeypatch):
    monkeypatch.setattr(prefetch, "STREAK", 1)
    monkeypatch.setattr(prefetch, "MAX_QUEUE_LENGTH", 4)


def test_every_guarantee_holds_when_jobs_are_prefetched(eager_nodes):
    seen = Counter()
    for seed in range(int(os.environ.get("SEEDS", "8"))):
        print("seed", seed)
        seen += run(seed, kind=ShortJobWorld).checker.seen
    rare = ["promoted", "JobReturned", "cancel prefetched", "pause prefetched", "node_lost", "NodeDrained"]
    assert [name for name in rare if not seen[name]] == []


def test_every_guarantee_holds_when_successors_are_prefetched(eager_nodes):
    seen = Counter()
    for seed in range(int(os.environ.get("SEEDS", "8"))):
        print("seed", seed)
        seen += run(seed, kind=ChainWorld).checker.seen
    assert [name for name in ("successor", "void successor", "JobReturned") if not seen[name]] == []


def test_a_node_that_starts_a_successor_whatever_became_of_its_need_is_found(eager_nodes, monkeypatch):
    monkeypatch.setattr(RankTable, "_begin_if_allowed", lambda table, rank: table._begin(rank))
    with pytest.raises(Violation, match="had succeeded"):
        for seed in range(8):
            run(seed, kind=ChainWorld)


def test_a_node_that_starts_prefetched_jobs_too_early_is_found(eager_nodes, monkeypatch):
    monkeypatch.setattr(prefetch.PrefetchQueues, "enqueue", lambda *args: False)
    with pytest.raises(Violation, match="more than its capacity"):
        run(0, kind=ShortJobWorld)


def forget_commands(data, load=snapshot.load):
    state = load(data)
    state.commands.clear()
    return state


def skip_lost_orders(session, orders, now, receive=Session._receive_orders):
    """The node counts the orders in a gap as carried out, so that neither it nor the scheduler asks for a sync."""
    session._last_order = max(session._last_order, orders.number - len(orders.orders))
    return receive(session, orders, now)


PLANTED = {
    "no fencing": (journal.Acceptor, "_accept", lambda self, record, _: getattr(record, "facts", [])),
    "a snapshot that forgets commands": (snapshot, "load", forget_commands),
    "failed needs are ignored": (dependencies, "_why_skipped", lambda experiment, group: None),
    "endless retries": (
        attempts,
        "_verdict",
        lambda *args: (None, False) if args[2].exit_code else ("succeeded", False),
    ),
    "lost orders are never sent again": (Session, "_receive_orders", skip_lost_orders),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found(bug, monkeypatch):
    monkeypatch.setattr(*PLANTED[bug])
    with pytest.raises((Violation, BrokenInvariant, KeyError)):
        for seed in range(12):
            run(seed)
