"""Writing a file stream, from a folder on disk or from any other source of files."""

import os
import stat
from collections.abc import Callable, Generator, Iterable, Iterator

from msgspec.structs import replace

from rota.fs.frames import CHUNK_BYTES, Folder, Integrity, Item, file_key, pack
from rota.fs.listing import FILE_FLAGS, GONE
from rota.schemas.http.outputs import Entry, FileRequest

SendFile = Callable[[Entry, Callable[[Entry], int]], Iterable[bytes]]
"""Yields one file's `Item` frame, content and `Integrity` byte. Its second argument gives the start offset.
"""

INTACT = bytes([Integrity.INTACT])


def send_folder(job: str, entries: list[Entry], request: FileRequest, send_file: SendFile) -> Iterator[bytes]:
    def offset(entry: Entry) -> int:
        if not request.have:
            return 0
        return min(entry.size, request.have.get(file_key(job, entry.path, entry.size, entry.mtime_ns), 0))

    yield pack(Folder(job))
    for entry in entries:
        if entry.kind != "file":
            yield pack(Item(entry))
        elif request.content and entry.size:
            yield from send_file(entry, offset)
        else:
            yield pack(Item(replace(entry, blocks=()), entry.size)) + INTACT


def from_disk(folder: int) -> SendFile:
    """Return a `SendFile` that reads from an open folder, which a running job may still be changing."""

    def send_file(listed: Entry, offset_of: Callable[[Entry], int]) -> Iterator[bytes]:
        try:
            file = os.open(listed.path, FILE_FLAGS, dir_fd=folder)
        except OSError as error:
            if error.errno in GONE:
                return
            raise
        try:
            before = os.fstat(file)
            if stat.S_ISREG(before.st_mode):
                entry = Entry(listed.path, "file", before.st_size, before.st_mtime_ns, listed.mode)
                offset = offset_of(entry)
                yield pack(Item(entry, offset))
                integrity = yield from _content(file, offset, entry.size)
                if not integrity and os.fstat(file).st_mtime_ns != before.st_mtime_ns:
                    integrity = Integrity.CHANGED
                yield bytes([integrity])
        finally:
            os.close(file)

    return send_file


def _content(file: int, offset: int, size: int) -> Generator[bytes, None, Integrity]:
    """Yield exactly the bytes that the frame announced, with zeros if the file has shrunk or cannot be read."""
    integrity = Integrity.INTACT
    while offset < size:
        length = min(CHUNK_BYTES, size - offset)
        try:
            if not (data := os.pread(file, length, offset)):
                data, integrity = bytes(length), Integrity.TRUNCATED
        except OSError:
            data, integrity = bytes(length), Integrity.UNREADABLE
        offset += len(data)
        yield data
    return integrity


def batched(pieces: Iterable[bytes], least_bytes: int = CHUNK_BYTES // 8) -> Iterator[bytes]:
    """Joins small pieces, so that 10,000 small files do not take 30,000 writes."""
    buffered: list[bytes] = []
    buffered_bytes = 0
    for piece in pieces:
        if len(piece) >= least_bytes and buffered:
            yield b"".join(buffered)
            buffered, buffered_bytes = [], 0
        buffered.append(piece)
        if (buffered_bytes := buffered_bytes + len(piece)) >= least_bytes:
            yield b"".join(buffered)
            buffered, buffered_bytes = [], 0
    if buffered:
        yield b"".join(buffered)
