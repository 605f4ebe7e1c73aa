"""Reading the history database. All of it can be rebuilt from the journal.

Rows are only ever added, each with its position, so one query serves the present and any past instant. The
exceptions are `stored_outputs` and `removals`, which hold the latest alone.
"""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rota.api.stores.database import open_to_read
from rota.api.stores.pages import Owner, Page, decode_page
from rota.projections.history import AttemptRecord, History
from rota.projections.journal import Acceptor
from rota.projections.live import snapshot
from rota.projections.live.archive import recall
from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.schemas import views
from rota.schemas.base import codec
from rota.schemas.journal.facts import Fact, FileOperationDone, Outcome, OutputsStored
from rota.schemas.spec.archive import Archive
from rota.schemas.spec.experiment import ExperimentSpec

MAX_KEPT_ARCHIVES = 8
VERSION = 2
_STORED_OUTPUTS = """
CREATE TABLE stored_outputs (
    experiment INTEGER, job TEXT, attempt INTEGER, node TEXT, position INTEGER, fact BLOB,
    PRIMARY KEY (experiment, job, attempt, node)
) WITHOUT ROWID;
CREATE TABLE removals (experiment INTEGER PRIMARY KEY, position INTEGER);
"""
MIGRATIONS = {1: _STORED_OUTPUTS}
"""For each older version of the database, the SQL script that migrates it to the next."""
SCHEMA = f"""{_STORED_OUTPUTS}
CREATE TABLE place (only INTEGER PRIMARY KEY, position INTEGER, acceptor BLOB, digest BLOB);
CREATE TABLE pages (first INTEGER PRIMARY KEY, first_at REAL, last_at REAL, keys TEXT);
CREATE INDEX pages_by_time ON pages (first_at);
CREATE TABLE page_data (first INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE checkpoints (position INTEGER PRIMARY KEY, version INTEGER, state BLOB, history BLOB);
CREATE TABLE experiments (id INTEGER PRIMARY KEY, user TEXT, project TEXT, words TEXT, submitted_at REAL);
CREATE INDEX experiments_by_user ON experiments (user);
CREATE TABLE summaries (
    id INTEGER, position INTEGER, state TEXT, nodes TEXT, summary BLOB, PRIMARY KEY (id, position)
) WITHOUT ROWID;
CREATE TABLE archives (position INTEGER PRIMARY KEY, archive BLOB);
CREATE TABLE attempts (
    experiment INTEGER, grp TEXT, idx INTEGER, position INTEGER, record BLOB,
    PRIMARY KEY (experiment, grp, idx, position)
) WITHOUT ROWID;
CREATE TABLE verdicts (
    experiment INTEGER, grp TEXT, start INTEGER, position INTEGER, stop INTEGER, message TEXT,
    PRIMARY KEY (experiment, grp, start, position)
) WITHOUT ROWID;
CREATE TABLE holdings (
    position INTEGER PRIMARY KEY, ended_at REAL, seconds REAL, experiment INTEGER, node TEXT, rank INTEGER,
    cpu REAL, gpu REAL, cpu_used REAL, gpu_used REAL
);
CREATE TABLE blocks (last INTEGER PRIMARY KEY, first INTEGER, began_at REAL, ended_at REAL);
CREATE TABLE tallies (
    block INTEGER, experiment INTEGER, attempts INTEGER,
    cpu REAL, gpu REAL, cpu_used REAL, gpu_used REAL, cpu_measured REAL, gpu_measured REAL,
    PRIMARY KEY (block, experiment)
) WITHOUT ROWID;
CREATE TABLE outcomes (command TEXT PRIMARY KEY, position INTEGER, outcome BLOB) WITHOUT ROWID;
CREATE TABLE errands (id TEXT, node TEXT, fact BLOB, PRIMARY KEY (id, node)) WITHOUT ROWID;
"""

_decode_record = msgspec.msgpack.Decoder(AttemptRecord).decode


class ReadPosition(NamedTuple):
    """How far the database has read the journal, with the last record's digest to recognize the same journal."""

    position: int
    acceptor: Acceptor
    digest: bytes


class Filter(NamedTuple):
    """A filter on experiments. `projects` lists those that the token may see, and is empty for all."""

    projects: Sequence[str] = ()
    since: float | None = None
    until: float | None = None
    user: str | None = None
    project: str | None = None
    state: str | None = None
    node: str | None = None
    search: str | None = None
    """Text to find in an experiment's id, name, user or project. It must be case-folded."""

    def times(self) -> tuple[float, float]:
        return self.since or 0.0, 1e18 if self.until is None else self.until

    def parameters(self) -> dict[str, Any]:
        return self._asdict() | {"projects": codec.encode(self.projects).decode()}


