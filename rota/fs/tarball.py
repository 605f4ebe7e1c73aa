"""Pack a code folder for shipping, as a reproducible tar.gz: the same contents always give the same bytes."""

import codecs
import gzip
import hashlib
import io
import os
import stat
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rota.fs import windows
from rota.fs.git_ignored import ignored_paths
from rota.fs.ignoring import Patterns
from rota.schemas.base.errors import ReportableError

MAX_CODE_BYTES = 100 * 1024**2
MAX_CODE_FILES = 100_000
_NEVER_SHIPPED = {".git", "__pycache__"}
_LARGEST_FILES_SHOWN = 5
_FILE_TIME = 946_684_800
"""The mtime given to every file, so that `touch` does not change the digest. Zip tools would refuse 1970."""


class PackingError(ReportableError, ValueError):
    """The code folder cannot be packed. The message is one sentence with the cause and the fix."""


class Packed(NamedTuple):
    """A code archive, with its SHA-256 digest."""

    digest: str
    data: bytes
    files: int
    names: list[str]
    """The relative paths of the archive's files and links."""


class Found(NamedTuple):
    """A file, folder or link to ship: its path within the code folder, and its `lstat`."""

    name: str
    status: os.stat_result


_Rules = list[tuple[str, Patterns]]
"""The ignore patterns of each enclosing folder, outermost first, each with that folder's relative path."""


class _Ignores(NamedTuple):
    rota: _Rules
    """Patterns from .rotaignore. They override git's, so `!name` ships a file that git ignores."""
    gitignore: _Rules
    by_git: set[str] | None
    """The paths that git itself reports as ignored. If not None, it is used instead of `gitignore`."""


def pack_code(folder: Path, extra_ignore_files: Sequence[str] = ()) -> Packed:
    if not folder.is_dir():
        raise PackingError(f"The code folder {folder} does not exist: set `code` to a folder.")
    return pack(folder, list_code(folder, extra_ignore_files), {})


def list_code(folder: Path, extra_ignore_files: Sequence[str] = ()) -> list[Found]:
    """List the files to ship: those that git tracks or would add, adjusted by `.rotaignore`."""
    with _as_packing_error(folder):
        walk = _walk(folder, "", _Ignores([], [], ignored_paths(folder)), extra_ignore_files)
        return _within_limits(folder, walk)


def pack(folder: Path, found: Iterable[Found], texts: Mapping[str, str]) -> Packed:
    """Pack the given entries. `texts` maps file names to content that replaces what is on disk."""
    entries, buffer = _within_limits(folder, iter(found)), io.BytesIO()
    with (
        _as_packing_error(folder),
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=3, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as archive,
    ):
        for entry in entries:
            _add(archive, folder, entry, texts.get(entry.name))
    data = buffer.getvalue()
    names = [entry.name for entry in entries if not stat.S_ISDIR(entry.status.st_mode)]
    return Packed(hashlib.sha256(data).hexdigest(), data, len(names), names)


@contextmanager
def _as_packing_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PackingError(
            f"Cannot ship {error.filename or folder} ({error.strerror or error}): "
            "make it readable, or list it in .rotaignore."
        ) from None


def _walk(folder: Path, prefix: str, outer: _Ignores, extra_ignore_files: Sequence[str]) -> Iterator[Found]:
    """Yield the entries to ship. As in git, the innermost rule wins, and an ignored folder is not entered."""
    by_git = outer.by_git
    if prefix and os.path.lexists(folder / ".git") and (nested := ignored_paths(folder)) is not None:
        by_git = {prefix + path for path in nested}  # a submodule, or another repository
    ignores = _Ignores(
        [*outer.rota, (prefix, _read_rules(folder, (".rotaignore", *extra_ignore_files)))],
        [*outer.gitignore, (prefix, _read_rules(folder, (".gitignore",)))],
        by_git,
    )
    for name in sorted(set(os.listdir(folder)) - _NEVER_SHIPPED):
        path, status = prefix + name, os.lstat(folder / name)
        is_folder = stat.S_ISDIR(status.st_mode)
        git_ignores = bool(_verdict(path, is_folder, ignores.gitignore)) if by_git is None else path in by_git
        rota_ignores = _verdict(path, is_folder, ignores.rota)
        if git_ignores if rota_ignores is None else rota_ignores:
            continue
        if is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield Found(path, status)
        if is_folder:
            # Git does not look inside a folder that it ignores. If `!folder/` in .rotaignore includes one
            # again, its contents are tested against the .gitignore patterns instead of git's own list.
            is_reincluded = rota_ignores is False and (git_ignores or _verdict(path, True, ignores.gitignore))
            inner = ignores._replace(by_git=None) if is_reincluded else ignores
            yield from _walk(folder / name, f"{path}/", inner, extra_ignore_files)


def _read_rules(folder: Path, ignore_files: Sequence[str]) -> Patterns:
    lines = []
    for path in (folder / name for name in ignore_files):
        if path.is_file():
            # Decoded in the same way as the file names that the patterns must match.
            text = os.fsdecode(path.read_bytes().removeprefix(codecs.BOM_UTF8))
            if "\0" in text:
                raise PackingError(f"{path} is not UTF-8 text: save it as UTF-8.")
            lines += text.splitlines()
    return Patterns(lines)


def _verdict(path: str, is_folder: bool, rules: _Rules) -> bool | None:
    """Whether the innermost rule that matches ignores the path. None if none matches."""
    for prefix, patterns in reversed(rules):
        verdict = patterns.ignore(path.removeprefix(prefix), is_folder)
        if verdict is not None:
            return verdict
    return None


def _within_limits(folder: Path, walk: Iterator[Found]) -> list[Found]:
    found = list(islice(walk, MAX_CODE_FILES + 1))
    files = [entry for entry in found if stat.S_ISREG(entry.status.st_mode)]
    total_bytes = sum(entry.status.st_size for entry in files)
    if total_bytes > MAX_CODE_BYTES:
        largest = sorted(files, key=lambda entry: -entry.status.st_size)[:_LARGEST_FILES_SHOWN]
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


def _add(archive: tarfile.TarFile, folder: Path, entry: Found, text: str | None) -> None:
    member = tarfile.TarInfo(entry.name)
    member.mtime = _FILE_TIME
    member.mode = 0o755 if entry.status.st_mode & stat.S_IXUSR else 0o644
    if text is not None:
        member.size, member.mode = len(text.encode()), 0o644
        archive.addfile(member, io.BytesIO(text.encode()))
    elif stat.S_ISDIR(entry.status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
    elif stat.S_ISLNK(entry.status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, _link_target(folder, folder / entry.name)
        archive.addfile(member)
    else:
        member.size = entry.status.st_size
        with open(folder / entry.name, "rb") as file:
            if windows.is_windows():  # which has no permission to execute
                member.mode = 0o755 if file.peek(2).startswith(b"#!") else 0o644
            archive.addfile(member, file)


def _link_target(folder: Path, link: Path) -> str:
    """A link's target in the archive: relative if it is within the code, and otherwise absolute."""
    place = link.parent.resolve()
    target = Path(os.path.normpath(place / os.readlink(link)))
    return windows.posix(
        os.path.relpath(target, place) if target.is_relative_to(folder.resolve()) else str(target)
    )
