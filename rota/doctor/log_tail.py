"""Read the end of a role's log."""

import os
from pathlib import Path

TAIL_BYTES = 256 * 1024


def log_tail(path: Path) -> str:
    """The whole lines among the file's last bytes."""
    with path.open("rb") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        data = file.read(TAIL_BYTES)
    return (data.partition(b"\n")[2] if start else data).decode(errors="replace")
