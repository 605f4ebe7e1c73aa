"""HTTP to the gateways: kept-alive connections, fail-over, and retries under one idempotency key.

It uses `http.client`, because importing a larger client would double the time of every command.
"""

import http.client
import os
import re
import selectors
import ssl
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, ClassVar, TypeVar
from urllib.parse import urlencode, urlsplit

from rota.schemas.base import codec
from rota.sdk.errors import Refused, RotaError, Unreachable
from rota.sdk.failures import describe, needs_tls, unreachable
from rota.sdk.login import Login, split_urls

CONNECT_SECONDS = 5.0
ANSWER_SECONDS = 120.0
PATIENCE_SECONDS = 60.0
CHUNK_BYTES = 1 << 20
_TRY_AGAIN = (429, 502, 503, 504)
_NO_ROUTE = ("There is no route", "There is no such socket")

T = TypeVar("T")
Query = Mapping[str, object]
Body = bytes | IO[bytes] | Generator[bytes, None, None] | None
"""A request body. A generator cannot be replayed, so it needs `open(only=…)` and a length or encoding header.
"""


def with_query(path: str, query: Query | None) -> str:
    """Add a query string to the path, leaving out parameters that are None or False."""
    given = {
        key: "true" if value is True else value
        for key, value in (query or {}).items()
        if value is not None and value is not False
    }
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def refusal(status: int, body: bytes, url: str) -> RotaError:
    """Turn an error response, normally an RFC 9457 problem document, into the exception to raise."""
    try:
        detail = str(codec.parse(body)["detail"])
    except (codec.Malformed, KeyError, TypeError):
        detail = f"{url} answered with HTTP status {status}; check that it is a Rota gateway."
    if status == 404 and (path := urlsplit(url).path) and detail.startswith(_NO_ROUTE):
        detail = f"{url} is not the gateway's own address, or the gateway is older; try it without {path}."
    if status < 500 and status not in _TRY_AGAIN:
        return Refused(detail, status)
    unserved = Unreachable(detail)
    unserved.status = status
    return unserved


