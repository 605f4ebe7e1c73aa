"""Queries that read the whole history, and the wait for the journal's end on which a deletion depends."""

import asyncio
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.queries import time_travel
from rota.api.queries.view import ClusterView
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.topics import JOURNAL

P = ParamSpec("P")
T = TypeVar("T")

CATCH_UP_SECONDS = 15.0


async def query(
    gateway: Gateway, function: Callable[Concatenate[ClusterView, P], T], *args: P.args, **_: P.kwargs
) -> T:
    """Run a query in a worker process, on the state as it is at this call."""
    present = gateway.present()
    paths = gateway.history_path(), gateway.readings.shared_path()
    instant = time_travel.Instant(*paths, present.state.position, present.now)
    return cast(T, await gateway.workers.run(time_travel.answer, instant, function, *args))


async def catch_up(gateway: Gateway) -> None:
    """Apply every fact that the journal held at this call, or raise Problem. `follower.sync` gives up silently."""
    follower = gateway.follower
    try:
        with follower.without_batching(), gateway.changes.watch(notify.ANY_FACT) as event:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                end = await asyncio.to_thread(lambda: Admin(gateway.kafka).end_offsets(JOURNAL)[0])
                while gateway.recorder.acceptor.offset < end and not follower.broken:
                    await notify.changed(event)
    except (TimeoutError, KafkaProblem):
        raise Problem(
            503, "The gateway cannot read the journal to its end; `rota status` may say why."
        ) from None
    if follower.broken:
        raise Problem(503, follower.broken)
