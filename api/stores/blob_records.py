"""Small records in the blob store, where every gateway can read them, even if they were written with Kafka down.

Every call blocks.
"""

import time
from collections.abc import Sequence

from msgspec import Struct

from rota.api.stores.blobs import Blobs
from rota.schemas.base import codec

RESTORED_FROM_SECONDS = 7 * 86_400.0
"""How long the cluster that this one was restored from must have been silent to count as gone."""

_BACKUP, _COLLECTION, _CLUSTERS = "records/backup.json", "records/collection", "records/clusters"


class LastBackup(Struct):
    """The last backup that succeeded."""

    made_at: float
    facts: int
    blobs: int


def record_backup(blobs: Blobs, backup: LastBackup) -> None:
    blobs.write(_BACKUP, codec.encode(backup))


def last_backup(blobs: Blobs) -> LastBackup | None:
    try:
        return codec.decode(blobs.read(_BACKUP) or b"", LastBackup)
    except codec.Malformed:
        return None


def record_collection(blobs: Blobs) -> None:
    blobs.write(_COLLECTION, str(time.time()).encode())


def last_collection(blobs: Blobs) -> float | None:
    """When any gateway last began to collect garbage by itself."""
    try:
        return float(blobs.read(_COLLECTION) or b"")
    except ValueError:
        return None


def record_cluster(blobs: Blobs, timeline: str) -> None:
    """Say that the journal with this timeline keeps its blobs here, and is in use now."""
    blobs.write(f"{_CLUSTERS}/{timeline}", b"in use")


def forget_cluster(blobs: Blobs, timeline: str) -> None:
    blobs.remove([f"{_CLUSTERS}/{timeline}"])


def other_clusters(blobs: Blobs, timelines: Sequence[str]) -> list[str]:
    """The records of other journals that keep blobs here. `timelines` are this journal's, the present one last.

    An earlier timeline counts for a while too: after a trial restore, the original cluster is still running.
    """
    found = []
    for entry in blobs.entries(_CLUSTERS):
        timeline = entry.name.rpartition("/")[2]
        is_gone = timeline in timelines and time.time() - entry.modified_at > RESTORED_FROM_SECONDS
        if not (is_gone or timeline in timelines[-1:] or timeline.endswith(".part")):
            found.append(f"{blobs.url.rstrip('/')}/{entry.name}")
    return found
