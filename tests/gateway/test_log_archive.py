"""Logs outlive Kafka and a gateway's folder, and a flood of output costs only its own user."""

import os
import shutil
import time
from contextlib import ExitStack

import pytest
from confluent_kafka import TopicPartition
from s3fs import S3FileSystem

from rota.api.stores.blobs import Blobs
from rota.api.stores.log_archive import LogArchive
from rota.api.stores.log_eviction import list_logs
from rota.schemas import views
from rota.schemas.messages import commands, reports
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.topics import LOGS
from tests.gateway.test_logs import data_of, read, to_the_end
from tests.support.gateway import Gateway, Journal, core_with_tokens
from tests.support.s3 import S3Server
from tests.support.waiting import until

MB = 1 << 20


class Site:
    """Gateways that share a blob store, on a journal that the test writes."""

    def __init__(self, stack, kafka, folder, blobs):
        self._stack, self._folder = stack, folder
        self.journal = stack.enter_context(Journal(kafka, core_with_tokens(validate=False)))
        self.core = self.journal.core
        self.core.add_node("n1", cpus=1000)
        self.journal.write()
        self.env = {"ROTA_BLOBS": blobs}
        self.archive = LogArchive(Blobs(self.env["ROTA_BLOBS"]))

    def gateway(self, name, **env):
        gateway = self._stack.enter_context(Gateway(self.journal.kafka, self._folder / name, self.env | env))
        gateway.start().reach(self.journal)
        return gateway

    def start(self, user="ada", **keys):
        self.core.now = time.time()
        number = self.core.submit({"main": keys}, user)
        self.journal.write()
        return number

    def end(self, sizes):
        self.core.now = time.time()
        ends = (
            reports.RankEnded(job, self.core.state.attempts[job].number, 0, "exit", 0, log_bytes=size)
            for job, size in sizes.items()
        )
        self.core.take(self.core.record("n1", *ends))
        self.journal.write()

    def run(self, data, user="ada"):
        number = self.start(user)
        self.journal.log(f"{number}/main", data)
        self.end({f"{number}/main": len(data)})
        return number

    def packs(self, number):
        return [pack for pack in self.archive.packs("timeline", number) if not pack.is_draft]

    def expire_logs_in_kafka(self):
        admin = Admin(self.journal.kafka, 30)
        ends = [TopicPartition(admin.kafka.topic(LOGS), number, -1) for number in admin.partitions(LOGS)]
        for deleted in admin.client.delete_records(ends).values():
            deleted.result()


@pytest.fixture
def site(request, kafka, tmp_path, monkeypatch):
    with ExitStack() as stack:
        blobs = str(tmp_path / "blobs")
        if getattr(request, "param", None) == "s3":
            blobs = "s3://logs-test/rota"
            for name, value in stack.enter_context(S3Server(tmp_path)).env.items():
                monkeypatch.setenv(name, value)
            S3FileSystem.clear_instance_cache()  # an instance keeps the address of the server that it first used
            stack.callback(S3FileSystem.clear_instance_cache)
        yield Site(stack, kafka, tmp_path, blobs)


def disk_use(gateway):
    return sum(list_logs(folder).size for folder in (gateway.home / "gateway/logs").glob("*/[0-9]*"))


@pytest.mark.parametrize("site", ["folder", "s3"], indirect=True)
def test_every_way_of_reading_falls_back_on_the_archive(site):
    first, second = site.gateway("first"), site.gateway("second")
    lines = [b"step %d of a long run\n" % step for step in range(100_000)]
    long, grid, silent = site.start(), site.start(count=300), site.run(b"")
    site.journal.log(f"{long}/main", lines[0])
    until(lambda: read(first, long))
    early = time.time() + 0.005
    until(lambda: time.time() > early + 0.005)
    site.journal.log(f"{long}/main", data := b"".join(lines))
    for index in range(300):
        site.journal.log(f"{grid}/main.{index}", b"%03d" % index)
    until(lambda: read(first, grid, "main.299") and read(second, grid, "main.299"))
    site.end({f"{long}/main": len(data)} | {f"{grid}/main.{index}": 3 for index in range(300)})
    until(lambda: site.packs(long) and site.packs(grid), message=first.log)
    until(
        lambda: all(
            (each.home / f"gateway/logs/timeline/{grid}/archived").exists() for each in (first, second)
        )
    )
    assert len(site.packs(grid)) == 1 and not site.packs(silent)
    assert site.packs(long)[0].size < len(data) / 5
    assert (first.stop(), second.stop()) == (0, 0)

    site.expire_logs_in_kafka()
    fresh = site.gateway("fresh")
    assert read(fresh, long) == data
    assert read(fresh, long, tail=2) == b"".join(lines[-2:])
    assert read(fresh, long, offset=1_000_001) == data[1_000_001:]
    assert read(fresh, long, at=views.timestamp(early)) == lines[0]
    with fresh.socket(f"experiments/{long}/jobs/main/logs?tail=1") as socket:
        assert data_of(to_the_end(socket)) == lines[-1]
    with fresh.socket(f"experiments/{grid}/logs") as socket:
        assert data_of(to_the_end(socket)) == b"".join(b"%03d" % index for index in range(300))
    assert disk_use(fresh) == 0
    usage = fresh.get("/v1/storage", by="user")
    (own,) = (row for row in usage["rows"] if row["name"] == "ada")
    assert own["logs"] == sum(pack.size for pack in site.archive.packs())
    assert "The agent of n1 is too old" in " ".join(usage["notes"])

    site.core.act(commands.Remove, long)
    fresh.reach(site.journal)
    until(lambda: not site.packs(long), message=fresh.log)
    assert fresh.stop() == 0
    site.core.act(commands.Remove, grid)
    site.gateway("fresh")
    until(lambda: not site.archive.packs())


