"""The topic `rota.snapshots`: the last two snapshots of the state, and the export checkpoint.

All of it is a cache. Anything damaged, unfinished, of another version or of another journal is ignored. The keys are
`snapshot.S.N` for the parts in slot S, `snapshot.S` for their manifest, and `export` for the checkpoint.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from msgspec import Struct

from rota.config.kafka import KafkaSettings
from rota.projections.live import snapshot
from rota.projections.live.state import State
from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.streams.journal.reader import Bookmark, digest
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import SNAPSHOTS

log = logging.getLogger(__name__)

T = TypeVar("T")

SLOTS = (0, 1)
EXPORT_KEY = "export"


class SnapshotPart(Struct, tag="snapshot_part.v1"):
    """One piece of an encoded state, small enough for a Kafka record."""

    text: str


class SnapshotManifest(Struct, tag="snapshot_manifest.v1"):
    """Describes the snapshot in one slot. It is written only after all the parts are delivered."""

    version: int
    position: int
    parts: int
    digest: str
    """The digest of the bookmark and the encoded state together."""
    bookmark: Bookmark


class ExportCheckpoint(Struct, tag="export_mark.v1"):
    """The journal position up to which every fact has been delivered to `rota.events`."""

    position: int
    bookmark: Bookmark


class Snapshot(NamedTuple):
    """A loaded state, with the slot that it came from and its position in the journal."""

    slot: int
    state: State
    bookmark: Bookmark


class Snapshots:
    """The contents of `rota.snapshots`, read once by the constructor, which blocks."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self.rejected = 0
        self._values: dict[str, bytes] = {}
        with Tail(kafka, SNAPSHOTS, lossy=True) as tail:
            for batch in tail.catch_up():
                self._values.update(((r.key or b"").decode(errors="replace"), r.value) for r in batch)

    def newest_first(self) -> Iterator[Snapshot]:
        manifests = {slot: found for slot in SLOTS if (found := self._decode(_key(slot), SnapshotManifest))}
        for slot, manifest in sorted(manifests.items(), key=lambda item: -item[1].position):
            try:
                yield Snapshot(slot, self._load(slot, manifest), manifest.bookmark)
            except Exception as error:
                self._reject(_key(slot), error)

    def export_checkpoint(self) -> ExportCheckpoint | None:
        return self._decode(EXPORT_KEY, ExportCheckpoint)

    def _load(self, slot: int, manifest: SnapshotManifest) -> State:
        if manifest.version != snapshot.VERSION:
            raise ValueError(
                f"it is of version {manifest.version}, and this release reads {snapshot.VERSION}"
            )
        values = (self._values[_key(slot, index)] for index in range(manifest.parts))
        data = "".join(codec.decode(value, SnapshotPart).text for value in values).encode()
        if _digest(manifest.bookmark, data) != manifest.digest:
            raise ValueError("its parts do not match its manifest")
        return snapshot.load(data)

    def _decode(self, key: str, kind: type[T]) -> T | None:
        try:
            return codec.decode(self._values[key], kind) if self._values.get(key) else None
        except codec.Malformed as error:
            self._reject(key, error)
            return None

    def _reject(self, key: str, error: Exception) -> None:
        self.rejected += 1
        log.warning("Ignoring %s, which the journal makes up for: %.200s", key, error)


def save_snapshot(producer: Producer, slot: int, state: State, bookmark: Bookmark) -> int:
    """Overwrite one slot, and return the snapshot's size in bytes. Blocks."""
    data = snapshot.dump(state)
    texts = parts.split(data)
    for index, text in enumerate(texts):
        producer.submit(SNAPSHOTS, codec.encode(SnapshotPart(text)), key=_key(slot, index)).result()
    manifest = SnapshotManifest(
        snapshot.VERSION, state.position, len(texts), _digest(bookmark, data), bookmark
    )
    producer.submit(SNAPSHOTS, codec.encode(manifest), key=_key(slot)).result()
    return len(data)


def save_export_checkpoint(producer: Producer, checkpoint: ExportCheckpoint) -> None:
    producer.submit(SNAPSHOTS, codec.encode(checkpoint), key=EXPORT_KEY).result()


def _key(*numbers: int) -> str:
    return ".".join(["snapshot", *map(str, numbers)])


def _digest(bookmark: Bookmark, data: bytes) -> str:
    return digest(codec.encode(bookmark) + data)
