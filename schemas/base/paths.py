"""Relative paths that came from another machine, and must stay inside their folder."""

import os

MAX_PATH_BYTES = 3072
MAX_NAME_BYTES = 255


def is_inside(path: str) -> bool:
    """Whether a path is relative, has no empty, `.` or `..` segment, and is within file systems' length limits."""
    try:
        raw = os.fsencode(path)
    except UnicodeEncodeError:
        return False
    plain = all(name not in (b"", b".", b"..") and len(name) <= MAX_NAME_BYTES for name in raw.split(b"/"))
    return plain and len(raw) <= MAX_PATH_BYTES and b"\0" not in raw
