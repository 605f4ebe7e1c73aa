"""The two WebSockets of a tunnel into a running job: the user's, and the one that the job's node opens."""

import asyncio
import shlex
from contextlib import suppress

from msgspec import Struct
from starlette.websockets import WebSocketDisconnect

from rota.api.problems import Problem
from rota.api.web import tunnels
from rota.api.web.routing import Routes
from rota.api.web.websocket import REF, Socket
from rota.schemas.base import codec
from rota.schemas.base.bounds import Count
from rota.schemas.base.ids import EntryKind
from rota.schemas.http import tunnel_frames
from rota.schemas.http.tunnel import MAX_COMMAND_CHARACTERS, Exec, Forward, Request

routes = Routes()

REQUEST_TIMEOUT_SECONDS = 10.0


class RankQuery(Struct):
    """The rank for which a node connects."""

    rank: Count = 0


@routes.socket(f"{REF}/tunnel", "member")
async def enter(socket: Socket) -> None:
    """Enter a running job, for `exec`, `attach` or `forward`. For its owner and admins.

    The first message is a JSON request, and all others are binary frames. `docs/interactive.md` has their format.
    """
    await socket.accept(receiving=True)
    try:
        message, request = await _read_request(socket)
        kind: EntryKind = request.__struct_config__.tag  # type: ignore[assignment]
        async with tunnels.entering(
            socket,
            await socket.ref(),
            kind,
            rank=request.rank,
            command=request.command if isinstance(request, Exec) else [],
            port=request.port if isinstance(request, Forward) else None,
            attempt=request.attempt,
        ) as entry:
            node = await entry.socket_of(request.rank)
            await node.send_bytes(message)
            await _relay(socket, node)
    except Problem as problem:
        await socket.send_bytes(tunnel_frames.error(problem.status, problem.detail))


@routes.socket("/v1/ws/tunnels/{tunnel}", "agent")
async def connect_node(socket: Socket, query: RankQuery) -> None:
    """The node's end of a tunnel. It is refused with 404 unless its user waits at this gateway. For nodes."""
    socket.require_node("`rota exec`")
    entry = tunnels.ENTRIES.get(socket.path("tunnel"))
    if entry is None or query.rank in entry.ends:
        raise Problem(404, "No user waits for this tunnel at this gateway; try the others.")
    await socket.accept(receiving=True)
    if entry.id in tunnels.ENTRIES:
        await entry.connect(query.rank, socket).released.wait()


async def _read_request(socket: Socket) -> tuple[bytes, Request]:
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            message = await socket.receive()
        request: Request = codec.decode(message, Request)  # type: ignore[arg-type]
    except TimeoutError:
        raise Problem(408, "No request came; send it as the first message.") from None
    except codec.Malformed as error:
        raise Problem(422, f"The request is wrong: {error}.") from None
    if isinstance(request, Exec):
        line = request.command if isinstance(request.command, str) else shlex.join(request.command)
        if len(line) > MAX_COMMAND_CHARACTERS:
            raise Problem(
                413, f"The command is over {MAX_COMMAND_CHARACTERS:,} characters; put it in a script."
            )
    return message, request


async def _relay(user: Socket, node: Socket) -> None:
    """Pass frames both ways until a side closes. Nothing is queued: a slow receiver stops the reading of its sender."""

    async def pump(source: Socket, destination: Socket) -> None:
        with suppress(WebSocketDisconnect):
            while True:
                frame = await source.receive()
                # What the closed side sent last must still be passed on, so only a source's end ends the relay.
                with suppress(WebSocketDisconnect):
                    await destination.send_bytes(frame)

    pumps = [asyncio.create_task(pump(user, node)), asyncio.create_task(pump(node, user))]
    try:
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in pumps:
            each.cancel()
