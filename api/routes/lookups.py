"""Routes that turn what a person typed into what the other routes take: an instant, or a whole name."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec import Struct

from rota.api.queries.paging import At, Word
from rota.api.stores.database import open_to_read
from rota.api.stores.history import OWNER_MATCHES, Filter
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas import views
from rota.schemas.http.overview import Instant

routes = Routes()

MAX_NAMES = 50


class InstantQuery(Struct):
    """A time, an age or a position."""

    at: At


class NamesQuery(Struct):
    """Which names to find. Each word of `search` must be part of the name, in any case."""

    of: Literal["user", "project", "node"]
    search: Word = ""


@routes.get("/v1/instant")
async def show_instant(context: RequestContext, query: InstantQuery) -> Instant:
    """Give the position and the time that a value of `at` stands for now. A time in the future stands for now."""
    position, when = context.instant(query.at)
    if when is None:
        view = context.gateway.present()
        when = next((fact.at for _, fact in view.store().facts(max(position, 1))), view.now)
    return Instant(position, views.timestamp(when))


def _submitted(path: Path, column: Literal["user", "project"], wanted: Filter) -> set[str]:
    with closing(open_to_read(path)) as db:
        query = f"SELECT DISTINCT {column} FROM experiments WHERE {OWNER_MATCHES}"
        return {name for (name,) in db.execute(query, wanted.parameters())}


@routes.get("/v1/names")
async def find_names(context: RequestContext, query: NamesQuery) -> list[str]:
    """Find up to 50 users, projects or nodes that the token may see, by parts of their names. Shortest first."""
    gateway, actor = context.gateway, context.actor
    if query.of == "node":
        names = set(gateway.state.nodes)
    else:
        names = await asyncio.to_thread(_submitted, gateway.history_path(), query.of, Filter(actor.projects))
    if query.of == "user" and not actor.projects:
        names.update(
            token.actor.user for token in gateway.state.tokens.values() if token.actor.role != "agent"
        )
        names.update(gateway.state.removed_users)
    words = query.search.casefold().split()
    found = (name for name in names if all(word in name.casefold() for word in words))
    return sorted(found, key=lambda name: (len(name), name))[:MAX_NAMES]
