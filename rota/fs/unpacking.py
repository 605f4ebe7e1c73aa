"""Writing files that came from elsewhere into a folder, and nowhere but there.

Links may be made, but none is ever followed: not one from the archive, nor one that was there before.
"""

import os
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from rota.fs.os_errors import writing
from rota.schemas.base.paths import is_inside

CHUNK_BYTES = 1024**2
DRAFT_PREFIX = ".rota-draft-"


class UnsafeArchive(ValueError):
    """A phrase that says what is wrong with it."""


class Limits(NamedTuple):
    size_bytes: int
    entries: int


def obstacle(top: Path, path: str) -> Path | None:
    """The file or link that stands where one of a path's folders should be."""
    place = top
    for name in path.split("/")[:-1]:
        place /= name
        if place.is_symlink() or (place.exists() and not place.is_dir()):
            return place
    return None


@contextmanager
def replacing(target: Path, executable: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the target's place in one step, if the block ends well."""
    draft = _draft_beside(target)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with writing(target):
        try:
            with open(os.open(draft, flags, 0o777 if executable else 0o666), "wb") as file:
                yield file
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)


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


def unpack(
    source: IO[bytes],
    top: Path,
    limits: Limits | None = None,
    rename: Callable[[tarfile.TarInfo], str | None] = lambda member: member.name,
) -> dict[str, int]:
    """Unpack a tar stream, compressed or not, and give each file's size by its path.

    `rename` gives a member's path, or None to leave it out. Owners and special modes are dropped.
    """
    sizes: dict[str, int] = {}
    total_bytes = 0
    try:
        with tarfile.open(fileobj=source, mode="r|*", bufsize=64 * 1024) as archive:
            for count, member in enumerate(archive, start=1):
                total_bytes += member.size
                if limits and (total_bytes > limits.size_bytes or count > limits.entries):
                    raise UnsafeArchive(
                        f"it holds more than {limits.size_bytes >> 20} MB or {limits.entries:,} files"
                    )
                member.name = member.name.removeprefix("./")
                if member.name == "." or (path := rename(member)) is None:
                    continue
                _write(archive, member, _place(top, path))
                if not member.isdir():
                    sizes[path] = member.size
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise UnsafeArchive(f"it is not a whole tar archive ({error})") from None
    return sizes


def _place(top: Path, path: str) -> Path:
    if not is_inside(path):
        raise UnsafeArchive(f"{path!r} would land outside its folder")
    if found := obstacle(top, path):
        raise UnsafeArchive(f"{path!r} would be written through {found.name!r}, which is not a folder")
    (top / path).parent.mkdir(parents=True, exist_ok=True)
    return top / path


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    if member.isdir():
        if target.is_symlink():
            raise UnsafeArchive(f"the folder {member.name!r} would take the place of a link")
        target.mkdir(exist_ok=True)
    elif member.issym() and member.linkname and "\0" not in member.linkname:
        link(target, member.linkname)
    elif member.isreg() and (content := archive.extractfile(member)):
        with content, replacing(target, executable=bool(member.mode & 0o100)) as file:
            shutil.copyfileobj(content, file, CHUNK_BYTES)
    else:
        raise UnsafeArchive(f"{member.name!r} is not a file, a folder or a symbolic link")
