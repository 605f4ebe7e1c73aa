"""Operating-system errors that name the path which the user knows, and say what to do."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

_FIXES = {
    errno.ENOSPC: "free some space on that disk",
    errno.EDQUOT: "free some space, or ask for a larger quota",
    errno.EROFS: "use a folder on a writable disk",
    errno.EFBIG: "raise the limit on file sizes (`ulimit -f`), or use another disk",
}


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report an OSError against `path` if it names no file, as a failed write does, or a temporary file
    beside it.
    """
    try:
        yield
    except OSError as error:
        if not (is_unnamed_disk_error(error) or _is_temporary_file(error.filename, os.fspath(path))):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def is_unnamed_disk_error(error: OSError) -> bool:
    """Whether this is a disk error, such as a full disk, that does not name the file being written."""
    return error.errno in _FIXES and error.filename is None


def describe(error: OSError) -> str:
    """One sentence, such as `/data/model: No space left on device; free some space on that disk.`"""
    if error.errno == errno.ENOENT and (lost := lost_working_folder()) and not _is_absolute(error.filename):
        return f"{lost}."
    place = f"{error.filename}: " if error.filename else ""
    fix = _FIXES.get(error.errno or 0)
    return f"{place}{error.strerror}; {fix}." if fix else f"{place}{error.strerror}."


def lost_working_folder() -> str | None:
    """An error message if the current folder has been deleted, and otherwise None."""
    try:
        os.getcwd()
    except FileNotFoundError:
        try:
            name = os.readlink("/proc/self/cwd").removesuffix(" (deleted)")
        except OSError:
            name = os.environ.get("PWD", "")
        return f"The current folder {name + ' ' * bool(name)}has been deleted; `cd` to one that exists"
    return None


def _is_absolute(filename: object) -> bool:
    return isinstance(filename, str | os.PathLike) and os.path.isabs(filename)


def _is_temporary_file(filename: object, path: str) -> bool:
    if not isinstance(filename, str | os.PathLike):
        return False
    folder, name = os.path.split(os.path.abspath(filename))
    return name.startswith(".") and folder == os.path.dirname(os.path.abspath(path))
