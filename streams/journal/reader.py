"""Read the journal's accepted facts, from its start or from a bookmark."""

import hashlib
from collections.abc import AsyncIterator, Generator, Iterator
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from rota.config.kafka import KafkaSettings
from rota.projections.journal import Acceptor, DamagedJournal, StoredFacts
from rota.schemas.journal.facts import Fact
from rota.streams.kafka.errors import KafkaUnreachable, OffsetMissing
from rota.streams.kafka.tail import Record, Tail
from rota.streams.kafka.topics import JOURNAL

_WAIT_SECONDS = 0.2
_BOOKMARK_WAIT_SECONDS = 10.0


class Bookmark(Struct):
    """A position in one particular journal. Store it with whatever was built from the facts before it."""

    acceptor: Acceptor
    last_record: str
    """The digest of the record just before this position, which distinguishes this journal from any other."""


class StaleBookmark(Exception):
    """The bookmark belongs to another journal, so whatever was stored with it must be rebuilt."""


def digest(record: bytes) -> str:
    return hashlib.sha256(record).hexdigest()


def copy_of(acceptor: Acceptor) -> Acceptor:
    return replace(acceptor, parts=list(acceptor.parts))


def read_stored(kafka: KafkaSettings) -> Generator[StoredFacts, None, None]:
    """All accepted facts as they are stored, up to the journal's end as of this call or a little past it. Blocks."""
    acceptor = Acceptor()
    try:
        with Tail(kafka, JOURNAL, {0: 0}) as tail:
            for records in tail.catch_up():
                for record in records:
                    if (stored := acceptor.read_stored(record.offset, record.value)).number:
                        yield stored
    except OffsetMissing as error:
        raise DamagedJournal(str(error)) from None


class JournalReader:
    """Reads the facts that pass the fencing rule, in order. For one thread or task at a time.

    The constructor blocks, and raises KafkaUnreachable or StaleBookmark. Reading survives Kafka outages, and raises
    DamagedJournal rather than skip history. Facts come in whole batches, and `bookmark()` is always the position just
    after the last facts returned. A `lazy` reader gets them half a second late, and costs the broker far less.
    """

    def __init__(self, kafka: KafkaSettings, bookmark: Bookmark | None = None, *, lazy: bool = False) -> None:
        self.acceptor = copy_of(bookmark.acceptor) if bookmark else Acceptor()
        self._last_record = b""
        self._tail = Tail(kafka, JOURNAL, {0: max(0, self.acceptor.offset - 1)}, lazy=lazy)
        try:
            if bookmark and self.acceptor.offset:
                self._check(bookmark)
        except BaseException:
            self.close()
            raise

    def bookmark(self) -> Bookmark:
        return Bookmark(copy_of(self.acceptor), digest(self._last_record))

    def end_offset(self) -> int:
        """Ask Kafka for the journal's end offset. The reader has caught up when `acceptor.offset` reaches it."""
        return self._tail.end_offsets()[0]

    def read(self, timeout_s: float = _WAIT_SECONDS) -> list[Fact]:
        """Wait for records and return their facts. Empty on timeout, and for records without facts, such as a claim."""
        try:
            return self._accept(self._tail.read(timeout_s))
        except OffsetMissing as error:
            raise DamagedJournal(str(error)) from None

    def catch_up(self) -> Iterator[list[Fact]]:
        """Yield facts up to the journal's end as of this call. The last lists may go past that end."""
        try:
            for records in self._tail.catch_up():
                # Decode one record at a time, so that its facts are used while they are still in the CPU's cache.
                for record in records:
                    yield self._accept([record])
        except OffsetMissing as error:
            raise DamagedJournal(str(error)) from None

    async def batches(self) -> AsyncIterator[list[Fact]]:
        """Yield facts as they arrive, until `close`. An empty list may mean a new claim: check `acceptor.epoch`."""
        try:
            async for records in self._tail.batches():
                yield self._accept(records)
        except OffsetMissing as error:
            raise DamagedJournal(str(error)) from None

    def close(self) -> None:
        """Close the reader. This may be called from any thread."""
        self._tail.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self, records: list[Record]) -> list[Fact]:
        facts: list[Fact] = []
        for record in records:
            facts += self.acceptor.read(record.offset, record.value)
            self._last_record = record.value
        return facts

    def _check(self, bookmark: Bookmark) -> None:
        if self.end_offset() < self.acceptor.offset:
            raise StaleBookmark("The journal is shorter than it was.")
        try:
            records = self._tail.read(_BOOKMARK_WAIT_SECONDS, limit=1)
        except OffsetMissing as error:
            raise StaleBookmark(str(error)) from None
        if not records:
            raise KafkaUnreachable("Kafka did not serve the journal in time; check that it is running.")
        self._last_record = records[0].value
        if digest(self._last_record) != bookmark.last_record:
            raise StaleBookmark("The journal was replaced.")
