"""Copying a job's output folder to the blob store. Only the blocks that the store lacks are uploaded."""

import hashlib
import io
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rota.agents.files.gateway_client import GatewayConnection
from rota.fs.listing import FILE_FLAGS, GONE, make_links_relative
from rota.schemas.http.outputs import BLOCK_BYTES, Entry, OutputManifest
from rota.schemas.messages.reports import OutputSize

CLOCK_TICK_SECONDS = 0.02
"""The resolution of file times. A second write within this time may leave a file's times unchanged."""

Inode = tuple[int, int]
"""A file's device and inode number."""


class Stamp(NamedTuple):
    """A file's metadata, compared to detect a change. It includes the ctime, which no program can fake."""

    inode: Inode
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Stored(NamedTuple):
    """A copy in the blob store: its manifest's digest, and its size."""

    manifest: str
    outputs: OutputSize


def stamps_of(folder: int, entries: list[Entry]) -> dict[bytes, Stamp]:
    """Each file's stamp. Call this before `files_being_written`, and pass both results to `FolderCopy.store`."""
    stamps = {}
    for entry in entries:
        with suppress(FileNotFoundError, NotADirectoryError):
            if entry.kind == "file":
                stamps[entry.path] = Stamp.of(os.lstat(entry.path, dir_fd=folder))
    return stamps


def files_being_written() -> set[Inode]:
    """The files that any process which the agent can see has open for writing, in containers too."""
    time.sleep(CLOCK_TICK_SECONDS)
    found = set()
    for descriptors in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError), os.scandir(descriptors) as links:
            for link in links:
                with suppress(OSError):
                    # A descriptor's link has the mode with which the file was opened.
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        found.add(Stamp.of(link.stat()).inode)
    return found


def size_of(entries: list[Entry]) -> OutputSize:
    return OutputSize(len(entries), sum(entry.size for entry in entries))


class FolderCopy:
    """The successive copies of one folder.

    A file is stored only if nobody had it open for writing and it stayed unchanged while it was read. Otherwise
    the last copy's version is kept. Deleted files stay in the copy too, while what may replace them is still being
    written: a program may delete its old checkpoint before it has finished the next.
    """

    def __init__(self, experiment_dir: Path, job: str) -> None:
        self._experiment_dir = experiment_dir
        self._job = job
        self._last: dict[bytes, Entry] = {}
        self._stamps: dict[bytes, Stamp] = {}
        self._unfinished: set[bytes] = set()
        self._kept_for: dict[bytes, set[bytes]] = {}
        """Each deleted path that is still in the copy, with the unfinished files that it waits for."""

    def continue_from(self, connection: GatewayConnection, manifest: str) -> None:
        """Treat a manifest that an earlier agent or attempt stored as the last copy."""
        connection.download(manifest, content := io.BytesIO())
        self._last = {entry.path: entry for entry in OutputManifest.decode(content.getvalue()).entries}

    def store(
        self,
        connection: GatewayConnection,
        folder: int,
        entries: list[Entry],
        stamps: dict[bytes, Stamp],
        being_written: set[Inode],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Stored | None:
        """Upload what has changed, and a manifest of the whole folder. None if `should_stop` interrupted it."""
        before = dict(self._last), dict(self._stamps)
        stored = None
        try:
            stored = self._store(connection, folder, entries, stamps, being_written, should_stop)
        finally:
            # No reported manifest names the blocks of a pass that did not end, so they may be collected.
            if stored is None:
                self._last, self._stamps = before
        return stored

    def _store(
        self,
        connection: GatewayConnection,
        folder: int,
        entries: list[Entry],
        stamps: dict[bytes, Stamp],
        being_written: set[Inode],
        should_stop: Callable[[], bool],
    ) -> Stored | None:
        make_links_relative(entries, self._experiment_dir, self._job)
        copy: dict[bytes, Entry] = {}
        unfinished, known = set(), set(self._last)
        for entry in entries:
            if should_stop():
                return None
            stamp = stamps.get(entry.path)
            if entry.kind != "file":
                copy[entry.path] = entry
            elif stamp is not None and self._stamps.get(entry.path) == stamp:
                copy[entry.path] = self._last[entry.path]
            elif (
                stamp
                and stamp.inode not in being_written
                and (stored := _upload(connection, folder, entry, stamp))
            ):
                copy[entry.path] = self._last[entry.path] = stored
                self._stamps[entry.path] = stamp
            else:
                unfinished.add(entry.path)
        has_new_file = any(entry.kind == "file" and path not in known for path, entry in copy.items())
        self._keep_earlier_versions(copy, unfinished, has_new_file)
        self._last, self._unfinished = copy, unfinished
        self._stamps = {path: stamp for path, stamp in self._stamps.items() if path in copy}
        listed = sorted(copy.values(), key=lambda entry: entry.path)
        return Stored(_put(connection, OutputManifest(listed).encode()), size_of(listed))

    def _keep_earlier_versions(
        self, copy: dict[bytes, Entry], unfinished: set[bytes], has_new_file: bool
    ) -> None:
        """Add to `copy` the last stored version of each unfinished file, and of files that they may replace.

        A deleted path is kept until the files that were begun around its deletion are finished. While any file is
        unfinished, it is also kept until some new file has been stored.
        """
        begun, kept_for = unfinished - self._unfinished, {}
        folders = {b"", *(path for path, entry in copy.items() if entry.kind == "folder")}
        for path, entry in sorted(self._last.items()):
            awaited = self._kept_for.get(path, begun) & unfinished
            if not has_new_file:
                awaited |= begun
            is_kept = awaited or path in unfinished or (unfinished and not has_new_file)
            if path not in copy and is_kept and path.rpartition(b"/")[0] in folders:
                copy[path] = entry
                if path not in unfinished:
                    kept_for[path] = awaited
                if entry.kind == "folder":
                    folders.add(path)
        self._kept_for = kept_for


def _upload(connection: GatewayConnection, folder: int, entry: Entry, stamp: Stamp) -> Entry | None:
    """Upload a file's blocks. None if it has changed or gone since `stamp` was taken."""
    try:
        descriptor = os.open(entry.path, FILE_FLAGS, dir_fd=folder)
    except OSError as error:
        if error.errno in GONE:
            return None
        raise
    with open(descriptor, "rb") as file:
        blocks: list[str] = []
        # The ctime is not compared, since renaming or deleting the open file alters that and no byte.
        while Stamp.of(os.fstat(descriptor))[:3] == stamp[:3]:
            if not (block := file.read(BLOCK_BYTES)):
                return replace(entry, size=stamp.size, mtime_ns=stamp.mtime_ns, blocks=tuple(blocks))
            blocks.append(_put(connection, block))
    return None


def _put(connection: GatewayConnection, data: bytes) -> str:
    digest = hashlib.sha256(data).hexdigest()
    connection.upload(digest, io.BytesIO(data), len(data))
    return digest
