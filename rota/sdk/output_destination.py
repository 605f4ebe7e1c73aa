"""Writing fetched outputs into the user's folder."""

import filecmp
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rota.fs import windows
from rota.fs.atomic import DRAFT_PREFIX
from rota.fs.frames import BadStream, Item, Reader, file_key
from rota.fs.receiving import FolderReceiver
from rota.schemas.base import codec
from rota.schemas.http.outputs import Entry
from rota.sdk.output_sources import OutputSources, WantedPart

Progress = Callable[[int, int | None], None]
"""A callback that gets the bytes received so far, and the total if that is known."""


class Destination:
    """The local folder into which one `get_outputs` call writes.

    If the download is incomplete, a hidden file records which files have arrived, so that the next call
    resumes.
    """

    def __init__(self, top: Path, sources: OutputSources, progress: Progress | None) -> None:
        self.top = top
        self.sizes: dict[str, int] = {}
        self.writers: dict[str, str] = {}
        """The node that each path came from."""
        self.links_left_out: list[str] = []
        self.arrived: dict[str, dict[str, int]] = defaultdict(dict)
        """For each part (one attempt's outputs on one node), the sizes of its complete files by `file_key`.
        """
        self.unfinished: set[str] = set()
        """The parts whose download has started and not finished."""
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
        with suppress(
            OSError
        ):  # on a full or read-only disk, the error about the user's file is the one to show
            if (failure or self.unfinished) and any(self.arrived.values()):
                self._record.write_bytes(codec.encode(self.arrived))
            else:
                self._record.unlink(missing_ok=True)

    def receiver(self, wanted: WantedPart, stored: bool) -> "JobReceiver":
        return JobReceiver(self, wanted, self._sources.prefix(wanted.job))

    def count(self, size: int) -> None:
        self._received_bytes += size
        if self._progress:
            self._progress(self._received_bytes, self._total_bytes)


class JobReceiver(FolderReceiver):
    """Writes one attempt's outputs from one node into the destination folder.

    If two nodes of a gang have different files at the same path, the later one is kept as
    `NAME.from-NODE.EXT`.
    """

    accepts_changed = True

    def __init__(self, destination: Destination, wanted: WantedPart, prefix: str) -> None:
        super().__init__(wanted.job, destination.top / prefix, self._count)
        self._destination = destination
        self._prefix = prefix
        self._node = wanted.part.node
        self._part = f"{wanted.job} {wanted.attempt} {self._node}"
        self._arrived = destination.arrived[self._part]
        self._duplicates: dict[str, str] = {}
        self._placed: str | None = None
        self._counted = 0

    def whole_files(self) -> dict[str, int]:
        return self._arrived

    def begin(self) -> None:
        if self._prefix and self.top.is_symlink():
            raise BadStream(f"the folder {self.job!r} would take the place of a link")
        self._count(-self._counted)  # a resumed stream counts the bytes already received again
        self._destination.unfinished.add(self._part)
        super().begin()

    def place(self, entry: Entry) -> bytes | None:
        on_windows, destination = windows.is_windows(), self._destination
        name = (
            windows.storable(entry.path.decode(errors="replace")) if on_windows else os.fsdecode(entry.path)
        )
        path = self._prefix + name
        if entry.kind == "link" and (on_windows or _escapes_folder(path, os.fsdecode(entry.target))):
            destination.links_left_out.append(path)
            return None
        if entry.kind != "folder":
            if destination.writers.setdefault(path, self._node) != self._node:
                first = PurePosixPath(path)
                self._duplicates[path] = str(first.with_stem(f"{first.stem}.from-{self._node}"))
                path = self._duplicates[path]
            self._placed = path
        return os.fsencode(path.removeprefix(self._prefix))

    def receive(self, item: Item, reader: Reader) -> None:
        entry, self._placed = item.entry, None
        key = file_key(self.job, entry.path, entry.size, entry.mtime_ns)
        self._arrived.pop(key, None)
        super().receive(item, reader)
        if self._placed is not None:
            self._destination.sizes[self._placed] = entry.size
            if self._placed not in self._duplicates.values():
                self._arrived[key] = entry.size

    def finish(self) -> None:
        super().finish()
        self._destination.unfinished.discard(self._part)
        top = self._destination.top
        for path, duplicate in self._duplicates.items():
            if _same_content(top / path, top / duplicate):
                (top / duplicate).unlink()
                del self._destination.sizes[duplicate]

    def _count(self, size: int) -> None:
        self._counted += size
        self._destination.count(size)


def _escapes_folder(path: str, target: str) -> bool:
    """Whether a symbolic link at `path` could point outside the destination folder.

    `..` is allowed only at the start of the target, because after another link it could lead anywhere.
    """
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    return target.startswith("/") or climbs > path.count("/") or parts[:climbs] != ("..",) * climbs


def _same_content(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return one.exists() and filecmp.cmp(one, other, shallow=False)
