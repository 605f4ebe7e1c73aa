"""A node's copy of a project's synced folders: its files' versions, now and at the last sync."""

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

MIN_CACHED_AGE_SECONDS = 2.0
"""The digest of a file that changed more recently is not cached: a second write might not change its times."""


class CachedDigest(Struct, array_like=True, gc=False):
    """A file's cached digest, valid while its inode, size, mtime and ctime stay. No program can fake the ctime."""

    stamp: tuple[int, int, int, int]
    digest: str


class Record(Struct, tag="mirror.v1"):
    """What the agent stores about a replica between syncs."""

    owner: Owner | None = None
    agreed: dict[str, Version] = {}
    """Each file's version when this copy and the project last had the same."""
    removals: set[str] = set()
    """The ids of the removals (`rota sync --remove`) that this copy has applied."""
    seen: dict[str, CachedDigest] = {}
    last_user: str = ""
    """The user whose job last started on this copy. `rota sync` publishes the copy's changes in that name."""


class Replica:
    """One account's copy of a project's synced folders. No method follows a symbolic link."""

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
            is_old = time.time() - status.st_ctime > MIN_CACHED_AGE_SECONDS
            with self.open(path) as file:
                seen = CachedDigest(stamp, hashlib.file_digest(file, "sha256").hexdigest())
            if is_old:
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

    def make_parents(self, path: str) -> None:
        """Make a path's parent folders. A file or link that is in their way is renamed as a conflict."""
        if found := obstacle(self.top, path):
            self.rename_as_conflict(str(found.relative_to(self.top)))
        (self.top / path).parent.mkdir(parents=True, exist_ok=True)

    def rename_as_conflict(self, path: str) -> None:
        (self.top / path).rename(self.top / conflict_path(path, self._node))

    def remove(self, path: str) -> None:
        if obstacle(self.top, path) is None:
            remove_tree(self.top / path)
        record = self.record
        record.agreed = {name: known for name, known in record.agreed.items() if not is_under(name, path)}
        record.seen = {name: known for name, known in record.seen.items() if not is_under(name, path)}


def conflict_path(path: str, source: str) -> str:
    """A name for the losing version in a conflict, such as `best.conflict-gpu7-1a2b3c4d.pt`."""
    place = PurePosixPath(path)
    suffix = f".conflict-{source[:32]}-{os.urandom(4).hex()}{place.suffix[:16]}"
    stem = os.fsencode(place.stem)[: MAX_NAME_BYTES - len(os.fsencode(suffix))].decode(errors="ignore")
    return str(place.with_name(stem + suffix))
