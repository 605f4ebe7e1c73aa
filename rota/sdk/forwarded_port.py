"""`ForwardedPort`: a job's port on this machine's loopback."""

import asyncio
import itertools
import socket
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Self

from websockets.asyncio.client import ClientConnection

from rota.schemas.http.tunnel import Forward
from rota.schemas.http.tunnel_frames import Kind, pack
from rota.sdk.addresses import RefLike
from rota.sdk.cookie_filter import CookieFilter
from rota.sdk.errors import Refused, Unreachable
from rota.sdk.multiplexer import Multiplexer
from rota.sdk.transport import Transport
from rota.sdk.tunnel import Tunnel, receive, run_in_background

LOOPBACK = "127.0.0.1"


class ForwardedPort:
    """A listener from `Client.forward`, served by a background thread. Use it as a context manager.

    When a gateway or the agent restarts, the open TCP connections break, and new ones work again once it is back.
    """

    def __init__(self, http: Transport, ref: RefLike, request: Forward, port: int) -> None:
        try:
            self._listener = socket.create_server((LOOPBACK, port))
        except (OSError, OverflowError) as error:
            cause = (getattr(error, "strerror", None) or str(error)).partition(" (")[0].lower()
            raise Refused(f"Port {port} of this machine cannot be used ({cause}); choose another.") from None
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.on_notice: Callable[[str], None] = lambda _: None
        """Called on another thread with a sentence, when the job refuses a connection or the tunnel is lost."""
        self._tunnel, self._request = Tunnel(http, ref), request
        self._closing = asyncio.Event()
        self._opened: Future[None] = Future()
        self._loop, self._outcome = run_in_background(self._run())
        try:
            self._opened.result()
        except BaseException:
            self.close()
            raise
        ready = self._tunnel.ready
        self.job, self.name = (ready.job, ready.port or "") if ready else ("", "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until `close`. Raises `Refused` when the job ends (409) or the token is revoked, or `Unreachable`."""
        self._outcome.result()

    def close(self) -> None:
        """Stop listening, and close the open connections."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._closing.set)
        self._outcome.exception()

    async def _run(self) -> None:
        with self._listener:
            serving = asyncio.create_task(self._serve())
            serving.add_done_callback(lambda _: self._closing.set())
            await self._closing.wait()
            serving.cancel()
            try:
                await serving
            except asyncio.CancelledError:
                pass
            except BaseException as error:
                if not self._opened.done():
                    self._opened.set_exception(error)
                raise

    async def _serve(self) -> None:
        while True:
            opened = await self._tunnel.open(lambda: self._request)
            if self._opened.done():
                self.on_notice("The connection to the job is restored.")
            else:
                self._opened.set_result(None)
            async with opened.socket as tunnel:
                with suppress(Unreachable):
                    await self._carry(tunnel)
            self.on_notice("The connection to the job was lost; reconnecting.")

    async def _carry(self, tunnel: ClientConnection) -> None:
        multiplexer = Multiplexer(tunnel.send)
        accepting = asyncio.create_task(self._accept(tunnel, multiplexer))
        try:
            while True:
                kind, number, data = await receive(tunnel)
                if kind == Kind.RESET and data:
                    self.on_notice(data.decode(errors="replace"))
                multiplexer.handle(kind, number, data)
        finally:
            accepting.cancel()
            await asyncio.gather(accepting, multiplexer.close(), return_exceptions=True)

    async def _accept(self, tunnel: ClientConnection, multiplexer: Multiplexer) -> None:
        async def announce(number: int, local: socket.socket) -> socket.socket:
            try:
                await tunnel.send(pack(Kind.CONNECT, number))
            except BaseException:
                local.close()
                raise
            return local

        for number in itertools.count():
            local, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            multiplexer.add(number, partial(announce, number, local), CookieFilter())
