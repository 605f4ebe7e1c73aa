"""Check the age of the last backup, and that no other cluster uses the blob store that records it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rota.api.stores import blob_records
from rota.api.stores.blobs import Blobs
from rota.schemas.base.units import format_duration, listed, plural
from rota.schemas.http.doctor import Finding

MAX_AGE_SECONDS = 7 * 86_400

_FIX = "Run `rota backup FILE` on a server, daily from cron, and keep the file on another machine."


class Records(NamedTuple):
    """What the blob store says about its use."""

    last: blob_records.LastBackup | None
    other_clusters: list[str]


def read(blobs: Blobs, timelines: Sequence[str]) -> Records:
    """Blocks."""
    return Records(blob_records.last_backup(blobs), blob_records.other_clusters(blobs, timelines))


def findings(records: Records, started_at: float, now: float) -> Iterator[Finding]:
    """`started_at` is the time of the journal's first fact. A backup from before it was another cluster's."""
    if (last := records.last) and last.made_at >= started_at:
        age_s = now - last.made_at
        message = f"The last backup was {format_duration(age_s)} ago, and holds {plural(last.facts, 'fact')}."
        if age_s > MAX_AGE_SECONDS:
            yield Finding("backup", "warning", "old_backup", message, _FIX)
        else:
            yield Finding("backup", "ok", "backup", message)
    else:
        message = f"No backup is on record, and the history began {format_duration(now - started_at)} ago."
        if now - started_at > MAX_AGE_SECONDS:
            yield Finding("backup", "warning", "no_backup", message, _FIX)
        else:
            yield Finding("backup", "ok", "backup", f"{message} One is due within a week: `rota backup`.")
    if records.other_clusters:
        yield Finding(
            "backup",
            "warning",
            "blob_store_shared",
            "Another cluster uses this blob store, so `rota gc` deletes no blob, and the backup may be its own.",
            f"Give each cluster its own `blobs`. If the other is gone, delete {listed(records.other_clusters)}.",
        )
