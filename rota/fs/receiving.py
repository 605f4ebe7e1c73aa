"""Write the files of a file stream into a folder, and never outside it.

Links are created but never followed, whether they came from the stream or were there before. A large file is
written to a hidden partial file, from which a later transfer can resume, and is renamed when complete. Every
file gets the sender's modification time only once it is complete.
"""

import os
import posixpath
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rota.fs.atomic import DRAFT_PREFIX, link
from rota.fs.frames import CHUNK_BYTES, BadStream, Integrity, Item, Reader, StreamCutShort, file_key
from rota.fs.listing import list_folder, opened_folder
from rota.fs.open_flags import BINARY, NOFOLLOW
from rota.schemas.base.paths import MAX_NAME_BYTES, MAX_PATH_BYTES
from rota.schemas.http.outputs import Entry

PARTIAL_PREFIX = DRAFT_PREFIX + "part-"
_CREATE = os.O_WRONLY | os.O_CREAT | NOFOLLOW | BINARY
_BAD_NAMES = frozenset((b"", b".", b".."))


class FolderReceiver:
    """Receives one job's files. A subclass may rename entries, or leave them out."""

    accepts_changed = False
    """Whether to keep a file that was written to while it was read, as a running job's log is."""

    def __init__(self, job: str, top: Path, progress: Callable[[int], None] | None = None) -> None:
        """`progress` is called with the size of each piece received, and may raise to abort the transfer."""
        self.job = job
        self.top = top
        self._top = os.fsencode(top) + b"/"
        self._progress = progress or (lambda _: None)
        self._folders: set[bytes] = set()
        """The stream's paths that are known to be real folders here."""

    def place(self, entry: Entry) -> bytes | None:
        """The path under which to write an entry, or None to leave it out."""
        return entry.path

    def have(self) -> dict[str, int]:
        """The bytes already here of each file, complete or partial, by `file_key`. The sender skips them."""
        names = _partial_files(self.top)
        partial = {name.removeprefix(PARTIAL_PREFIX): (self.top / name).lstat().st_size for name in names}
        return partial | self.whole_files()

    def whole_files(self) -> dict[str, int]:
        """The sizes of the files that need not be sent again, by `file_key`."""
        with opened_folder(self.top) as top:
            files = (entry for entry in ([] if top is None else list_folder(top)) if entry.kind == "file")
            return {file_key(self.job, each.path, each.size, each.mtime_ns): each.size for each in files}

    def begin(self) -> None:
        self.top.mkdir(parents=True, exist_ok=True)
        self._folders = {b""}

    def receive(self, item: Item, reader: Reader) -> None:
        """Write one entry, and consume its content. Raises `BadStream`, `StreamCutShort` or OSError."""
        entry = item.entry
        self._check(entry.path)
        path = self.place(entry)
        if item.offset > entry.size:
            raise BadStream(f"{_shown(entry.path)} begins past its end")
        try:
            if entry.kind == "file":
                self._receive_file(item, path, reader)
            elif path is not None and entry.kind == "folder":
                self._make_folder(path, entry.mode)
                self._folders.add(entry.path)
            elif path is not None:
                if not entry.target or b"\0" in entry.target:
                    raise BadStream(f"the link {_shown(path)} points nowhere")
                link(Path(os.fsdecode(self._top + path)), os.fsdecode(entry.target))
        except OSError as error:  # name the user's file, and not a partial one
            raise OSError(error.errno, error.strerror, os.fsdecode(self._top + (path or b""))) from None

    def finish(self) -> None:
        """Remove partial files of versions that the sender no longer has."""
        for name in _partial_files(self.top):
            (self.top / name).unlink()

    def _check(self, path: bytes) -> None:
        parent, _, name = path.rpartition(b"/")
        too_long = len(name) > MAX_NAME_BYTES or len(path) > MAX_PATH_BYTES
        if name in _BAD_NAMES or too_long or b"\0" in name or path.startswith(b"/"):
            raise BadStream(f"{_shown(path)} is too long, or would land outside its folder")
        if parent not in self._folders:
            raise BadStream(
                f"{_shown(path)} would be written through {_shown(parent)}, which is not a folder"
            )

    def _make_folder(self, path: bytes, mode: int) -> None:
        try:
            os.mkdir(self._top + path, mode | 0o700)
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(self._top + path).st_mode):
                raise BadStream(
                    f"the folder {_shown(path)} would take the place of a file or a link"
                ) from None

    def _receive_file(self, item: Item, path: bytes | None, reader: Reader) -> None:
        entry, length = item.entry, item.entry.size - item.offset
        if path is None:
            for _ in reader.pieces(length + 1):
                pass
        elif not item.offset and length < CHUNK_BYTES:
            data = reader.exactly(length + 1)
            self._require_intact(entry, data[-1])
            self._write_small(entry, path, data[:-1])
            self._progress(length)
        elif length or os.path.lexists(self._partial(entry)):
            self._write_large(item, path, reader)
        else:
            reader.exactly(1)
            if not os.path.lexists(self._top + path):
                raise StreamCutShort(f"{_shown(path)} was deleted after it had arrived")
            self._progress(entry.size)

    def _write_small(self, entry: Entry, path: bytes, data: memoryview | bytes) -> None:
        """Write a small file. A new one is written directly under its final name, which saves a rename."""
        target = written = self._top + path
        try:
            file = os.open(target, _CREATE | os.O_EXCL, entry.mode | 0o600)
        except FileExistsError:
            written = self._partial(entry)
            file = os.open(written, _CREATE | os.O_TRUNC, entry.mode | 0o600)
        try:
            _write_all(file, data)
            _set_time(file, written, entry)
        except OSError:
            _discard(file, written)
            raise
        finally:
            os.close(file)
        if written != target:
            os.replace(written, target)

    def _write_large(self, item: Item, path: bytes, reader: Reader) -> None:
        entry, partial = item.entry, self._partial(item.entry)
        file = os.open(partial, _CREATE | (0 if item.offset else os.O_TRUNC), entry.mode | 0o600)
        try:
            if os.lseek(file, 0, os.SEEK_END) != item.offset:
                _discard(file, partial)
                raise StreamCutShort(f"the partial copy of {_shown(path)} has changed")
            self._progress(item.offset)
            for piece in reader.pieces(entry.size - item.offset):
                _write_all(file, piece)
                self._progress(len(piece))
            integrity = reader.exactly(1)[0]
            try:
                self._require_intact(entry, integrity)
            except (StreamCutShort, BadStream):
                _discard(file, partial)
                raise
            _set_time(file, partial, entry)
        finally:
            os.close(file)
        os.replace(partial, self._top + path)

    def _require_intact(self, entry: Entry, integrity: int) -> None:
        if integrity == Integrity.UNREADABLE:
            raise BadStream(f"the sender's disk could not read {_shown(entry.path)}")
        if integrity != Integrity.INTACT and not (integrity == Integrity.CHANGED and self.accepts_changed):
            raise StreamCutShort(f"{_shown(entry.path)} changed while it was being sent")

    def _partial(self, entry: Entry) -> bytes:
        key = file_key(self.job, entry.path, entry.size, entry.mtime_ns)
        return posixpath.join(self._top, (PARTIAL_PREFIX + key).encode())


def _partial_files(top: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return [name for name in os.listdir(top) if name.startswith(PARTIAL_PREFIX)]
    return []


def _set_time(file: int, path: bytes, entry: Entry) -> None:
    os.utime(file if os.utime in os.supports_fd else path, ns=(entry.mtime_ns, entry.mtime_ns))


def _discard(file: int, path: bytes) -> None:
    try:
        os.unlink(path)
    except PermissionError:  # Windows deletes no file that is open
        os.ftruncate(file, 0)


def _write_all(file: int, data: memoryview | bytes) -> None:
    while data:
        data = data[os.write(file, data) :]


def _shown(path: bytes) -> str:
    return repr(path[:200].decode(errors="replace"))
