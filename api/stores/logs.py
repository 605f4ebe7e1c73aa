"""Jobs' output, in one file for each rank of each attempt.

A chunk is written at its own offset, so repeats and overlaps do no harm. One that comes early leaves a
*hole*, recorded in a file beside it, which a later chunk may fill. Cutting a log to save space leaves one too.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rota.api.stores.log_times import LogTimes
from rota.fs.permissions import open_private
from rota.schemas.base import codec
from rota.schemas.base.indices import Ranges

GAP_TIMEOUT_SECONDS = 5.0
"""How long readers wait for a hole in a log to be filled, before those bytes are reported as missing."""
READ_BYTES = 256 * 1024
CUT = "the gateway's logs_megabytes was reached, and this user's logs were the largest"
_MAX_NAME_BYTES = 200
BLOCK_BYTES = 4096


class Piece(NamedTuple):
    """Bytes read from a log, and the offset at which to continue."""

    data: bytes
    next_offset: int
    is_notice: bool = False
    """Whether `data` is a line that stands for missing bytes."""


class OpenLog(NamedTuple):
    """A log's open file, with its size and holes as they were when it was opened."""

    descriptor: int
    size: int
    holes: Ranges
    holes_saved_at: float

    @property
    def present(self) -> Ranges:
        ranges = [(0, self.size)] if self.size else []
        for start, stop in self.holes:
            ranges = _without(ranges, start, stop)
        return ranges

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self.descriptor, count, offset) if count > 0 else b""


class LogFile:
    """One rank's log, with the side files that record its holes and timestamps."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.times = LogTimes(path)
        self._holes_path = f"{path}.holes"
        self._cut_path = f"{path}.cut"

    @property
    def size(self) -> int:
        try:
            return os.stat(self.path).st_size
        except FileNotFoundError:
            return 0

    @property
    def written_at(self) -> float:
        try:
            return os.stat(self.path).st_mtime
        except FileNotFoundError:
            return 0.0

    def write(self, offset: int, data: bytes, sent_at: float | None = None) -> int:
        """Write a chunk at its offset, and return how many more bytes of disk are in use, at most."""
        try:
            file = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            file = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            size, end = os.fstat(file).st_size, offset + len(data)
            holes = self._holes()[0] if offset != size else []
            # Record the time before writing the bytes. Once they are written, a repeat of this chunk no longer
            # extends the file, so it would add no entry.
            grown = self.times.append(sent_at or time.time(), end) if end > size else 0
            # Record a hole before making it, and clear it only after filling it, so that none is read as zeros.
            if offset > size:
                self._save_holes([*holes, (size, offset)])
                grown += 2 * BLOCK_BYTES
            written = 0
            while written < len(data):
                written += os.pwrite(file, data[written:], offset + written)
            if offset < size and (left := _without(holes, offset, end)) != holes:
                self._save_holes(left)
                grown += len(data) + 2 * BLOCK_BYTES
        finally:
            os.close(file)
        return grown + max(0, _whole_blocks(end) - _whole_blocks(max(size, offset)))

    def read(self, offset: int, end: int | None = None) -> Piece:
        """Read from an offset. The data is empty if it has not arrived, and a notice if a hole there has timed out."""
        with self.opened() as log:
            count = READ_BYTES if end is None else min(READ_BYTES, end - offset)
            for start, stop in log.holes:
                if start <= offset < stop:
                    if start < self.cut_until:
                        return missing(offset, stop, CUT)
                    may_arrive = time.time() - log.holes_saved_at < GAP_TIMEOUT_SECONDS
                    return Piece(b"", offset) if may_arrive else missing(offset, stop)
                if start > offset:
                    count = min(count, start - offset)
            data = log.read(offset, min(count, log.size - offset))
        return Piece(data, offset + len(data))

    @contextmanager
    def opened(self) -> Iterator[OpenLog]:
        """The log with the holes that belong to it, even while another thread cuts or deletes it."""
        while True:
            try:
                file = os.open(self.path, os.O_RDONLY)
            except FileNotFoundError:
                yield OpenLog(-1, 0, [], 0.0)
                return
            try:
                log = OpenLog(file, os.fstat(file).st_size, *self._holes())
                if os.fstat(file).st_nlink:
                    yield log
                    return
            finally:
                os.close(file)

    @property
    def present_bytes(self) -> int:
        with self.opened() as log:
            return sum(stop - start for start, stop in log.present)

    @property
    def cut_until(self) -> int:
        """The offset before which holes are due to `cut`. It is stored as the length of a file with no content."""
        try:
            return os.stat(self._cut_path).st_size
        except FileNotFoundError:
            return 0

    def size_at(self, time: float) -> int:
        return min(self.times.size_at(time), self.size)

    def start_of_last(self, lines: int, before: int | None = None) -> int:
        """The offset at which the last `lines` lines begin. This blocks while it reads them."""
        with self.opened() as log:
            return start_of_last(log.read, lines, log.size if before is None else min(before, log.size))

    def cut(self, kept_bytes: int) -> None:
        """Free all but the first and the last `kept_bytes`. Offsets stay, so no chunk may be written meanwhile."""
        draft = f"{self.path}.new"
        with self.opened() as log:
            start, stop = kept_bytes, log.size - kept_bytes
            if start >= stop:
                return
            with open(draft, "wb", opener=open_private) as file:
                file.truncate(log.size)
                for offset in (0, stop):
                    file.seek(offset)
                    file.write(log.read(offset, kept_bytes))
        touching = [hole for hole in log.holes if hole[0] <= stop and start <= hole[1]]
        hole = (min([start, *(low for low, _ in touching)]), max([stop, *(high for _, high in touching)]))
        with open(self._cut_path, "wb", opener=open_private) as file:
            file.truncate(hole[1])
        self._save_holes(sorted([*_without(log.holes, *hole), hole]))
        os.replace(draft, self.path)
        self.times.thin()

    @property
    def paths(self) -> list[str]:
        """The log's own path, and then those of its side files."""
        return [self.path, self._holes_path, self._cut_path, self.times.path]

    def delete(self) -> None:
        for path in self.paths:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _holes(self) -> tuple[Ranges, float]:
        try:
            with open(self._holes_path, "rb") as file:
                return codec.decode(file.read(), Ranges), os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            return [], 0.0

    def _save_holes(self, holes: Ranges) -> None:
        if holes:
            Path(f"{self._holes_path}.new").write_bytes(codec.encode(holes))
            os.replace(f"{self._holes_path}.new", self._holes_path)
        else:
            os.unlink(self._holes_path)


