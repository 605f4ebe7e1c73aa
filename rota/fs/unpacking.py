"""Unpack archives and replace files atomically, without ever writing outside the target folder.

Links may be created but are never followed, whether they came from the archive or were there before.
"""

import shutil
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from rota.fs.atomic import link, replacing
from rota.schemas.base.paths import is_inside

CHUNK_BYTES = 1024**2


class UnsafeArchive(ValueError):
    """An archive is damaged or too large, or would write outside its folder. The message is a phrase."""


class Limits(NamedTuple):
    """The most that an archive may unpack to."""

    size_bytes: int
    entries: int


def obstacle(top: Path, path: str) -> Path | None:
    """The first parent of `path` below `top` that is a file or a link instead of a folder, if any."""
    place = top
    for name in path.split("/")[:-1]:
        place /= name
        if place.is_symlink() or (place.exists() and not place.is_dir()):
            return place
    return None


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
                _write(archive, member, _safe_target(top, path))
                if not member.isdir():
                    sizes[path] = member.size
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise UnsafeArchive(f"it is not a whole tar archive ({error})") from None
    return sizes


def _safe_target(top: Path, path: str) -> Path:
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
        with content, replacing(target, 0o777 if member.mode & 0o100 else 0o666) as file:
            shutil.copyfileobj(content, file, CHUNK_BYTES)
    else:
        raise UnsafeArchive(f"{member.name!r} is not a file, a folder or a symbolic link")
