"""The rows of `metrics` and `resources`, from the series database.

Row ids differ between gateways, but each reading has Kafka's time, which never goes back for one node. So a cursor is
the last exported time of each node.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import astuple

from rota.api.stores import series
from rota.api.stores.database import open_to_read
from rota.api.stores.history import HistoryStore
from rota.api.stores.pages import Owner
from rota.schemas.http import tables
from rota.schemas.http.export import Mark, Rows, SeriesChunk, SeriesCursor, Shortcut

MAX_ROWS = 20_000
"""An answer ends at the first change of time after this many rows."""

SeriesTable = Literal["metrics", "resources"]

SOURCES: dict[SeriesTable, tuple[series.Table, ...]] = {
    "metrics": ("curves",),
    "resources": ("means", "fine"),
}
"""The stored tables behind each exported one. A node's means are older than all its single readings."""


class Selection(NamedTuple):
    """The rows to read, for a token that is limited to `projects`."""

    table: SeriesTable
    cursor: SeriesCursor
    since: float
    projects: tuple[str, ...]
    gateway: str
    newest: dict[series.Table, int]
    """The last row id to read in each stored table. The history database knows the experiments up to there."""


def read(series_path: Path, history_path: Path, wanted: Selection) -> bytes:
    """A `SeriesChunk`, encoded."""
    with closing(open_to_read(series_path)) as db, closing(HistoryStore.reading(history_path)) as history:
        db.execute("BEGIN")  # so that no reading is averaged between the searches of `means` and `fine`
        reader = _Reader(db, lru_cache(4096)(history.owner), wanted)
        more = any(reader.fill(source) for source in SOURCES[wanted.table])
    rows = Rows.of(wanted.table, [value for row in reader.rows for value in astuple(row)])
    return msgspec.msgpack.encode(SeriesChunk(rows, reader.cursor, more))


class _Reader:
    def __init__(
        self, db: sqlite3.Connection, owner_of: Callable[[int], Owner | None], wanted: Selection
    ) -> None:
        self._db, self._owner_of, self._wanted = db, owner_of, wanted
        self.cursor = SeriesCursor(dict(wanted.cursor.marks), dict(wanted.cursor.shortcuts))
        self.rows: list[Any] = []

    def fill(self, source: series.Table) -> bool:
        """Add the new rows of one stored table. Returns whether it stopped early."""
        wanted, marks = self._wanted, self.cursor.marks
        query = (
            f"SELECT rowid, key, time, node, data FROM {source} WHERE rowid > ? AND rowid <= ? ORDER BY rowid"
        )
        newest = 2**62 if source == "means" else wanted.newest[source]
        for rowid, key, time, node, data in self._db.execute(query, (self._resume_after(source), newest)):
            mark = marks.get(node)
            if len(self.rows) >= MAX_ROWS and not (mark and mark.time == time):
                return True
            self.cursor.shortcuts[source] = Shortcut(wanted.gateway, rowid, time)
            if time < wanted.since or (mark and time < mark.time) or not (owner := self._visible_owner(key)):
                continue
            # A mean has the time and the key of its first reading, and must count as exported if that was.
            checksum = zlib.crc32(key.encode() + data * (source == "curves"))
            given = wanted.cursor.marks.get(node)
            if given and given.time == time and checksum in given.seen:
                continue
            marks[node] = Mark(time, [*mark.seen, checksum] if mark and mark.time == time else [checksum])
            stored = series.Row(time, node, data)
            self.rows += _points(key, stored, owner) if source == "curves" else _readings(key, stored, owner)
        return False

    def _resume_after(self, source: series.Table) -> int:
        """The row id up to which this gateway has been searched. SQLite reuses the ids of deleted last rows."""
        shortcut = self.cursor.shortcuts.get(source)
        if shortcut is None or shortcut.gateway != self._wanted.gateway:
            return 0
        found = self._db.execute(f"SELECT time FROM {source} WHERE rowid = ?", (shortcut.rowid,)).fetchone()
        return shortcut.rowid if found == (shortcut.time,) else 0

    def _visible_owner(self, key: str) -> Owner | None:
        """The owner of the experiment that a key names. None if it is hidden, or the key is a node's."""
        number, projects = key.partition("/")[0], self._wanted.projects
        owner = self._owner_of(int(number)) if number.isdecimal() and len(number) <= 15 else None
        return owner if owner and (not projects or owner[1] in projects) else None


def _points(job: str, stored: series.Row, owner: Owner) -> Iterator[tables.MetricRow]:
    report = stored.report()
    about = (stored.time, job, report.attempt, report.rank, int(job.partition("/")[0]), *owner)
    return (tables.MetricRow(*about, point.name, point.step, point.value) for point in report.points)


def _readings(experiment: str, stored: series.Row, owner: Owner) -> Iterator[tables.ResourceRow]:
    sample = stored.sample()
    for rank in sample.ranks:
        busy = [gpu.utilization for gpu in rank.gpus if gpu.utilization is not None]
        sizes = [gpu.memory_bytes for gpu in rank.gpus if gpu.memory_bytes is not None]
        yield tables.ResourceRow(
            stored.time,
            rank.job,
            rank.attempt,
            rank.rank,
            int(experiment),
            *owner,
            stored.node,
            sample.interval,
            rank.cpu_cores,
            rank.memory_bytes,
            sum(busy) / len(busy) if busy else None,
            sum(sizes) if sizes else None,
        )