def missing(start: int, stop: int, cause: str = "") -> Piece:
    notice = f"{stop - start} bytes of output are missing here{': ' if cause else ''}{cause}"
    return Piece(f"\n[rota: {notice}]\n".encode(), stop, is_notice=True)


def start_of_last(read: Callable[[int, int], bytes], lines: int, end: int) -> int:
    """Where the last `lines` lines before `end` begin. `read` takes an offset and a count."""
    if not lines or not end:
        return end
    end -= 1  # a final newline ends the last line, and starts none
    while end > 0:
        start = max(0, end - READ_BYTES)
        block = read(start, end - start)
        if (found := block.count(b"\n")) >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - found, start
    return 0


def _whole_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def _without(holes: Ranges, start: int, stop: int) -> Ranges:
    sides = (side for low, high in holes for side in ((low, min(high, start)), (max(low, stop), high)))
    return [(low, high) for low, high in sides if low < high]


class LogStore:
    """All log files, each at `FOLDER/TIMELINE/EXPERIMENT/JOB.ATTEMPT.RANK`.

    The timeline is in the path because, after a restore, the same experiment ids may be given to other work.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file(self, timeline: str, experiment: int, job: str, attempt: int, rank: int) -> LogFile:
        if len(job.encode()) > _MAX_NAME_BYTES:
            job = hashlib.sha256(job.encode()).hexdigest()
        return LogFile(f"{self.folder}/{timeline}/{experiment}/{job}.{attempt}.{rank}")

    def remove(self, experiment: int) -> None:
        """Delete an experiment's logs in every timeline. This blocks."""
        for folder in self.folder.glob(f"*/{experiment}"):
            shutil.rmtree(folder, ignore_errors=True)
