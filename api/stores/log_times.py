"""An index of a log's size over time: a file beside the log, with one entry for each chunk that extended it.

Times are the Kafka broker's, so a log that is rebuilt from Kafka gets the same entries.
"""

import os
import struct
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path

from rota.fs.atomic import replacing

_ENTRY = struct.Struct("<dQ")
ENTRY_BYTES = _ENTRY.size
_BLOCK_BYTES = 4096


class LogTimes:
    """The timestamp index of one log file, which tells how long the log was at a past time."""

    def __init__(self, log_path: str) -> None:
        self.path = f"{log_path}.times"

    def append(self, time: float, size: int) -> int:
        """Returns how many more bytes of disk are in use."""
        file = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            # Round the offset down, to overwrite any partial entry that a full disk left.
            offset = os.fstat(file).st_size // ENTRY_BYTES * ENTRY_BYTES
            os.pwrite(file, _ENTRY.pack(time, size), offset)
        finally:
            os.close(file)
        return 0 if offset % _BLOCK_BYTES else _BLOCK_BYTES

    def content(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                return file.read()
        except FileNotFoundError:
            return b""

    def thin(self) -> None:
        """Keep one block's worth of entries, evenly spaced and with the last among them."""
        content = self.content()
        if (step := -(-len(content) // _BLOCK_BYTES)) > 1:
            starts = range((len(content) // ENTRY_BYTES - 1) * ENTRY_BYTES, -1, -step * ENTRY_BYTES)
            with replacing(Path(self.path), 0o600) as file:
                file.write(b"".join(content[start : start + ENTRY_BYTES] for start in reversed(starts)))

    def size_at(self, time: float) -> int:
        try:
            with open(self.path, "rb", buffering=0) as file:
                length = os.fstat(file.fileno()).st_size
                return size_at(lambda offset, count: os.pread(file.fileno(), count, offset), length, time)
        except FileNotFoundError:
            return 0


def size_at(read: Callable[[int, int], bytes], length: int, time: float) -> int:
    """Search an index of `length` bytes. `read` takes an offset and a count."""

    def entry(number: int) -> tuple[float, int]:
        return _ENTRY.unpack(read(number * ENTRY_BYTES, ENTRY_BYTES))

    earlier = bisect_right(range(length // ENTRY_BYTES), time, key=lambda number: entry(number)[0])
    return entry(earlier - 1)[1] if earlier else 0