def test_the_log_of_a_lost_rank_is_archived_as_far_as_it_came(site):
    gateway, number = site.gateway("gateway"), site.core.submit({"main": {"on_lost": "fail"}})
    gateway.reach(site.journal)
    site.journal.log(f"{number}/main", b"first\nlast words\n")
    until(lambda: read(gateway, number))
    assert gateway.stop() == 0
    site.core.silent.add("n1")
    site.core.tick(310)
    assert site.core.job_state(f"{number}/main") == "failed"
    site.journal.write()
    os.utime(gateway.home / f"gateway/logs/timeline/{number}/main.1.0", (0, 0))
    site.expire_logs_in_kafka()
    gateway.start()
    until(lambda: site.packs(number), message=gateway.log)
    fresh = site.gateway("fresh")
    assert read(fresh, number) == b"first\nlast words\n"
    with fresh.socket(f"experiments/{number}/logs?tail=1") as socket:
        assert data_of(to_the_end(socket)) == b"last words\n"


def test_logs_wait_for_a_blob_store_that_fails_and_for_a_restart(site, tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / "logs").write_text("in the way")
    gateway = site.gateway("gateway")
    number = site.run(b"kept\n")
    until(lambda: "Logs cannot be archived" in gateway.log())
    assert read(gateway, number) == b"kept\n" and gateway.stop() == 0
    site.expire_logs_in_kafka()
    (tmp_path / "blobs" / "logs").unlink()
    gateway.start()
    (pack,) = until(lambda: site.packs(number), message=gateway.log)

    shutil.rmtree(gateway.home / "gateway/logs/timeline" / str(number))
    with open(tmp_path / "blobs" / pack.name, "r+b") as file:
        file.write(b"damaged")
    assert b"5 bytes of output are missing here: the blob store cannot be read" in read(gateway, number)


def test_the_limit_holds_at_the_cost_of_the_largest_user(site):
    gateway = site.gateway("gateway", ROTA_LOGS_MEGABYTES="8", ROTA_LOG_ARCHIVE_MEGABYTES="0")
    own = os.urandom(MB)
    ended, running, flood = site.run(own, "bob"), site.start("bob"), site.start("ada", count=3)
    site.journal.log(f"{running}/main", own)
    gateway.reach(site.journal)
    block, peak = b"y\n" * (MB // 2), 0
    for offset in range(0, 12 * MB, MB):
        for index in range(3):
            site.journal.log(f"{flood}/main.{index}", block, offset)
            peak = max(peak, disk_use(gateway))
    for index in range(3):
        site.journal.log(f"{flood}/main.{index}", b"the end\n", 12 * MB)
        until(lambda index=index: read(gateway, flood, f"main.{index}", tail=1) == b"the end\n")
    assert 2 * MB < max(peak, disk_use(gateway)) <= 8 * MB
    assert read(gateway, ended) == read(gateway, running) == own
    cut = read(gateway, flood, "main.0")
    assert cut.startswith(b"y\ny\n") and b"missing here: the gateway's logs_megabytes was reached" in cut
    assert b"\0" not in cut and not site.archive.packs()


def test_archived_logs_make_room_and_a_user_has_a_limit_in_the_archive(site):
    gateway = site.gateway("gateway", ROTA_LOGS_MEGABYTES="8", ROTA_LOG_ARCHIVE_MEGABYTES="3")
    logs = {}
    for user in ("ada", "ada", "bob", "bob", "vera"):
        number = site.run(data := os.urandom(2 * MB), user)
        logs[number] = data
        until(lambda number=number: site.packs(number), message=gateway.log)
        until((gateway.home / f"gateway/logs/timeline/{number}/archived").exists)
    assert disk_use(gateway) <= 8 * MB and all(read(gateway, number) == data for number, data in logs.items())
    over, within = site.run(b"over\n", "ada"), site.run(b"within\n", "vera")
    until(lambda: site.packs(within))
    assert not site.packs(over) and read(gateway, over) == b"over\n"
    site.core.act(commands.Remove, min(logs))
    site.journal.write()
    until(lambda: site.packs(over))
