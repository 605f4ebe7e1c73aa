"""Jobs' logs come back byte for byte, however the chunks arrive and however the readers behave."""

import base64
import hashlib
import socket as sockets
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from rota.schemas import views
from rota.schemas.messages import commands, reports
from rota.streams.kafka.topics import LOGS
from tests.support.gateway import receive, receive_until, secret
from tests.support.waiting import until


@pytest.fixture
def start(journal, core, gateway):
    def start(**keys):
        core.now = time.time()
        number = core.submit({"main": keys})
        gateway.reach(journal)
        return number

    return start


@pytest.fixture
def end(journal, core, gateway):
    def end(job, log_bytes, exit_code=0, rank=0):
        ended = reports.RankEnded(
            job, core.state.attempts[job].number, rank, "exit", exit_code, log_bytes=log_bytes
        )
        core.take(core.record("n1", ended))
        gateway.reach(journal)

    return end


def read(gateway, number, job="main", **query):
    return gateway.fetch(f"/v1/experiments/{number}/jobs/{job}/logs", **query).content


def data_of(messages):
    logs = [each for each in messages if each["type"] == "log"]
    return b"".join(
        each["text"].encode() if "text" in each else base64.b64decode(each["base64"]) for each in logs
    )


def to_the_end(socket):
    return receive_until(socket, lambda message: message["type"] == "end")


@pytest.mark.parametrize(
    "data",
    [b"\xff\xfe\x00after", b"x" * 5_000_000, "é€😀".encode() * 100_000],
    ids=["binary", "one line", "utf-8"],
)
def test_the_same_bytes_come_back(journal, gateway, start, end, data):
    number = start()
    end(f"{number}/main", len(data))
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(read, gateway, number)  # the rank's end is known before any of its output arrives
        journal.log(f"{number}/main", data)
        assert early.result() == data
    with gateway.socket(f"experiments/{number}/jobs/main/logs") as socket:
        messages = to_the_end(socket)
    assert data_of(messages) == data
    assert all(("text" in each) == (data[0] != 0xFF) for each in messages[:-1])
    assert messages[-1] == {"type": "end", "state": "succeeded"}


def test_chunks_may_repeat_overlap_and_come_early(journal, gateway, start, end):
    number, data = start(), b"one\ntwo\nthree\nfour\n"
    with gateway.socket(f"experiments/{number}/logs") as socket:
        for low, high in ((0, 4), (0, 4), (12, 19), (2, 9), (0, 13)):
            journal.log(f"{number}/main", data[low:high], low)
        end(f"{number}/main", len(data))
        assert data_of(to_the_end(socket)) == data
    assert read(gateway, number, tail=2) == b"three\nfour\n"
    assert read(gateway, number, tail=0) == b""
    assert read(gateway, number, tail=99) == data
    assert read(gateway, number, offset=8) == data[8:]


def test_a_tail_waits_for_bytes_that_arrive_after_the_ranks_end(journal, gateway, start, end):
    number, data = start(), b"one\ntwo\nthree\n"
    journal.log(f"{number}/main", data[:8])
    until(lambda: read(gateway, number) == data[:8])
    end(f"{number}/main", len(data))
    with gateway.socket(f"experiments/{number}/jobs/main/logs?tail=1") as socket:
        journal.log(f"{number}/main", data[8:], 8)
        assert data_of(to_the_end(socket)) == b"three\n"


def test_each_attempt_and_rank_has_its_own_log(journal, gateway, start, end):
    number = start(retries=1, retry_delay="0s", ranks=2)
    job = f"{number}/main"
    with gateway.socket(f"experiments/{number}/jobs/main/logs?rank=1") as socket:
        for attempt in (1, 2):
            for rank in (0, 1):
                journal.log(job, f"{attempt}.{rank};".encode(), attempt=attempt, rank=rank)
                end(job, 4, exit_code=2 - attempt, rank=rank)
        assert data_of(to_the_end(socket)) == b"1.1;2.1;"
    assert (read(gateway, number), read(gateway, number, attempt=1, rank=1)) == (b"2.0;", b"1.1;")
    assert b"no attempt 3" in read(gateway, number, attempt=3)
    assert b"no rank 2" in read(gateway, number, rank=2)


