"""Jobs' output, in one file for each rank of each attempt.

A chunk is written at its own offset, so repeats and overlaps do no harm. One that comes early leaves a
*hole*, noted in a file beside it, which a later chunk may fill.
"""

import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from rota.api.stores.log_times import MARK_BYTES, LogTimes
from rota.schemas.base import codec
from rota.schemas.base.indices import Ranges

GAP_TIMEOUT_SECONDS = 5.0
"""How long readers wait for a hole to be filled, before they are told that it is lost."""
READ_BYTES = 256 * 1024
_MAX_NAME_BYTES = 200
_BLOCK_BYTES = 4096


class Piece(NamedTuple):
    data: bytes
    next_offset: int


class LogFile:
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
        """Returns about how much more of the disk is taken."""
        try:
            file = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            file = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            size, end = os.fstat(file).st_size, offset + len(data)
            holes = self._holes()[0] if offset != size else []
            # Before the bytes: once they are here, a repeat of the chunk is not taken for new output.
            if end > size:
                self.times.note(sent_at or time.time(), end)
            # A hole is noted before it is made and unnoted after it is filled, so none is ever read as zeros.
            if offset > size:
                self._note_holes([*holes, (size, offset)])
            written = 0
            while written < len(data):
                written += os.pwrite(file, data[written:], offset + written)
            if offset < size and (left := _without(holes, offset, end)) != holes:
                self._note_holes(left)
        finally:
            os.close(file)
        return min(len(data), max(0, end - size)) + (MARK_BYTES if size else 2 * _BLOCK_BYTES)

    def read(self, offset: int, end: int | None = None) -> Piece:
        """The next bytes, none where there are none yet, or a line that stands for a hole given up on."""
        holes, noted_at = self._holes()
        count = READ_BYTES if end is None else min(READ_BYTES, end - offset)
        for start, stop in holes:
            if start <= offset < stop:
                patient = time.time() - noted_at < GAP_TIMEOUT_SECONDS
                return Piece(b"", offset) if patient else Piece(missing(stop - offset), stop)
            if start > offset:
                count = min(count, start - offset)
        try:
            with open(self.path, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), max(0, count), offset)
        except FileNotFoundError:
            data = b""
        return Piece(data, offset + len(data))

    def start_of_last(self, lines: int, before: int | None = None) -> int:
        """Where that many last lines begin. It blocks, for as long as they are."""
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

    def _note_holes(self, holes: Ranges) -> None:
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
    """`FOLDER/TIMELINE/EXPERIMENT/JOB.ATTEMPT.RANK`. Another timeline may use the same numbers for other work."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file(self, timeline: str, experiment: int, job: str, attempt: int, rank: int) -> LogFile:
        if len(job.encode()) > _MAX_NAME_BYTES:
            job = hashlib.sha256(job.encode()).hexdigest()
        return LogFile(f"{self.folder}/{timeline}/{experiment}/{job}.{attempt}.{rank}")

    def remove(self, experiment: int) -> None:
        """Blocks."""
        for folder in self.folder.glob(f"*/{experiment}"):
            shutil.rmtree(folder, ignore_errors=True)

    def trim(self, max_bytes: int, spared: set[int]) -> int:
        """Delete the output of the experiments written longest ago until the rest fits, and return its size. Blocks."""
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
