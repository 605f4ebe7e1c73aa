"""An index of a log's size over time: a file beside the log, with one entry for each chunk that extended it.

Times are the Kafka broker's, so a log that is rebuilt from Kafka gets the same entries.
"""

import os
import struct
from bisect import bisect_right

_ENTRY = struct.Struct("<dQ")
ENTRY_BYTES = _ENTRY.size


class LogTimes:
    """The timestamp index of one log file, which tells how long the log was at a past time."""

    def __init__(self, log_path: str) -> None:
        self._path = f"{log_path}.times"

    def append(self, time: float, size: int) -> None:
        file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            # Round the offset down, to overwrite any partial entry that a full disk left.
            os.pwrite(file, _ENTRY.pack(time, size), os.fstat(file).st_size // ENTRY_BYTES * ENTRY_BYTES)
        finally:
            os.close(file)

    def size_at(self, time: float) -> int:
        try:
            with open(self._path, "rb", buffering=0) as file:

                def entry(number: int) -> tuple[float, int]:
                    return _ENTRY.unpack(os.pread(file.fileno(), ENTRY_BYTES, number * ENTRY_BYTES))

                numbers = range(os.fstat(file.fileno()).st_size // ENTRY_BYTES)
                earlier = bisect_right(numbers, time, key=lambda number: entry(number)[0])
                return entry(earlier - 1)[1] if earlier else 0
        except FileNotFoundError:
            return 0
