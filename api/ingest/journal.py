"""Consume the journal from Kafka: keep the gateway's state and history up to date, and notify listeners."""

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
from rota.streams.kafka.admin import TIMEOUT_SECONDS, Admin
from rota.streams.kafka.errors import KafkaProblem, KafkaUnreachable
from rota.streams.kafka.tail import Record, Tail
from rota.streams.kafka.topics import JOURNAL

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
GATHER_SECONDS = 0.02
"""The pause after each batch of journal records, which is skipped while a request waits for a fact.

Waking up for a record costs more than applying it, so records are left to accumulate.
"""
SYNC_SECONDS = 2.0
DISK_RETRY_SECONDS = 5.0

DAMAGE = (sqlite3.DatabaseError, zlib.error, msgspec.DecodeError, ValueError, BrokenInvariant)


class JournalFollower:
    """Reads the journal into a `Recorder`, and calls listeners with each batch of facts."""

    def __init__(self, kafka: KafkaSettings, path: Path, changes: Signals) -> None:
        """Blocks while it loads the history database, and checks that the database was built from this journal."""
        self._changes = changes
        self._admin = Admin(kafka, SYNC_SECONDS)
        self._end_at_start = Admin(kafka).end_offsets(JOURNAL)[0]
        self.recorder = _open_recorder(kafka, path, self._end_at_start)
        self._tail = Tail(kafka, JOURNAL, {0: self.recorder.acceptor.offset})
        self.listeners: list[Callable[[list[Fact]], None]] = []
        """Called with each batch of facts, after it has been applied to the state."""
        self.claimed: list[Callable[[], None]] = []
        """Called whenever a new leader claims the journal."""
        self.broken: str | None = None
        """Why the follower has stopped, such as a fact that breaks an invariant. None while it works."""
        self.lag_seconds = 0.0
        """The time from Kafka's write of the latest record until it was applied here."""
        self._flush: asyncio.TimerHandle | None = None
        self._end_request: asyncio.Future[dict[int, int]] | None = None
        self._urgent_requests = 0
        self._urgent = asyncio.Event()

    @property
    def caught_up(self) -> bool:
        return self.recorder.acceptor.offset >= self._end_at_start

    async def run(self) -> None:
        try:
            async for batch in self._tail.batches():
                yielder = CooperativeYield()
                for record in batch:
                    self._apply(record)
                    # Read no further while the disk is full, so that unwritten rows cannot fill the memory.
                    while self.recorder.must_flush and not self._try_flush():
                        await asyncio.sleep(DISK_RETRY_SECONDS)
                    await yielder.share()
                self.lag_seconds = max(0.0, time.time() - batch[-1].time)
                if self._flush is None:
                    self._flush = asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush_now)
                if self.caught_up and not self._urgent_requests:
                    self._urgent.clear()
                    await notify.changed(self._urgent, GATHER_SECONDS)
        except BrokenInvariant as error:
            # The gateway stays up and refuses other requests, so that `rota audit` can show the damage.
            self._stop(
                f"The journal holds an impossible fact ({error}); run `rota audit`, and restore a backup."
            )
            log.critical(self.broken)
        except Exception:
            self._stop("The gateway can no longer follow the journal, and is stopping.")
            raise

    @contextmanager
    def without_batching(self) -> Iterator[None]:
        """Within this block, each journal record is applied as soon as it arrives, with no pause for batching."""
        self._urgent_requests += 1
        self._urgent.set()
        try:
            yield
        finally:
            self._urgent_requests -= 1

    def _apply(self, record: Record) -> None:
        epoch = self.recorder.acceptor.epoch
        self.recorder.keeps_recent = self.caught_up
        if batch := self.recorder.apply(record.offset, record.value):
            for listener in list(self.listeners):
                listener(batch)
        self._changes.fire(notify.ANY_FACT)
        # No request is served before the gateway has caught up, so until then none watches an experiment.
        if self._changes and self.caught_up:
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

    async def sync(self) -> bool:
        """Catch up with the journal's current end, waiting at most `SYNC_SECONDS`. False if that was too short.

        A client may refer to something that it created through another gateway, which this one has not read yet.
        """
        with (
            suppress(TimeoutError, KafkaProblem),
            self.without_batching(),
            self._changes.watch(notify.ANY_FACT) as event,
        ):
            async with asyncio.timeout(SYNC_SECONDS):
                end = await self._end_offset()
                while self.recorder.acceptor.offset < end and not self.broken:
                    await notify.changed(event)
                return True
        return False

    async def _end_offset(self) -> int:
        # Concurrent callers share one request to Kafka, but not one that began earlier: its answer may be stale.
        if self._end_request and not self._end_request.done():
            await asyncio.wait([self._end_request])
        if self._end_request is None or self._end_request.done():
            self._end_request = asyncio.ensure_future(asyncio.to_thread(self._admin.end_offsets, JOURNAL))
            self._end_request.add_done_callback(lambda request: request.cancelled() or request.exception())
        return (await asyncio.shield(self._end_request))[0]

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
        log.warning(
            "%s was made from another journal, and is being rebuilt. It had read %d records, and Kafka has %d.",
            path,
            recorder.acceptor.offset,
            end,
        )
        recorder.close()
    delete_database(path)
    return Recorder(path)


def _is_same_journal(kafka: KafkaSettings, recorder: Recorder, end: int) -> bool:
    offset = recorder.acceptor.offset
    if not 0 < offset <= end:
        return offset == 0
    with Tail(kafka, JOURNAL, {0: offset - 1}) as tail:
        if not (records := tail.read(TIMEOUT_SECONDS, limit=1)):
            raise KafkaUnreachable("Kafka did not serve the journal in time; check that it is running.")
        return digest(records[0].value) == recorder.digest
