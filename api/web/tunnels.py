"""Have a job's node connect to this gateway for a user who waits here.

The gateway sends the command `Enter` with a random tunnel id. The scheduler checks the user's rights and orders
the node to open that tunnel. The node asks every gateway for the id, and only this one knows it.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.web.context import RequestContext
from rota.api.web.websocket import Socket
from rota.projections.live.archive import archive
from rota.schemas.base.ids import EntryKind, Ref
from rota.schemas.journal.facts import Fact, NodeJoined, RankEntered
from rota.schemas.messages.commands import Enter

NODE_TIMEOUT_SECONDS = 10.0


class NodeEnd(NamedTuple):
    """A node's socket for one rank. Its route keeps it open until `released` is set."""

    socket: Socket
    released: asyncio.Event


class Entry:
    """One user's entry into a job: the ranks that were ordered to connect, and those that have."""

    def __init__(self, context: RequestContext) -> None:
        self.id = secrets.token_hex(16)
        self.ranks: dict[int, RankEntered] = {}
        self.ends: dict[int, NodeEnd] = {}
        self._gateway = context.gateway
        self._arrivals: dict[int, asyncio.Event] = {}

    def on_facts(self, batch: list[Fact]) -> None:
        for fact in batch:
            if type(fact) is RankEntered and fact.tunnel == self.id:
                self.ranks[fact.rank] = fact
            elif type(fact) is NodeJoined:  # its agent has restarted, and has not seen the order
                for rank in (rank for rank, each in self.ranks.items() if each.node == fact.node):
                    self._arrival(rank).set()

    def connect(self, rank: int, socket: Socket) -> NodeEnd:
        end = self.ends[rank] = NodeEnd(socket, asyncio.Event())
        self._arrival(rank).set()
        return end

    async def socket_of(self, rank: int) -> Socket:
        """Wait for a rank's node. Raises Problem: 503 if asking again should work, and 502 if the node is silent."""
        node = self._gateway.state.nodes.get(name := self.ranks[rank].node)
        with suppress(TimeoutError):
            async with asyncio.timeout(NODE_TIMEOUT_SECONDS):
                await self._arrival(rank).wait()
        if end := self.ends.get(rank):
            return end.socket
        if self._arrival(rank).is_set():
            raise Problem(503, f"The agent of {name} has just restarted; try again.")
        if node is None or node.contact != "heard":
            raise Problem(502, f"The node {name} is unreachable; `rota nodes` shows when it is back.")
        raise Problem(
            502,
            f"{name} did not connect to this gateway; check that its agent runs, and lists this one in --gateway.",
        )

    def _arrival(self, rank: int) -> asyncio.Event:
        return self._arrivals.setdefault(rank, asyncio.Event())


ENTRIES: dict[str, Entry] = {}
"""The entries that are open at this gateway, by tunnel id."""
_OPEN_BY_USER: Counter[str] = Counter()


@asynccontextmanager
async def entering(context: RequestContext, ref: Ref, kind: EntryKind, **fields: Any) -> AsyncIterator[Entry]:
    """Send `Enter` with these fields, and close the nodes' sockets afterwards. Raises Problem if it is refused."""
    gateway, user, entry = context.gateway, context.actor.user, Entry(context)
    if _OPEN_BY_USER[user] >= (limit := gateway.settings.max_user_streams):
        fix = "close one, or ask an admin to raise the gateway's max_user_streams"
        raise Problem(429, f"{user} has the limit of {limit} streams open into jobs; {fix}.")
    experiment = gateway.present().experiment(ref.experiment)
    archived = archive(experiment) if experiment.outcome else None
    action = Enter(kind, entry.id, experiment=ref.experiment, job=ref.job, archive=archived, **fields)
    envelope = gateway.commands.envelope(secrets.token_hex(12), context.actor)
    ENTRIES[entry.id] = entry
    _OPEN_BY_USER[user] += 1
    try:
        with notify.subscribed(gateway.follower.listeners, entry.on_facts):
            await gateway.commands.send(envelope, envelope.pack(action))
            yield entry
    finally:
        del ENTRIES[entry.id]
        _OPEN_BY_USER[user] -= 1
        if not _OPEN_BY_USER[user]:
            del _OPEN_BY_USER[user]
        for end in entry.ends.values():
            end.released.set()
