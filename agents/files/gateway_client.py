"""The node's side of the gateway's routes for files: blobs, synced folders' manifests, and jobs' outputs."""

import errno
import hashlib
import http.client
import io
import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import quote, urlsplit

from rota.fs.frames import StreamCutShort
from rota.fs.unpacking import CHUNK_BYTES
from rota.schemas.base import codec
from rota.schemas.http.manifest import Current, Manifest, Publication
from rota.schemas.http.outputs import Delivered, FileRequest, JobOutputs, NodeOutputs

T = TypeVar("T")

SILENCE_SECONDS = 60.0
RETRY_TIMEOUT_SECONDS = 120.0
"""How long a gateway may be away, as for a restart, before the work that needs it fails."""
RECEIVER_TRIES = 3
"""For each address, since behind a load balancer a new connection may reach another gateway."""
_TRY_AGAIN = (425, 429, 502, 503, 504)
_OWN_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
"""Those of this node's disk, which no other try would mend."""


class FilesError(Exception):
    """One sentence on why a job's files could not be moved."""


class GatewayUnreachable(FilesError):
    """No gateway has answered for a long time."""


class GatewayRefused(FilesError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class GatewayClient:
    def __init__(
        self,
        urls: list[str],
        token: str,
        authority: Path | None,
        retry_timeout_s: float = RETRY_TIMEOUT_SECONDS,
    ) -> None:
        self.urls = urls
        self.token = token
        self.retry_timeout_s = retry_timeout_s
        self._authority = authority

    @contextmanager
    def connection(self) -> Iterator["GatewayConnection"]:
        """One thread's connection. Open it before acting as a job's account, which may not read the authority."""
        if not self.urls or not self.token:
            raise FilesError("This node has no gateway for files: start its agent with --join, or --gateway.")
        connection = GatewayConnection(
            self, self._tls if any(url.startswith("https:") for url in self.urls) else None
        )
        try:
            yield connection
        finally:
            connection.close()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._authority)


