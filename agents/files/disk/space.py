"""Whether the file systems that a node writes to have room for more work."""

import os
from contextlib import suppress
from pathlib import Path

from rota.schemas.base.units import format_size

DEFAULT_FREE_BYTES = 2 << 30
DEFAULT_FREE_SHARE = 0.05
FREE_INODES = 1000
FREE_INODES_SHARE = 0.01
RESUME_FACTOR = 1.5
"""A node that was short needs this many times the minimum to take work again, so that it does not flap."""


def shortage(folders: list[Path], min_free_bytes: int | None, *, resuming: bool) -> str:
    """Why there is too little room, or an empty string.

    The text has no current reading, because each change to it is a fact in the journal.
    """
    factor = RESUME_FACTOR if resuming else 1
    for folder in folders if min_free_bytes != 0 else ():
        with suppress(OSError):
            disk = os.statvfs(folder)
            default = min(DEFAULT_FREE_BYTES, int(disk.f_blocks * disk.f_frsize * DEFAULT_FREE_SHARE))
            least = default if min_free_bytes is None else min_free_bytes
            name = str(folder).encode(errors="replace").decode()[-500:]
            if disk.f_bavail * disk.f_frsize < least * factor:
                return f"the disk of {name} needs {format_size(int(least * RESUME_FACTOR))} free"
            least = min(FREE_INODES, int(disk.f_files * FREE_INODES_SHARE))
            if disk.f_favail < least * factor:
                return f"the disk of {name} needs {int(least * RESUME_FACTOR):,} free inodes"
    return ""
