"""An export's folder, which a kill at any instant leaves with whole files and no row twice.

New rows go to drafts in a hidden folder. A *commit* flushes the drafts, saves the cursors together with the list of
renames that are due, and then does those renames. The next run repeats renames that a kill cut short, and deletes
drafts that no commit lists.
"""

import errno
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from msgspec import Struct

from rota.fs import atomic
from rota.fs.os_errors import writing
from rota.schemas.base import codec
from rota.schemas.http import tables
from rota.schemas.http.export import JournalCursor, Rows, SeriesCursor
from rota.sdk.errors import Refused
from rota.sdk.export.formats import Format, Writer

VERSION = 1
HIDDEN = ".rota-export"
FULL_ROWS = 100_000
"""A table's last file is rewritten with the new rows until it has this many, so frequent runs leave few files."""


class Part(Struct):
    """A table's last file."""

    number: int
    rows: int
    columns: list[str]


class Progress(Struct, kw_only=True):
    """What a folder holds: the content of its file `state.json`."""

    version: int = VERSION
    format: Format
    projects: list[str]
    since: float | None
    first: int
    """The first position that the export covers."""
    journal: JournalCursor
    series: dict[str, SeriesCursor] = {}
    parts: dict[str, Part] = {}
    commits: int = 0
    renames: list[str] = []
    """The tables whose drafts belong to the last commit."""


class _Version(Struct):
    version: int


class Folder:
    """The files of one export. Inside its `with` block, no other export can use the folder."""

    def __init__(self, path: Path, writer: type[Writer]) -> None:
        self.path, self._hidden, self._writer = path, path / HIDDEN, writer
        self._columns = {table: tables.columns(table) for table in tables.TABLES}
        self._drafts: dict[str, tuple[Writer, Part]] = {}
        self._open = ExitStack()
        self.saved: Progress | None = None
        """The progress that earlier runs left, or None for a new export."""

    def __enter__(self) -> Self:
        if not (self._hidden / "state.json").exists():
            self._require_unused()
        self._hidden.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            self._lock(stack)
            self.saved = self._load()
            if self.saved:
                self._rename(self.saved)
                self._require_last_files(self.saved)
            self._discard_drafts()
            stack.callback(self._discard_drafts)
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @property
    def has_drafts(self) -> bool:
        return bool(self._drafts)

    def add(self, progress: Progress, table: str, found: Rows) -> None:
        """Append rows to a table's draft. Columns that only the gateway knows are dropped, and the reverse are null."""
        missing = [None] * found.count
        with writing(self.path / table):
            writer, part = self._draft(progress, table)
            writer.add([found.columns.get(column.name, missing) for column in self._columns[table]])
        part.rows += found.count

    def commit(self, progress: Progress) -> None:
        """Publish the drafts. The cursors of `progress` must be those after the last rows that were added."""
        for table in tables.TABLES.keys() - progress.parts.keys():
            self._draft(progress, table)  # so that an empty table has a file with its schema
        progress.renames = list(self._drafts)
        for table in progress.renames:
            writer, progress.parts[table] = self._drafts.pop(table)
            with writing(self.path / table):
                writer.close()
                _flush(self._draft_path(table, progress.commits + 1))
        progress.commits += 1
        with atomic.replacing(self._hidden / "state.json", durable=True) as file:
            file.write(codec.encode(progress))
        self._rename(progress)

    def _draft(self, progress: Progress, table: str) -> tuple[Writer, Part]:
        if table not in self._drafts:
            columns, last = self._columns[table], progress.parts.get(table)
            names = [column.name for column in columns]
            if last and last.rows < FULL_ROWS and last.columns == names:
                part, earlier = Part(last.number, last.rows, names), self._last_file(progress, table)
            else:
                part, earlier = Part(last.number + 1 if last else 1, 0, names), None
            draft = self._draft_path(table, progress.commits + 1)
            self._drafts[table] = self._writer(draft, columns, earlier), part
        return self._drafts[table]

    def _rename(self, progress: Progress) -> None:
        for table in progress.renames:
            if (draft := self._draft_path(table, progress.commits)).exists():
                (self.path / table).mkdir(exist_ok=True)
                os.replace(draft, self._last_file(progress, table))
                with suppress(OSError):  # some file systems cannot flush a folder
                    _flush(self.path / table)

    def _discard_drafts(self) -> None:
        """Delete the drafts that no commit lists. Those of a commit whose renames were interrupted stay."""
        while self._drafts:
            with suppress(OSError):
                self._drafts.popitem()[1][0].close()
        saved = self._load()
        due = {self._draft_path(table, saved.commits) for table in saved.renames} if saved else set()
        for path in {*self._hidden.glob("*.draft"), *self._hidden.glob(f"{atomic.DRAFT_PREFIX}*")} - due:
            path.unlink()

    def _draft_path(self, table: str, commit: int) -> Path:
        return self._hidden / f"{table}-{commit}.draft"

    def _last_file(self, progress: Progress, table: str) -> Path:
        return self.path / table / f"part-{progress.parts[table].number:06}.{progress.format}"

    def _lock(self, stack: ExitStack) -> None:
        try:
            _lock_file(stack.enter_context((self._hidden / "lock").open("ab")).fileno())
        except BlockingIOError:
            raise Refused(
                f"Another export is writing to {self.path}; stop it, or use another folder.", 409
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            raise Refused(f"The file system of {self.path} has no locks; export to a local disk.") from None

    def _load(self) -> Progress | None:
        path = self._hidden / "state.json"
        try:
            data = path.read_bytes()
            if codec.decode(data, _Version).version > VERSION:
                raise Refused(f"{self.path} was written by a newer release of Rota; upgrade this one.")
            return codec.decode(data, Progress)
        except FileNotFoundError:
            return None
        except codec.Malformed as error:
            raise Refused(f"{path} is damaged ({error}); export into a new folder.") from None

    def _require_unused(self) -> None:
        for folder in (self.path / table for table in tables.TABLES):
            if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
                raise Refused(f"{folder} exists, and is not part of an export; use a new or empty folder.")

    def _require_last_files(self, progress: Progress) -> None:
        for table in progress.parts:
            if not (file := self._last_file(progress, table)).exists():
                fix = f"put it back, or delete all of {self.path} to export afresh"
                raise Refused(f"{file} is missing, so the export cannot go on; {fix}.")


def _lock_file(descriptor: int) -> None:
    """Raises BlockingIOError if another process holds the lock."""
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
