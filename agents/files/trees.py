"""Walking folders that jobs may be changing: their size on disk, and whether their files have changed."""

import hashlib
import os
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

_BLOCK_BYTES = 512


def walk(top: Path, skipped: Container[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """`top` and all below it, except entries with a `skipped` name. It follows no link and enters no mount."""
    try:
        first = os.lstat(top)
    except OSError:
        return
    pending = [(str(top), first)]
    while pending:
        path, status = pending.pop()
        yield path, status
        if stat.S_ISDIR(status.st_mode) and status.st_dev == first.st_dev:
            for name in names_in(path):
                if name not in skipped:
                    with suppress(OSError):
                        pending.append((f"{path}/{name}", os.lstat(f"{path}/{name}")))


def names_in(folder: Path | str) -> list[str]:
    """Empty if the folder is missing or cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def modified_at(path: Path) -> float:
    """0 if the path is missing."""
    try:
        return path.lstat().st_mtime
    except OSError:
        return 0.0


class Sizes:
    """Adds up blocks on disk. It remembers hard links from one call to the next, so that a file counts once."""

    def __init__(self) -> None:
        self._links_left: dict[tuple[int, int], int] = {}

    def used(self, top: Path) -> int:
        """A file counts where it is first met."""
        return sum(size for size, is_first, _ in self._entries(top) if is_first)

    def freed(self, top: Path) -> int:
        """A file counts where its last link is met, since deleting the others frees nothing."""
        return sum(size for size, _, is_last in self._entries(top) if is_last)

    def _entries(self, top: Path) -> Iterator[tuple[int, bool, bool]]:
        for _, status in walk(top):
            key, size = (status.st_dev, status.st_ino), status.st_blocks * _BLOCK_BYTES
            is_first = key not in self._links_left
            links = 1 if stat.S_ISDIR(status.st_mode) else status.st_nlink
            if left := self._links_left.pop(key, links) - 1:
                self._links_left[key] = left
            yield size, is_first, not left


def fingerprint(code: Path, synced: Path) -> bytes:
    """A hash of the names, sizes and times in a folder of code, which changes when a job writes there.

    It leaves out what comes back by itself: Python's bytecode, and the links to the synced folders under `synced`.
    """
    lines = []
    for path, status in walk(code, skipped=("__pycache__",)):
        if stat.S_ISDIR(status.st_mode):
            continue
        with suppress(OSError):
            if stat.S_ISLNK(status.st_mode) and os.readlink(path).startswith(f"{synced}/"):
                continue
        name = os.fsencode(path.removeprefix(str(code)))
        lines.append(b"%s\0%d %d %d" % (name, status.st_mode, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(b"\0".join(sorted(lines))).hexdigest().encode()
