"""SQLite databases used as caches: fast to write, consistent after a crash, and versioned."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

from rota.api.problems import CannotStart

_CACHE_KIB = 4096
_PAGE_BYTES = 4096
_MAX_LOG_BYTES = 32 << 20
_ROWS_PER_STATEMENT = 32


def open_database(
    path: Path, version: int, schema: str, migrations: Mapping[int, str] | None = None
) -> sqlite3.Connection:
    """Open, create or migrate a database. Raises sqlite3.DatabaseError if it is damaged.

    `migrations` has, for each older version, the script that leads to the next.
    """
    db = sqlite3.connect(path)
    try:
        found = db.execute("PRAGMA user_version").fetchone()[0]
        if found > version:
            raise CannotStart(
                f"{path} has format {found}, from a newer release of Rota; upgrade, or delete it to rebuild it."
            )
        db.execute("PRAGMA journal_mode=WAL")
        # Commits do not wait for the disk. `checkpoint_wal` does that on a thread, which leaves little work for
        # SQLite's automatic checkpoints.
        db.execute("PRAGMA synchronous=NORMAL")
        db.execute(f"PRAGMA wal_autocheckpoint={_MAX_LOG_BYTES // _PAGE_BYTES}")
        db.execute(f"PRAGMA journal_size_limit={_MAX_LOG_BYTES}")
        db.execute(f"PRAGMA cache_size=-{_CACHE_KIB}")
        if not found:
            db.executescript(f"BEGIN; {schema} PRAGMA user_version={version}; COMMIT;")
        for older in range(found or version, version):
            db.executescript(f"BEGIN; {(migrations or {})[older]} PRAGMA user_version={older + 1}; COMMIT;")
    except BaseException:
        db.close()
        raise
    return db


def open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def put_rows(db: sqlite3.Connection, table: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Insert or replace rows, many in each statement, since running a statement costs as much as storing a row."""
    if not rows:
        return
    insert, placeholders = f"INSERT OR REPLACE INTO {table} VALUES ", f"({','.join('?' * len(rows[0]))})"
    grouped = len(rows) - len(rows) % _ROWS_PER_STATEMENT
    if grouped:
        groups = (
            rows[start : start + _ROWS_PER_STATEMENT] for start in range(0, grouped, _ROWS_PER_STATEMENT)
        )
        values = (list(chain.from_iterable(group)) for group in groups)
        db.executemany(insert + ",".join([placeholders] * _ROWS_PER_STATEMENT), values)
    db.executemany(insert + placeholders, rows[grouped:])


def release_cache(db: sqlite3.Connection) -> None:
    """Drop SQLite's page cache, which duplicates the OS's. Otherwise it keeps growing for hours, up to its limit."""
    db.execute("PRAGMA shrink_memory")


def checkpoint_wal(path: Path) -> None:
    """Copy the write-ahead log into the database. This waits for the disk, but blocks no reader or writer."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as db:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")


def delete_database(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
