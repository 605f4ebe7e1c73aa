"""Files named by their SHA-256, in a folder or a bucket that all gateways share. Every call blocks.

3f/3f9a…            a blob, and while it is being stored `3f9a….RANDOM.part`
leases/, sweeps/    what keeps garbage collection from blobs in use: `rota.api.stores.leases`
records/            the last backup and collection: `rota.api.stores.blob_records`
logs/               finished logs
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple

from rota.api.problems import Problem
from rota.config.gateway import GatewaySettings
from rota.config.load import home_folder
from rota.fs.permissions import is_private, make_folder, open_private, restrict

MAX_BLOB_BYTES = 1 << 40

_SHARD = re.compile("[0-9a-f]{2}")
_BLOB = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{62})(\.[0-9a-f]{16}\.part)?")
_OWN_FOLDERS = ("leases", "sweeps", "records", "logs")


class Entry(NamedTuple):
    """A file in the store."""

    name: str
    """Its path within the store."""
    size: int
    modified_at: float
    """By the store's own clock, which may differ from every gateway's."""

    @property
    def digest(self) -> str | None:
        """None unless this is a complete blob."""
        found = _BLOB.fullmatch(self.name)
        return found[2] if found and not found[3] else None


class Blobs:
    """The blob store: a local folder, or any URL that fsspec can open."""

    def __init__(self, url: str) -> None:
        self.url = url

    @classmethod
    def of(cls, settings: GatewaySettings) -> "Blobs":
        return cls(settings.blobs or str(home_folder() / "blobs"))

    @cached_property
    def _location(self) -> tuple[Any, str]:
        import fsspec  # a cluster that ships no files never pays for this import

        try:
            # Listings are never cached, because other gateways write too.
            files, root = fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise Problem(
                503, f"The gateway's `blobs` setting is unusable ({error}); for S3, install rota[s3]."
            ) from None
        return files, root.rstrip("/")

    @property
    def filesystem(self) -> Any:
        """The store's fsspec file system."""
        return self._location[0]

    @property
    def root(self) -> str:
        return self._location[1]

    def check(self) -> None:
        """Raise Problem if the store's URL is unusable, or its file system's package is not installed."""
        _ = self._location

    @property
    def folder(self) -> Path | None:
        """The store's local folder, or None if it is a bucket."""
        if "://" not in self.url:
            return Path(self.url)
        return Path(self._location[1]) if "local" in self._location[0].protocol else None

    def make_private(self) -> None:
        """Restrict to their owner the blobs that an earlier release left readable. Other files are left alone."""
        if (folder := self.folder) is None or not folder.is_dir():
            return
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
        shards = [entry for entry in entries if _SHARD.fullmatch(entry.name) and entry.is_dir()]
        is_own = all(entry in shards or entry.name in _OWN_FOLDERS for entry in entries)
        for entry in entries if is_own else shards:
            with suppress(FileNotFoundError):  # another gateway's collection has just emptied it
                if not is_private(entry):
                    for path in (*entry.rglob("*"), entry):
                        restrict(path)
        if is_own:
            restrict(folder.resolve())

    def _path(self, digest: str) -> str:
        return f"{self.root}/{name_of(digest)}"

    def size(self, digest: str) -> int | None:
        try:
            return int(self.filesystem.size(self._path(digest)))
        except FileNotFoundError:
            return None

    def open(self, digest: str) -> IO[bytes]:
        file: IO[bytes] = self.filesystem.open(self._path(digest), "rb")
        return file

    def content(self, digest: str) -> bytes | None:
        """A small blob's bytes, or None if the store lacks it."""
        return self.read(name_of(digest))

    def scan(self) -> Iterator[Entry]:
        """Every blob, and every unfinished copy of one. Other files are left out."""
        if folder := self.folder:
            names = os.listdir(folder) if folder.is_dir() else []
        else:
            try:
                names = [path.rstrip("/").rpartition("/")[2] for path in self.filesystem.ls(self.root, False)]
            except FileNotFoundError:
                names = []
        for shard in filter(_SHARD.fullmatch, names):
            yield from (entry for entry in self.entries(shard) if _BLOB.fullmatch(entry.name))

    def digests(self) -> list[str]:
        """The digests of all complete blobs."""
        return sorted(digest for entry in self.scan() if (digest := entry.digest))

    def delete(self, digest: str) -> None:
        self.remove([name_of(digest)])

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self.store(digest, BytesIO(data))
        return digest

    def store(self, digest: str, content: IO[bytes]) -> None:
        """Store a blob atomically: a reader sees all of it or nothing. The caller must have checked the digest."""
        if self.size(digest) is not None:
            return
        files, path, folder = self.filesystem, self._path(digest), self.folder
        suffix = f".{secrets.token_hex(8)}.part"
        if not folder:
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
        try:
            with (
                _create(folder, name_of(digest) + suffix)
                if folder
                else files.open(path + suffix, "wb") as file
            ):
                shutil.copyfileobj(content, file, 1 << 20)
                if folder:
                    # Flush to disk: the journal will refer to this blob, and it cannot be rebuilt.
                    file.flush()
                    os.fsync(file.fileno())
            files.mv(path + suffix, path)
        except OSError:
            if files.exists(path + suffix):
                files.rm(path + suffix)
            raise

    # Files with names of their own

    def entries(self, folder: str) -> list[Entry]:
        """The files under a folder of the store, at any depth."""
        if top := self.folder:
            return list(_walk(top, folder))
        found = self.filesystem.find(f"{self.root}/{folder}/", detail=True)
        # s3fs reports the folder itself if the first file appears in it during the search.
        return [self._entry(path, details) for path, details in found.items() if details["type"] == "file"]

    def entry(self, name: str) -> Entry | None:
        try:
            if folder := self.folder:
                status = (folder / name).stat()
                return Entry(name, status.st_size, status.st_mtime)
            return self._entry(path := f"{self.root}/{name}", self.filesystem.info(path))
        except FileNotFoundError:
            return None

    def _entry(self, path: str, details: dict[str, Any]) -> Entry:
        modified = details.get("LastModified") or self.filesystem.modified(path)
        return Entry(path.removeprefix(f"{self.root}/"), int(details["size"]), modified.timestamp())

    def read(self, name: str) -> bytes | None:
        try:
            if folder := self.folder:
                return (folder / name).read_bytes()
            return bytes(self.filesystem.cat_file(f"{self.root}/{name}"))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes = b"") -> None:
        """Create or replace a small file atomically. It is not flushed to disk."""
        if (folder := self.folder) is None:
            try:
                self.filesystem.pipe_file(f"{self.root}/{name}", data)
            except FileNotFoundError:  # the bucket does not exist yet
                self.filesystem.makedirs(self.root, exist_ok=True)
                self.filesystem.pipe_file(f"{self.root}/{name}", data)
        elif not data:
            _create(folder, name).close()
        else:
            draft = f"{name}.{secrets.token_hex(8)}.part"
            try:
                with _create(folder, draft) as file:
                    file.write(data)
                (folder / draft).replace(folder / name)
            except OSError:
                (folder / draft).unlink(missing_ok=True)
                raise

    def remove(self, names: Iterable[str]) -> None:
        """Delete files, whether they exist or not, and the folders that this empties."""
        if folder := self.folder:
            paths = [Path(name) for name in names]
            for path in paths:
                (folder / path).unlink(missing_ok=True)
            for parents in {tuple(path.parents[:-1]) for path in paths}:
                with suppress(OSError):  # the first folder that is not empty
                    for parent in parents:
                        (folder / parent).rmdir()
        elif located := [f"{self.root}/{name}" for name in names]:
            with suppress(FileNotFoundError):
                self.filesystem.rm(located)


def name_of(digest: str) -> str:
    return f"{digest[:2]}/{digest}"


def _create(top: Path, name: str) -> IO[bytes]:
    """Create a private file and its folders. What root creates, as in `rota backup`, goes to the store's owner."""
    while True:
        made = []
        make_folder(top)
        try:
            for parent in reversed(Path(name).parents[:-1]):
                if make_folder(top / parent):
                    made.append(top / parent)
            file = open(top / name, "wb", opener=open_private)  # noqa: SIM115  (the caller closes it)
        except FileNotFoundError:  # `Blobs.remove` has just deleted the empty folder
            continue
        if os.geteuid() == 0 and (owner := top.stat()).st_uid != 0:
            for path in (*made, top / name):
                with suppress(OSError):
                    os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        return file


def _walk(top: Path, folder: str) -> Iterator[Entry]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(top / folder) as found:
        for each in found:
            if each.is_dir():
                yield from _walk(top, f"{folder}/{each.name}")
            else:
                with suppress(FileNotFoundError):
                    status = each.stat()
                    yield Entry(f"{folder}/{each.name}", status.st_size, status.st_mtime)