def test_output_is_read_as_far_as_it_had_got_at_a_past_instant(journal, core, gateway, start, end):
    def instant():
        """A time that is 5 ms from anything before or after it, since Kafka's times are in whole milliseconds."""
        began = time.time()
        until(lambda: time.time() > began + 0.01, interval=0.01)
        return views.timestamp(began + 0.005)

    before = instant()
    number = start(retries=1, retry_delay="0s")
    job, placed, silent = f"{number}/main", core.state.position, instant()
    journal.log(job, b"one\ntwo\n")
    early = instant()
    journal.log(job, b"two\nthree\n", 4)
    later = instant()
    core.now = time.time()
    end(job, 19, exit_code=1)
    ended = instant()
    journal.log(job, b"last\n", 14)
    journal.log(job, b"again\n", attempt=2)
    until(lambda: read(gateway, number) == b"again\n")

    assert [read(gateway, number, at=at) for at in (0, before, placed, silent)] == [b""] * 4
    assert read(gateway, number, at=early) == b"one\ntwo\n"
    assert read(gateway, number, at=early, tail=1) == b"two\n"
    assert read(gateway, number, at=later, offset=4) == b"two\nthree\n"
    assert read(gateway, number, at=ended, attempt=1) == b"one\ntwo\nthree\nlast\n"
    assert read(gateway, number, at=ended) == b""
    assert read(gateway, number, at=instant()) == b"again\n"
    assert b"`at`" in read(gateway, number, at="soonish")
    end(job, 6)


def test_a_grid_is_followed_from_its_backlog_to_its_last_job(journal, gateway, start, end):
    number = start(count=3, max_parallel=1)
    journal.log(f"{number}/main.0", b"a")
    end(f"{number}/main.0", 1)
    with gateway.socket(f"experiments/{number}/jobs/main/logs") as socket:
        assert receive(socket)["job"] == f"{number}/main.0"
        for index in (1, 2):
            journal.log(f"{number}/main.{index}", b"b")
            assert receive(socket)["job"] == f"{number}/main.{index}"
            end(f"{number}/main.{index}", 1, exit_code=index - 1)
        assert receive(socket) == {"type": "end", "state": "failed"}


def test_removed_logs_are_deleted(journal, core, gateway, start, end):
    number = start()
    journal.log(f"{number}/main", b"private")
    end(f"{number}/main", 7)
    assert read(gateway, number) == b"private"
    core.act(commands.Remove, number)
    gateway.reach(journal)
    until(lambda: not (gateway.home / "gateway" / "logs" / "timeline" / str(number)).exists())
    assert gateway.fetch(f"/v1/experiments/{number}/jobs/main/logs").status_code == 410
    with pytest.raises(InvalidStatus, match="410"), gateway.socket(f"experiments/{number}/logs"):
        pass


def test_a_malformed_chunk_is_counted_and_writes_nothing(journal, gateway):
    journal.producer.send(LOGS, b"not json")
    for job, offset in (("1/../../escape", 0), ("../escape", 0), ("1/main", -1), ("1/main", 2**60)):
        journal.log(job, b"x", offset)
    until(lambda: 'rejected_records_total{topic="logs"} 5.0' in gateway.http.get("/metrics").text)
    assert not list(gateway.home.rglob("escape*"))


def test_a_large_log_is_streamed_and_a_stalled_client_blocks_no_other(journal, gateway, start, end):
    number, block, blocks = start(), bytes(range(32, 127)) * 11_000 + b"\n", 150
    path, size = f"experiments/{number}/jobs/main/logs", len(block) * blocks
    process = psutil.Process(gateway.process.pid)
    narrow = sockets.create_connection(("127.0.0.1", gateway.port))
    narrow.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 65536)
    with gateway.socket(path, sock=narrow, max_queue=1, ping_interval=None) as stalled:
        # Write straight to the log file: the tests above cover Kafka, and this one is about reading.
        file = gateway.home / "gateway" / "logs" / "timeline" / str(number) / "main.1.0"
        file.parent.mkdir(parents=True)
        file.write_bytes(block * blocks)
        end(f"{number}/main", size)
        before, peak, digest = process.memory_info().rss, 0, hashlib.sha256()
        with gateway.http.stream(
            "GET", f"/v1/{path}", headers={"Authorization": f"Bearer {secret('root')}"}
        ) as body:
            for chunk in body.iter_bytes(4 << 20):
                digest.update(chunk)
                peak = max(peak, process.memory_info().rss)
        assert digest.digest() == hashlib.sha256(block * blocks).digest()
        assert peak - before < size / 5
        with gateway.socket(f"{path}?tail=20") as other:
            assert data_of(to_the_end(other)) == block * 20
        until(lambda: "rota_gateway_slow_clients_total 1.0" in gateway.http.get("/metrics").text)
        seen = []
        with pytest.raises(ConnectionClosed) as closed:
            while True:
                seen.append(receive(stalled))
    assert closed.value.rcvd.code == 1013
    with gateway.socket(f"{path}?offset={seen[-1]['next']}") as resumed:
        both = data_of([*seen, receive(resumed)])
    assert both == (block * blocks)[: len(both)]
    file.unlink()
