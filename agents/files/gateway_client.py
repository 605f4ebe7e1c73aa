"""The node's side of the gateway's routes for files: blobs, synced folders' manifests, and jobs' outputs.

Connections and fail-over are the SDK's `Transport`. This module adds which failures a node retries, and its errors.
"""

import errno
import hashlib
import http.client
import io
import os
import ssl
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import quote

from rota.fs.download import response_reader
from rota.fs.unpacking import CHUNK_BYTES
from rota.schemas.base import codec
from rota.schemas.http.manifest import Current, Manifest, Publication
from rota.schemas.http.outputs import Delivered, FileRequest, JobOutputs, NodeOutputs
from rota.sdk.errors import RotaError, Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import Transport

T = TypeVar("T")

ANSWER_TIMEOUT_SECONDS = 60.0
RETRY_TIMEOUT_SECONDS = 120.0
"""How long a request is retried after its first failure. This is enough for a gateway to restart."""
RECEIVER_TRIES = 3
"""How often each address is asked for a transfer's receiver: a load balancer may pick another gateway each time."""
_RETRIED_STATUSES = (425, 429, 502, 503, 504)
_LOCAL_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
"""Errors of this node's own disk. A request that meets one is not retried."""


class FilesError(Exception):
    """A job's files could not be moved. The message is one sentence that says why."""


class GatewayUnreachable(FilesError):
    """No gateway answered within the retry timeout."""


class GatewayRefused(FilesError):
    """A gateway answered with an HTTP error that a retry would not change."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _NodeTransport(Transport):
    def tries(self, after_pause: bool = False) -> Iterator[str]:
        """The retry timeout counts from the first failure, since one large transfer can take longer than that."""
        yield self.urls[0]
        self.rotate()
        yield from super().tries(after_pause)

    def rotate(self) -> None:
        self.urls = [*self.urls[1:], self.urls[0]]


class GatewayClient:
    """The gateways' addresses and this node's token. Threads share it, and each opens its own connection."""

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
        self.authority = authority

    @contextmanager
    def connection(self) -> Iterator["GatewayConnection"]:
        """Open it before the thread acts as a job's account, which may be unable to read what is loaded here."""
        if not self.urls or not self.token:
            raise FilesError("This node has no gateway for files: start its agent with --join, or --gateway.")
        try:
            transport = _NodeTransport(Login(",".join(self.urls), self.token), self.retry_timeout_s)
        except RotaError as error:
            raise FilesError(f"This node's --gateway or token cannot be used: {error}") from None
        transport.answer_seconds = ANSWER_TIMEOUT_SECONDS
        transport.reached = True  # retry even a first request: the gateway may be restarting
        if any(url.startswith("https:") for url in transport.urls):
            transport.tls = self.tls
        "".encode("idna")  # sockets would import this codec at their first connection
        with closing(transport):
            yield GatewayConnection(transport)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.authority)


