"""Reads what a job appends to `ROTA_METRICS_FILE`: one JSON object a line.

The file is the job's, so nothing in it is trusted: a line that cannot be read is skipped, and a job that
writes without end costs a bounded time for each sample.
"""

import json
import math
import os
import re
import stat
import zlib
from pathlib import Path

from msgspec import Struct

from rota.schemas.reports import MAX_METRICS
from rota.schemas.samples import MetricPoint

MAX_LINE_BYTES = 64 * 1024
MAX_READ_BYTES = 1024 * 1024
"""For each sample. Of more than this, the start and the end are read."""
_CHECKED_BYTES = 256
MAX_NAME_CHARACTERS = 128
MAX_STEP = 2**53
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE | re.ASCII)


class Progress(Struct, omit_defaults=True):
    """How far the file has been read, and the last value of each name."""

    offset: int = 0
    checksum: int = 0
    """Of the last bytes before the offset. It changes when the job writes the file anew, with > for >>."""
    metrics: dict[str, float] = {}
    ratio: float | None = None

    def read(self, path: Path, *, last: bool = False) -> list[MetricPoint]:
        """The points since the call before. Only the last call takes a line that has no newline yet."""
        try:
            # The job may have put a link or a pipe here, and the agent may be root.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return []
        try:
            lines = self._new_lines(descriptor, last)
        except OSError:
            return []
        finally:
            os.close(descriptor)
        return [point for line in lines for point in self._take(line)]

    def _new_lines(self, descriptor: int, last: bool) -> list[bytes]:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return []
        if self._checksum(descriptor) != self.checksum:
            self.offset = 0
        unread = max(0, status.st_size - self.offset)
        if unread <= MAX_READ_BYTES:
            lines = os.pread(descriptor, unread, self.offset).split(b"\n")
        else:
            half = MAX_READ_BYTES // 2
            head = os.pread(descriptor, half, self.offset).split(b"\n")[:-1]
            lines = head + os.pread(descriptor, half, status.st_size - half).split(b"\n")[1:]
        self.offset = status.st_size
        if lines and not last and len(lines[-1]) <= MAX_LINE_BYTES:
            self.offset -= len(lines.pop())
        self.checksum = self._checksum(descriptor)
        return lines

    def _checksum(self, descriptor: int) -> int:
        length = min(self.offset, _CHECKED_BYTES)
        return zlib.crc32(os.pread(descriptor, length, self.offset - length))

    def _take(self, line: bytes) -> list[MetricPoint]:
        numbers = _numbers(line)
        step = _step(numbers.pop("step", None))
        ratio = numbers.pop("progress", math.nan)
        if math.isfinite(ratio):
            self.ratio = min(1.0, max(0.0, ratio))
        points = []
        for name, value in numbers.items():
            if not math.isfinite(value):
                # A run that diverged must not keep its last good loss, and so rank among the best.
                self.metrics.pop(name, None)
            elif name in self.metrics or len(self.metrics) < MAX_METRICS:
                self.metrics[name] = value
                points.append(MetricPoint(name, value, step))
        return points


def thin(points: list[MetricPoint], limit: int) -> list[MetricPoint]:
    """At most `limit` points: each name's are evenly spaced, and its last is kept."""
    if len(points) <= limit:
        return points
    by_name: dict[str, list[MetricPoint]] = {}
    for point in points:
        by_name.setdefault(point.name, []).append(point)
    each = max(1, limit // len(by_name))
    kept = [point for series in by_name.values() for point in series[:: -math.ceil(len(series) / each)][::-1]]
    return kept[:limit]


def _numbers(line: bytes) -> dict[str, float]:
    if not 0 < len(line) <= MAX_LINE_BYTES:
        return {}
    try:
        # The standard parser, because Python jobs write NaN, and the rest of such a line is good.
        document = json.loads(line.decode("utf-8-sig").rstrip(", \r"), parse_int=float)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(document, dict):
        return {}
    return {
        name: float(value)
        for name, value in document.items()
        if _is_number(value) and 0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()
    }


def _is_number(value: object) -> bool:
    """Scripts often quote their numbers."""
    return isinstance(value, float) or (isinstance(value, str) and _NUMBER.fullmatch(value) is not None)


def _step(value: float | None) -> int | None:
    return int(value) if value is not None and abs(value) <= MAX_STEP else None
