"""The WebSocket that streams the cluster's problems."""

import asyncio

from msgspec import Struct

from rota.api.health.monitor import CHECK_SECONDS
from rota.api.web.routing import Routes
from rota.api.web.websocket import Socket, text_of

routes = Routes()


class ProblemsQuery(Struct):
    """With `repeat`, the list is sent every two seconds, so that a client can tell when the gateway falls silent."""

    repeat: bool = False


@routes.socket("/v1/ws/problems")
async def follow_problems(socket: Socket, query: ProblemsQuery) -> None:
    """Follow the problems that `/v1/status` lists: `{type: "problems", problems}` at once, and after each change."""
    sent = None
    while True:
        if (problems := socket.gateway.monitor.problems()) != sent or query.repeat:
            await socket.send(text_of({"type": "problems", "problems": problems}))
            sent = problems
        await asyncio.sleep(CHECK_SECONDS)
