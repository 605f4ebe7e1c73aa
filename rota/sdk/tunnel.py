"""Open a tunnel into a running job, and open it again when the connection is lost."""

import asyncio
import ssl
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from rota.schemas.base import codec
from rota.schemas.http.tunnel import Ready, Request
from rota.schemas.http.tunnel_frames import MAX_FRAME_BYTES, Kind, unpack
from rota.sdk.addresses import RefLike, ref_path
from rota.sdk.errors import Refused, RotaError, Unreachable
from rota.sdk.failures import needs_tls, unreachable
from rota.sdk.transport import CONNECT_SECONDS, Transport, refusal

T = TypeVar("T")

MAX_RETRY_PAUSE_SECONDS = 1.0
_REVOKED = 1008
_NODE_DID_NOT_ANSWER = 502


def connect_to_gateway(url: str, path: str, token: str, tls: ssl.SSLContext | None) -> connect:
    """The WebSocket for either end of a tunnel. `tls` is given for an https:// gateway."""
    return connect(
        "ws" + url.removeprefix("http") + path,
        ssl=tls,
        additional_headers={"Authorization": f"Bearer {token}"},
        proxy=None,
        compression=None,
        open_timeout=CONNECT_SECONDS,
        close_timeout=1,
        max_size=MAX_FRAME_BYTES,
        max_queue=4,
    )


def run_in_background(work: Coroutine[Any, Any, T]) -> tuple[asyncio.AbstractEventLoop, "Future[T]"]:
    """Run a coroutine on a new event loop and daemon thread, which end with it."""
    loop, outcome = asyncio.new_event_loop(), Future[T]()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                result = runner.run(work)
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)

    threading.Thread(target=run, name="rota tunnel", daemon=True).start()
    return loop, outcome


class Opened(NamedTuple):
    """A connection on which the node has answered, and the number of its `READY` frame."""

    socket: ClientConnection
    number: int


class Tunnel:
    """The connections of one `exec`, `attach` or `forward`. After the first, each leads to the same attempt."""

    def __init__(self, http: Transport, ref: RefLike) -> None:
        self._http = http
        self._path = ref_path(ref)
        self.ready: Ready | None = None

    async def open(self, make_request: Callable[[], Request]) -> Opened:
        """Connect through any gateway, retrying for the client's patience. Raises `Refused` or `Unreachable`."""
        http, pause_s, unanswered = self._http, 0.05, 0
        give_up_at = time.monotonic() + http.patience_seconds
        while True:
            for url in list(http.urls):
                try:
                    opened = await self._open_at(url, make_request())
                except Unreachable as error:
                    problem = error
                    unanswered += error.status == _NODE_DID_NOT_ANSWER
                else:
                    http.urls = [url, *(other for other in http.urls if other != url)]
                    return opened
            never_opens = self.ready is None and (not http.reached or unanswered >= len(http.urls))
            if never_opens or time.monotonic() + pause_s > give_up_at:
                raise problem
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, MAX_RETRY_PAUSE_SECONDS)

    async def _open_at(self, url: str, request: Request) -> Opened:
        http = self._http
        request.attempt = self.ready.attempt if self.ready else None
        message, tls = _encoded(request), http.tls if url.startswith("https") else None
        try:
            socket = await connect_to_gateway(url, f"/v1/ws/{self._path}/tunnel", http.login.token, tls)
        except InvalidStatus as error:
            http.reached = True
            raise refusal(error.response.status_code, bytes(error.response.body), url) from None
        except (OSError, WebSocketException) as error:
            wrong_scheme = not http.reached and needs_tls(url, error.__cause__ or error)
            raise wrong_scheme or unreachable(url, error) from None
        http.reached = True
        try:
            with suppress(ConnectionClosed):  # `receive` explains it
                await socket.send(message)
            _, number, data = await receive(socket)
        except BaseException:
            await socket.close()
            raise
        self.ready = codec.decode(data, Ready)
        self._path = ref_path(self.ready.job)
        return Opened(socket, number)


async def receive(socket: ClientConnection) -> tuple[int, int, bytes]:
    """The next frame. Raises `Unreachable` if opening the tunnel again may help, and otherwise `Refused`."""
    try:
        kind, number, data = unpack(await socket.recv(decode=False))
    except ConnectionClosed as error:
        if error.rcvd and error.rcvd.code == _REVOKED:
            raise Refused(error.rcvd.reason, 401) from None
        raise Unreachable("The connection to the job was lost.") from None
    if kind != Kind.ERROR:
        return kind, number, data
    sentence = data.decode(errors="replace")
    problem: RotaError = Refused(sentence, number) if number < 500 else Unreachable(sentence)
    problem.status = number  # type: ignore[attr-defined]
    raise problem


def _encoded(request: Request) -> str:
    try:
        message = codec.encode(request)
    except (TypeError, UnicodeError) as error:
        raise Refused(f"The request cannot be sent ({error}); use UTF-8 text.") from None
    if len(message) > MAX_FRAME_BYTES:
        raise Refused("The command and its variables are over the limit of 256K; put them in a script.", 413)
    return message.decode()
