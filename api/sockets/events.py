"""The WebSocket that streams the public events."""

from rota.api.ingest import notify
from rota.api.ingest.notify import CooperativeYield
from rota.api.problems import Problem
from rota.api.routes.events import EventFilter, search_for
from rota.api.web.routing import Routes
from rota.api.web.websocket import Socket

routes = Routes()


@routes.socket("/v1/ws/events")
async def follow_events(socket: Socket, query: EventFilter) -> None:
    """Follow the public events, one per message, from the position `from`, the time `since`, or now.

    To resume without a gap, give the last event's `sequence` plus one.
    """
    gateway, search, yielder = socket.gateway, await search_for(socket, query), CooperativeYield()
    position = max(query.first or 0, 1)
    if query.first is None and query.since is None:
        position = gateway.state.position + 1
    await socket.accept()
    # Each client reads the stored facts at its own pace, so nothing queues up for a slow one.
    with gateway.changes.watch(notify.ANY_FACT) as event:
        while not gateway.follower.broken:
            if position > gateway.state.position:
                if search.wanted.until is not None and search.wanted.until < gateway.present().now:
                    return
                await notify.changed(event)
                continue
            found, position = gateway.events.forwards(search, position)
            if found:
                await socket.send(*map(gateway.events.text, found))
            if position <= gateway.state.position:
                await yielder.share()
    raise Problem(503, gateway.follower.broken)
