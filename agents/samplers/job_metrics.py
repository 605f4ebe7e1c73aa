"""Read the metrics that a job appends to `ROTA_METRICS_FILE`, one JSON object per line.

The job controls the file, so nothing in it is trusted: invalid content is dropped and counted, and a job that
writes without limit costs a bounded time per sample.
"""

import json
import math
import os
import re
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from rota.schemas.base.units import plural
from rota.schemas.messages.reports import MAX_METRICS
from rota.schemas.messages.samples import MetricPoint

MAX_LINE_BYTES = 64 * 1024
MAX_READ_BYTES = 1024 * 1024
"""The most that is read per sample. If the job has written more, only the start and the end are read."""
_CHECKED_BYTES = 256
MAX_NAME_CHARACTERS = 128
MAX_STEP = 2**53
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_EXAMPLE = '{"loss": 0.3}'
_CAUSES = {
    "not_json": ("line", f"not in JSON, which is like {_EXAMPLE}, on one line and in UTF-8"),
    "not_object": ("line", f"with a list or a bare value in place of an object like {_EXAMPLE}"),
    "long_line": ("line", f"over {MAX_LINE_BYTES // 1024} KiB"),
    "not_number": ("value", "with text, a list, true, false or null in place of a number"),
    "not_finite": ("value", "of NaN or infinity, which makes the metric unknown"),
    "bad_name": (
        "value",
        f"under a name that is empty, unprintable or over {MAX_NAME_CHARACTERS} characters",
    ),
    "too_many_names": ("value", f"past the limit of {MAX_METRICS} names"),
    "flood": ("byte", "from the middle of over 1 MiB written between two samples"),
}
"""For each cause of dropped input, the unit that is counted and the explanation shown to the user."""


class Dropped(Struct):
    """How much of a metrics file was dropped for one cause."""

    count: int
    first: str
    """Where it first happened: a line number or a metric's name.

    Raw lines are not kept, as the journal is permanent.
    """


