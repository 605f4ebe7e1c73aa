"""Seals on real clusters: over a backup and a restore, from the first release, and as they are published."""

import tarfile
from contextlib import closing

from rota.api.provenance import sealing
from rota.api.stores.history import HistoryStore
from rota.schemas.base.seals import Seal
from rota.sdk.client import Client
from rota.streams.journal.reader import read_stored
from rota.streams.journal.writer import append_stored
from rota.streams.kafka import topics
from rota.streams.kafka.tail import Tail
from tests.support.cluster import Cluster
from tests.support.docs import ROOT
from tests.support.receivers import Webhook
from tests.support.waiting import free_port, until

PERIOD_SECONDS = 0.6


def test_a_seal_holds_after_a_restore_and_not_for_a_history_that_went_another_way(broker, tmp_path):
    file, often = tmp_path / "backup.zip", {"ROTA_SEAL_MINUTES": str(PERIOD_SECONDS / 60)}
    with Cluster(tmp_path / "old", "--no-agent", broker=broker, env=often) as old:
        env = {f"V{number}": "é" * 40_000 for number in range(8)}  # a batch in parts
        old.client.submit({"jobs": {"main": {"command": "true", "env": env}}})
        position = old.client.status().position

        def published():
            return [event.data for event in old.client.events(type="journal.sealed")]

        until(lambda: any(each["position"] >= position for each in published()), 120, message=old.logs)
        sealed = published()
        with Tail(old.kafka, topics.EVENTS) as tail:
            until(lambda: any(sealed[-1]["seal"].encode() in record.value for record in tail.read()))
        before = old.json("audit", "--seal", sealed[-1]["seal"])
        assert (before["published_seals"], before["violations"]) == (len(sealed), [])
        old.rota("backup", file)
        old.client.cancel(1)
        after = old.client.audit().seal

    assert old.json("audit", "--backup", file, "--seal", before["seal"])["seal"] == before["seal"]
    new = Cluster(tmp_path / "new", "--no-agent", broker=broker)
    new.rota("restore", file)
    with new:
        assert "The seal holds" in new.rota("audit", "--seal", before["seal"]).stdout
        while new.client.status().position < Seal.parse(after).position:
            new.client.submit({"jobs": {"main": {"command": "true"}}})
        assert "not those that were sealed" in new.rota("audit", "--seal", after, status=1).stdout
        assert "mistyped" in new.rota("audit", "--seal", after.replace("seal1-", "seal1-1"), status=2).stderr


def test_two_gateways_send_each_seal_to_a_channel_once_and_fall_silent_when_nothing_happens(broker, tmp_path):
    with Webhook() as auditors:
        env = {"ROTA_SEAL_MINUTES": str(PERIOD_SECONDS / 60), "ROTA_CHANNEL": f"auditors={auditors.url}"}
        with Cluster(tmp_path, "--no-agent", broker=broker, env=env) as cluster:
            port = free_port()
            second = cluster.spawn("gateway", "--port", port, "--gateway-dir", tmp_path / "second")
            until(lambda: "listens" in second.log_file.read_text(), message=second.log_file.read_text)
            with Client(f"http://127.0.0.1:{port}", cluster.token) as client:
                client.status()
            cluster.rota("notify", "subscribe", "auditors", "--on", "seal")
            history, subscribed = cluster.home / "gateway/history.db", cluster.client.status().position

            def delivered_and_quiet():
                last = sealing.last_published(history, subscribed, cluster.client.status().position)
                sent = [int(each.sequence) for each in cluster.client.events(type="notification.sent")]
                with closing(HistoryStore.reading(history)) as store:
                    is_stored = sent and last and store.read_position().position > sent[-1] > last.position
                    return is_stored and not sealing.has_news(store, last) and str(last.seal)

            seal = until(delivered_and_quiet, 120, message=cluster.logs)
            assert until(lambda: sum(seal in each["message"] for each in auditors.messages)) == 1
            published = [event.data["seal"] for event in cluster.client.events(type="journal.sealed")]
            assert len(published) == len(set(published)) and cluster.client.audit(seal).violations == []


def test_backup_and_restore_keep_bytes_that_this_release_would_write_otherwise(broker, tmp_path):
    fact = b'{"type":"timeline.started.v1","timeline":"t\\u00e9","at":1,"restored":false,"later":[]}'
    old, new = Cluster(tmp_path / "old", broker=broker), Cluster(tmp_path / "new", broker=broker)
    append_stored(old.kafka, "test", [[fact]])
    old.rota("backup", tmp_path / "backup.zip")
    new.rota("restore", tmp_path / "backup.zip")
    assert b"".join(stored.lines for stored in read_stored(new.kafka)).startswith(fact + b"\n")


def test_the_first_releases_backup_has_the_seal_of_the_journal_that_it_wrote(broker, tmp_path):
    source, file = tmp_path / "release", tmp_path / "backup.zip"
    with tarfile.open(ROOT / "tests/golden/releases/95ddf3b.tar.xz") as archive:
        archive.extractall(source, filter="data")
    flags = ("--cpus", "4", "--gpus", "1", "--address", "127.0.0.1")
    with Cluster(tmp_path / "old", *flags, broker=broker, env={"PYTHONPATH": str(source)}) as old:
        assert "seal" not in old.json("audit")
        jobs = {
            "grid": {
                "command": """echo '{"loss": 1}' >> "$ROTA_METRICS_FILE" """,
                "grid": {"x": [1, 2.5]},
                "gpus": 1,
            },
            "broken": {"command": "exit 3", "retries": 1, "retry_delay": "0s", "time_limit": "1h"},
            "skipped": {"command": "true", "needs": "broken"},
        }
        old.client.submit({"deadline": "1h", "jobs": jobs}).wait(60)
        old.client.cancel(old.client.submit({"jobs": {"main": {"command": "sleep 600"}}}).id)
        old.client.wait(2, 60)
        old.rota("policy", "set", "weight=2", "max_gpus=3")
        old.rota("backup", file)
        seal = old.json("audit", "--backup", file, env={"PYTHONPATH": ""})["seal"]
        assert "too old" in old.rota("audit", "--seal", seal, env={"PYTHONPATH": ""}, status=2).stderr
        old.down()
        del old.env["PYTHONPATH"]
        old.up()
        assert old.json("audit", "--seal", seal)["seal_holds"]
