"""Ship the ranks' logs to Kafka in bounded memory. Each log file is its own queue, and is deleted once shipped."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Protocol

from rota.agents.state.store import StateStore
from rota.schemas.base import codec
from rota.schemas.messages.logs import MAX_CHUNK_BYTES, Chunk
from rota.streams.kafka import topics
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.producer import OnDelivery

POLL_SECONDS = 0.1
"""How often log files are checked. What a task prints in one interval is sent together, not line by line."""
MAX_IN_FLIGHT_BYTES = 2 << 20
SAVE_OFFSET_BYTES = 1 << 20
"""How much is shipped between saves of a log's offset, and so about how much a restarted agent sends again."""
BURST_SECONDS = 128
"""A user whose jobs have been quiet may ship this many seconds' worth of `log_rate` at once."""


class Sender(Protocol):
    """What the shipper needs of a Kafka producer."""

    def send(self, topic: str, value: bytes, *, key: str, on_delivery: OnDelivery) -> None: ...


class _Log:
    def __init__(self, rank_id: int, path: str, shipped: int) -> None:
        self.rank_id = rank_id
        self.path = path
        self.sent = self.shipped = shipped
        self.end: int | None = None


class LogShipper:
    """Follows each rank's log file, and sends what is new in chunks until Kafka has confirmed all of it."""

    def __init__(
        self,
        folder: str,
        state_store: StateStore,
        producer: Sender,
        on_shipped: Callable[[int], None],
        bytes_a_second: float,
    ) -> None:
        self._folder = folder
        self._state_store = state_store
        self._producer = producer
        self._on_shipped = on_shipped
        self._loop = asyncio.get_running_loop()
        self._logs: dict[int, _Log] = {}
        self._in_flight_bytes = 0
        self.bytes_a_second = bytes_a_second
        """The rate for each user. It keeps a job such as `yes` from taking Kafka and the gateways from all others."""
        self._paid_at: dict[str, float] = {}
        """By user, the loop's time at which all that was sent would have gone out at that rate."""
        self._timer: asyncio.TimerHandle | None = None

    def __contains__(self, rank_id: int) -> bool:
        return rank_id in self._logs

    def path(self, rank_id: int) -> str:
        return f"{self._folder}/{rank_id}"

    @property
    def backlog_bytes(self) -> int:
        return sum(max(0, _size(log.path) - log.shipped) for log in self._logs.values())

    def follow(self, rank_id: int) -> None:
        if rank_id not in self._logs:
            log = self._logs[rank_id] = _Log(
                rank_id, self.path(rank_id), self._state_store.rank_states[rank_id].shipped_bytes
            )
            self._send(log)
            self._timer = self._timer or self._loop.call_later(POLL_SECONDS, self._poll)

    def finish(self, rank_id: int) -> int:
        """Record that a rank's log is complete, and return its length in bytes."""
        self.follow(rank_id)
        log = self._logs[rank_id]
        log.end = _size(log.path)
        self._send(log)
        if log.shipped >= log.end:
            self._remove(log)
        return log.end

    def close(self) -> None:
        self._logs.clear()

    def _poll(self) -> None:
        self._send_all()
        self._timer = self._loop.call_later(POLL_SECONDS, self._poll) if self._logs else None

    def _send_all(self, min_bytes: int = 1) -> None:
        """Send from each log in round-robin order, so that one noisy rank does not delay the others' output."""
        for log in list(self._logs.values()):
            if self._send(log, min_bytes):
                self._logs[log.rank_id] = self._logs.pop(log.rank_id)

    def _send(self, log: _Log, min_bytes: int = 1) -> bool:
        if self._in_flight_bytes >= MAX_IN_FLIGHT_BYTES:
            return False
        size = _size(log.path) if log.end is None else log.end
        if size - log.sent < (min_bytes if log.end is None else 1):
            return False
        start, timeline = self._state_store.starts[log.rank_id], self._state_store.outbox.timeline
        now, first = self._loop.time(), log.sent
        paid_at = max(now, self._paid_at.get(start.user, now))
        while (
            log.sent < size and self._in_flight_bytes < MAX_IN_FLIGHT_BYTES and paid_at < now + BURST_SECONDS
        ):
            data = _read(log.path, log.sent)
            if not data:  # someone has removed the file
                self._loop.call_soon(self._retire, log)
                break
            chunk = Chunk.of(timeline, start.job, start.attempt, start.rank, log.sent, data)
            report = partial(self._on_delivery, log, log.sent, len(data))
            log.sent += len(data)
            paid_at = self._paid_at[start.user] = paid_at + len(data) / self.bytes_a_second
            self._in_flight_bytes += len(data)
            self._producer.send(topics.LOGS, codec.encode(chunk), key=start.job, on_delivery=report)
        return log.sent > first

    def _on_delivery(self, log: _Log, offset: int, size: int, outcome: int | KafkaProblem) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._delivered, log, offset, size, isinstance(outcome, int))

    def _delivered(self, log: _Log, offset: int, size: int, confirmed: bool) -> None:
        was_full = self._in_flight_bytes >= MAX_IN_FLIGHT_BYTES
        self._in_flight_bytes -= size
        if self._logs.get(log.rank_id) is not log:
            return
        if not confirmed:
            log.sent = log.shipped  # the next poll sends it again
            return
        if offset <= log.shipped:
            log.shipped = max(log.shipped, offset + size)
        rank_state = self._state_store.rank_states[log.rank_id]
        if log.shipped - rank_state.shipped_bytes >= SAVE_OFFSET_BYTES:
            rank_state.shipped_bytes = log.shipped
            self._state_store.mark_dirty(log.rank_id)
        if log.end is not None and log.shipped >= log.end:
            self._retire(log)
        if was_full:
            self._send_all(MAX_CHUNK_BYTES)

    def _retire(self, log: _Log) -> None:
        if log.end is not None and log.rank_id in self._logs:
            self._remove(log)
            self._on_shipped(log.rank_id)

    def _remove(self, log: _Log) -> None:
        del self._logs[log.rank_id]
        with contextlib.suppress(FileNotFoundError):
            os.unlink(log.path)


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def _read(path: str, offset: int) -> bytes:
    """Read one chunk of a log. It never ends inside a UTF-8 character, so that text can be encoded as text."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), MAX_CHUNK_BYTES + 1, offset)
    except FileNotFoundError:
        return b""
    end = min(len(data), MAX_CHUNK_BYTES)
    while MAX_CHUNK_BYTES - 3 < end < len(data) and data[end] & 0xC0 == 0x80:
        end -= 1
    return data[:end]
