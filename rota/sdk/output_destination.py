"""Writing fetched outputs into the user's folder."""

import filecmp
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from rota.fs.atomic import DRAFT_PREFIX
from rota.fs.frames import BadStream, Item, Reader, file_key
from rota.fs.receiving import FolderReceiver
from rota.schemas.base import codec
from rota.schemas.http.outputs import Entry
from rota.sdk.output_sources import OutputSources, WantedPart

if TYPE_CHECKING:
    pass

Progress = Callable[[int, int | None], None]
"""Told the bytes that have arrived, and how many there are in all if that is known."""


class Destination:
    """The folder of one `get_outputs`. A hidden file lists what has arrived until all has, so a second call resumes."""

    def __init__(self, top: Path, sources: OutputSources, progress: Progress | None) -> None:
        self.top = top
        self.sizes: dict[str, int] = {}
        self.writers: dict[str, str] = {}
        """The node that each path came from."""
        self.links_left_out: list[str] = []
        self.arrived: dict[str, dict[str, int]] = defaultdict(dict)
        """The sizes of whole files by `file_key`, for each part."""
        self.unfinished: set[str] = set()
        """The parts that have begun to arrive, and not ended."""
        self._sources = sources
        self._progress = progress
        self._received_bytes, self._total_bytes = 0, sources.total_bytes
        named = hashlib.sha256(f"{sources.experiment} {sources.single_job}".encode()).hexdigest()[:16]
        self._record = top / f"{DRAFT_PREFIX}get-{named}"

    def __enter__(self) -> "Destination":
        with suppress(FileNotFoundError, codec.Malformed):
            self.arrived |= codec.decode(self._record.read_bytes(), dict[str, dict[str, int]])
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not ((failure or self.unfinished) and any(self.arrived.values())):
            self._record.unlink(missing_ok=True)
        else:
            with suppress(OSError):
                self._record.write_bytes(codec.encode(self.arrived))

    def receiver(self, wanted: WantedPart, stored: bool) -> "JobReceiver":
        return JobReceiver(self, wanted, self._sources.prefix(wanted.job))

    def count(self, size: int) -> None:
        self._received_bytes += size
        if self._progress:
            self._progress(self._received_bytes, self._total_bytes)


class JobReceiver(FolderReceiver):
    """Where two nodes of a gang hold different files at one path, both are kept."""

    accepts_changed = True

    def __init__(self, destination: Destination, wanted: WantedPart, prefix: str) -> None:
        super().__init__(wanted.job, destination.top / prefix, self._count)
        self._destination = destination
        self._prefix = prefix
        self._node = wanted.part.node
        self._part = f"{wanted.job} {wanted.attempt} {self._node}"
        self._arrived = destination.arrived[self._part]
        self._doubles: dict[str, str] = {}
        self._placed: str | None = None
        self._counted = 0

    def whole_files(self) -> dict[str, int]:
        return self._arrived

    def begin(self) -> None:
        if self._prefix and self.top.is_symlink():
            raise BadStream(f"the folder {self.job!r} would take the place of a link")
        self._count(-self._counted)  # a stream that resumes counts what has arrived again
        self._destination.unfinished.add(self._part)
        super().begin()

    def place(self, entry: Entry) -> bytes | None:
        path, destination = self._prefix + os.fsdecode(entry.path), self._destination
        if entry.kind == "link" and _leaves(path, os.fsdecode(entry.target)):
            destination.links_left_out.append(path)
            return None
        if entry.kind != "folder":
            if destination.writers.setdefault(path, self._node) != self._node:
                name = PurePosixPath(path)
                self._doubles[path] = str(name.with_stem(f"{name.stem}.from-{self._node}"))
                path = self._doubles[path]
            self._placed = path
        return os.fsencode(path.removeprefix(self._prefix))

    def take(self, item: Item, reader: Reader) -> None:
        entry, self._placed = item.entry, None
        key = file_key(self.job, entry.path, entry.size, entry.mtime_ns)
        self._arrived.pop(key, None)
        super().take(item, reader)
        if self._placed is not None:
            self._destination.sizes[self._placed] = entry.size
            if self._placed not in self._doubles.values():
                self._arrived[key] = entry.size

    def finish(self) -> None:
        super().finish()
        self._destination.unfinished.discard(self._part)
        top = self._destination.top
        for path, double in self._doubles.items():
            if _same(top / path, top / double):
                (top / double).unlink()
                del self._destination.sizes[double]

    def _count(self, size: int) -> None:
        self._counted += size
        self._destination.count(size)


def _leaves(path: str, target: str) -> bool:
    """A link may climb only at its start: after another link, `..` could lead anywhere."""
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    return target.startswith("/") or climbs > path.count("/") or parts[:climbs] != ("..",) * climbs


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return one.exists() and filecmp.cmp(one, other, shallow=False)