class GatewayConnection:
    def __init__(self, gateway: GatewayClient, tls: ssl.SSLContext | None) -> None:
        self._gateway = gateway
        self._tls = tls
        self._urls = list(gateway.urls)
        self._connection: http.client.HTTPConnection | None = None
        "".encode("idna")  # sockets load this codec at first use, when the thread may have lost the right to

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def download(self, digest: str, file: IO[bytes]) -> None:
        def copy(response: http.client.HTTPResponse) -> str:
            file.seek(0)
            file.truncate()
            seen = hashlib.sha256()
            while chunk := response.read(CHUNK_BYTES):
                seen.update(chunk)
                file.write(chunk)
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)
            return seen.hexdigest()

        if self._ask("GET", f"/v1/blobs/{digest}", None, copy) != digest:
            raise FilesError(f"The gateway's blob {digest} is damaged: delete it there, and send it again.")
        file.flush()

    def upload(self, digest: str, file: IO[bytes], size_bytes: int) -> None:
        """Send the first bytes of a file, unless the gateway has them. It refuses them if they have changed."""
        try:
            self._ask("HEAD", f"/v1/blobs/{digest}", None, _read)
        except GatewayRefused as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:
                raise
            self._ask("PUT", f"/v1/blobs/{digest}", (file, size_bytes), _read)

    def manifest(self, project: str) -> tuple[str | None, Manifest]:
        """The project's current manifest, after its digest."""
        try:
            digest = codec.decode(self._ask("GET", _sync_path(project), None, _read), Current).manifest
            if digest is None:
                return None, Manifest()
            self.download(digest, content := io.BytesIO())
            return digest, codec.decode(content.getvalue(), Manifest)
        except codec.Malformed as error:
            raise FilesError(
                f"The list of {project}'s synced files cannot be read ({error}): upgrade this node's agent."
            ) from None

    def publish(self, project: str, base: str | None, manifest: Manifest) -> bool:
        """False when another node has published since `base` was read."""
        content = codec.encode(manifest)
        digest = hashlib.sha256(content).hexdigest()
        if digest == base:
            return True
        self.upload(digest, io.BytesIO(content), len(content))
        body = codec.encode(Publication(base, digest))
        try:
            self._ask("POST", f"{_sync_path(project)}/manifest", (io.BytesIO(body), len(body)), _read)
        except GatewayRefused as refusal:
            if refusal.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True

    def inputs(self, job: str, position: int) -> Iterator[list[NodeOutputs]]:
        """Where a job's inputs are, page by page. The gateway answers once it has read the journal to `position`."""
        return self._pages(f"{_job_path(job)}/inputs?position={position}", NodeOutputs)

    def outputs_before(self, job: str, attempt: int, position: int) -> JobOutputs | None:
        """Where the outputs are of the last attempt before this one that started."""
        path = f"{_job_path(job)}/locations?before={attempt}&position={position}"
        return next(iter(next(self._pages(path, JobOutputs))), None)

    def only_on_node(self, node: str, position: int) -> Iterator[list[NodeOutputs]]:
        return self._pages(f"/v1/nodes/{quote(node)}/outputs?position={position}", NodeOutputs)

    @contextmanager
    def open_files(
        self, experiment: int, position: int, request: FileRequest
    ) -> Iterator[Callable[[int], bytes]]:
        """A file stream, as `rota.fs.download.OpenStream` describes."""
        body = codec.encode(request)
        path = f"/v1/experiments/{experiment}/files?position={position}"
        response = self._ask("POST", path, (io.BytesIO(body), len(body)), lambda response: response)

        def read_some(length: int) -> bytes:
            try:
                return response.read1(length)
            except (OSError, http.client.HTTPException) as error:
                raise StreamCutShort(str(error) or type(error).__name__) from None

        try:
            yield read_some
        finally:
            response.close()
            self.close()

    def deliver(self, transfer: str, stream: Iterator[bytes]) -> str | None:
        """Send a file stream, once, to the gateway at which its receiver waits if this node can reach that.

        Otherwise another gateway stores it, and this returns the blob's digest.
        """
        path = f"/v1/transfers/{transfer}"
        for _ in range(RECEIVER_TRIES * len(self._urls)):
            try:
                self._ask("GET", path, None, _read)
                break
            except GatewayRefused as refusal:
                if refusal.status != HTTPStatus.NOT_FOUND:
                    raise
                self._urls.append(self._urls.pop(0))
        headers = {"Authorization": f"Bearer {self._gateway.token}", "Transfer-Encoding": "chunked"}
        try:
            response = self._send("PUT", path, _chunked(stream), headers)
            if response.status >= 300:
                raise GatewayRefused(f"The gateway refused this node: {_detail(response)}", response.status)
            return codec.decode(response.read(), Delivered).blob
        except (OSError, http.client.HTTPException) as error:
            raise FilesError(f"The connection to {self._urls[0]} broke ({error}).") from None

    def _pages(self, path: str, kind: type[T]) -> Iterator[list[T]]:
        while path:
            link, body = self._ask(
                "GET", path, None, lambda found: (found.getheader("Link", ""), found.read())
            )
            yield codec.decode(body, list[kind])  # type: ignore[valid-type]
            path = link.partition(">")[0].lstrip("<")

    def _ask(
        self,
        method: str,
        path: str,
        body: tuple[IO[bytes], int] | None,
        take: Callable[[http.client.HTTPResponse], T],
    ) -> T:
        """Try each gateway in turn, until one answers or patience runs out."""
        headers = {"Authorization": f"Bearer {self._gateway.token}", "Idempotency-Key": os.urandom(16).hex()}
        if body is not None:
            kind = "application/json" if method == "POST" else "application/octet-stream"
            headers |= {"Content-Length": str(body[1]), "Content-Type": kind}
        give_up_at, pause_s = None, 0.05
        while True:
            try:
                response = self._send(method, path, body and _chunks(*body), headers)
                if response.status < 300:
                    return take(response)
                cause = _detail(response)
                if response.status not in _TRY_AGAIN:
                    self.close()
                    raise GatewayRefused(f"The gateway refused this node: {cause}", response.status)
            except (OSError, http.client.HTTPException) as error:
                if getattr(error, "errno", None) in _OWN_FAULTS:
                    self.close()
                    raise
                cause = str(error) or type(error).__name__
            self.close()
            give_up_at = give_up_at or time.monotonic() + self._gateway.retry_timeout_s
            if time.monotonic() > give_up_at:
                raise GatewayUnreachable(
                    f"This node cannot reach the gateway at {self._urls[0]} ({cause}): "
                    "check that it is up, and the agent's --gateway."
                )
            self._urls.append(self._urls.pop(0))
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 2.0)

    def _send(
        self, method: str, path: str, body: Iterator[bytes] | None, headers: dict[str, str]
    ) -> http.client.HTTPResponse:
        url = urlsplit(self._urls[0])
        if self._connection is None and url.scheme == "https":
            self._connection = http.client.HTTPSConnection(
                url.netloc, timeout=SILENCE_SECONDS, context=self._tls
            )
        elif self._connection is None:
            self._connection = http.client.HTTPConnection(url.netloc, timeout=SILENCE_SECONDS)
        # A gateway that refuses a large body closes early, and its answer is still there to read.
        with suppress(BrokenPipeError, ConnectionResetError):
            self._connection.request(method, url.path + path, body, headers)
        return self._connection.getresponse()


def _sync_path(project: str) -> str:
    return f"/v1/projects/{quote(project)}/sync"


def _job_path(job: str) -> str:
    experiment, _, name = job.partition("/")
    return f"/v1/experiments/{experiment}/jobs/{quote(name)}"


def _chunked(stream: Iterator[bytes]) -> Iterator[bytes]:
    """HTTP's chunked encoding. `http.client` would copy each chunk to add the same few bytes."""
    separator = b""
    for chunk in filter(None, stream):
        yield b"%s%x\r\n" % (separator, len(chunk))
        yield chunk
        separator = b"\r\n"
    yield separator + b"0\r\n\r\n"


def _chunks(file: IO[bytes], size_bytes: int) -> Iterator[bytes]:
    """Exactly that many bytes, so that the request ends even if the file has shrunk."""
    file.seek(0)
    for offset in range(0, size_bytes, CHUNK_BYTES):
        length = min(CHUNK_BYTES, size_bytes - offset)
        yield file.read(length).ljust(length, b"\0")


def _read(response: http.client.HTTPResponse) -> bytes:
    return response.read()


def _detail(response: http.client.HTTPResponse) -> str:
    try:
        return str(codec.parse(response.read())["detail"])
    except (codec.Malformed, KeyError, TypeError):
        return f"it answered with HTTP status {response.status}."
