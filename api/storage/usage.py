"""`rota du`: add up the nodes' disks, the blob store, the logs and the journal."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rota.api.gateway import Gateway
from rota.api.queries import disk_usage
from rota.api.queries.disk_usage import Stored
from rota.api.readers import log_usage, node_disks
from rota.api.storage import whole_history
from rota.schemas.http.node_disks import DiskUsage
from rota.schemas.http.storage import KINDS, DiskReport, DiskRow, Grouping
from rota.schemas.spec.policy import Actor
from rota.streams.kafka import topics

SHARED_MEASUREMENT_SECONDS = 60.0
"""How old a node's measurement may be for anyone but an admin, since each new one adds to the journal."""
REUSE_FACTOR = 10
"""A count of the store is reused for this many times as long as it took, so that asking often cannot busy a worker."""

NODES, BLOB_STORE, GATEWAY, KAFKA = "nodes", "blob store", "gateway", "Kafka"


class Item(NamedTuple):
    """Some bytes of one kind, where they are and whose. What is not known is empty."""

    kind: str
    size: int
    place: str
    user: str = ""
    project: str = ""
    node: str = ""


@dataclass
class _LastCount:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    stored: Stored | None = None
    good_until: float = 0.0


_counts: "WeakKeyDictionary[Gateway, _LastCount]" = WeakKeyDictionary()


async def report(gateway: Gateway, actor: Actor, by: Grouping) -> DiskReport:
    """A token that is limited to some projects is shown only what belongs to those."""
    is_admin = actor.role == "admin"
    await gateway.follower.sync()
    measured = await node_disks.measure(gateway, actor, 0.0 if is_admin else SHARED_MEASUREMENT_SECONDS)
    items = await _items(gateway, await _stored(gateway, is_admin), measured.nodes, by != "node")
    notes = [f"{why} Only its reported outputs are counted." for why in measured.missing.values()]
    if by != "node" and not actor.projects:
        items += await _cluster_items(gateway, notes)
    rows: dict[str, DiskRow] = {}
    total = DiskRow("total")
    for item in items:
        if item.size and actor.sees(item.project):
            name = getattr(item, by)
            for row in (rows.get(name) or rows.setdefault(name, DiskRow(name)), total):
                setattr(row, item.kind, getattr(row, item.kind) + item.size)
    for row in (*rows.values(), total):
        row.total = sum(getattr(row, kind) for kind in KINDS)
    return DiskReport(by, sorted(rows.values(), key=lambda row: (not row.name, -row.total)), total, notes)


async def bytes_by_user(gateway: Gateway) -> dict[str, int]:
    """Each user's blobs, logs and reported outputs. No node is asked."""
    sizes: Counter[str] = Counter()
    for item in await _items(gateway, await _stored(gateway, fresh=False), {}, True):
        if item.user:
            sizes[item.user] += item.size
    return sizes


async def _stored(gateway: Gateway, fresh: bool) -> Stored:
    last = _counts.setdefault(gateway, _LastCount())
    async with last.lock:
        if fresh or last.stored is None or time.monotonic() > last.good_until:
            last.stored = await whole_history.query(gateway, disk_usage.stored, gateway.blobs.url)
            last.good_until = time.monotonic() + REUSE_FACTOR * last.stored.seconds
        return last.stored


async def _items(
    gateway: Gateway, stored: Stored, nodes: dict[str, DiskUsage], off_nodes: bool
) -> list[Item]:
    items = await asyncio.to_thread(list, _node_items(stored, nodes))
    if off_nodes:
        items += (Item("blobs", size, BLOB_STORE, *owner) for owner, size in stored.blobs.items())
        for number, logs in (await log_usage.measure(gateway)).items():
            owner = stored.owners.get(number, ("", ""))
            items += [
                Item("logs", logs.local, GATEWAY, *owner),
                Item("logs", logs.archived, BLOB_STORE, *owner),
            ]
    return items


def _node_items(stored: Stored, nodes: dict[str, DiskUsage]) -> Iterator[Item]:
    for (number, node), size in stored.outputs.items():
        if node not in nodes or number in stored.own_folders:
            yield Item("outputs", size, NODES, *stored.owners[number], node)
    for node, usage in nodes.items():
        for each in usage.experiments:
            user, project = stored.owners.get(each.experiment, ("", ""))
            for kind, size in (
                ("outputs", each.outputs + each.inputs),
                ("code", each.code),
                ("logs", each.logs),
            ):
                yield Item(kind, size, NODES, user, project, node)
        yield from (Item("other", size, NODES, "", project, node) for project, size in usage.synced.items())
        yield from (
            Item("environments", size, NODES, user, "", node) for user, size in usage.environments.items()
        )
        yield Item("environments", usage.package_cache, NODES, node=node)
        yield Item("other", usage.other, NODES, node=node)


async def _cluster_items(gateway: Gateway, notes: list[str]) -> list[Item]:
    from rota.api.storage.kafka_sizes import (
        topic_bytes,
    )  # aiokafka is slow to import, and has no other use here

    items = [
        Item("journal", await asyncio.to_thread(_database_bytes, gateway.recorder.path), GATEWAY),
        Item("other", await asyncio.to_thread(_database_bytes, gateway.readings.path), GATEWAY),
    ]
    if (sizes := await topic_bytes(gateway.kafka)) is None:
        notes.append(
            "Kafka's topics are not counted: a broker is away, or Rota's user may not describe the cluster."
        )
    kinds = {
        topics.JOURNAL: "journal",
        topics.EVENTS: "journal",
        topics.SNAPSHOTS: "journal",
        topics.LOGS: "logs",
    }
    return items + [Item(kinds.get(topic, "other"), size, KAFKA) for topic, size in (sizes or {}).items()]


def _database_bytes(path: Path) -> int:
    size = 0
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            size += path.with_name(path.name + suffix).stat().st_size
    return size
