"""Routes for the public event history, and for the audit of the journal."""

import sqlite3
from contextlib import suppress
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from rota.api.auth import require_all_projects
from rota.api.ingest.notify import CooperativeYield
from rota.api.problems import Problem
from rota.api.queries.audit import audit_journal
from rota.api.queries.events import Search
from rota.api.queries.paging import Cursor, FilterQuery, Limit, Number, Paged, Word, whole_number
from rota.api.queries.view import select
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.projections.live import snapshot
from rota.schemas import views
from rota.schemas.base.ids import JobState
from rota.schemas.base.seals import MAX_SEAL_CHARACTERS, Seal
from rota.streams.kafka.errors import KafkaProblem

routes = Routes()

MAX_EVENTS = 10_000


class EventFilter(FilterQuery, kw_only=True):
    """Which events to return. `from` is a journal position."""

    first: Number | None = field(default=None, name="from")
    ref: Word | None = None
    type: (
        Annotated[str, Meta(max_length=2048, description="Types or their beginnings, joined by commas.")]
        | None
    ) = None
    state: JobState | None = None


class EventsQuery(EventFilter, kw_only=True):
    """The event filters, with pagination and order."""

    limit: Limit = 1000
    cursor: Cursor | None = None
    order: Literal["asc", "desc"] = "asc"


class AuditQuery(Struct):
    """A seal to check."""

    seal: (
        Annotated[str, Meta(max_length=MAX_SEAL_CHARACTERS, description="From an earlier audit.")] | None
    ) = None


async def search_for(context: RequestContext, query: EventFilter) -> Search:
    ref = None
    if query.ref:
        experiment, _, job = query.ref.partition("/")
        ref = await context.job_ref(await context.experiment_number(experiment), job or None)
        if ref.group:
            select(context.gateway.present().experiment(ref.experiment), ref)
    return Search(context.filter(query, query.state), ref, query.type)


@routes.get("/v1/events")
async def list_events(context: RequestContext, query: EventsQuery) -> Paged[views.Event]:
    """List public events. `from` is the first position wanted, or with `order=desc` the last."""
    search, events, yielder = await search_for(context, query), context.gateway.events, CooperativeYield()
    cursor, limit, last = (
        context.cursor(query.cursor),
        min(query.limit, MAX_EVENTS),
        context.gateway.state.position,
    )
    position = query.first if cursor is None else whole_number(cursor)
    backwards = query.order == "desc"
    position = min(last if position is None else position, last) if backwards else position or 1
    documents: list[Any] = []
    while 0 < position <= last:
        found, position = (
            events.backwards(search, position) if backwards else events.forwards(search, position)
        )
        for each in found:
            if len(documents) == limit:
                return Paged(documents, str(each.position))
            documents.append(events.document(each))
        await yielder.share()
    return Paged(documents)


@routes.get("/v1/audit", when_broken=True)
async def audit(context: RequestContext, query: AuditQuery) -> views.Audit:
    """Replay the whole journal from Kafka, check every invariant and seal, and compare with this gateway's state."""
    require_all_projects(context.actor)
    try:
        seal = None if query.seal is None else Seal.parse(query.seal)
    except ValueError as error:
        raise Problem(422, f"`seal`: {error}.") from None
    gateway = context.gateway
    async with gateway.auditing:
        await gateway.follower.sync()
        live = None if gateway.follower.broken else (gateway.state.position, snapshot.dump(gateway.state))
        with suppress(sqlite3.Error):  # the audit takes only hints from the database, and can do without them
            gateway.recorder.flush()
        try:
            return await gateway.workers.run(audit_journal, gateway.kafka, gateway.recorder.path, seal, live)
        except KafkaProblem as problem:
            raise Problem(503, str(problem)) from None
