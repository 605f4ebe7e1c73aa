"""Finished logs in the blob store, compressed. Every call blocks, and any thread may make one.

```
logs/TIMELINE/EXPERIMENT/FIRST-LAST-HASH.pack
```

A *pack* holds the logs of many attempts, so that thousands of short jobs cost a few objects. FIRST and LAST are the
lowest and highest journal position at which those attempts were placed, so a reader opens only the packs that may have
its log. A pack is written once. If two gateways archive the same log, a reader takes the more complete copy.

A pack is a run of zlib frames, then its index as one more frame of msgpack, and then `_FOOTER`. A frame holds at most
`READ_BYTES` of one log, so that a tail or an offset needs no more than its own frames.
"""

import hashlib
import os
import re
import secrets
import struct
import threading
import time
import zlib
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import IO, NamedTuple

import msgspec
from msgspec import Struct

from rota.api.stores import log_times
from rota.api.stores.blobs import Blobs
from rota.api.stores.logs import CUT, READ_BYTES, LogFile, Piece, missing, start_of_last
from rota.fs.permissions import make_folder, open_private

PREFIX = "logs"
COMPRESSION_LEVEL = 3
LISTING_SECONDS = 1.0
"""How long the list of an experiment's packs is used without asking the store again."""
MAX_LISTINGS = 64
_WINDOW_BYTES = 1 << 20
"""Packs are read in pieces of this size, so that the logs of a grid's short jobs take a few requests."""
_FOOTER = struct.Struct("<Q8s")
"""The length of the index's frame, and `_MAGIC`."""
_MAGIC = b"rotalog1"
_PACK = re.compile(rf"{PREFIX}/([^/]+)/([0-9]+)/([0-9]+)-([0-9]+)-[0-9a-f]+\.(pack|part)")


class Frame(Struct, array_like=True, gc=False):
    """Where some bytes are in a log, and where their compressed form is in the pack."""

    offset: int
    size: int
    packed_at: int
    packed_size: int


class Entry(Struct, array_like=True, gc=False):
    """One rank's log in a pack. Bytes that no frame holds were missing when it was archived."""

    job: str
    attempt: int
    rank: int
    size: int
    cut_until: int
    frames: list[Frame]
    times: Frame
    """The log's `LogTimes`."""

    @property
    def present_bytes(self) -> int:
        return sum(frame.size for frame in self.frames)


class Pack(NamedTuple):
    """A file under `PREFIX`."""

    name: str
    size: int
    modified_at: float
    timeline: str
    experiment: int
    first: int
    last: int

    @property
    def is_draft(self) -> bool:
        return self.name.endswith(".part")


class LogId(NamedTuple):
    """One rank's log within an experiment, with the position at which its attempt was placed."""

    job: str
    attempt: int
    rank: int
    position: int


class DamagedPack(OSError):
    """A pack's bytes are not what was written."""


