"""Each topic's size, rate, retention and replicas, and how far behind its readers are.

Rota's readers commit no offsets, so Kafka cannot say where they are. Each figure comes from the reader itself.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import murmur2
from msgspec import Struct

from rota.api.gateway import Gateway
from rota.api.storage.kafka_sizes import topic_bytes
from rota.schemas.base import codec
from rota.schemas.http.topics import Reader, Topic
from rota.schemas.messages.reports import HEARTBEAT_SECONDS
from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.tail import Tail

TIMEOUT_SECONDS = 5.0
RATE_SECONDS = 60.0
MAX_REPORTS_READ = 20_000
GATEWAY = "this gateway"


class _Survey(NamedTuple):
    topic: Topic
    firsts: dict[int, int]
    ends: dict[int, int]

    def unread(self, offsets: Mapping[int, int]) -> int:
        """How many records that Kafka still holds are at or past these offsets."""
        return sum(
            max(0, end - max(offsets.get(part, 0), self.firsts[part])) for part, end in self.ends.items()
        )


class _Heartbeat(Struct, tag="reports.v1"):
    """The part of a node's record that acknowledges orders."""

    node: str
    session: str
    obeyed: int


_read_heartbeat = codec.decoder(_Heartbeat)


async def describe(gateway: Gateway) -> list[Topic]:
    """Raises KafkaProblem."""
    kafka, state = gateway.kafka, gateway.state
    # What readers should have reached is noted before where they are, so that what arrives meanwhile is no lag.
    ordered = {
        (name, node.session): node.ordered for name, node in state.nodes.items() if node.contact == "heard"
    }
    admin = Admin(kafka, TIMEOUT_SECONDS)
    sizes, surveys = await asyncio.gather(topic_bytes(kafka), asyncio.to_thread(_survey_all, admin))
    for name, survey in surveys.items():
        survey.topic.size = sizes[name] if sizes else None

    def add(topic: str, name: str, unit: str, behind: int | None) -> None:
        if topic in surveys:
            surveys[topic].topic.readers.append(Reader(name, behind, unit))

    for topic, offsets in (
        (topics.JOURNAL, {0: gateway.recorder.acceptor.offset}),
        (topics.LOGS, gateway.output.offsets),
        (topics.RESOURCES, gateway.readings.series.progress.offsets),
        (topics.RESOURCES_LATEST, gateway.readings.latest_offsets),
    ):
        add(topic, GATEWAY, "records", surveys[topic].unread(offsets) if topic in surveys else None)
    tick = gateway.monitor.leader.tick if gateway.monitor.leader.alive else None
    add(topics.JOURNAL, "exporter", "facts", tick.unexported if tick else None)
    for topic in (topics.COMMANDS, topics.REPORTS):
        add(topic, "scheduler", "seconds", tick.backlog_seconds if tick else None)
    if survey_of_reports := surveys.get(topics.REPORTS):
        add(
            topics.ORDERS,
            "agents",
            "orders",
            await asyncio.to_thread(_unconfirmed, admin, survey_of_reports, ordered),
        )
    if survey_of_samples := surveys.get(topics.RESOURCES):
        folded = {node: latest.received_at for node, latest in gateway.readings.latest.items()}
        add(
            topics.RESOURCES,
            "telemetry",
            "records",
            await asyncio.to_thread(_unfolded, admin, survey_of_samples, folded),
        )
    return [survey.topic for survey in surveys.values()]


def _survey_all(admin: Admin) -> dict[str, _Survey]:
    """The topics that exist. `snapshots` may have been deleted."""
    found, metadata = {}, admin.metadata()
    for name in topics.PLANS:
        if not (described := metadata.topics.get(admin.kafka.topic(name))) or not described.partitions:
            continue
        parts, config = described.partitions.values(), admin.topic_config(name)
        firsts, recent = admin.first_offsets(name), admin.offsets_at(name, time.time() - RATE_SECONDS)
        ends, compacted = admin.end_offsets(name), "compact" in config["cleanup.policy"]
        deletes = "delete" in config["cleanup.policy"]
        kept_ms, kept_bytes = int(config["retention.ms"]), int(config["retention.bytes"])
        topic = Topic(
            name=admin.kafka.topic(name),
            size=None,
            records=None if compacted else sum(ends.values()) - sum(firsts.values()),
            records_per_second=round((sum(ends.values()) - sum(recent.values())) / RATE_SECONDS, 3),
            retention=kept_ms / 1000 if deletes and kept_ms >= 0 else None,
            retention_size=kept_bytes * len(parts) if deletes and kept_bytes >= 0 else None,
            compacted=compacted,
            partitions=len(parts),
            replicas=min(len(part.replicas) for part in parts),
            in_sync=min(len(part.isrs) for part in parts),
            readers=[],
        )
        found[name] = _Survey(topic, firsts, ends)
    return found


def _unconfirmed(admin: Admin, reports: _Survey, ordered: Mapping[tuple[str, str], int]) -> int | None:
    """The most orders that a reachable node has yet to confirm, by its last heartbeat. None if none was heard."""
    recent = admin.offsets_at(topics.REPORTS, time.time() - 3 * HEARTBEAT_SECONDS)[0]
    start, behind = {0: max(recent, reports.ends[0] - MAX_REPORTS_READ)}, {}
    with Tail(admin.kafka, topics.REPORTS, start, lossy=True, timeout_s=TIMEOUT_SECONDS) as tail:
        for record in (record for batch in tail.catch_up() for record in batch):
            with suppress(codec.Malformed):
                heartbeat = _read_heartbeat(record.value)
                if (last := ordered.get((heartbeat.node, heartbeat.session))) is not None:
                    behind[heartbeat.node] = max(0, last - heartbeat.obeyed)
    return max(behind.values(), default=None)


def _unfolded(admin: Admin, samples: _Survey, folded: Mapping[str, float]) -> int | None:
    """How many samples are newer than the last of their partition that the latest-resource table has."""
    newest: dict[int, float] = {}
    for node, received_at in folded.items():
        partition = murmur2(node.encode(), len(samples.ends))
        newest[partition] = max(received_at, newest.get(partition, 0.0))
    offsets = {part: admin.offsets_at(topics.RESOURCES, at + 0.0015)[part] for part, at in newest.items()}
    return samples.unread(samples.ends | offsets) if offsets else None
