"""The journal's single writer, and its side of fencing.

Kafka acknowledges a deposed leader's records too, so a delivery proves nothing by itself. A batch is accepted when it
lands directly after the last accepted record, since no other claim can then lie between them. Otherwise the writer
reads the journal back and applies the readers' fencing rule, from `rota.projections.journal`.
"""

import asyncio
import time
from collections.abc import Iterable

from rota.config.kafka import KafkaSettings
from rota.schemas.base import codec
from rota.schemas.base.errors import FAILED, ReportableError
from rota.schemas.journal import records as journal
from rota.schemas.journal.facts import Fact
from rota.schemas.journal.records import Claim
from rota.streams.journal.reader import Bookmark, JournalReader, copy_of, digest
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import JOURNAL

Deliveries = asyncio.Future[list[int | KafkaProblem]]

_read_batch, _read_facts = codec.decoder(journal.Batch), codec.decoder(list[Fact])


class Deposed(ReportableError):
    """This writer is fenced: another leader's claim has ended its epoch, or a lost record has voided the epoch."""

    exit_status = FAILED


class JournalWriter:
    """The writer for one epoch. It has one batch in flight at a time, and must be discarded after any exception."""

    def __init__(self, kafka: KafkaSettings, producer: Producer, after_claim: Bookmark) -> None:
        self._kafka = kafka
        self._producer = producer
        self._acceptor = copy_of(after_claim.acceptor)
        self._last_record: bytes | str = after_claim.last_record  # or its digest
        self._in_flight: list[bytes] = []
        self.epoch = self._acceptor.epoch

    @property
    def offset(self) -> int:
        """The offset that the next record will get, unless another writer has appended."""
        return self._acceptor.offset

    def bookmark(self) -> Bookmark:
        last = self._last_record
        return Bookmark(copy_of(self._acceptor), last if isinstance(last, str) else digest(last))

    def send(self, facts: list[Fact]) -> Deliveries:
        """Start writing a batch. Nothing may act on it until `confirm` has returned."""
        records = journal.pack(self.epoch, self._acceptor.sequence + 1, facts)
        # Check that the batch decodes. One that does not would stop every reader for good.
        if len(records) == 1:
            _read_batch(records[0])
        else:
            _read_facts(codec.encode(facts))
        return self._send(records)

    def send_stored(self, facts: list[bytes]) -> Deliveries:
        """Like `send`, for facts that another journal has stored. They keep their bytes."""
        _read_facts(b"[%s]" % b",".join(facts))
        return self._send(journal.pack_stored(self.epoch, self._acceptor.sequence + 1, facts))

    def _send(self, records: list[bytes]) -> Deliveries:
        loop = asyncio.get_running_loop()
        deliveries: Deliveries = loop.create_future()
        outcomes: list[int | KafkaProblem] = []

        def on_delivery(outcome: int | KafkaProblem) -> None:
            outcomes.append(outcome)
            if len(outcomes) == len(records) and not loop.is_closed():
                loop.call_soon_threadsafe(deliveries.set_result, outcomes)

        self._in_flight = records
        for record in records:
            self._producer.send(JOURNAL, record, on_delivery=on_delivery)
        return deliveries

    async def confirm(self, deliveries: Deliveries) -> None:
        """Return once the batch in flight is accepted. Raises Deposed or KafkaProblem."""
        outcomes = await asyncio.shield(deliveries)
        for outcome in outcomes:
            if isinstance(outcome, KafkaProblem):
                raise outcome
        if outcomes == list(range(self.offset, self.offset + len(outcomes))):
            self._acceptor.skip_own(len(outcomes))
            self._last_record, self._in_flight = self._in_flight[-1], []
        else:
            await self.read_back()

    async def read_back(self) -> None:
        """Read everything after the last accepted record.

        Raises Deposed unless this epoch and its batch still count.
        """
        sequence = self._acceptor.sequence + len(self._in_flight)
        end = await asyncio.to_thread(_read_to_end, self._kafka, self.bookmark())
        found = end.acceptor
        if found.epoch != self.epoch and found.claim:
            raise Deposed(f"{found.claim.leader} has claimed the journal.")
        if found.void or found.sequence != sequence:
            raise Deposed(f"Record {sequence} of epoch {self.epoch} does not count.")
        self._acceptor, self._last_record, self._in_flight = found, end.last_record, []


def append(kafka: KafkaSettings, leader: str, batches: Iterable[list[Fact]]) -> None:
    """Claim the journal and write these batches. Blocks, and may raise Deposed."""
    append_stored(kafka, leader, (list(map(codec.encode, facts)) for facts in batches))


def append_stored(kafka: KafkaSettings, leader: str, batches: Iterable[list[bytes]]) -> None:
    """Like `append`, for facts that are already encoded, as in a restore."""

    async def write(producer: Producer) -> None:
        epoch = await producer.deliver(JOURNAL, codec.encode(Claim(leader, time.time())))
        writer = JournalWriter(kafka, producer, _read_to_end(kafka, None))
        if writer.epoch != epoch:
            raise Deposed("A processor has claimed the journal; stop it first.")
        for facts in filter(None, batches):
            await writer.confirm(writer.send_stored(facts))

    with Producer(kafka) as producer:
        asyncio.run(write(producer))


def _read_to_end(kafka: KafkaSettings, start: Bookmark | None) -> Bookmark:
    with JournalReader(kafka, start) as reader:
        for _ in reader.catch_up():
            pass
        return reader.bookmark()
