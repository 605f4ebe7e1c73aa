"""Files named by their SHA-256, in a folder or a bucket that all gateways share. Every call blocks."""

import hashlib
import os
import secrets
import shutil
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from typing import IO, Any

from rota.api.problems import Problem
from rota.schemas.settings.gateway import GatewaySettings
from rota.schemas.settings.load import home_folder

MAX_BLOB_BYTES = 1 << 40


class Blobs:
    def __init__(self, url: str) -> None:
        self._url = url

    @classmethod
    def of(cls, settings: GatewaySettings) -> "Blobs":
        return cls(settings.blobs or str(home_folder() / "blobs"))

    @cached_property
    def _place(self) -> tuple[Any, str]:
        import fsspec  # a cluster that ships no files never pays for this import

        try:
            files, root = fsspec.core.url_to_fs(self._url)
        except (ImportError, ValueError) as error:
            raise Problem(
                503, f"The gateway's `blobs` setting is unusable ({error}); for S3, install rota[s3]."
            ) from None
        return files, root.rstrip("/")

    def check(self) -> None:
        """Raise unless the URL can be used at all."""
        _ = self._place

    def _path(self, digest: str) -> str:
        return f"{self._place[1]}/{digest[:2]}/{digest}"

    def size(self, digest: str) -> int | None:
        files, path = self._place[0], self._path(digest)
        files.invalidate_cache(path)  # another gateway may have written it
        try:
            return int(files.size(path))
        except FileNotFoundError:
            return None

    def open(self, digest: str) -> IO[bytes]:
        file: IO[bytes] = self._place[0].open(self._path(digest), "rb")
        return file

    def digests(self) -> list[str]:
        files, root = self._place
        names = (path.rpartition("/")[2] for path in files.find(root))
        return sorted(name for name in names if not name.endswith(".part"))

    def delete(self, digest: str) -> None:
        with suppress(FileNotFoundError):
            self._place[0].rm(self._path(digest))

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self.store(digest, BytesIO(data))
        return digest

    def store(self, digest: str, content: IO[bytes]) -> None:
        """The caller has checked the digest. A reader sees all of the blob or none."""
        if self.size(digest) is not None:
            return
        files, path = self._place[0], self._path(digest)
        files.makedirs(path.rpartition("/")[0], exist_ok=True)
        unfinished = f"{path}.{secrets.token_hex(8)}.part"
        try:
            with files.open(unfinished, "wb") as file:
                shutil.copyfileobj(content, file, 1 << 20)
                if "local" in files.protocol:
                    # The journal will name it, and nothing could rebuild it.
                    file.flush()
                    os.fsync(file.fileno())
            files.mv(unfinished, path)
        except OSError:
            if files.exists(unfinished):
                files.rm(unfinished)
            raise
