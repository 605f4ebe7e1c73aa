"""Files named by their SHA-256, in a folder or a bucket that all gateways share. Every call blocks."""

import hashlib
import os
import re
import secrets
import shutil
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from rota.api.problems import Problem
from rota.config.gateway import GatewaySettings
from rota.config.load import home_folder
from rota.fs.permissions import is_private, make_folder, open_private, restrict

MAX_BLOB_BYTES = 1 << 40

_SHARD = re.compile("[0-9a-f]{2}")
_BLOB = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{62})")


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
            files, root = fsspec.core.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise Problem(
                503, f"The gateway's `blobs` setting is unusable ({error}); for S3, install rota[s3]."
            ) from None
        return files, root.rstrip("/")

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
        for shard in shards:
            if not is_private(shard):
                for blob in shard.iterdir():
                    restrict(blob)
                restrict(shard)
        if len(shards) == len(entries):
            restrict(folder.resolve())

    def _path(self, digest: str) -> str:
        return f"{self._location[1]}/{digest[:2]}/{digest}"

    def size(self, digest: str) -> int | None:
        files, path = self._location[0], self._path(digest)
        files.invalidate_cache(path)  # another gateway may have written it
        try:
            return int(files.size(path))
        except FileNotFoundError:
            return None

    def open(self, digest: str) -> IO[bytes]:
        file: IO[bytes] = self._location[0].open(self._path(digest), "rb")
        return file

    def digests(self) -> list[str]:
        """The digests of all complete blobs. Unfinished uploads and stray files are left out."""
        files, root = self._location
        found = (_BLOB.fullmatch(path.removeprefix(f"{root}/")) for path in files.find(root))
        return sorted(match[2] for match in found if match)

    def delete(self, digest: str) -> None:
        with suppress(FileNotFoundError):
            self._location[0].rm(self._path(digest))

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self.store(digest, BytesIO(data))
        return digest

    def store(self, digest: str, content: IO[bytes]) -> None:
        """Store a blob atomically: a reader sees all of it or nothing. The caller must have checked the digest."""
        if self.size(digest) is not None:
            return
        files, path = self._location[0], self._path(digest)
        unfinished = f"{path}.{secrets.token_hex(8)}.part"
        if folder := self.folder:
            make_folder(folder)
            make_folder(folder / digest[:2])
        else:
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
        try:
            with (
                open(unfinished, "wb", opener=open_private)
                if folder
                else files.open(unfinished, "wb") as file
            ):
                shutil.copyfileobj(content, file, 1 << 20)
                if folder:
                    # Flush to disk: the journal will refer to this blob, and it cannot be rebuilt.
                    file.flush()
                    os.fsync(file.fileno())
            files.mv(unfinished, path)
        except OSError:
            if files.exists(unfinished):
                files.rm(unfinished)
            raise