class GatewayConnection:
    """One thread's requests. Each raises `FilesError`, or OSError if this node's own disk fails."""

    def __init__(self, transport: _NodeTransport) -> None:
        self._transport = transport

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

        if self._request("GET", f"/v1/blobs/{digest}", None, copy) != digest:
            raise FilesError(f"The gateway's blob {digest} is damaged: delete it there, and send it again.")
        file.flush()

    def upload(self, digest: str, file: IO[bytes], size_bytes: int) -> None:
        """Store a file's first `size_bytes` as a blob, unless it exists. The gateway checks them against `digest`."""
        try:
            self._request("HEAD", f"/v1/blobs/{digest}", None, _read)
        except GatewayRefused as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:
                raise
            self._request("PUT", f"/v1/blobs/{digest}", (file, size_bytes), _read)

    def manifest(self, project: str) -> tuple[str | None, Manifest]:
        """The digest of the project's current manifest, and the manifest. The digest is None if there is none."""
        try:
            digest = codec.decode(self._request("GET", _sync_path(project), None, _read), Current).manifest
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
            self._request("POST", f"{_sync_path(project)}/manifest", (io.BytesIO(body), len(body)), _read)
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
        headers = _headers("POST", len(body))
        # Closed without being told of the caller's errors, which the transport would take for its own.
        with closing(ExitStack()) as opened:
            response = self._retrying(
                lambda url: opened.enter_context(self._transport.open("POST", path, body, headers, only=url))
            )
            yield response_reader(response)

    def deliver(self, transfer: str, stream: Iterator[bytes]) -> str | None:
        """Send a file stream, once, to the gateway at which its receiver waits if this node can reach that.

        Otherwise another gateway stores it, and this returns the blob's digest.
        """
        path = f"/v1/transfers/{transfer}"
        for _ in range(RECEIVER_TRIES * len(self._transport.urls)):
            try:
                self._request("GET", path, None, _read)
                break
            except GatewayRefused as refusal:
                if refusal.status != HTTPStatus.NOT_FOUND:
                    raise
                self._transport.rotate()
        url, headers = self._transport.urls[0], {"Transfer-Encoding": "chunked"}
        try:
            with self._transport.open("PUT", path, _chunked(stream), headers, only=url) as response:
                return codec.decode(response.read(), Delivered).blob
        except (RotaError, OSError) as error:
            if status := getattr(error, "status", None):
                raise GatewayRefused(f"The gateway refused this node: {error}", status) from None
            raise FilesError(f"The connection to {url} broke ({_cause(error)}).") from None

    def _pages(self, path: str, kind: type[T]) -> Iterator[list[T]]:
        while path:
            link, body = self._request(
                "GET", path, None, lambda found: (found.getheader("Link", ""), found.read())
            )
            yield codec.decode(body, list[kind])  # type: ignore[valid-type]
            path = link.partition(">")[0].lstrip("<")

    def _request(
        self,
        method: str,
        path: str,
        body: tuple[IO[bytes], int] | None,
        read: Callable[[http.client.HTTPResponse], T],
    ) -> T:
        """`body` is a file and how many of its bytes to send. If the answer breaks off, `read` is called anew."""
        headers = _headers(method, body[1]) if body else {}

        def send(url: str) -> T:
            with self._transport.open(method, path, body and _chunks(*body), headers, only=url) as response:
                return read(response)

        return self._retrying(send)

    def _retrying(self, send: Callable[[str], T]) -> T:
        """Call `send` with each gateway's address in turn, until it succeeds or the retry timeout has passed."""
        for url in self._transport.tries():
            try:
                return send(url)
            except (RotaError, OSError) as error:
                if (status := getattr(error, "status", None)) and status not in _RETRIED_STATUSES:
                    raise GatewayRefused(f"The gateway refused this node: {error}", status) from None
                cause = _cause(error)
            if isinstance(cause, OSError) and cause.errno in _LOCAL_DISK_ERRORS:
                raise cause
        raise GatewayUnreachable(
            f"This node cannot reach the gateway at {url} ({str(cause) or type(cause).__name__}): "
            "check that it is up, and the agent's --gateway."
        )


def _headers(method: str, size_bytes: int) -> dict[str, str]:
    """The headers of a request with a body. Its retries reuse them, and so have the same idempotency key."""
    return {
        "Idempotency-Key": os.urandom(16).hex(),
        "Content-Length": str(size_bytes),
        "Content-Type": "application/json" if method == "POST" else "application/octet-stream",
    }


def _cause(error: Exception) -> Exception:
    """The connection's own error, where there is one. The SDK's message for it advises a user, not a node."""
    return (isinstance(error, Unreachable) and error.cause) or error


def _sync_path(project: str) -> str:
    return f"/v1/projects/{quote(project)}/sync"


def _job_path(job: str) -> str:
    experiment, _, name = job.partition("/")
    return f"/v1/experiments/{experiment}/jobs/{quote(name)}"


def _chunked(stream: Iterator[bytes]) -> Generator[bytes, None, None]:
    """HTTP's chunked encoding. `http.client` would copy each chunk to add the same few bytes."""
    separator = b""
    for chunk in filter(None, stream):
        yield b"%s%x\r\n" % (separator, len(chunk))
        yield chunk
        separator = b"\r\n"
    yield separator + b"0\r\n\r\n"


def _chunks(file: IO[bytes], size_bytes: int) -> Generator[bytes, None, None]:
    """Exactly `size_bytes` bytes, padded with zeros, so that the request ends even if the file has shrunk."""
    file.seek(0)
    for offset in range(0, size_bytes, CHUNK_BYTES):
        length = min(CHUNK_BYTES, size_bytes - offset)
        yield file.read(length).ljust(length, b"\0")


def _read(response: http.client.HTTPResponse) -> bytes:
    return response.read()