class LogArchive:
    """Writes, finds and deletes packs."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._listings: OrderedDict[tuple[str, int], tuple[float, list[Pack]]] = OrderedDict()
        self._lock = threading.Lock()
        self._window = lru_cache(8)(self._read_window)
        self._index = lru_cache(16)(self._read_index)

    def packs(self, timeline: str | None = None, experiment: int | None = None) -> list[Pack]:
        """All packs and unfinished drafts, or those of one experiment."""
        folder = PREFIX if timeline is None else f"{PREFIX}/{timeline}/{experiment}"
        found = ((entry, _PACK.fullmatch(entry.name)) for entry in self._blobs.entries(folder))
        return [
            Pack(entry.name, entry.size, entry.modified_at, name[1], int(name[2]), int(name[3]), int(name[4]))
            for entry, name in found
            if name
        ]

    def find(self, timeline: str, experiment: int, wanted: LogId) -> "ArchivedLog | None":
        found = []
        for pack in self._listing(timeline, experiment):
            if pack.first <= wanted.position <= pack.last and not pack.is_draft:
                with suppress(FileNotFoundError, DamagedPack):  # another pack may have the log too
                    if entry := self._index(pack).get(wanted[:3]):
                        found.append(ArchivedLog(self, pack, entry))
        return max(found, key=lambda each: each.present_bytes, default=None)

    def write(self, timeline: str, experiment: int, logs: dict[LogId, LogFile]) -> int:
        """Store the logs as one pack, and return its size."""
        positions = [each.position for each in logs]
        stem = f"{PREFIX}/{timeline}/{experiment}/{min(positions)}-{max(positions)}"
        files, draft = self._blobs.filesystem, f"{stem}-{secrets.token_hex(8)}.part"
        try:
            with self._creating(draft) as pack:
                entries = [_add_log(pack, *each) for each in sorted(logs.items(), key=lambda each: each[0])]
                index = msgspec.msgpack.encode(entries)
                pack.write(_FOOTER.pack(_add_frame(pack, 0, index).packed_size, _MAGIC))
                size = pack.tell()
            name = f"{stem}-{hashlib.sha256(index).hexdigest()[:32]}.pack"
            files.mv(f"{self._blobs.root}/{draft}", f"{self._blobs.root}/{name}")
        except BaseException:
            with suppress(OSError):
                self._blobs.remove([draft])
            raise
        with self._lock:
            self._listings.pop((timeline, experiment), None)
        return size

    def remove(self, packs: Iterable[Pack]) -> None:
        if names := [pack.name for pack in packs]:
            self._blobs.remove(names)
            with self._lock:
                self._listings.clear()
            self._window.cache_clear()

    def read_frame(self, pack: Pack, frame: Frame) -> bytes:
        try:
            return zlib.decompress(self._read(pack, frame.packed_at, frame.packed_size))
        except zlib.error as error:
            raise DamagedPack(f"{pack.name} is damaged ({error})") from None

    @contextmanager
    def _creating(self, name: str) -> Iterator[IO[bytes]]:
        if (folder := self._blobs.folder) is None:
            path = f"{self._blobs.root}/{name}"
            self._blobs.filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            with self._blobs.filesystem.open(path, "wb") as file:
                yield file
            return
        for private in (folder, folder / PREFIX, (folder / name).parent):
            make_folder(private)
        with open(folder / name, "wb", opener=open_private) as file:
            yield file
            # Flush to disk: the gateway's own copy may be deleted from now on.
            file.flush()
            os.fsync(file.fileno())

    def _listing(self, timeline: str, experiment: int) -> list[Pack]:
        with self._lock:
            listed_at, packs = self._listings.get((timeline, experiment), (0.0, []))
        if time.monotonic() - listed_at > LISTING_SECONDS:
            packs = self.packs(timeline, experiment)
            with self._lock:
                self._listings[timeline, experiment] = (time.monotonic(), packs)
                if len(self._listings) > MAX_LISTINGS:
                    self._listings.popitem(last=False)
        return packs

    def _read(self, pack: Pack, offset: int, count: int) -> bytes:
        numbers = range(offset // _WINDOW_BYTES, (offset + count - 1) // _WINDOW_BYTES + 1)
        start = offset % _WINDOW_BYTES
        return b"".join(self._window(pack, number) for number in numbers)[start : start + count]

    def _read_window(self, pack: Pack, number: int) -> bytes:
        start, path = number * _WINDOW_BYTES, f"{self._blobs.root}/{pack.name}"
        return bytes(
            self._blobs.filesystem.cat_file(path, start=start, end=min(pack.size, start + _WINDOW_BYTES))
        )

    def _read_index(self, pack: Pack) -> dict[tuple[str, int, int], Entry]:
        end = pack.size - _FOOTER.size
        footer = self._read(pack, end, _FOOTER.size) if end > 0 else b""
        if not footer.endswith(_MAGIC) or (length := _FOOTER.unpack(footer)[0]) > end:
            raise DamagedPack(f"{pack.name} is damaged, or from a newer Rota")
        try:
            content = self.read_frame(pack, Frame(0, 0, end - length, length))
            entries = msgspec.msgpack.decode(content, type=list[Entry])
        except msgspec.DecodeError as error:
            raise DamagedPack(f"{pack.name} is damaged ({error})") from None
        return {(entry.job, entry.attempt, entry.rank): entry for entry in entries}


class ArchivedLog:
    """One rank's log in a pack. It is read like a `LogFile`."""

    def __init__(self, archive: LogArchive, pack: Pack, entry: Entry) -> None:
        self._archive, self._pack, self._entry = archive, pack, entry
        self.size = entry.size
        self.present_bytes = entry.present_bytes

    def read(self, offset: int, end: int | None = None) -> Piece:
        frames = self._entry.frames
        at = bisect_right(frames, offset, key=lambda frame: frame.offset + frame.size)
        if offset >= self.size:
            return Piece(b"", offset)
        if (stop := frames[at].offset if at < len(frames) else self.size) > offset:
            return missing(offset, stop, CUT if offset < self._entry.cut_until else "")
        start = frames[at].offset
        data = self._archive.read_frame(self._pack, frames[at])
        data = data[offset - start : None if end is None else max(0, end - start)]
        return Piece(data, offset + len(data))

    def start_of_last(self, lines: int, before: int | None = None) -> int:
        return start_of_last(self._padded, lines, self.size if before is None else min(before, self.size))

    def size_at(self, time: float) -> int:
        times = self._archive.read_frame(self._pack, self._entry.times)
        return min(self.size, log_times.size_at(lambda at, count: times[at : at + count], len(times), time))

    def _padded(self, offset: int, count: int) -> bytes:
        """Bytes of the log, with zeros for those that are missing."""
        data, frames = bytearray(count), self._entry.frames
        for frame in frames[bisect_right(frames, offset, key=lambda each: each.offset + each.size) :]:
            if frame.offset >= offset + count:
                break
            start, stop = max(offset, frame.offset), min(offset + count, frame.offset + frame.size)
            content = self._archive.read_frame(self._pack, frame)
            data[start - offset : stop - offset] = content[start - frame.offset : stop - frame.offset]
        return bytes(data)


def _add_log(pack: IO[bytes], log_id: LogId, file: LogFile) -> Entry:
    with file.opened() as log:
        frames = [
            _add_frame(pack, offset, log.read(offset, min(READ_BYTES, stop - offset)))
            for start, stop in log.present
            for offset in range(start, stop, READ_BYTES)
        ]
    times = _add_frame(pack, 0, file.times.content())
    return Entry(log_id.job, log_id.attempt, log_id.rank, log.size, file.cut_until, frames, times)


def _add_frame(pack: IO[bytes], offset: int, data: bytes) -> Frame:
    # A short log gets a small window: setting up zlib's default tables would cost more than compressing it.
    small = len(data) <= 4096
    packer = zlib.compressobj(COMPRESSION_LEVEL, wbits=12 if small else 15, memLevel=4 if small else 8)
    packed, packed_at = packer.compress(data) + packer.flush(), pack.tell()
    pack.write(packed)
    return Frame(offset, len(data), packed_at, len(packed))
