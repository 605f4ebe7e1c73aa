"""The Faust app that folds the samples on `rota.resources` into a table of each node's latest sample.

Processors share the topic's partitions. Each recovers its part of the table from the changelog
`rota.resources.latest`, and then reads samples from the end: any that it missed are superseded by the next.
"""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

import faust
from faust.stores import memory
from faust.types import TP, EventT, Message, StoreT

from rota.config.kafka import KafkaSettings
from rota.projections.live.state import State
from rota.projections.resources import fold, is_expired
from rota.schemas.base import codec
from rota.schemas.messages.samples import Latest, Sample
from rota.streams.apps.adapter import App
from rota.streams.kafka import signatures
from rota.streams.kafka.topics import RESOURCES, RESOURCES_LATEST

log = logging.getLogger(__name__)

SWEEP_SECONDS = 300.0
LINGER_SECONDS = 0.05
"""The producer's linger, which lets many nodes' table updates share one request to Kafka."""


class _Store(memory.Store[bytes, bytes]):
    async def on_recovery_completed(self, active_tps: set[TP], standby_tps: set[TP]) -> None:
        """Keep other partitions' entries. Faust would drop them but keep their changelog offsets, and so lose them."""


class _Table(faust.Table[bytes, bytes]):
    def _new_store(self) -> StoreT[bytes, bytes]:
        return _Store("memory://", self.app, self)


class Telemetry:
    """Maintains this processor's partitions of the latest-resource table."""

    def __init__(self, app: App, kafka: KafkaSettings, state: Callable[[], State | None]) -> None:
        """`state` gives the state that verifies samples. While there is none they are skipped."""
        self._state = state
        self.samples = 0
        self.rejected = 0
        self.lag_s = 0.0
        """How long the last sample waited in Kafka."""
        self.partitions: set[int] = set()
        """The partitions assigned to this processor, whose nodes' gauges it reports. Empty during a rebalance."""
        self._app = app
        self._topic = kafka.topic(RESOURCES)
        self._nodes: dict[int, set[bytes]] = {}
        """The table's keys (node names) in each partition."""
        self._swept_at: dict[int, float] = {}
        changelog = app.topic(kafka.topic(RESOURCES_LATEST), key_type=bytes, value_type=bytes, acks=False)
        self._table = _Table(
            app,
            name="latest",
            key_type=bytes,
            value_type=bytes,
            changelog_topic=changelog,
            on_changelog_event=self._recovered,
            standby_buffer_size=1,  # Faust would hold 1,000 of the other processor's records before applying any
        )
        app.conf.producer_linger = LINGER_SECONDS
        app.tables.add(self._table)
        app.on_assignment = self._assigned
        app.agent(app.topic(self._topic, acks=False), name="samples")(self._receive)

    def entries(self) -> list[bytes]:
        """This processor's part of the table, still encoded. Call it on the app's loop."""
        keys = (key for partition in self.partitions for key in self._nodes.get(partition, ()))
        return [value for key in keys if (value := self._table.data.get(key))]

    def _assigned(self, topics: set[str] | None) -> None:
        assigned = self._app.consumer.assignment() if topics else ()
        self.partitions = {partition.partition for partition in assigned if partition.topic == self._topic}

    async def _recovered(self, event: EventT[Any]) -> None:
        if event.message.key:
            self._nodes.setdefault(event.message.partition, set()).add(event.message.key)

    async def _receive(self, stream: Any) -> None:
        async for event in stream.events():
            try:
                self._handle(event.message)
            except Exception as error:  # Faust would drop the record silently
                self.rejected += 1
                if self.rejected & (self.rejected - 1) == 0:
                    log.warning("Discarded %d records of %s. The last: %s", self.rejected, self._topic, error)

    def _handle(self, record: Message) -> None:
        if (state := self._state()) is None:
            return
        sample = codec.decode(record.value or b"", Sample)
        if not state.credentials.are_all_shared:
            _verify(state, record, sample)
        key = sample.node.encode()
        if record.key != key:
            raise codec.Malformed("its key is not its node's name")
        latest = fold(read_entry(self._table.data.get(key)), sample, record.timestamp)
        if latest is not None:
            self._table[key] = codec.encode(latest)
            self._nodes.setdefault(record.partition, set()).add(key)
        self.samples += 1
        self.lag_s = max(0.0, time.time() - record.timestamp)
        self._sweep(record.partition, record.timestamp)

    def _sweep(self, partition: int, now: float) -> None:
        """Delete the entries of long-silent nodes. Faust allows writes only to the partition of the current record."""
        if now - self._swept_at.get(partition, 0.0) < SWEEP_SECONDS:
            return
        self._swept_at[partition] = now
        keys = self._nodes.get(partition, set())
        for key in list(keys):
            latest = read_entry(self._table.data.get(key))
            if latest is None or is_expired(latest, now):
                keys.remove(key)
                with contextlib.suppress(KeyError):
                    del self._table[key]


def _verify(state: State, record: Message, sample: Sample) -> None:
    """Raise `Forged` unless a sample is its node's, and drop its readings of ranks that are not on that node."""
    credentials, signature = state.credentials, signatures.signature_in(record.headers)
    sender = signatures.sender(credentials, RESOURCES, record.value or b"", signature, record.timestamp)
    if not signatures.speaks_for(credentials, sender, sample.node, record.timestamp):
        raise signatures.Forged(f"it lacks the signature of {sample.node}")
    node = state.nodes.get(sample.node)
    own = {(job, rank) for job, ranks in node.ranks.items() for rank in ranks} if node else set()
    own.update((each.job, 0) for each in (node.prefetched_jobs() if node else ()))
    sample.ranks = [reading for reading in sample.ranks if (reading.job, reading.rank) in own]


def read_entry(value: bytes | None) -> Latest | None:
    """Decode a table entry. A malformed one counts as missing, and the node's next sample replaces it."""
    try:
        return codec.decode(value, Latest) if value else None
    except codec.Malformed:
        return None
