"""Hide the files that Rota stores from the machine's other accounts, whatever the umask.

The agent's umask is inherited by jobs and must stay as the user set it, so modes are set explicitly.
"""

import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

PRIVATE = 0o700
"""The mode of a folder that only its owner may use."""
TRAVERSABLE = 0o711
"""The mode of a folder that others may enter but not list, so that jobs under other accounts reach theirs."""
PRIVATE_UMASK = 0o077


def make_folder(folder: Path, mode: int = PRIVATE) -> bool:
    """Create a folder with exactly this mode, and missing parents as traversable. False if it existed."""
    if folder.is_dir():
        return False
    if not folder.parent.exists():
        make_folder(folder.parent, TRAVERSABLE)
    try:
        folder.mkdir(mode)
    except FileExistsError:
        if folder.is_dir():  # another process or thread created it first
            return False
        raise
    made = stat.S_IMODE(folder.stat().st_mode)
    if mode & ~made:  # the umask took bits away
        folder.chmod(made | mode)
    return True


def private_folder(folder: Path) -> None:
    """Create a private folder, or make an existing one private. It may be a link to another disk."""
    if not make_folder(folder):
        restrict(folder.resolve())


def restrict(path: Path, allowed: int = PRIVATE) -> None:
    """Remove every group and other permission that is not in `allowed`.

    Links, sticky folders such as /tmp, and what belongs to another account are left as they are.
    If the file system refuses the change, a warning is logged, since that should not prevent a start.
    """
    try:
        status = path.lstat()
        excess = status.st_mode & 0o077 & ~allowed
        shared = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        if excess and status.st_uid == os.geteuid() and not (shared or stat.S_ISLNK(status.st_mode)):
            path.chmod(stat.S_IMODE(status.st_mode) & ~excess)
    except FileNotFoundError:
        pass
    except OSError as error:
        log.warning("%s could not be made private (%s); other accounts may read it.", path, error.strerror)


def restrict_any_folder(path: Path) -> None:
    """Remove a folder's group and other permissions, whoever owns it.

    It works on a descriptor, because another account that owns the folder could swap it for a link meanwhile.
    """
    with suppress(OSError):  # it is not a folder, or this account may not change it
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if (mode := stat.S_IMODE(os.fstat(descriptor).st_mode)) & 0o077:
                os.fchmod(descriptor, mode & ~0o077)
        finally:
            os.close(descriptor)


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`, which creates the file with mode 0600."""
    return os.open(path, flags, 0o600)