class Progress(Struct, omit_defaults=True):
    """How far the file has been read, and the last value of each name."""

    offset: int = 0
    checksum: int = 0
    """A checksum of the bytes just before the offset.

    It changes if the job overwrites the file, as with > for >>.
    """
    metrics: dict[str, float] = {}
    not_finite: set[str] = set()
    """The names whose last value was NaN or infinite."""
    ratio: float | None = None
    lines: int | None = 0
    """How many lines have been read. None once some were skipped unread."""
    dropped: dict[str, Dropped] = {}
    """What was dropped, by a key of `_CAUSES`."""

    @property
    def warning(self) -> str:
        """A message for the user about what was dropped and why. Empty if nothing was."""
        parts = [
            f"{plural(dropped.count, _CAUSES[cause][0])} {_CAUSES[cause][1]}"
            + (f" (first: {dropped.first})" if dropped.first else "")
            for cause, dropped in self.dropped.items()
            if cause in _CAUSES
        ]
        return f"Dropped from $ROTA_METRICS_FILE: {'; '.join(parts)}." if parts else ""

    def read(self, path: Path, *, last: bool = False) -> list[MetricPoint]:
        """The points written since the previous call. A final line without a newline is read only with `last`."""
        try:
            # The job may have replaced the file with a symlink or a pipe, and the agent may be root.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return []
        try:
            lines = self._new_lines(descriptor, last)
        except OSError:
            return []
        finally:
            os.close(descriptor)
        return [point for line in lines for point in self._process_line(line)]

    def _new_lines(self, descriptor: int, last: bool) -> list[bytes]:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return []
        if self._checksum(descriptor) != self.checksum:
            self.offset = self.lines = 0
        unread = max(0, status.st_size - self.offset)
        if unread <= MAX_READ_BYTES:
            lines = os.pread(descriptor, unread, self.offset).split(b"\n")
        else:
            half = MAX_READ_BYTES // 2
            head = os.pread(descriptor, half, self.offset).split(b"\n")[:-1]
            lines = head + os.pread(descriptor, half, status.st_size - half).split(b"\n")[1:]
            self._drop("flood", "", unread + 1 - sum(len(line) + 1 for line in lines))
            self.lines = None
        self.offset = status.st_size
        if lines and not last and len(lines[-1]) <= MAX_LINE_BYTES:
            self.offset -= len(lines.pop())
        self.checksum = self._checksum(descriptor)
        return lines

    def _checksum(self, descriptor: int) -> int:
        length = min(self.offset, _CHECKED_BYTES)
        return zlib.crc32(os.pread(descriptor, length, self.offset - length))

    def _process_line(self, line: bytes) -> list[MetricPoint]:
        if self.lines is not None:
            self.lines += 1
        numbers = self._numbers(line) if line.strip() else {}
        step = _step(numbers.pop("step", None))
        ratio = numbers.pop("progress", math.nan)
        if math.isfinite(ratio):
            self.ratio = min(1.0, max(0.0, ratio))
        points = []
        for name, value in numbers.items():
            if not math.isfinite(value):
                # A run that has diverged must not keep its last finite loss, which could rank it among the best.
                self.metrics.pop(name, None)
                self._drop("not_finite", repr(name))
                if len(self.not_finite) < MAX_METRICS:
                    self.not_finite.add(name)
            elif name in self.metrics or len(self.metrics) < MAX_METRICS:
                self.metrics[name] = value
                self.not_finite.discard(name)
                points.append(MetricPoint(name, value, step))
            else:
                self._drop("too_many_names", repr(name))
        return points

    def _numbers(self, line: bytes) -> dict[str, float]:
        document = _parse(line)
        if isinstance(document, str):
            self._drop(document, f"line {self.lines}" if self.lines else "")
            return {}
        numbers = {}
        for name, value in _flattened(document):
            if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
                self._drop("bad_name", f"line {self.lines}" if self.lines else "")
            elif (number := _number(value)) is not None:
                numbers[name] = number
            elif value is not None or name not in ("step", "progress"):
                self._drop("not_number", repr(name))
        return numbers

    def _drop(self, cause: str, place: str, count: int = 1) -> None:
        self.dropped.setdefault(cause, Dropped(0, place)).count += count


def thin(points: list[MetricPoint], limit: int) -> list[MetricPoint]:
    """Downsample to at most `limit` points, evenly spaced within each metric and keeping its last."""
    if len(points) <= limit:
        return points
    by_name: dict[str, list[MetricPoint]] = {}
    for point in points:
        by_name.setdefault(point.name, []).append(point)
    each = max(1, limit // len(by_name))
    kept = [point for series in by_name.values() for point in series[:: -math.ceil(len(series) / each)][::-1]]
    return kept[:limit]


def _parse(line: bytes) -> dict[str, object] | str:
    """Parse a line to a JSON object, or return the key in `_CAUSES` that says why it is not one."""
    if len(line) > MAX_LINE_BYTES:
        return "long_line"
    try:
        # The json module accepts NaN, which Python jobs write, and the rest of such a line is still useful.
        document = json.loads(line.decode("utf-8-sig").rstrip(", \r"), parse_int=float)
    except (ValueError, RecursionError):
        return "not_json"
    return document if isinstance(document, dict) else "not_object"


def _flattened(document: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Flatten nested objects, so {"val": {"loss": 1}} gives `val/loss`. The name limit bounds the depth."""
    for key, value in document.items():
        if isinstance(value, dict) and len(prefix) + len(key) < MAX_NAME_CHARACTERS:
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _number(value: object) -> float | None:
    """The value as a number, or None. Quoted numbers count, since shell scripts often write them so."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return float(value)
    return value if isinstance(value, float) else None


def _step(value: float | None) -> int | None:
    return int(value) if value is not None and abs(value) <= MAX_STEP else None
