"""`rota backup` and `rota restore`, and a backup from the first release, which must always restore."""

import hashlib
import json
import os
import signal
import stat
import zipfile
from pathlib import Path

import psutil
import pytest

from rota.api.stores.blobs import Blobs
from rota.local import running
from rota.local.home import Home
from rota.projections.apply import apply
from rota.projections.live.invariants import validate
from rota.projections.live.state import State
from rota.streams.journal.reader import JournalReader
from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.producer import Producer
from tests.support.cluster import Cluster
from tests.support.files import write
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
    assert new.json("restore", file, "--blobs", tmp_path / "elsewhere")["held"] == [waiting.id]
    with new:  # which finds those blobs without the flag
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

        # A backup must not take a cluster whose supervisor was killed for one that is down, and stop it.
        home = Home(new.home)
        os.kill(psutil.Process(new.pid("kafka")).ppid(), signal.SIGKILL)
        until(lambda: not running.is_up(home))
        assert new.json("backup", file)["blobs"] == 1
        assert running.orphans(home) == {"kafka", "processor", "gateway", "agent"}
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
    assert "has not finished" in cluster.rota("backup", "half.zip", status=2).stderr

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


def digest_of(text):
    return hashlib.sha256(text.encode()).hexdigest()


def blobs_in(file):
    with zipfile.ZipFile(file) as archive:
        return {name.removeprefix("blobs/") for name in archive.namelist() if name.startswith("blobs/")}


@pytest.fixture(scope="module")
def used(broker, tmp_path_factory):
    """A cluster that has shipped code, synced a folder, persisted a model, and filled several batches with facts."""
    with Cluster(tmp_path_factory.mktemp("used"), "--cpus", "16", broker=broker) as cluster:
        write(cluster.work, {"data/shipped": "shipped\n", "run.sh": "echo made > data/made"})
        document = {"code": ".", "sync": {"folders": ["data"]}, "jobs": {"main": {"command": "sh run.sh"}}}
        assert cluster.client.submit(document, folder=cluster.work).wait(60).state == "succeeded"
        train = {"command": 'echo weights > "$ROTA_OUTPUT_DIR/model"', "persist": True}
        assert cluster.client.submit({"jobs": {"train": train}}).wait(60).state == "succeeded"
        grid = cluster.client.submit({"jobs": {"main": {"command": "true", "count": 600}}})
        assert grid.wait(120).state == "succeeded"
        cluster.rota("gc")  # the first list of synced files has been replaced
        cluster.blobs = Blobs(str(cluster.home / "blobs"))
        yield cluster


def test_a_restored_journal_has_whole_decisions_in_each_batch_and_a_clean_audit(used, broker, tmp_path):
    used.rota("backup", tmp_path / "backup.zip")
    new = Cluster(tmp_path, "--no-agent", broker=broker)
    new.rota("restore", tmp_path / "backup.zip")
    state = State()
    with JournalReader(new.kafka) as reader:
        batches = list(filter(None, reader.catch_up()))
    assert len(batches) > 2
    for batch in batches:
        for fact in batch:
            apply(state, fact)
        validate(state)
    with new:
        assert new.json("audit")["violations"] == []
        new.rota("get", "2/train", tmp_path / "got")  # with no node
        assert [path.read_text() for path in (tmp_path / "got").rglob("model")] == ["weights\n"]


def test_a_backup_holds_exactly_the_blobs_that_gc_leaves(used, tmp_path):
    named = set(used.blobs.digests())
    assert {digest_of("shipped\n"), digest_of("made\n"), digest_of("weights\n")} < named
    unnamed = used.blobs.put(b"on its way to `rota get`")
    write(
        used.home / "blobs", {".DS_Store": "", f"{unnamed[:2]}/.DS_Store": "", f"ab/{'ab' * 32}.1.part": ""}
    )
    assert set(used.blobs.digests()) == named | {unnamed}
    saved = used.json("backup", tmp_path / "backup.zip")
    used.blobs.delete(unnamed)
    assert blobs_in(tmp_path / "backup.zip") == named
    assert (saved["blobs"], saved["missing"]) == (len(named), {})


def test_a_backup_of_the_wrong_place_fails_and_keeps_the_last_one(used, tmp_path):
    file = tmp_path / "backup.zip"
    file.write_text("the last backup")
    refused = used.rota("backup", file, "--blobs", tmp_path / "no/such/folder", status=2).stderr
    assert all(
        words in refused for words in ("no/such/folder", "the code of experiment 1", "project default")
    )
    assert "holds no history" in used.rota("backup", file, "--topic-prefix", "misspelt", status=2).stderr
    assert os.listdir(tmp_path) == ["backup.zip"] and file.read_text() == "the last backup"


def test_a_lost_or_damaged_blob_fails_backup_and_restore_unless_that_is_allowed(used, broker, tmp_path):
    file, lost = tmp_path / "backup.zip", digest_of("made\n")
    try:
        (used.home / "blobs" / lost[:2] / lost).write_text("rotten")
        assert "damaged" in used.rota("backup", file, status=2).stderr
        used.blobs.delete(lost)
        refused = used.rota("backup", file, status=2).stderr
        assert lost in refused and "'data/made'" in refused and not file.exists()
        assert list(used.json("backup", file, "--allow-missing-blobs")["missing"]) == [lost]
    finally:
        used.blobs.delete(lost)
        used.blobs.put(b"made\n")

    new = Cluster(tmp_path, broker=broker)
    refused = new.rota("restore", file, status=2).stderr
    assert lost in refused and "'data/made'" in refused
    assert not new.home.exists() and Admin(new.kafka).end_offsets(topics.JOURNAL) == {0: 0}
    assert list(new.json("restore", file, "--allow-missing-blobs")["missing"]) == [lost]

    sharing = Cluster(tmp_path / "sharing", broker=broker)
    assert sharing.json("restore", file, "--blobs", used.home / "blobs")["missing"] == {}


def altered(path, change):
    with zipfile.ZipFile(GOLDEN) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))


def without_blobs(path):
    """What the first release wrote when `--blobs` named the wrong folder."""
    with zipfile.ZipFile(GOLDEN) as source, zipfile.ZipFile(path, "w") as target:
        target.writestr("facts.jsonl", source.read("facts.jsonl"))
        target.writestr("manifest.json", json.dumps(json.loads(source.read("manifest.json")) | {"blobs": 0}))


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
        (without_blobs, "the code of experiment"),
    ],
    ids=["cut short", "empty", "newer", "altered blob", "unknown fact", "missing fact", "made without its blobs"],
)  # fmt: skip
def test_a_damaged_backup_is_refused_before_anything_is_written(tmp_path, damage, words):
    damage(tmp_path / "backup.zip")
    cluster = Cluster(tmp_path)
    refused = cluster.rota("restore", tmp_path / "backup.zip", status=2)
    assert words in refused.stderr and len(refused.stderr.splitlines()) == 1
    assert not cluster.home.exists()