OWNER_MATCHES = """
    (:user IS NULL OR user = :user) AND (:project IS NULL OR project = :project)
    AND (:projects = '[]' OR project IN (SELECT value FROM json_each(:projects)))
"""


def words_of(number: int, user: str, spec: ExperimentSpec) -> str:
    """The text against which `Filter.search` is matched for one experiment."""
    return f"{number} {spec.name} {user} {spec.project}".casefold()


class HistoryStore:
    """Read access to the history database. `Recorder` writes it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self._cached_archive = lru_cache(MAX_KEPT_ARCHIVES)(self._read_archive)

    @classmethod
    def reading(cls, path: Path) -> "HistoryStore":
        return cls(open_to_read(path))

    def close(self) -> None:
        self.db.close()

    def read_position(self) -> ReadPosition | None:
        row = self.db.execute("SELECT position, acceptor, digest FROM place").fetchone()
        return ReadPosition(row[0], codec.decode(row[1], Acceptor), row[2]) if row else None

    def checkpoint_position(self, position: int) -> int:
        """The position of the last checkpoint, at or before `position`, that this release can load; or 0."""
        query = "SELECT position FROM checkpoints WHERE position <= ? AND version = ? ORDER BY position DESC"
        return self._value(query, position, snapshot.VERSION) or 0

    def checkpoint(self, position: int) -> tuple[State, History]:
        if not position:
            return State(), History()
        query = "SELECT state, history FROM checkpoints WHERE position = ?"
        state, history = map(zlib.decompress, self.db.execute(query, (position,)).fetchone())
        return snapshot.load(state), msgspec.msgpack.decode(history, type=History)

    def page(self, position: int) -> Page | None:
        """The page of facts that holds this position."""
        query = "SELECT first, data FROM page_data WHERE first <= ? ORDER BY first DESC LIMIT 1"
        row = self.db.execute(query, (position,)).fetchone()
        return decode_page(*row) if row else None

    def facts(self, first: int = 1) -> Iterator[tuple[int, Fact]]:
        """Every stored fact from that position on, with its position."""
        while (page := self.page(first)) and (fresh := page.facts[first - page.first :]):
            yield from enumerate(fresh, first)
            first += len(fresh)

    def find_page(self, start: int, end: int, keys: Sequence[Sequence[str]], wanted: Filter) -> int | None:
        """The first position of the nearest page that may match a search, from `start` to `end` in either direction.

        The page must have a key from each list in `keys`, and overlap the filter's time range.
        """
        clauses = ["first BETWEEN ? AND ?", "last_at >= ?", "+first_at <= ?"]
        clauses += [f"({' OR '.join(['instr(keys, ?)'] * len(choice)) or '0'})" for choice in keys]
        order = "DESC" if end < start else "ASC"
        query = f"SELECT first FROM pages WHERE {' AND '.join(clauses)} ORDER BY first {order} LIMIT 1"
        words = (f" {key} " for choice in keys for key in choice)
        found: int | None = self._value(query, *sorted((start, end)), *wanted.times(), *words)
        return found

    def position_at(self, time: float) -> int:
        """The position of the last fact at or before a time, or 0."""
        query = "SELECT first FROM pages WHERE first_at <= ? ORDER BY first_at DESC, first DESC LIMIT 1"
        page = self.page(first) if (first := self._value(query, time)) else None
        return max(position for position, fact in page.numbered() if fact.at <= time) if page else 0

    def owner(self, experiment: int) -> Owner | None:
        row: Owner | None = self.db.execute(
            "SELECT user, project FROM experiments WHERE id = ?", (experiment,)
        ).fetchone()
        return row

    def is_only_user(self, user: str, project: str) -> bool:
        """Whether this user, and no other, has submitted to a project."""
        query = "SELECT DISTINCT user FROM experiments WHERE project = ? LIMIT 2"
        return self.db.execute(query, (project,)).fetchall() == [(user,)]

    def last_of(self, wanted: Filter, at_most: int) -> int | None:
        query = f"SELECT id FROM experiments WHERE user = :user AND id <= :id AND {OWNER_MATCHES} ORDER BY id DESC"
        row = self.db.execute(query, wanted.parameters() | {"id": at_most}).fetchone()
        return row[0] if row else None

    def archived(self, experiment: int, position: int) -> Experiment | None:
        """An experiment as it was last archived by that position. The object is cached, so do not change it."""
        at = self._value(
            "SELECT max(position) FROM summaries WHERE id = ? AND position <= ?", experiment, position
        )
        return self._cached_archive(at) if at else None

    def _read_archive(self, position: int) -> Experiment:
        data = self._value("SELECT archive FROM archives WHERE position = ?", position)
        return recall(msgspec.msgpack.decode(data, type=Archive))

    def summaries(
        self, wanted: Filter, at_most: int, position: int, first: int = 0
    ) -> Iterator[views.ExperimentSummary]:
        """Matching experiments as they were last archived by that position, and not before `first`, newest first.

        Some may have been retried since, and be in the live state again.
        """
        query = f"""
            SELECT summary FROM summaries s JOIN experiments USING (id)
            WHERE s.id <= :id AND position BETWEEN :first AND :position AND (:state IS NULL OR state = :state)
            AND (:node IS NULL OR instr(nodes, ' ' || :node || ' ')) AND {OWNER_MATCHES}
            AND (:since IS NULL OR submitted_at >= :since) AND (:until IS NULL OR submitted_at <= :until)
            AND (:search IS NULL OR instr(words, :search))
            AND position = (SELECT max(position) FROM summaries WHERE id = s.id AND position <= :position)
            ORDER BY s.id DESC"""
        bounds = {"id": at_most, "position": position, "first": first}
        for (data,) in self.db.execute(query, wanted.parameters() | bounds):
            yield msgspec.msgpack.decode(data, type=views.ExperimentSummary)

    def attempts(
        self, experiment: int, group: str, start: int, stop: int, position: int
    ) -> list[AttemptRecord]:
        """The attempts of a range of jobs that had ended by that position, ordered by job and then by time."""
        query = """SELECT record FROM attempts WHERE experiment = ? AND grp = ? AND idx >= ? AND idx < ?
                   AND position <= ? ORDER BY idx, position"""
        rows = self.db.execute(query, (experiment, group, start, stop, position))
        # An attempt whose result arrived late, from a lost node, has a second row that replaces the first.
        records = (_decode_record(data) for (data,) in rows)
        return list({(record.index, record.number): record for record in records}.values())

    def attempts_since_removal(self, experiment: int) -> Iterator[AttemptRecord]:
        """An experiment's ended attempts since its last `rota rm`, ordered by job and then by time."""
        query = """SELECT record FROM attempts WHERE experiment = :id
                   AND position > coalesce((SELECT position FROM removals WHERE experiment = :id), 0)
                   ORDER BY grp, idx, position"""
        return (_decode_record(data) for (data,) in self.db.execute(query, {"id": experiment}))

    def verdicts(
        self, experiment: int, group: str, start: int, stop: int, position: int
    ) -> dict[int, tuple[int, str]]:
        """By job index, the position and message of the latest explanation of why the job ended, if it has one."""
        query = """SELECT position, start, stop, message FROM verdicts WHERE experiment = ? AND grp = ?
                   AND stop > ? AND start < ? AND position <= ? ORDER BY position"""
        return {
            index: (at, message)
            for at, low, high, message in self.db.execute(query, (experiment, group, start, stop, position))
            for index in range(max(low, start), min(high, stop))
        }

    def outcome(self, command: str) -> tuple[int, Outcome] | None:
        row = self.db.execute(
            "SELECT position, outcome FROM outcomes WHERE command = ?", (command,)
        ).fetchone()
        return (row[0], msgspec.msgpack.decode(row[1], type=Outcome)) if row else None

    def file_operation(self, operation_id: str, node: str) -> FileOperationDone | None:
        data = self._value("SELECT fact FROM errands WHERE id = ? AND node = ?", operation_id, node)
        return msgspec.msgpack.decode(data, type=FileOperationDone) if data else None

    def has_stored_outputs(self, experiment: int) -> bool:
        return bool(self._value("SELECT 1 FROM stored_outputs WHERE experiment = ? LIMIT 1", experiment))

    def stored_outputs(self, experiment: int, job: str, attempt: int, node: str) -> OutputsStored | None:
        """The latest stored copy of what an attempt wrote on a node, unless `rota rm` has deleted it since."""
        query = """SELECT fact FROM stored_outputs WHERE experiment = ? AND job = ? AND attempt = ? AND node = ?
                   AND position > coalesce((SELECT position FROM removals WHERE experiment = ?), 0)"""
        data = self._value(query, experiment, job, attempt, node, experiment)
        return msgspec.msgpack.decode(data, type=OutputsStored) if data else None

    def removed_at(self, experiment: int) -> int:
        """The position at which `rota rm` last removed an experiment, or 0."""
        return self._value("SELECT position FROM removals WHERE experiment = ?", experiment) or 0

    def archived_on(self, node: str, first: int) -> int | None:
        """The lowest id from `first` on of an archived experiment that was placed on a node."""
        query = "SELECT id FROM summaries WHERE id >= ? AND instr(nodes, ' ' || ? || ' ') ORDER BY id LIMIT 1"
        found: int | None = self._value(query, first, node)
        return found

    def _value(self, query: str, *parameters: object) -> Any:
        row = self.db.execute(query, parameters).fetchone()
        return row[0] if row else None
