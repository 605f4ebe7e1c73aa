"""uvicorn's protocols, extended with a limit on header size and with batched WebSocket writes."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

from rota.api.problems import Problem
from rota.api.web import disconnects

MAX_HEAD_BYTES = 64 * 1024
HEAD_TIMEOUT_SECONDS = 60.0


class BoundedHeads(HttpToolsProtocol):
    """Limits the size of a request's line and headers, and the wait for them. uvicorn bounds neither.

    The size is checked between reads, so a request may exceed the limit by one read.
    """

    _head_bytes: int | None = None
    """The bytes received so far of a request's line and headers, or None when none are being read."""

    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def _await_head(self) -> None:
        """Close a connection that sends no whole request. It has no user yet, so no bound for each user applies."""
        self._head_timer = self._head_timer or self.loop.call_later(
            HEAD_TIMEOUT_SECONDS, self.transport.close
        )

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_head_timer()
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            self._await_head()
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse(Problem(431, "The request's address and headers are over 64 KiB; shorten them."))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_head_timer()
        if self.cycle is not None:
            disconnects.notify(self.cycle.scope)

    def send_400_response(self, msg: str) -> None:
        self._refuse(Problem(400, "That is not a valid HTTP request; check the address, and http or https."))

    def _refuse(self, problem: Problem) -> None:
        response = problem.response()
        headers = b"".join(
            b"%s: %s\r\n" % header for header in (*response.raw_headers, (b"connection", b"close"))
        )
        self.transport.write(STATUS_LINE[problem.status] + headers + b"\r\n" + response.body)
        self.transport.close()


class BundledMessages(WebSocketsSansIOProtocol):
    """Lets a message list other texts under `before`, to be sent in the same write.

    The system call is most of the cost of a message.
    """

    async def send(self, message: Any) -> None:
        if before := message.get("before"):
            await self.writable.wait()
            if self.conn.state is State.OPEN:
                for text in before:
                    self.conn.send_text(text.encode())
        await super().send(message)
