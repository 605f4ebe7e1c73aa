"""Jobs' output, in one file for each rank of each attempt.

A chunk is written at its own offset, so repeats and overlaps do no harm. One that comes early leaves a
*hole*, recorded in a file beside it, which a later chunk may fill.
"""

import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from rota.api.stores.log_times import ENTRY_BYTES, LogTimes
from rota.schemas.base import codec
from rota.schemas.base.indices import Ranges

GAP_TIMEOUT_SECONDS = 5.0
"""How long readers wait for a hole in a log to be filled, before those bytes are reported as missing."""
READ_BYTES = 256 * 1024
_MAX_NAME_BYTES = 200
_BLOCK_BYTES = 4096


class Piece(NamedTuple):
    """Bytes read from a log, and the offset at which to continue."""

    data: bytes
    next_offset: int


class LogFile:
    """One rank's log, with the side files that record its holes and timestamps."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.times = LogTimes(path)
        self._holes_path = f"{path}.holes"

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
        """Write a chunk at its offset, and return roughly how many more bytes of disk are in use."""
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
            if end > size:
                self.times.append(sent_at or time.time(), end)
            # Record a hole before making it, and clear it only after filling it, so that none is read as zeros.
            if offset > size:
                self._save_holes([*holes, (size, offset)])
            written = 0
            while written < len(data):
                written += os.pwrite(file, data[written:], offset + written)
            if offset < size and (left := _without(holes, offset, end)) != holes:
                self._save_holes(left)
        finally:
            os.close(file)
        return min(len(data), max(0, end - size)) + (ENTRY_BYTES if size else 2 * _BLOCK_BYTES)

    def read(self, offset: int, end: int | None = None) -> Piece:
        """Read from an offset. The data is empty if it has not arrived, and a notice if a hole there has timed out."""
        holes, saved_at = self._holes()
        count = READ_BYTES if end is None else min(READ_BYTES, end - offset)
        for start, stop in holes:
            if start <= offset < stop:
                may_arrive = time.time() - saved_at < GAP_TIMEOUT_SECONDS
                return Piece(b"", offset) if may_arrive else Piece(missing(stop - offset), stop)
            if start > offset:
                count = min(count, start - offset)
        try:
            with open(self.path, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), max(0, count), offset)
        except FileNotFoundError:
            data = b""
        return Piece(data, offset + len(data))

    def start_of_last(self, lines: int, before: int | None = None) -> int:
        """The offset at which the last `lines` lines begin. This blocks while it reads them."""
        end = self.size if before is None else min(before, self.size)
        if not lines or not end:
            return end
        with open(self.path, "rb", buffering=0) as file:
            end -= 1  # a final newline ends the last line, and starts none
            while end > 0:
                start = max(0, end - READ_BYTES)
                block = os.pread(file.fileno(), end - start, start)
                if (found := block.count(b"\n")) >= lines:
                    return start + len(block.rsplit(b"\n", lines)[0]) + 1
                lines, end = lines - found, start
        return 0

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


def missing(count: int) -> bytes:
    return f"\n[rota: {count} bytes of output are missing here]\n".encode()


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

    def trim(self, max_bytes: int, spared: set[int]) -> int:
        """Delete the least recently written experiments' logs until the rest fits, and return its size.

        Experiments in `spared` are kept. This blocks.
        """
        measured = sorted((*_measure(folder), folder) for folder in self.folder.glob("*/[0-9]*"))
        total = sum(size for _, size, _ in measured)
        for _, size, folder in measured:
            if total > max_bytes and int(folder.name) not in spared:
                shutil.rmtree(folder, ignore_errors=True)
                total -= size
        return total


def _measure(folder: Path) -> tuple[float, int]:
    try:
        with os.scandir(folder) as entries:
            found = [entry.stat() for entry in entries]
    except FileNotFoundError:
        return 0.0, 0
    return max((file.st_mtime for file in found), default=0.0), sum(file.st_blocks * 512 for file in found)
