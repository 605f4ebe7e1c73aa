"""Shipped code: a folder as a tar.gz whose bytes depend only on what the files hold."""

import codecs
import gzip
import hashlib
import io
import os
import stat
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rota.schemas.ignoring import Patterns

MAX_CODE_BYTES = 100 * 1024**2
MAX_CODE_FILES = 100_000
IGNORE_FILES = (".gitignore", ".rotaignore")
"""Read in this order, so `!name` in .rotaignore ships what git ignores."""
_NEVER_SHIPPED = {".git", "__pycache__"}
_LARGEST_NAMED = 5
_FILE_TIME = 946_684_800
"""Every file's, so that touching one changes nothing. It is in 2000, because zip tools refuse 1970."""


class PackingError(ValueError):
    """One sentence with the cause and the fix."""


class Packed(NamedTuple):
    digest: str
    data: bytes
    files: int


class _Found(NamedTuple):
    name: str
    status: os.stat_result


_Rules = list[tuple[str, Patterns]]
"""Each folder's patterns, from the outermost in, beside that folder's path within the code."""


def pack_code(folder: Path, extra_ignore_files: Sequence[str] = ()) -> Packed:
    if not folder.is_dir():
        raise PackingError(f"The code folder {folder} does not exist: set `code` to a folder.")
    try:
        found = _within_limits(folder, _walk(folder, "", [], (*IGNORE_FILES, *extra_ignore_files)))
        buffer = io.BytesIO()
        with (
            gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=3, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w") as archive,
        ):
            for entry in found:
                _add(archive, folder, entry)
    except OSError as error:
        raise PackingError(
            f"Cannot ship {error.filename or folder} ({error.strerror or error}): "
            "make it readable, or list it in .rotaignore."
        ) from None
    data = buffer.getvalue()
    files = sum(not stat.S_ISDIR(entry.status.st_mode) for entry in found)
    return Packed(hashlib.sha256(data).hexdigest(), data, files)


def _walk(folder: Path, prefix: str, rules: _Rules, ignore_files: Sequence[str]) -> Iterator[_Found]:
    """As git does it: the innermost rule wins, and nothing comes back from a folder that is ignored."""
    rules = [*rules, (prefix, _read_rules(folder, ignore_files))]
    for name in sorted(set(os.listdir(folder)) - _NEVER_SHIPPED):
        status = os.lstat(folder / name)
        is_folder = stat.S_ISDIR(status.st_mode)
        if _is_ignored(prefix + name, is_folder, rules):
            continue
        if is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield _Found(prefix + name, status)
        if is_folder:
            yield from _walk(folder / name, f"{prefix}{name}/", rules, ignore_files)


def _read_rules(folder: Path, ignore_files: Sequence[str]) -> Patterns:
    lines = []
    for path in (folder / name for name in ignore_files):
        if path.is_file():
            text = os.fsdecode(
                path.read_bytes().removeprefix(codecs.BOM_UTF8)
            )  # as the names that it must match
            if "\0" in text:
                raise PackingError(f"{path} is not UTF-8 text: save it as UTF-8.")
            lines += text.splitlines()
    return Patterns(lines)


def _is_ignored(path: str, is_folder: bool, rules: _Rules) -> bool:
    for prefix, patterns in reversed(rules):
        verdict = patterns.ignore(path.removeprefix(prefix), is_folder)
        if verdict is not None:
            return verdict
    return False


def _within_limits(folder: Path, walk: Iterator[_Found]) -> list[_Found]:
    found = list(islice(walk, MAX_CODE_FILES + 1))
    files = [entry for entry in found if stat.S_ISREG(entry.status.st_mode)]
    total_bytes = sum(entry.status.st_size for entry in files)
    if total_bytes > MAX_CODE_BYTES:
        largest = sorted(files, key=lambda entry: -entry.status.st_size)[:_LARGEST_NAMED]
        names = ", ".join(f"{entry.name} ({_megabytes(entry.status.st_size)})" for entry in largest)
        raise PackingError(
            f"The code in {folder} is {_megabytes(total_bytes)}, over the limit of 100 MB; its largest files "
            f"are {names}: list what jobs do not need in .rotaignore."
        )
    if len(found) > MAX_CODE_FILES:
        fullest = Counter(entry.name.partition("/")[0] for entry in found).most_common(1)[0][0]
        raise PackingError(
            f"The code in {folder} has more than {MAX_CODE_FILES:,} files, most of them in {fullest}: "
            "list what jobs do not need in .rotaignore."
        )
    return found


def _megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1024**2:,.1f} MB"


def _add(archive: tarfile.TarFile, folder: Path, entry: _Found) -> None:
    member = tarfile.TarInfo(entry.name)
    member.mtime = _FILE_TIME
    member.mode = 0o755 if entry.status.st_mode & stat.S_IXUSR else 0o644
    if stat.S_ISDIR(entry.status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
    elif stat.S_ISLNK(entry.status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, _link_target(folder, folder / entry.name)
        archive.addfile(member)
    else:
        member.size = entry.status.st_size
        with open(folder / entry.name, "rb") as file:
            archive.addfile(member, file)


def _link_target(folder: Path, link: Path) -> str:
    """A link within the code is made relative, and one that leaves it absolute, as to a shared data set."""
    place = link.parent.resolve()
    target = Path(os.path.normpath(place / os.readlink(link)))
    return os.path.relpath(target, place) if target.is_relative_to(folder.resolve()) else str(target)
