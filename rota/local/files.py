"""Files that hold secrets or must never be seen half written."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, content: str) -> None:
    """Replace a file in one step, with mode 0600, and have it on disk before returning."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
