"""Resource time series and metric curves, within a size limit: all recent samples, and means of older ones.

A sample is cut into one row for its node and one for each experiment on it, so a reader decodes only its own.
Times are the Kafka broker's, since a node's clock may be off.
"""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rota.api.stores.database import open_database, open_to_read, release_cache
from rota.projections.series import mean_sample
from rota.projections.views import Reported
from rota.schemas.base import codec
from rota.schemas.messages.reports import MAX_METRICS
from rota.schemas.messages.samples import HostReading, MetricPoint, RankReading, Sample

Table = Literal["fine", "means", "curves"]

FINE_SECONDS = 6 * 3600.0
MEAN_SECONDS = 300.0
SHARES: dict[Table, float] = {"fine": 0.5, "means": 0.2, "curves": 0.2}
"""Each table's share of the size limit. The remainder allows for SQLite's overhead."""
ROW_OVERHEAD_BYTES = 96
_RECENT_REPORTS = 200
_ROWS_AT_ONCE = 64

VERSION = 1
SCHEMA = "CREATE TABLE place (only INTEGER PRIMARY KEY, place BLOB);" + "".join(
    f"""CREATE TABLE {table} (key TEXT, time REAL, node TEXT, data BLOB);
        CREATE INDEX {table}_by_key ON {table} (key, time, node);"""
    for table in SHARES
)


class Progress(Struct):
    """How far the sample topic has been read into the database, and each table's size in bytes."""

    timeline: str = ""
    offsets: dict[int, int] = {}
    sizes: dict[Table, int] = {}


class Report(Struct, array_like=True, gc=False):
    """The progress and metric points that one rank reported between two samples."""

    attempt: int
    rank: int
    progress: float | None
    points: list[MetricPoint]
    not_finite: list[str] = []
    """The metrics whose last value, after all of `points`, is NaN or infinite."""

    def added_to(self, earlier: Reported | None) -> Reported:
        if earlier is None or earlier.attempt < self.attempt:
            earlier = Reported(self.attempt)
        if earlier.attempt == self.attempt:
            for point in self.points:
                if len(earlier.metrics) < MAX_METRICS or point.name in earlier.metrics:
                    earlier.metrics[point.name] = point.value
            for name in self.not_finite:
                earlier.metrics.pop(name, None)
            earlier.progress = earlier.progress if self.progress is None else self.progress
        return earlier


class Row(NamedTuple):
    """A stored row: an encoded sample, or in the `curves` table an encoded report."""

    time: float
    node: str
    data: bytes

    def sample(self) -> Sample:
        return _decode_sample(zlib.decompress(self.data))

    def report(self) -> Report:
        return _decode_report(self.data)


_encode = msgspec.msgpack.Encoder().encode
_decode_sample = msgspec.msgpack.Decoder(Sample).decode
_decode_report = msgspec.msgpack.Decoder(Report).decode


def node_key(node: str) -> str:
    return f"node:{node}"


def _pack(sample: Sample) -> bytes:
    # A small window and memory level: for rows this small, initializing zlib's default tables costs more than the
    # compression.
    packer = zlib.compressobj(1, wbits=12, memLevel=4)
    return packer.compress(_encode(sample)) + packer.flush()


