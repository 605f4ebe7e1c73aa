"""Read a topic's last messages, or those from a time or from offsets, and then perhaps follow it. All of it blocks."""

import heapq
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

from rota.api.inspection.decoding import Decoder, Message
from rota.config.kafka import KafkaSettings
from rota.schemas.base import codec
from rota.schemas.http.topics import TailStart
from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.tail import Record, Tail

CONTEXT_RECORDS = 2000
"""How many records before the first wanted are read too, for a message's earlier parts and the journal's claim."""
KEY_SEARCH_RECORDS = 100_000
"""How far back the last messages with one key are looked for."""
MAX_KEPT_BYTES = 64 << 20
"""The most bytes of the last messages that are kept. Past it the oldest are left out."""
WAIT_SECONDS = 0.5

_WITH_PARTS = (topics.JOURNAL, topics.COMMANDS, topics.REPORTS, topics.ORDERS)


class Selection(NamedTuple):
    """Which messages are wanted. `offsets` takes the place of `since`, and that of `last`."""

    key: str | None
    last: int
    since: float | None
    offsets: Mapping[int, int] | None
    follow: bool


def tail(
    kafka: KafkaSettings, topic: str, wanted: Selection, decoder: Decoder
) -> Generator[list[str], None, None]:
    """Yield a socket's messages. It yields at least every few seconds while following, so that it can be closed."""
    admin = Admin(kafka)
    ends = admin.end_offsets(topic)
    if wanted.offsets is not None:
        firsts = {part: min(end, wanted.offsets.get(part, end)) for part, end in ends.items()}
    elif wanted.since is not None:
        firsts = admin.offsets_at(topic, wanted.since)
    else:
        back = KEY_SEARCH_RECORDS if wanted.key is not None and wanted.last else wanted.last
        firsts = {part: max(0, end - back) for part, end in ends.items()}
    context = CONTEXT_RECORDS if topic in _WITH_PARTS else 0
    start = {part: max(0, first - context) for part, first in firsts.items()}
    with closing(Tail(kafka, topic, start, key=wanted.key, lossy=True)) as reader:
        backlog = (_messages(decoder, batch) for batch in reader.catch_up())
        if wanted.offsets is None and wanted.since is None:
            kept = _Last(wanted.last)
            for messages in backlog:
                kept.add(messages)
                yield []
            chosen = kept.in_order()
            firsts = reader.offsets | {each.shown.partition: each.shown.offset for each in reversed(chosen)}
            backlog = (each for each in [chosen])
        yield [codec.encode(TailStart({part: firsts[part] for part in reader.offsets})).decode()]
        for messages in backlog:
            yield list(_texts(decoder, messages, firsts))
        while wanted.follow:
            yield list(_texts(decoder, _messages(decoder, reader.read(WAIT_SECONDS)), firsts))


class _Last:
    """The latest messages of all partitions, by the broker's time."""

    def __init__(self, count: int) -> None:
        self._count, self._bytes = count, 0
        self._heap: list[tuple[str, int, int, Message]] = []

    def add(self, messages: list[Message]) -> None:
        for each in messages:
            heapq.heappush(self._heap, (each.shown.time, each.shown.partition, each.shown.offset, each))
            self._bytes += len(each.data or b"")
            while len(self._heap) > self._count or self._bytes > MAX_KEPT_BYTES:
                self._bytes -= len(heapq.heappop(self._heap)[-1].data or b"")

    def in_order(self) -> list[Message]:
        return [entry[-1] for entry in sorted(self._heap)]


def _messages(decoder: Decoder, records: list[Record]) -> list[Message]:
    return [message for record in records if (message := decoder.feed(record))]


def _texts(decoder: Decoder, messages: list[Message], firsts: Mapping[int, int]) -> Iterator[str]:
    for message in messages:
        if message.shown.offset >= firsts[message.shown.partition]:
            yield codec.encode(decoder.render(message)).decode()
