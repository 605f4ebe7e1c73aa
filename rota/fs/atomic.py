"""Atomic writes: a file or a link is made under a temporary name, and then renamed over its target."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from rota.fs.os_errors import writing

DRAFT_PREFIX = ".rota-draft-"
"""The prefix of temporary files' names. Folder listings skip them, since a killed writer can leave one."""


@contextmanager
def replacing(target: Path, mode: int = 0o666, *, durable: bool = False) -> Iterator[IO[bytes]]:
    """A new file that replaces `target` in one step, unless the block raises. The umask applies to `mode`.

    With `durable`, the content and the rename are flushed to disk, so that both survive a power cut.
    """
    draft = _draft_beside(target)
    with writing(target):
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with open(descriptor, "wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(descriptor)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    if durable:
        _flush_folder(target.parent)


def link(target: Path, to: str | Path) -> None:
    """Put a symbolic link in a file's or another link's place, in one step."""
    draft = _draft_beside(target)
    try:
        draft.symlink_to(to)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _draft_beside(target: Path) -> Path:
    return target.with_name(DRAFT_PREFIX + os.urandom(8).hex())


def _flush_folder(folder: Path) -> None:
    """Fsync a folder, so that a rename in it survives a power cut.

    Errors are ignored: some file systems cannot do this, and some folders cannot be read.
    """
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