class SeriesStore:
    """The series database. Added rows are visible here at once, and `commit` saves them with the Kafka offsets."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.roll_back()

    @classmethod
    def writing(cls, path: Path) -> "SeriesStore":
        return cls(open_database(path, VERSION, SCHEMA))

    @classmethod
    def reading(cls, path: Path) -> "SeriesStore":
        return cls(open_to_read(path))

    def add(self, time: float, sample: Sample) -> None:
        by_experiment: dict[str, list[RankReading]] = {}
        for rank in sample.ranks:
            if not rank.ended:
                by_experiment.setdefault(rank.job.partition("/")[0], []).append(replace(rank, points=[]))
        self._insert("fine", node_key(sample.node), time, sample.node, _pack(replace(sample, ranks=[])))
        for experiment, ranks in by_experiment.items():
            own = replace(sample, host=HostReading(), gpus=[], ranks=ranks)
            self._insert("fine", experiment, time, sample.node, _pack(own))

    def add_report(self, time: float, node: str, job: str, report: Report) -> None:
        self._insert("curves", job, time, node, _encode(report))

    def commit(self) -> None:
        self._db.execute("INSERT OR REPLACE INTO place VALUES (1, ?)", (codec.encode(self.progress),))
        self._db.commit()
        release_cache(self._db)

    def roll_back(self) -> None:
        self._db.rollback()
        row = self._db.execute("SELECT place FROM place").fetchone()
        self.progress: Progress = codec.decode(row[0], Progress) if row else Progress()

    def shrink(self, now: float, max_bytes: int) -> bool:
        """Average or delete a few of the oldest rows. Returns False if all tables are within their limits."""
        for table, share in SHARES.items():
            query = f"SELECT rowid, key, time, node, length(data) FROM {table} ORDER BY rowid LIMIT 1"
            if (oldest := self._db.execute(query).fetchone()) is None:
                continue
            rowid, key, time, node, size = oldest
            too_large = self.progress.sizes.get(table, 0) > share * max_bytes
            if table == "fine" and (too_large or time < now - FINE_SECONDS):
                self._average(key, node, time)
                return True
            if too_large:
                self._db.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
                self._count(table, -size, -1)
                return True
        return False

    def delete_reports(self, rows: Sequence[tuple[int, int]]) -> None:
        """Delete rows of the table `curves`, each given as its id and the length of its data."""
        self._db.executemany("DELETE FROM curves WHERE rowid = ?", [(rowid,) for rowid, _ in rows])
        self._count("curves", -sum(size for _, size in rows), -len(rows))

    def report_bytes_by_experiment(self) -> dict[int, int]:
        query = "SELECT CAST(key AS INTEGER), sum(length(data) + ?) FROM curves GROUP BY 1"
        return dict(self._db.execute(query, (ROW_OVERHEAD_BYTES,)))

    def oldest_reports(self) -> Iterator[tuple[int, int, int]]:
        """Each row of `curves` as its experiment, its id and the length of its data, oldest first."""
        return self._db.execute("SELECT CAST(key AS INTEGER), rowid, length(data) FROM curves ORDER BY rowid")

    def newest(self, table: Table) -> int:
        """The id of the row that was added last to a table, or 0."""
        return int(self._db.execute(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchone()[0])

    def rows(
        self, key: str, after: tuple[float, str], until: float, nodes: Sequence[str], newest: int
    ) -> list[Row]:
        """The next batch of a series' rows, both means and raw samples, after a given time and node."""
        select = """SELECT time, node, data FROM {} WHERE key = :key AND (time, node) > (:time, :node)
                    AND time <= :until AND (:nodes = '[]' OR node IN (SELECT value FROM json_each(:nodes)))"""
        query = f"""{select.format("means")} UNION ALL {select.format("fine")} AND rowid <= :newest
                    ORDER BY time, node LIMIT {_ROWS_AT_ONCE}"""
        wanted = {"key": key, "time": after[0], "node": after[1], "until": until, "newest": newest}
        return [
            Row(*row) for row in self._db.execute(query, wanted | {"nodes": codec.encode(nodes).decode()})
        ]

    def extent(self, key: str, since: float, until: float) -> float:
        """The seconds from a series' first row to its last, between two times."""
        query = "SELECT {}(time) FROM {} WHERE key = ? AND time BETWEEN ? AND ?"
        queries = (query.format(end, table) for end in ("min", "max") for table in ("means", "fine"))
        ends = (self._db.execute(each, (key, since, until)).fetchone()[0] for each in queries)
        known: list[float] = [time for time in ends if time is not None]
        return max(known, default=0.0) - min(known, default=0.0)

    def count_after(self, key: str, time: float, at_most: int) -> int:
        """How many of a series' samples came after a time."""
        query = "SELECT count(*) FROM (SELECT 1 FROM fine WHERE key = ? AND time > ? LIMIT ?)"
        return int(self._db.execute(query, (key, time, at_most)).fetchone()[0])

    def last(self, key: str, time: float) -> Row | None:
        for table in ("fine", "means"):
            query = (
                f"SELECT time, node, data FROM {table} WHERE key = ? AND time <= ? ORDER BY time DESC LIMIT 1"
            )
            if row := self._db.execute(query, (key, time)).fetchone():
                return Row(*row)
        return None

    def reports(self, job: str, since: float, newest: int) -> Iterator[Row]:
        query = "SELECT time, node, data FROM curves WHERE key = ? AND time >= ? AND rowid <= ? ORDER BY time, node"
        return map(Row._make, self._db.execute(query, (job, since, newest)))

    def report_bytes(self, job: str, since: float, at_most_rows: int) -> int:
        query = "SELECT total(size) FROM (SELECT length(data) AS size FROM curves WHERE key = ? AND time >= ? LIMIT ?)"
        return int(self._db.execute(query, (job, since, at_most_rows)).fetchone()[0])

    def reported(self, job: str, time: float) -> Reported | None:
        """A job's latest metrics and progress as of a time, merged from its most recent reports."""
        query = "SELECT data FROM curves WHERE key = ? AND time <= ? ORDER BY time DESC LIMIT ?"
        reported = None
        for (data,) in reversed(self._db.execute(query, (job, time, _RECENT_REPORTS)).fetchall()):
            reported = _decode_report(data).added_to(reported)
        return reported

    def close(self) -> None:
        self._db.close()

    def _average(self, key: str, node: str, time: float) -> None:
        start = time - time % MEAN_SECONDS
        span = (key, node, start, start + MEAN_SECONDS)
        query = "DELETE FROM fine WHERE key = ? AND node = ? AND time >= ? AND time < ? RETURNING time, node, data"
        rows = sorted(map(Row._make, self._db.execute(query, span)))
        self._count("fine", -sum(len(row.data) for row in rows), -len(rows))
        mean = mean_sample([row.sample() for row in rows], MEAN_SECONDS)
        self._insert("means", key, rows[0].time, node, _pack(mean))

    def _insert(self, table: Table, key: str, time: float, node: str, data: bytes) -> None:
        self._db.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", (key, time, node, data))
        self._count(table, len(data), 1)

    def _count(self, table: Table, data_bytes: int, rows: int) -> None:
        self.progress.sizes[table] = (
            self.progress.sizes.get(table, 0) + data_bytes + rows * ROW_OVERHEAD_BYTES
        )
