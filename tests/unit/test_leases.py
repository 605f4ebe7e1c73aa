"""Leases in the blob store, and how long each kind lasts."""

import os
import time

import pytest

from rota.api.storage.lifetimes import DAY, HOUR, ended_leases
from rota.api.stores import blob_records, leases
from rota.api.stores.blobs import Blobs
from rota.api.stores.leases import Lease, Sweep, SweepExpired
from rota.fs.permissions import is_private
from rota.projections.live.state import State
from tests.support.core import Core

NOW = 100 * DAY


@pytest.fixture
def blobs(tmp_path):
    return Blobs(str(tmp_path / "blobs"))


def age(blobs, name, seconds):
    os.utime(blobs.folder / name, (time.time() - seconds,) * 2)


def lease(kind, holder, age_s):
    return Lease(f"{kind}-{holder}/{age_s}", kind, holder, "a" * 64, 1, NOW - age_s)


def test_a_dead_collectors_sweep_is_removed_and_cannot_be_resumed(blobs):
    digest = blobs.put(b"code")
    (sweep := Sweep(blobs, [digest])).begin()
    age(blobs, sweep.name, leases.ABANDONED_SWEEP_SECONDS + 1)
    leases.take(blobs, "user", "ada", digest, 4)
    with pytest.raises(SweepExpired):
        sweep.delete([digest])
    assert blobs.content(digest) == b"code"


def test_a_sweep_does_not_hold_up_other_blobs(blobs):
    with Sweep(blobs, ["a" * 64]) as sweep:
        leases.take(blobs, "user", "ada", "b" * 64, 4)
        assert blobs.entry(sweep.name)


def test_a_users_leases_last_while_they_go_on_uploading_but_a_day_at_most():
    taken = [lease("user", "ada", 60), lease("user", "ada", 5 * HOUR), lease("user", "ada", 2 * DAY)]
    taken.append(lease("user", "bob", 2 * HOUR))
    assert ended_leases(State(), taken, NOW, 0) == taken[2:]
    assert ended_leases(State(), taken, NOW, DAY) == [taken[2]]


def test_a_nodes_leases_last_while_it_may_have_something_to_report():
    core = Core()
    for name in ("busy", "idle"):
        core.add_node(name)
    core.submit({"a": {"persist": True, "node": "busy", "on_lost": "fail"}, "b": {"node": "idle"}})
    taken = [lease("node", "busy", HOUR), lease("node", "", HOUR), lease("node", "busy", 2 * DAY)]
    taken.append(lease("node", "idle", 0))
    assert ended_leases(core.state, taken, NOW, 0) == taken[2:]
    core.silent.add("busy")
    while core.state.nodes["busy"].contact != "lost":
        core.tick()
    assert ended_leases(core.state, taken, NOW, 0) == taken[3:]


def test_the_cluster_that_a_backup_came_from_counts_until_it_has_been_silent_for_a_week(blobs):
    for timeline in ("original", "restored"):
        blob_records.record_cluster(blobs, timeline)
    assert len(blob_records.other_clusters(blobs, ["original", "restored"])) == 1
    for timeline in ("original", "restored"):
        age(blobs, f"records/clusters/{timeline}", 8 * DAY)
    assert blob_records.other_clusters(blobs, ["original", "restored"]) == []
    assert blob_records.other_clusters(blobs, ["original"]) == [f"{blobs.url}/records/clusters/restored"]


@pytest.mark.root
def test_what_root_writes_in_another_accounts_store_is_that_accounts(blobs):
    blobs.folder.mkdir()
    os.chown(blobs.folder, 65534, 65534)
    with leases.backing_up(blobs):
        blob_records.record_backup(blobs, blob_records.LastBackup(1.0, 2, 3))
        assert {path.stat().st_uid for path in blobs.folder.rglob("*")} == {65534}


def test_a_gateway_starts_while_another_removes_an_emptied_folder_of_blobs(tmp_path, monkeypatch):
    blobs = Blobs(str(tmp_path))
    digest = blobs.put(b"garbage")
    monkeypatch.setattr(
        "rota.api.stores.blobs.is_private", lambda path: blobs.delete(digest) or is_private(path)
    )
    blobs.make_private()
    assert list(tmp_path.iterdir()) == []
