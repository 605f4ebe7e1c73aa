"""The exporter: follows the journal, publishes each fact on `rota.events`, and saves the snapshots.

Events are delivered at least once. The export checkpoint is saved only after all earlier deliveries succeeded, and a
snapshot only after the checkpoint, so a restart from any snapshot misses no event.
"""

import logging
import os
import signal
import sys
import threading
import time
from typing import Any, NoReturn

import confluent_kafka

from rota.config.kafka import KafkaSettings
from rota.config.load import load
from rota.config.processor import ProcessorSettings
from rota.projections.cloudevents import partition_key, to_event
from rota.projections.journal import DamagedJournal
from rota.schemas.base import codec
from rota.schemas.events import CONTENT_TYPE
from rota.streams.journal.reader import JournalReader, StaleBookmark
from rota.streams.journal.replica import Replica
from rota.streams.journal.snapshots import (
    SLOTS,
    ExportCheckpoint,
    Snapshots,
    save_export_checkpoint,
    save_snapshot,
)
from rota.streams.kafka.config import producer_config
from rota.streams.kafka.errors import KafkaProblem, KafkaUnreachable, explain
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import EVENTS, ensure_topics
from rota.streams.memory import collect_garbage_rarely, keep_releasing_memory

log = logging.getLogger(__name__)

CHECKPOINT_EVERY_SECONDS = 5.0
DELIVERY_TIMEOUT_SECONDS = 60
SNAPSHOT_BYTES_PER_FACT = 100
"""Snapshots are at least one fact apart per this many bytes, so that saving a large state never dominates the work."""
_HEADERS: Any = [("content-type", CONTENT_TYPE.encode())]


class Publisher:
    """Produces public events in large, compressed batches. Only failed deliveries are reported back."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._topic = kafka.topic(EVENTS)
        self._errors: list[confluent_kafka.KafkaError] = []
        lazy = {
            "linger.ms": 50,
            "compression.type": "lz4",
            "message.timeout.ms": DELIVERY_TIMEOUT_SECONDS * 1000,
            "queue.buffering.max.kbytes": 16 * 1024,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: self._errors.append(error),
        }
        self._client = confluent_kafka.Producer(producer_config(kafka) | lazy)

    def publish(self, event: dict[str, Any]) -> None:
        value, key = codec.dump(event), partition_key(event)
        try:
            self._client.produce(self._topic, value, key, headers=_HEADERS)
        except BufferError:
            self.flush()
            self._client.produce(self._topic, value, key, headers=_HEADERS)

    def flush(self) -> None:
        """Wait until every event so far is delivered. Raises KafkaProblem if any was not."""
        if self._client.flush(DELIVERY_TIMEOUT_SECONDS + 5):
            raise KafkaUnreachable(f"Kafka at {self._kafka.servers} did not take the events in time.")
        if self._errors:
            raise explain(self._kafka, self._errors[0])


class Exporter:
    """Follows the journal on its own copy of the state, publishing events and saving checkpoints and snapshots."""

    def __init__(self, kafka: KafkaSettings, snapshot_facts: int) -> None:
        self._publisher = Publisher(kafka)
        self._producer = Producer(kafka)
        self._snapshot_facts = snapshot_facts
        snapshots = Snapshots(kafka)
        self._replica = Replica.restore(kafka, snapshots, lazy=True)
        self._slot = self._replica.slot or 0
        self._next_snapshot = self._replica.state.position + snapshot_facts
        self._checkpoint_at = 0.0
        self.exported = max(self._replica.state.position, _checkpoint_position(kafka, snapshots))

    def step(self) -> None:
        replica, state = self._replica, self._replica.state
        for fact in replica.reader.read(1.0):
            event = to_event(fact, state) if state.position >= self.exported else None
            replica.apply(fact)
            if event:
                self._publisher.publish(event)
        snapshot_due = state.position >= self._next_snapshot
        if state.position > self.exported and (
            snapshot_due or time.monotonic() > self._checkpoint_at + CHECKPOINT_EVERY_SECONDS
        ):
            self._checkpoint()
        if snapshot_due:
            self._snapshot()

    def _checkpoint(self) -> None:
        self._publisher.flush()
        position = self._replica.state.position
        save_export_checkpoint(self._producer, ExportCheckpoint(position, self._replica.reader.bookmark()))
        self.exported, self._checkpoint_at = position, time.monotonic()

    def _snapshot(self) -> None:
        state = self._replica.state
        self._slot = (self._slot + 1) % len(SLOTS)  # never overwrite the latest snapshot
        size = save_snapshot(self._producer, self._slot, state, self._replica.reader.bookmark())
        self._next_snapshot = state.position + max(self._snapshot_facts, size // SNAPSHOT_BYTES_PER_FACT)


def _checkpoint_position(kafka: KafkaSettings, snapshots: Snapshots) -> int:
    if (checkpoint := snapshots.export_checkpoint()) is None:
        return 0
    try:
        JournalReader(kafka, checkpoint.bookmark).close()
    except StaleBookmark:
        return 0
    return checkpoint.position


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> NoReturn:
    """Run as the processor's child: report progress on stdout, and end when stdin closes."""
    logging.basicConfig(format="%(asctime)s %(levelname)s exporter: %(message)s")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if sys.platform == "linux":
        # With SCHED_BATCH, the exporter never preempts the leader when it wakes. A lower priority would instead
        # starve it on a busy machine, and with it the snapshots that keep restarts short.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    collect_garbage_rarely()
    keep_releasing_memory()
    kafka = load(KafkaSettings)
    try:
        ensure_topics(kafka)  # `rota.snapshots` may have been deleted
        exporter = Exporter(kafka, load(ProcessorSettings).snapshot_facts)
        reported = None
        while True:
            if exporter.exported != reported:
                print(reported := exporter.exported, flush=True)
            exporter.step()
    except (KafkaProblem, DamagedJournal) as error:
        log.error("%s", error)
        os._exit(1)


if __name__ == "__main__":
    main()
