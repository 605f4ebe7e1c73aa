"""WebSocket connections, which are closed when the client falls behind or its token is revoked."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.ingest.feeds import Feed, TooSlow
from rota.api.problems import Problem
from rota.api.web.context import RequestContext
from rota.schemas.base import codec

REF = "/v1/ws/experiments/{experiment}[/jobs/{job}]"
SEND_TIMEOUT_SECONDS = 10.0
"""How long a send may block on a client that is not reading, before the socket is closed."""

NORMAL = 1000
REVOKED = 1008
TOO_SLOW = 1013
_SIGNED_OUT = "A browser with this token has signed out."
_MAX_REASON_BYTES = 120
_BUNDLE_CHARACTERS = 32 * 1024


def text_of(message: object) -> str:
    return codec.encode(message).decode()


def session_of(token_id: str) -> Hashable:
    """The signal that a browser with this token has signed out. Other browsers that have it connect again."""
    return ("session", token_id)


def _bundles(texts: Iterable[str]) -> Iterator[list[str]]:
    bundle, size = [], 0
    for text in texts:
        bundle.append(text)
        if (size := size + len(text)) >= _BUNDLE_CHARACTERS:
            yield bundle
            bundle, size = [], 0
    if bundle:
        yield bundle


class Socket(RequestContext):
    """The `RequestContext` of a WebSocket route, which can send messages."""

    def __init__(self, gateway: Gateway, websocket: WebSocket) -> None:
        super().__init__(gateway, websocket)
        self.websocket = websocket
        self._accepted = asyncio.Event()
        self._is_receiving = False

    async def accept(self, *, receiving: bool = False) -> None:
        """Complete the handshake. Before this, or the first `send`, a Problem becomes an HTTP error response.

        What the client sends is discarded, unless the route is `receiving`. It then sees the client leave by itself.
        """
        if not self._accepted.is_set():
            self._is_receiving = receiving
            await self.websocket.accept()
            self._accepted.set()

    async def send(self, *texts: str) -> None:
        await self.accept()
        try:
            async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
                for *before, last in _bundles(texts):
                    await self.websocket.send({"type": "websocket.send", "text": last, "before": before})
        except TimeoutError:
            raise TooSlow from None

    async def receive(self) -> bytes:
        """The next message, whether text or binary. Raises WebSocketDisconnect once the connection has closed."""
        if self.websocket.client_state is WebSocketState.DISCONNECTED:
            raise WebSocketDisconnect
        message = await self.websocket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return message.get("bytes") or (message.get("text") or "").encode()

    async def send_bytes(self, data: bytes) -> None:
        """Send at the client's pace, however slow. Raises WebSocketDisconnect once the connection has closed."""
        try:
            await self.websocket.send_bytes(data)
        except RuntimeError:  # Starlette's and uvicorn's error for a send after the close
            raise WebSocketDisconnect from None

    async def follow(self, key: Hashable, make: Callable[[], Feed]) -> None:
        """Send a feed's snapshot and then its changes. Clients with the same `key` share one feed."""
        feeds = self.gateway.feeds
        feed = feeds.get(key) or feeds.setdefault(key, make())
        try:
            await feed.serve(self.send)
        finally:
            if not feed.clients:
                del feeds[key]

    async def serve(self, handler: Callable[[], Awaitable[None]]) -> None:
        """Run a route until it returns, the client leaves or signs out, or the token is revoked or expires."""
        token_id, watch = self._token.id if self._token else "", self.gateway.changes.watch
        by_cookie = (
            "authorization" not in self.websocket.headers and "token" not in self.websocket.query_params
        )
        with (
            watch(notify.token(token_id)) as revoked,
            watch(*[session_of(token_id)] * by_cookie) as signed_out,
        ):
            sending = asyncio.ensure_future(handler())
            others = list(
                map(asyncio.ensure_future, (self._until_closed(), revoked.wait(), signed_out.wait()))
            )
            expires_at = self._token.expires_at if self._token else None
            try:
                ended, _ = await asyncio.wait(
                    [sending, *others],
                    timeout=expires_at and expires_at - time.time(),
                    return_when=asyncio.FIRST_COMPLETED,
                )
            finally:
                for task in (sending, *others):
                    task.cancel()
            if revoked.is_set() or not ended:
                why = "The token was revoked." if revoked.is_set() else "The token has expired."
                if not self._accepted.is_set():
                    raise Problem(401, why)
                await self._close(REVOKED, why)
            elif signed_out.is_set():
                if not self._accepted.is_set():
                    raise Problem(503, _SIGNED_OUT)
                await self._close(REVOKED, _SIGNED_OUT)
            if sending.done():
                await self._finish(sending)

    async def _finish(self, sending: asyncio.Future[None]) -> None:
        try:
            sending.result()
        except TooSlow:
            self.gateway.slow_clients += 1
            await self._close(TOO_SLOW, "You fell behind; connect again from where you were.")
        except WebSocketDisconnect:
            pass
        else:
            await self._close(NORMAL, "")

    async def _until_closed(self) -> None:
        await self._accepted.wait()
        if self._is_receiving:
            await asyncio.Future()
        while (await self.websocket.receive())["type"] != "websocket.disconnect":
            pass

    async def refuse(self, problem: Problem) -> None:
        """Browsers hide the status of a refused handshake, so with `?refusal=message` it is sent as a message."""
        if self.websocket.query_params.get("refusal") == "message" and problem.status < 500:
            with suppress(TooSlow, WebSocketDisconnect, RuntimeError):  # the client has left
                await self.send(
                    text_of({"type": "refusal", "status": problem.status, "detail": problem.detail})
                )
        if self._accepted.is_set():
            await self._close(4000 + problem.status, problem.detail)
        else:
            await self.websocket.send_denial_response(problem.response())

    async def _close(self, code: int, reason: str) -> None:
        if WebSocketState.DISCONNECTED not in (self.websocket.client_state, self.websocket.application_state):
            with suppress(TimeoutError, WebSocketDisconnect):
                async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
                    await self.websocket.close(
                        code, reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
                    )
