"""Listing an output folder without following links, and narrowing a listing by glob patterns."""

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pathspec import GitIgnoreSpec

from rota.fs.atomic import DRAFT_PREFIX
from rota.fs.open_flags import DIRECTORY, NOFOLLOW, NONBLOCK
from rota.schemas.http.outputs import MAX_OUTPUT_FILES, Entry

FOLDER_FLAGS = os.O_RDONLY | DIRECTORY | NOFOLLOW
FILE_FLAGS = os.O_RDONLY | NOFOLLOW | NONBLOCK
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
"""The errors of opening a path that a running job has removed, or replaced with a link."""
MAX_LISTINGS = 3


@contextmanager
def opened_folder(path: Path | bytes, parent: int | None = None) -> Iterator[int | None]:
    """Open a folder, and yield a descriptor that survives a rename. None if it is missing, or is a link."""
    try:
        descriptor = os.open(path, FOLDER_FLAGS, dir_fd=parent)
    except OSError as error:
        if error.errno not in GONE:
            raise
        yield None
        return
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def list_folder(top: int, skip: Callable[[str], bool] | None = None) -> list[Entry]:
    """List the files, folders and links below an open folder, parents first.

    `skip` leaves out top-level names. Raises ValueError for more than `MAX_OUTPUT_FILES` entries.
    """
    for _ in range(MAX_LISTINGS):
        # A file that vanishes during a listing may have a successor, such as the next checkpoint, that it lacks too.
        entries, is_whole = _list_once(top, skip)
        if is_whole:
            break
    return entries


def _list_once(top: int, skip: Callable[[str], bool] | None) -> tuple[list[Entry], bool]:
    entries: list[Entry] = []
    pending, is_whole = [b""], True
    while pending:
        prefix = pending.pop()
        with opened_folder(prefix.rstrip(b"/") or b".", top) as folder:
            for entry in [None] if folder is None else _children(folder, prefix, None if prefix else skip):
                if entry is None:
                    is_whole = False
                    continue
                entries.append(entry)
                if entry.kind == "folder":
                    pending.append(entry.path + b"/")
                if len(entries) > MAX_OUTPUT_FILES:
                    raise ValueError(
                        f"a job's folder has over {MAX_OUTPUT_FILES:,} files; pack some into archives"
                    )
    return entries, is_whole


def _children(folder: int, prefix: bytes, skip: Callable[[str], bool] | None) -> Iterator[Entry | None]:
    """Yields None for each name that a running job has just removed."""
    for name in os.listdir(folder):
        if name.startswith(DRAFT_PREFIX) or (skip and skip(name)):
            continue
        try:
            status, path = os.lstat(name, dir_fd=folder), prefix + os.fsencode(name)
            if stat.S_ISREG(status.st_mode):
                yield Entry(path, "file", status.st_size, status.st_mtime_ns, status.st_mode & 0o777)
            elif stat.S_ISDIR(status.st_mode):
                yield Entry(path, "folder", mode=status.st_mode & 0o777)
            elif stat.S_ISLNK(status.st_mode):
                yield Entry(path, "link", target=os.fsencode(os.readlink(name, dir_fd=folder)))
        except FileNotFoundError:
            yield None


def make_links_relative(entries: list[Entry], experiment_dir: Path, job: str) -> None:
    """Make absolute links into the experiment's folder relative, so that they work on another machine."""
    links = [entry for entry in entries if entry.target.startswith(b"/")]
    for root in map(os.fsencode, {experiment_dir, experiment_dir.resolve()} if links else ()):
        for link in links:
            if (target := posixpath.normpath(link.target)).startswith(root + b"/") or target == root:
                place = posixpath.join(root, os.fsencode(job), posixpath.dirname(link.path))
                link.target = posixpath.relpath(target, place)


class Selection:
    """A filter of glob patterns, as in `.gitignore`: `*.json` matches at any depth, and a folder includes its
    contents.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        """An empty list selects everything. Raises ValueError for a malformed pattern."""
        self._spec = GitIgnoreSpec.from_lines(patterns) if patterns else None

    def narrow(self, entries: list[Entry]) -> list[Entry]:
        """The entries that match, with the folders above them and whatever the links among them point to."""
        if (spec := self._spec) is None:
            return entries
        chosen = {
            entry.path
            for entry in entries
            if spec.match_file(os.fsdecode(entry.path) + "/" * (entry.kind == "folder"))
        }
        links = {entry.path: entry.target for entry in entries if entry.kind == "link"}
        pending = list(chosen & links.keys())
        while pending:
            link = pending.pop()
            target = posixpath.normpath(posixpath.join(posixpath.dirname(link), links[link]))
            found = {
                entry.path for entry in entries if (entry.path + b"/").startswith(target + b"/")
            } - chosen
            chosen |= found
            pending += found & links.keys()
        for path in list(chosen):
            while (path := posixpath.dirname(path)) and path not in chosen:
                chosen.add(path)
        return [entry for entry in entries if entry.path in chosen]
