"""Reads a topic from given offsets, without a consumer group."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple, Self

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition, murmur2

from rota.config.kafka import KafkaSettings
from rota.streams.kafka.admin import TIMEOUT_SECONDS, Admin, explained
from rota.streams.kafka.config import consumer_config
from rota.streams.kafka.errors import KafkaRefused, KafkaUnreachable, OffsetMissing, explain
from rota.streams.kafka.signatures import signature_in

log = logging.getLogger(__name__)

MAX_BATCH_RECORDS = 500
LONG_WAIT_SECONDS = 2.0
"""The read timeout for a reader that has nothing else to do between records. `close` still interrupts it."""
_POLL_SECONDS = 0.2


class Record(NamedTuple):
    """One Kafka record."""

    partition: int
    offset: int
    key: bytes | None
    value: bytes  # empty for a tombstone
    time: float  # when the broker wrote it, in Unix seconds
    signature: bytes | None = None


class Since(NamedTuple):
    """Start with what was written at or after this Unix time."""

    time: float


Start = Literal["start", "end"] | Since | Mapping[int, int]


class Tail:
    """A reader of one topic, for one thread or one task at a time.

    The constructor blocks until the starting offsets are known, so that "end" misses nothing sent afterwards. From
    then on the reader survives Kafka outages.

    `start` may map partitions to the next offset wanted; those left out begin at their first record. With `key`, only
    that key's partition is read, and records with keys other than it and `also_key` are dropped. A wanted record that
    is gone raises OffsetMissing, unless `lossy` lets the reader continue from the oldest one. A `lazy` reader may be
    a second late, and costs the broker only four fetches a second however busy the topic is.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        topic: str,
        start: Start = "start",
        *,
        key: str | None = None,
        also_key: str | None = None,
        lossy: bool = False,
        lazy: bool = False,
        timeout_s: float = TIMEOUT_SECONDS,
    ) -> None:
        self._kafka = kafka
        self._topic = topic
        self._keys = {wanted.encode() for wanted in (key, also_key) if wanted is not None}
        self._timeout_s = timeout_s
        #: For each partition, the offset after the last record read.
        self.offsets = _starting_offsets(Admin(kafka, timeout_s), topic, start, lossy)
        if key is not None:
            partition = murmur2(key.encode(), len(self.offsets))
            self.offsets = {partition: self.offsets[partition]}
        self._closed = False
        self._reading = threading.Lock()
        self._config = consumer_config(kafka, partitions=len(self.offsets), lossy=lossy, lazy=lazy)
        self._consumer = self._connect()

    def reconnect(self) -> None:
        """Go on from the same offsets with a new client, for a reader that has had no record when it should have."""
        with self._reading:
            if not self._closed:
                stalled, self._consumer = self._consumer, self._connect()
                stalled.close()

    def _connect(self) -> Consumer:
        with explained(self._kafka):
            consumer = Consumer(self._config)
            consumer.assign(
                [TopicPartition(self._kafka.topic(self._topic), *at) for at in self.offsets.items()]
            )
        return consumer

    def read(self, timeout_s: float = _POLL_SECONDS, limit: int = MAX_BATCH_RECORDS) -> list[Record]:
        """Wait for one record, and return it at once with any others already fetched. Empty on timeout."""
        with self._reading, explained(self._kafka):
            # consume() alone would wait out the whole timeout for a partial batch.
            if (first := self._wait_for_first(timeout_s)) is None:
                return []
            messages = [first, *self._consumer.consume(limit - 1, 0)] if limit > 1 else [first]
        return [record for message in messages if (record := self._accept(message))]

    def end_offsets(self) -> dict[int, int]:
        """Ask where this reader's partitions end now. Blocks; to ask often, keep an Admin."""
        ends = Admin(self._kafka, self._timeout_s).end_offsets(self._topic)
        return {partition: ends[partition] for partition in self.offsets}

    def reached(self, ends: Mapping[int, int]) -> bool:
        return all(offset >= ends[partition] for partition, offset in self.offsets.items())

    def catch_up(self) -> Iterator[list[Record]]:
        """Yield batches up to the topic's end as of this call. The last may go past that end."""
        ends = self.end_offsets()
        while not self.reached(ends):
            before = dict(self.offsets)
            if batch := self.read(self._timeout_s):
                yield batch
            elif self.offsets == before and self._closed:
                return
            elif self.offsets == before:
                self.end_offsets()  # raises if Kafka has gone

    async def batches(self) -> AsyncIterator[list[Record]]:
        """Batches as they come, until `close`. A thread waits for them, so the loop never polls.

        Cancelling the reading task may drop a batch: start a new Tail from the last record handled.
        """
        loop = asyncio.get_running_loop()
        stop = threading.Event()
        executor = ThreadPoolExecutor(1, thread_name_prefix=f"tail-{self._topic}")
        try:
            while batch := await loop.run_in_executor(executor, self._wait_for_batch, stop):
                yield batch
        finally:
            stop.set()
            executor.shutdown(wait=False)

    def close(self) -> None:
        """Close the reader, after any read in progress. This may be called from any thread."""
        if not self._closed:
            self._closed = True
            with self._reading:
                self._consumer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for_first(self, timeout_s: float) -> Message | None:
        """Poll for one message in short waits, so that `close` is not blocked by a long one."""
        while not self._closed:
            first = self._consumer.poll(min(timeout_s, _POLL_SECONDS))
            timeout_s -= _POLL_SECONDS
            if first is not None or timeout_s <= 0:
                return first
        return None

    def _wait_for_batch(self, stop: threading.Event) -> list[Record]:
        while not (self._closed or stop.is_set()):
            if batch := self.read(LONG_WAIT_SECONDS):
                return batch
        return []

    def _accept(self, message: Message) -> Record | None:
        partition, offset = message.partition() or 0, message.offset() or 0
        if error := message.error():
            self._raise_if_permanent(error, partition)
            return None
        self.offsets[partition] = offset + 1
        key = message.key()
        if self._keys and key not in self._keys:
            return None
        written_at, signature = message.timestamp()[1] / 1000, signature_in(message.headers())
        return Record(partition, offset, key, message.value() or b"", written_at, signature)

    def _raise_if_permanent(self, error: KafkaError, partition: int) -> None:
        where = f"Offset {self.offsets.get(partition)} of {self._kafka.topic(self._topic)}"
        if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            raise OffsetMissing(f"{where} is not in Kafka: the topic was cut short or replaced.")
        if error.code() in (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError.INVALID_MSG):
            raise OffsetMissing(f"{where} is damaged ({error.str()}); restore a backup.")
        problem = explain(self._kafka, error)
        if isinstance(problem, KafkaUnreachable) or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            log.debug("While reading %s: %s", self._topic, error.str())
        elif isinstance(problem, KafkaRefused):
            raise problem


def _starting_offsets(admin: Admin, topic: str, start: Start, lossy: bool) -> dict[int, int]:
    if start == "end":
        return admin.end_offsets(topic)
    if isinstance(start, Since):
        return admin.offsets_at(topic, start.time)
    first = admin.first_offsets(topic)
    if isinstance(start, str):
        return first
    wanted = {partition: start.get(partition, offset) for partition, offset in first.items()}
    if lossy:
        # Skip offsets that retention has deleted. In an emptied partition, no record would come to advance the
        # reader.
        return {partition: max(offset, first[partition]) for partition, offset in wanted.items()}
    return wanted
