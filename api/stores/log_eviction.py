"""One experiment's folder of logs on a gateway: what it holds, and freeing space in it. Every function blocks."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rota.api.stores.logs import BLOCK_BYTES, LogFile
from rota.fs.permissions import open_private

KEPT_BYTES = 64 * 1024
"""How much of the start and of the end of a log is kept when it is cut."""
LOG_NAME = re.compile(r"(.+)\.([0-9]+)\.([0-9]+)")
"""A log's file name: its job, attempt and rank."""
_ARCHIVED = "archived"
"""A file with a line `NAME SIZE` for each log of the folder that is in the blob store."""


class Contents(NamedTuple):
    """A folder's size on disk, and the status of each log in it by name."""

    size: int
    logs: dict[str, os.stat_result]


def list_logs(folder: Path) -> Contents:
    size, logs = 0, {}
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        size = _on_disk(folder.stat())
        for entry in entries:
            with suppress(FileNotFoundError):
                size += _on_disk(entry.stat())
                if LOG_NAME.fullmatch(entry.name):
                    logs[entry.name] = entry.stat()
    return Contents(size, logs)


def unarchived(folder: Path, contents: Contents) -> list[str]:
    lines: set[bytes] = set()
    with suppress(FileNotFoundError):
        lines = set((folder / _ARCHIVED).read_bytes().splitlines())
    return [name for name, status in contents.logs.items() if _line(name, status.st_size) not in lines]


def mark_archived(folder: Path, sizes: dict[str, int]) -> int:
    """Record logs as archived, which saves a restarted gateway from asking the blob store. Returns the bytes added."""
    with suppress(OSError), open(folder / _ARCHIVED, "ab", opener=open_private) as file:
        before = _on_disk(os.fstat(file.fileno()))
        file.write(b"".join(_line(name, size) + b"\n" for name, size in sizes.items()))
        file.flush()
        return _on_disk(os.fstat(file.fileno())) - before
    return 0


def shrink(folder: Path, wanted_bytes: int, only_here: Container[str]) -> Contents:
    """Free about `wanted_bytes`, and return what is left. No chunk may be written to the folder meanwhile.

    First go the logs that are archived, which are those not in `only_here`. Then the middle of the largest logs, then
    all their content, and only then whole files: a file that is left tells its reader what is missing, and why.
    """
    largest = sorted(list_logs(folder).logs.items(), key=lambda each: -each[1].st_blocks)
    steps: list[tuple[str, int | None]] = [(name, None) for name, _ in largest if name not in only_here]
    largest = [each for each in largest if each[0] in only_here]
    steps += [(name, KEPT_BYTES) for name, status in largest if _on_disk(status) > 3 * KEPT_BYTES]
    steps += [(name, 0) for name, status in largest if _on_disk(status) > 2 * BLOCK_BYTES]
    steps += [(name, None) for name, _ in sorted(largest, key=lambda each: each[1].st_mtime)]
    for name, kept_bytes in steps:
        if wanted_bytes <= 0:
            break
        file = LogFile(f"{folder}/{name}")
        before = _size_of(file)
        try:
            file.delete() if kept_bytes is None else file.cut(kept_bytes)
        except OSError:  # cutting needs a little free space
            Path(f"{file.path}.new").unlink(missing_ok=True)
            file.delete()
        wanted_bytes -= before - _size_of(file)
    return list_logs(folder)


def _size_of(file: LogFile) -> int:
    return sum(_on_disk(os.stat(path)) for path in file.paths if os.path.exists(path))


def _on_disk(status: os.stat_result) -> int:
    return status.st_blocks * 512


def _line(name: str, size: int) -> bytes:
    return b"%s %d" % (os.fsencode(name), size)
