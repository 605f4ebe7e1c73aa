"""How far a log had got at each time: a file beside it, with one mark for each chunk that made it longer.

Times are the broker's, so a log that is read from Kafka again gets the same marks.
"""

import os
import struct
from bisect import bisect_right

_MARK = struct.Struct("<dQ")
MARK_BYTES = _MARK.size


class LogTimes:
    def __init__(self, log_path: str) -> None:
        self._path = f"{log_path}.times"

    def note(self, time: float, size: int) -> None:
        file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            # Over the part of a mark that a full disk may have left.
            os.pwrite(file, _MARK.pack(time, size), os.fstat(file).st_size // MARK_BYTES * MARK_BYTES)
        finally:
            os.close(file)

    def size_at(self, time: float) -> int:
        try:
            with open(self._path, "rb", buffering=0) as file:

                def mark(number: int) -> tuple[float, int]:
                    return _MARK.unpack(os.pread(file.fileno(), MARK_BYTES, number * MARK_BYTES))

                numbers = range(os.fstat(file.fileno()).st_size // MARK_BYTES)
                earlier = bisect_right(numbers, time, key=lambda number: mark(number)[0])
                return mark(earlier - 1)[1] if earlier else 0
        except FileNotFoundError:
            return 0
