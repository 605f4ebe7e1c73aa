"""A journal that is inconsistent, replaced or from a newer release is never served as if it were sound."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from rota.api.problems import CannotStart
from rota.api.server.run import run
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.projections.audit import Auditor
from rota.projections.live import snapshot
from rota.schemas.journal import facts
from rota.streams.kafka.topics import JOURNAL
from tests.support.gateway import Gateway, Journal, core_with_tokens
from tests.support.waiting import until


def crowded_core():
    """One GPU, a job on it, and another waiting."""
    core = core_with_tokens()
    core.add_node("n1", gpus=1)
    core.submit({"train": {"count": 2, "gpus": 1}})
    return core


def double_booking(core):
    return replace(core.facts_of(facts.AttemptPlaced)[0], job="1/train.1", index=1)


def test_the_audit_reports_a_double_booking_and_nothing_else_is_served(kafka, tmp_path):
    core = crowded_core()
    with Journal(kafka, core) as journal, Gateway(kafka, tmp_path) as gateway:
        journal.write()
        assert gateway.start().get("/v1/audit")["violations"] == []
        journal.append([double_booking(core)])
        until(lambda: gateway.http.get("/readyz").status_code == 503)
        audit = gateway.get("/v1/audit")
        (violation,) = audit["violations"]
        assert audit["facts"] == len(core.facts) + 1
        assert all(word in violation for word in (str(audit["facts"]), "1/train.1", "n1"))
        assert "rota audit" in gateway.fetch("/v1/experiments").json()["detail"]
        assert "impossible fact" in gateway.log()


@pytest.mark.parametrize(("listed", "sound"), [([0, 1], True), ([1], True), ([0], False), ([0, 2], False)])
def test_the_audit_finds_a_job_on_a_gpu_that_its_node_lacks(listed, sound):
    core = crowded_core()
    inventory = core.state.nodes["n1"].inventory
    changed = replace(inventory, gpus=[replace(inventory.gpus[0], index=index) for index in listed])
    placed = replace(double_booking(core), ranks=[facts.Seat("n1", [1])])
    auditor = Auditor()
    auditor.observe([*core.facts, facts.NodeChanged(placed.at, "n1", changed), placed])
    assert ["GPU 1 of n1" in violation for violation in auditor.violations] == ([] if sound else [True])


def test_the_audit_finds_a_live_state_that_differs():
    core = crowded_core()
    core.state.nodes["n1"].taken += 1
    auditor = Auditor((core.state.position, snapshot.dump(core.state)))
    auditor.observe(core.facts)
    auditor.finish()
    assert auditor.violations == [
        f"At fact {len(core.facts)}, the live state's nodes differ from the journal's."
    ]


def test_the_audit_finds_time_going_back_and_a_journal_cut_short():
    core = crowded_core()
    auditor = Auditor((len(core.facts) + 5, b"{}"))
    auditor.observe([*core.facts, facts.NodeReported(5.0, "n1", 9)])
    auditor.finish()
    assert f"Fact {len(core.facts) + 1} (node.reported.v1)" in auditor.violations[0]
    assert "The journal has" in auditor.violations[1]


def test_a_database_of_another_journal_is_rebuilt_and_newer_formats_stop_it(broker, kafka, tmp_path):
    with Journal(kafka, crowded_core()) as journal, Gateway(kafka, tmp_path) as gateway:
        journal.write()
        assert len(gateway.start().get("/v1/experiments")) == 1
        assert gateway.stop() == 0
    other = broker.fresh()
    with Journal(other, core_with_tokens()) as journal, Gateway(other, tmp_path) as gateway:
        journal.write()
        journal.claim()
        assert gateway.start().get("/v1/experiments") == []
        assert "another journal" in gateway.log()
        journal.producer.send(
            JOURNAL, b'{"type":"batch.v1","epoch":2,"sequence":1,"facts":[{"type":"new.v9"}]}'
        )
        assert gateway.process.wait(30) != 0
        assert "newer release" in gateway.log()
        with closing(sqlite3.connect(tmp_path / "gateway" / "history.db")) as db:
            db.execute("PRAGMA user_version=99")
        assert gateway.start(None).process.wait(60) == 2
        assert "format 99" in gateway.log()
        assert "Traceback" not in gateway.log()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"listen": "0.0.0.0"}, "unencrypted"),
        ({"tls_certificate": Path(__file__), "tls_key": Path(__file__)}, "not a PEM certificate"),
    ],
)
def test_unsafe_settings_are_refused_before_it_listens(settings, words, tmp_path):
    with pytest.raises(CannotStart, match=words):
        run(KafkaSettings(), GatewaySettings(gateway_dir=tmp_path, **settings))
