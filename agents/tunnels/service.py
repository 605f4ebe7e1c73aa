"""Open a tunnel for each order, and serve it."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from rota.agents.files.gateway_client import GatewayClient
from rota.agents.tunnels import ports, processes, stacks
from rota.agents.tunnels.target import Refusal, Target
from rota.schemas.base import codec
from rota.schemas.http import tunnel_frames
from rota.schemas.http.tunnel import Attach, Exec, Request
from rota.schemas.messages.orders import OpenTunnel
from rota.sdk.tunnel import connect_to_gateway, run_in_background

log = logging.getLogger(__name__)

DIAL_TRIES = 20
"""How often each address is asked for the waiting user: a load balancer may pick another gateway each time."""
DIAL_PAUSE_SECONDS = 0.05
MAX_STACK_READERS = 2


class TunnelService:
    """Serves tunnels on a thread and event loop of its own, so that their traffic and errors spare the agent's loop."""

    def __init__(self, gateway: GatewayClient, node: str, max_streams: int) -> None:
        self._gateway = gateway
        self._node = node
        self._max_streams = max_streams
        self._streams = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._stack_readers = asyncio.Semaphore(MAX_STACK_READERS)
        self._closing = asyncio.Event()
        self._loop, _ = run_in_background(self._closing.wait())

    def open(self, order: OpenTunnel, target: Target | Refusal) -> None:
        """Any thread may call this."""
        self._loop.call_soon_threadsafe(lambda: self._start(self._serve(order, target)))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, order: OpenTunnel, target: Target | Refusal) -> None:
        if (socket := await self._dial(order)) is None:
            return
        async with socket:
            with suppress(ConnectionClosed):
                try:
                    if isinstance(target, Refusal):
                        raise target
                    await self._carry(socket, order, target)
                except Refusal as refusal:
                    await socket.send(tunnel_frames.error(refusal.status, str(refusal)))
                except OSError as error:
                    await socket.send(tunnel_frames.error(424, f"On {self._node}: {error}."))

    async def _carry(self, socket: ClientConnection, order: OpenTunnel, target: Target) -> None:
        if order.kind == "stack":
            async with self._stack_readers:
                await stacks.send(socket, target)
            return
        request: Request = codec.decode(await socket.recv(), Request)  # type: ignore[arg-type]
        if self._streams >= self._max_streams:
            limit = f"{self._node} has its limit of {self._max_streams} open streams"
            raise Refusal(429, f"{limit}; close one, or raise its agent's --max-streams.")
        self._streams += 1
        try:
            if isinstance(request, Exec | Attach):
                await processes.carry(socket, request, target)
            else:
                await ports.carry(socket, target)
        finally:
            self._streams -= 1

    async def _dial(self, order: OpenTunnel) -> ClientConnection | None:
        """Ask all gateways at once, so that one that is down costs no time. Only the one with the user accepts."""
        path = f"/v1/ws/tunnels/{order.tunnel}?rank={order.rank}"
        dials = [asyncio.create_task(self._dial_one(url, path)) for url in self._gateway.urls]
        causes = []
        try:
            for dial in asyncio.as_completed(dials):
                if isinstance(found := await dial, ClientConnection):
                    return found
                causes.append(found)
        finally:
            for each in dials:
                each.cancel()
        cause = "; ".join(causes) or "the agent has no --gateway"
        log.warning("No tunnel could be opened to %s: %s", order.job, cause)
        return None

    async def _dial_one(self, url: str, path: str) -> ClientConnection | str:
        gateway = self._gateway
        for _ in range(DIAL_TRIES):
            try:
                tls = gateway.tls if url.startswith("https") else None
                return await connect_to_gateway(url, path, gateway.token, tls)
            except (OSError, WebSocketException) as error:
                if not isinstance(error, InvalidStatus) or error.response.status_code != 404:
                    return f"{url}: {error}"
            await asyncio.sleep(DIAL_PAUSE_SECONDS)
        return f"{url}: the user is not waiting there"
