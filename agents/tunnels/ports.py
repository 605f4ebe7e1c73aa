"""Join a tunnel to one of a rank's named ports."""

import asyncio
import socket

from websockets.asyncio.client import ClientConnection

from rota.agents.errors import StartError
from rota.agents.threads import in_thread
from rota.agents.tunnels.target import Refusal, Target, has_ended
from rota.schemas.base import codec
from rota.schemas.http.tunnel_frames import Kind, pack, unpack
from rota.sdk.multiplexer import MAX_CONNECTIONS, Multiplexer

CONNECT_TIMEOUT_SECONDS = 10.0
CHECK_SECONDS = 0.5


async def carry(tunnel: ClientConnection, target: Target) -> None:
    """Serve until the client leaves or the rank ends. The host and port come from the node, never from the client."""
    ready = target.ready
    port = (target.context.rank_state.ports or {})[ready.port or ""]
    try:
        host = await in_thread(lambda: target.runtime.port_host(target.context))
    except StartError as error:
        raise Refusal(424, f"{error}.") from None

    async def connect() -> socket.socket:
        if target.has_ended:  # another job may have the port now
            raise OSError(f"{ready.job} has ended.")
        if len(multiplexer) > MAX_CONNECTIONS:
            raise OSError(f"A connection was refused, as the limit of {MAX_CONNECTIONS} are open.")
        try:
            connection = await in_thread(
                lambda: socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS)
            )
        except OSError as error:
            variable = f"$ROTA_PORT_{(ready.port or '').upper()}"
            raise OSError(
                f"{ready.job} does not answer on {host}:{port} ({error.strerror or error}); "
                f"it may still be starting, or may not listen on {variable}."
            ) from None
        connection.setblocking(False)
        return connection

    async def receive() -> None:
        while True:
            kind, number, data = unpack(await tunnel.recv(decode=False))
            if kind == Kind.CONNECT and len(multiplexer) < 2 * MAX_CONNECTIONS:
                multiplexer.add(number, connect)
            elif kind == Kind.CONNECT:
                await tunnel.send(pack(Kind.RESET, number))
            multiplexer.handle(kind, number, data)

    multiplexer = Multiplexer(tunnel.send)
    await tunnel.send(pack(Kind.READY, 0, codec.encode(ready)))
    receiving = asyncio.create_task(receive())
    try:
        while not target.has_ended:
            if (await asyncio.wait([receiving], timeout=CHECK_SECONDS))[0]:
                return receiving.result()
        raise has_ended(ready.job)
    finally:
        receiving.cancel()
        await multiplexer.close()