class Transport:
    """Sends authenticated HTTP requests to a cluster's gateways, with retries and failover.

    It may be shared between threads, since each request has its own connection.
    """

    on_request: ClassVar[Callable[[Login], None] | None] = None
    """Called before each request of any transport. The CLI sets it, to explain long waits."""

    def __init__(self, login: Login, patience_seconds: float = PATIENCE_SECONDS) -> None:
        self.login = login
        self.urls = [_checked_url(url) for url in split_urls(login.url) or [login.url]]
        self.patience_seconds = patience_seconds
        """The retry timeout: how long a failed request is retried, once any gateway has been reached."""
        self.answer_seconds = ANSWER_SECONDS
        """The socket's read timeout for one try."""
        self.reached = False
        self._idle: list[tuple[str, http.client.HTTPConnection]] = []
        if not (login.token.isascii() and login.token.isprintable()):
            raise Refused("The token has characters that no token has; copy it again.", 401)

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        while getattr(self, "_idle", None):
            self._idle.pop()[1].close()

    @cached_property
    def tls(self) -> ssl.SSLContext:
        authority = self.login.authority
        try:
            if authority and "-----BEGIN" in authority:
                return ssl.create_default_context(cadata=authority)
            return ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise Refused(f"The certificate authority cannot be read ({error}); log in again.") from None

    def call(self, method: str, path: str, kind: type[T], body: object = None, **query: object) -> T:
        """Send `body` as JSON, and decode the answer as `kind`."""
        try:
            data = None if body is None else codec.encode(body)
        except (TypeError, UnicodeError) as error:
            raise Refused(
                f"The request cannot be sent ({error}); use UTF-8 text and smaller numbers."
            ) from None
        with self.open(method, with_query(path, query), data) as response:
            return self.decode(response, kind)

    def send(self, method: str, path: str, body: Body = None) -> None:
        """Send a request and discard the response's body. An error response still raises."""
        with self.open(method, path, body) as response:
            response.read()

    def pages(
        self, path: str, kind: type[T], most: int | None = None, page: int = 1000, **query: object
    ) -> Iterator[T]:
        """Iterate over a paginated list by following its `Link` headers, up to `most` items."""
        target: str | None = with_query(path, {**query, "limit": min(most or page, page)})
        while target and most != 0:
            with self.open("GET", target) as response:
                items = self.decode(response, list[kind])[:most]  # type: ignore[valid-type]
            yield from items
            most = None if most is None else most - len(items)
            link = urlsplit(response.getheader("Link", "").partition(">")[0].lstrip("<"))
            target = link.path and f"{link.path[link.path.find('/v1/') :]}?{link.query}"

    def decode(self, response: http.client.HTTPResponse, kind: type[T]) -> T:
        try:
            return codec.decode(response.read(), kind)
        except codec.Malformed as error:
            raise Unreachable(
                f"The answer of {self.urls[0]} makes no sense ({error}); "
                "check that it is a Rota gateway of this version."
            ) from None

    def chunks(self, path: str, **query: object) -> Iterator[bytes]:
        """GET a path, and yield the response's body in chunks as it arrives."""
        with self.open("GET", with_query(path, query)) as response:
            while chunk := response.read1(CHUNK_BYTES):
                yield chunk
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        *,
        only: str | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """Send a request with retries, and yield the successful response with its body unread.

        If `only` gives a gateway's address, the request is sent there just once.
        """
        sent = {"Authorization": f"Bearer {self.login.token}", "User-Agent": "rota"}
        if method in ("POST", "DELETE"):
            sent |= {"Idempotency-Key": os.urandom(16).hex(), "Content-Type": "application/json"}
        if body is not None and not isinstance(body, bytes | Generator):
            sent["Content-Length"] = str(body.seek(0, os.SEEK_END))
        urls = iter([only]) if only else self.tries()
        url, connection, response = self._send_with_retries(
            urls, method, target, body, {**sent, **(headers or {})}
        )
        try:
            yield response
        except (http.client.HTTPException, ConnectionResetError, TimeoutError, ssl.SSLError) as error:
            broken = Unreachable(f"{url} broke off its answer ({describe(error)}); try again.")
            broken.cause = error
            raise broken from None
        finally:
            if response.isclosed() and not response.length:
                self._idle.append((url, connection))
            else:
                response.close()
                connection.close()

    def tries(self, after_pause: bool = False) -> Iterator[str]:
        """Yield the gateway URLs to try in turn, with backoff, until `patience_seconds` have passed.

        If no gateway has ever been reached, each is tried only once, so that a wrong address fails at once.
        """
        give_up_at, pause = time.monotonic() + self.patience_seconds, 0.05
        if Transport.on_request:
            Transport.on_request(self.login)
        if after_pause:
            time.sleep(4 * pause)
        while True:
            for url in list(self.urls):
                self.urls = [url, *(other for other in self.urls if other != url)]
                yield url
            if not self.reached or time.monotonic() + pause > give_up_at:
                return
            time.sleep(pause)
            pause = min(2 * pause, 2.0)

    def _send_with_retries(
        self, urls: Iterator[str], method: str, target: str, body: Body, headers: dict[str, str]
    ) -> tuple[str, http.client.HTTPConnection, http.client.HTTPResponse]:
        problem: RotaError = Unreachable()
        maybe_done = False
        for url in urls:
            connection = None
            try:
                connection = self._connect(url)
                maybe_done = method != "GET"
                response = _exchange(connection, method, urlsplit(url).path + target, body, headers)
                self.reached = True
                if response.status < 300:
                    answered, connection = connection, None  # the caller closes the connection
                    return url, answered, response
                problem = refusal(response.status, response.read(), url)
                if response.status not in _TRY_AGAIN:
                    raise problem
            except (OSError, http.client.HTTPException) as error:
                if not self.reached and (wrong_scheme := needs_tls(url, error)):
                    problem, maybe_done = wrong_scheme, False
                else:
                    # The gateway may have received the request, so retry it under the same idempotency key.
                    self.reached |= maybe_done
                    problem = unreachable(url, error, maybe_done)
                    problem.cause = error
            finally:
                if connection:
                    connection.close()
        raise problem

    def _connect(self, url: str) -> http.client.HTTPConnection:
        while self._idle:
            try:
                its_url, connection = self._idle.pop()
            except IndexError:  # another thread took the last idle connection
                break
            if its_url == url and _is_open(connection):
                return connection
            connection.close()
        parts = urlsplit(url)
        if parts.scheme == "https":
            connection = http.client.HTTPSConnection(parts.netloc, timeout=CONNECT_SECONDS, context=self.tls)
        else:
            connection = http.client.HTTPConnection(parts.netloc, timeout=CONNECT_SECONDS)
        connection.blocksize = CHUNK_BYTES
        connection.connect()
        connection.sock.settimeout(self.answer_seconds)
        return connection


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if usable and url.isprintable() and " " not in url and parts.path.isascii() and "@" not in url:
            return parts.scheme + url[len(parts.scheme) :]
    except ValueError:
        pass
    shown = re.sub(r"[^/]*@", "…@", url)  # the URL may contain a password
    raise Refused(f"{shown!r} is not a gateway's address; write it like http://127.0.0.1:8642.")


def _is_open(connection: http.client.HTTPConnection) -> bool:
    """Whether an idle connection is still open. It becomes readable only when the server closes it."""
    if connection.sock is None:
        return False
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return not selector.select(0)


def _exchange(
    connection: http.client.HTTPConnection, method: str, target: str, body: Body, headers: dict[str, str]
) -> http.client.HTTPResponse:
    if body is not None and not isinstance(body, bytes | Generator):
        body.seek(0)
    # A gateway that refuses a large body closes the connection early, but its response can still be read.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(method, target, body, headers)
    return connection.getresponse()
