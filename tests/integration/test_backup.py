"""`rota backup` and `rota restore`, and a backup from the first release, which must always restore."""

import json
import stat
import zipfile
from pathlib import Path

import pytest

from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.producer import Producer
from tests.support.cluster import Cluster
from tests.support.waiting import until

GOLDEN = Path(__file__).parents[1] / "golden/backup-v1.zip"


def test_a_cluster_moves_to_a_new_kafka_with_its_history_code_and_tokens(start_cluster, tmp_path):
    old = start_cluster()
    (old.work / "hello.sh").write_text("echo shipped\n")
    done = old.client.submit({"code": ".", "jobs": {"main": {"command": "sh hello.sh"}}}, folder=old.work)
    done.wait(60)
    old.client.drain("node")
    waiting = old.client.submit({"jobs": {"main": {"command": "echo late"}}})
    token = old.client.create_token("ann", "viewer").token
    shown, timeline = old.json("show", f"{done}/main"), old.client.status().timeline
    file = tmp_path / "backup.zip"
    saved = old.json("backup", file)
    assert saved["blobs"] == 1 and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "never overwrites" in old.rota("restore", file, status=2).stderr
    old.down()

    new = Cluster(tmp_path / "new")  # with a Kafka of its own
    assert new.json("restore", file)["held"] == [waiting.id]
    with new:
        assert new.client.status().timeline != timeline
        assert new.json("show", f"{done}/main", env={"ROTA_TOKEN": token})["attempts"] == shown["attempts"]
        new.client.undrain("node")
        again = new.client.rerun(done.id)
        assert again.wait(60).state == "succeeded" and again.logs("main") == b"shipped\n"
        assert new.client.experiment(waiting.id).state == "queued"
        new.rota("unpause", waiting)
        assert new.client.wait(waiting.id, 60).state == "succeeded"
        assert new.json("audit")["violations"] == []
        position = new.client.status().position
    assert new.json("backup", file)["facts"] >= position  # while it is down


def test_the_first_releases_backup_restores_even_after_a_restore_was_cut_short(broker, tmp_path):
    cluster = Cluster(tmp_path, "--no-agent", broker=broker)
    admin, name = Admin(cluster.kafka), cluster.kafka.topic(topics.JOURNAL)
    admin.client.delete_topics([name])[name].result()
    until(lambda: name not in admin.metadata().topics)
    topics.create_topics(admin, [topics.JOURNAL], {"retention.bytes": topics.RESTORING})
    with Producer(cluster.kafka) as producer:
        producer.submit(topics.JOURNAL, b'{"type":"claim.v1","leader":"restore","at":1}').result()
    assert "restore" in cluster.rota("up", "--detach", "--port", "0", status=3).stderr

    assert cluster.json("restore", GOLDEN)["held"] == [3]
    with cluster:
        listed = {found["name"]: (found["state"], found["counts"]) for found in cluster.json("ls")}
        assert listed == {
            "sweep": ("succeeded", {"succeeded": 5}),
            "broken": ("failed", {"failed": 1, "skipped": 1}),
            "waiting": ("queued", {"queued": 1}),
        }
        job = cluster.json("show", "1/train.3")
        assert (job["params"], job["metrics"]) == ({"lr": "1e-4", "fold": "1"}, {"loss": 0.5})
        assert cluster.json("show", "2/first")["exit_code"] == 3
        assert cluster.json("audit")["violations"] == []


def altered(path, change):
    with zipfile.ZipFile(GOLDEN) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))


def newer(name, data):
    return json.dumps({**json.loads(data), "version": 2}) if name == "manifest.json" else data


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(GOLDEN.read_bytes()[:-100]), "not a whole backup"),
        (lambda path: path.write_bytes(b""), "not a whole backup"),
        (lambda path: altered(path, newer), "newer release"),
        (lambda path: altered(path, lambda name, data: data + b"x" * name.startswith("blobs")), "altered"),
        (lambda path: altered(path, lambda _, data: data.replace(b"job.ended.v1", b"job.ended.v9")), "upgrade"),
        (lambda path: altered(path, lambda name, data: data[: data.rfind(b'{"type"')] if name.endswith("l") else data),
         "not a whole backup"),
    ],
    ids=["cut short", "empty", "newer", "altered blob", "unknown fact", "missing fact"],
)  # fmt: skip
def test_a_damaged_backup_is_refused_before_anything_is_written(tmp_path, damage, words):
    damage(tmp_path / "backup.zip")
    cluster = Cluster(tmp_path)
    refused = cluster.rota("restore", tmp_path / "backup.zip", status=2)
    assert words in refused.stderr and len(refused.stderr.splitlines()) == 1
    assert not cluster.home.exists()
