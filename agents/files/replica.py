"""A node's copy of a project's synced folders: what its files hold, and what it last agreed with."""

import hashlib
import io
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct

from rota.agents.owner import Owner
from rota.fs.atomic import DRAFT_PREFIX
from rota.fs.ignoring import Patterns
from rota.fs.removal import remove_tree
from rota.fs.unpacking import obstacle
from rota.schemas.base.paths import MAX_NAME_BYTES
from rota.schemas.http.manifest import Version, is_under

SETTLED_SECONDS = 2.0
"""A file that changed more lately could change again without its times showing it, so it is read again."""


class Seen(Struct, array_like=True, gc=False):
    """A file's content, for as long as its inode, size and times stay. No program can set the last of them."""

    stamp: tuple[int, int, int, int]
    digest: str


class Record(Struct, tag="mirror.v1"):
    owner: Owner | None = None
    agreed: dict[str, Version] = {}
    """Each file's version when this copy and the project last had the same."""
    removals: set[str] = set()
    """The ids of those carried out."""
    seen: dict[str, Seen] = {}
    last_user: str = ""
    """Whose job last started on this copy. What `rota sync` finds changed in it is published as theirs."""


class Replica:
    """No method follows a link."""

    def __init__(self, top: Path, record: Record, node: str) -> None:
        self.top = top
        self.record = record
        self._node = node

    def version(self, path: str) -> Version | None:
        """What the file holds now. None when it is missing, or no plain file."""
        try:
            status = os.lstat(f"{self.top}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        seen = self.record.seen.get(path)
        if seen is None or seen.stamp != stamp:
            settled = time.time() - status.st_ctime > SETTLED_SECONDS
            with self.open(path) as file:
                seen = Seen(stamp, hashlib.file_digest(file, "sha256").hexdigest())
            if settled:
                self.record.seen[path] = seen
        return Version(seen.digest, status.st_size, bool(status.st_mode & stat.S_IXUSR))

    def open(self, path: str) -> io.BufferedReader:
        return open(os.open(self.top / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")

    def paths(self, folder: str, ignore: list[str]) -> Iterator[str]:
        """The files of one synced folder."""
        if obstacle(self.top, f"{folder}/.") is None and (self.top / folder).is_dir():
            yield from self._walk(folder, Patterns(ignore))

    def _walk(self, folder: str, patterns: Patterns) -> Iterator[str]:
        with os.scandir(self.top / folder) as scan:
            entries = list(scan)
        for entry in entries:
            path, is_folder = f"{folder}/{entry.name}", entry.is_dir(follow_symlinks=False)
            if entry.name.startswith(DRAFT_PREFIX):  # left by an agent that was killed
                remove_tree(self.top / path)
            elif not patterns.ignore(path, is_folder):
                yield from self._walk(path, patterns) if is_folder else [path]

    def clear_way(self, path: str) -> None:
        """Make the folders of a path, after setting aside whatever stands in their place."""
        if found := obstacle(self.top, path):
            self.set_aside(str(found.relative_to(self.top)))
        (self.top / path).parent.mkdir(parents=True, exist_ok=True)

    def set_aside(self, path: str) -> None:
        (self.top / path).rename(self.top / conflict_path(path, self._node))

    def remove(self, path: str) -> None:
        if obstacle(self.top, path) is None:
            remove_tree(self.top / path)
        record = self.record
        record.agreed = {name: known for name, known in record.agreed.items() if not is_under(name, path)}
        record.seen = {name: known for name, known in record.seen.items() if not is_under(name, path)}


def conflict_path(path: str, source: str) -> str:
    """A name for the version that gives way, such as `best.conflict-gpu7-1a2b3c4d.pt`."""
    place = PurePosixPath(path)
    mark = f".conflict-{source[:32]}-{os.urandom(4).hex()}{place.suffix[:16]}"
    stem = os.fsencode(place.stem)[: MAX_NAME_BYTES - len(os.fsencode(mark))].decode(errors="ignore")
    return str(place.with_name(stem + mark))
