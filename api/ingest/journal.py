"""Follow the journal: keep the recorder up to date, and tell those who wait."""

import asyncio
import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from rota.api.ingest import notify
from rota.api.ingest.notify import CooperativeYield, Signals
from rota.api.ingest.recorder import Recorder, digest
from rota.api.stores.database import delete_database
from rota.config.kafka import KafkaSettings
from rota.projections.live.state import BrokenInvariant
from rota.schemas.journal.facts import Fact
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.tail import Record, Tail
from rota.streams.kafka.topics import JOURNAL

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
GATHER_SECONDS = 0.02
"""Waking for a record costs more than folding it, so after each turn records gather, unless someone is in a hurry."""
SYNC_SECONDS = 2.0
DISK_RETRY_SECONDS = 5.0

DAMAGE = (sqlite3.DatabaseError, zlib.error, msgspec.DecodeError, ValueError, BrokenInvariant)


class JournalFollower:
    def __init__(self, kafka: KafkaSettings, path: Path, changes: Signals) -> None:
        """Blocks while it loads the database, and checks that it was made from this journal."""
        self._changes = changes
        self._admin = Admin(kafka, SYNC_SECONDS)
        self._end_at_start = Admin(kafka).end_offsets(JOURNAL)[0]
        self.recorder = _open_recorder(kafka, path, self._end_at_start)
        self._tail = Tail(kafka, JOURNAL, {0: self.recorder.acceptor.offset})
        self.listeners: list[Callable[[list[Fact]], None]] = []
        """Called with each batch, once it is applied."""
        self.claimed: list[Callable[[], None]] = []
        """Called at each new leader's claim."""
        self.broken: str | None = None
        """Why it has stopped, if the journal holds a fact that cannot be."""
        self.lag_seconds = 0.0
        """From Kafka's write of the last record to its fold here."""
        self._flush: asyncio.TimerHandle | None = None
        self._asking: asyncio.Future[dict[int, int]] | None = None
        self._hurrying = 0
        self._hurry = asyncio.Event()

    @property
    def caught_up(self) -> bool:
        return self.recorder.acceptor.offset >= self._end_at_start

    async def run(self) -> None:
        try:
            async for batch in self._tail.batches():
                turns = CooperativeYield()
                for record in batch:
                    self._take(record)
                    # While the disk is full it reads no further, so memory stays bounded.
                    while self.recorder.must_flush and not self._try_flush():
                        await asyncio.sleep(DISK_RETRY_SECONDS)
                    await turns.share()
                self.lag_seconds = max(0.0, time.time() - batch[-1].time)
                if self._flush is None:
                    self._flush = asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush_now)
                if self.caught_up and not self._hurrying:
                    self._hurry.clear()
                    await notify.changed(self._hurry, GATHER_SECONDS)
        except BrokenInvariant as error:
            # It stays up, refusing all else, so that `rota audit` can still show the damage.
            self._stop(
                f"The journal holds an impossible fact ({error}); run `rota audit`, and restore a backup."
            )
            log.critical(self.broken)
        except Exception:
            self._stop("The gateway can no longer follow the journal, and is stopping.")
            raise

    @contextmanager
    def hurried(self) -> Iterator[None]:
        """Meanwhile, each record is folded as soon as it comes."""
        self._hurrying += 1
        self._hurry.set()
        try:
            yield
        finally:
            self._hurrying -= 1

    def _take(self, record: Record) -> None:
        epoch = self.recorder.acceptor.epoch
        self.recorder.keeps_recent = self.caught_up
        if batch := self.recorder.take(record.offset, record.value):
            for listener in list(self.listeners):
                listener(batch)
        self._changes.fire(notify.ANY_FACT)
        if self._changes and self.caught_up:  # until then no request is served, so none watches an experiment
            for number in {getattr(fact, "experiment", 0) for fact in batch}:
                self._changes.fire(notify.facts_of(number))
        if self.recorder.acceptor.epoch != epoch:
            for claimed in self.claimed:
                claimed()

    def _stop(self, why: str) -> None:
        self.broken = why
        self.recorder.abandon()
        self._changes.fire(notify.ANY_FACT)

    def _flush_now(self) -> None:
        self._flush = None
        if self._try_flush() and self.caught_up:
            self.recorder.release_cache()

    def _try_flush(self) -> bool:
        try:
            self.recorder.flush()
        except sqlite3.OperationalError as error:
            log.error("%s cannot be written (%s); free some disk space.", self.recorder.path, error)
            return False
        return True

    async def sync(self) -> None:
        """Read what the journal holds now, if that is quick. Another gateway may have been first to see it."""
        with (
            suppress(TimeoutError, KafkaProblem),
            self.hurried(),
            self._changes.watch(notify.ANY_FACT) as event,
        ):
            async with asyncio.timeout(SYNC_SECONDS):
                end = await self._end_offset()
                while self.recorder.acceptor.offset < end and not self.broken:
                    await notify.changed(event)

    async def _end_offset(self) -> int:
        # Callers share one question to Kafka, but never one that was asked before they came.
        if self._asking and not self._asking.done():
            await asyncio.wait([self._asking])
        if self._asking is None or self._asking.done():
            self._asking = asyncio.ensure_future(asyncio.to_thread(self._admin.end_offsets, JOURNAL))
            self._asking.add_done_callback(lambda asked: asked.cancelled() or asked.exception())
        return (await asyncio.shield(self._asking))[0]

    def close(self) -> None:
        self._tail.close()
        if self._flush:
            self._flush.cancel()
        self._flush_now()
        self.recorder.close()


def _open_recorder(kafka: KafkaSettings, path: Path, end: int) -> Recorder:
    try:
        recorder = Recorder(path)
    except DAMAGE as error:
        log.warning("%s is damaged (%s), and is being rebuilt from the journal.", path, error)
    else:
        if _is_same_journal(kafka, recorder, end):
            return recorder
        log.warning("%s was made from another journal, and is being rebuilt.", path)
        recorder.close()
    delete_database(path)
    return Recorder(path)


def _is_same_journal(kafka: KafkaSettings, recorder: Recorder, end: int) -> bool:
    offset = recorder.acceptor.offset
    if not 0 < offset <= end:
        return offset == 0
    with Tail(kafka, JOURNAL, {0: offset - 1}) as tail:
        return digest(next(tail.catch_up())[0].value) == recorder.digest
