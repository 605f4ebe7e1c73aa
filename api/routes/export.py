"""Routes that give history as tables, for `rota export`. `rota.schemas.http.export` has their types."""

import math
import secrets

from msgspec import Struct
from starlette.responses import Response

from rota.api.export import journal_rows, series_rows
from rota.api.problems import Problem
from rota.api.queries.paging import Number, Time, Word
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas.http.export import MAX_FACTS, MSGPACK, JournalCursor, Plan, SeriesRequest

routes = Routes()

MAX_CURSOR_BYTES = 4 << 20
CLOCK_SKEW_SECONDS = 60.0

_GATEWAY = secrets.token_hex(8)
"""Names this process in a `Shortcut`, since row ids mean nothing to another gateway."""


class PlanQuery(Struct, kw_only=True):
    """From when to export; and for an export that goes on, the last position that it read, with its timeline."""

    since: Time | None = None
    position: Number = 0
    timeline: Word = ""


class JournalQuery(Struct, kw_only=True):
    """The facts to turn into rows. `timeline` is the plan's, and `jobs` is that of the last answer's cursor."""

    timeline: Word
    first: Number
    last: Number
    jobs: Number = 0


@routes.get("/v1/export")
async def plan(context: RequestContext, query: PlanQuery) -> Plan:
    """Say what there is to export. The answer is 409 if an export that goes on is of another history."""
    gateway, since = context.gateway, context.time("since", query.since)
    if since is not None and since > gateway.present().now + CLOCK_SKEW_SECONDS:
        raise Problem(422, "`since` is in the future; give a past time, or an age such as 30d.")
    is_current = await gateway.follower.sync()
    if query.timeline and gateway.recorder.history.timeline_at(query.position) != query.timeline:
        raise _another_history()
    _require_position(context, query.position, is_current)
    before = 0 if since is None else gateway.recorder.store().position_at(math.nextafter(since, -math.inf))
    state, start = gateway.state, JournalCursor(before + 1, 0, gateway.recorder.history.timeline_at(before))
    return Plan(state.position, state.timeline, sorted(set(context.actor.projects)), since, start)


@routes.get("/v1/export/journal", media=MSGPACK)
async def journal_chunk(context: RequestContext, query: JournalQuery) -> Response:
    """Give the rows of up to 16,384 facts as MessagePack, by table, with the cursor at which to go on."""
    gateway = context.gateway
    if not 1 <= query.first <= query.last:
        raise Problem(422, "The range has no fact; give 1 <= `first` <= `last`.")
    last = min(query.last, query.first + MAX_FACTS - 1)
    is_current = last <= gateway.state.position or await gateway.follower.sync()
    _require_timeline(context, query.timeline)
    _require_position(context, last, is_current)
    cursor, timelines = JournalCursor(query.first, query.jobs), list(gateway.recorder.history.timelines)
    wanted = journal_rows.Range(cursor, last, context.actor.projects, timelines)
    return Response(
        await context.in_worker(journal_rows.read, gateway.history_path(), wanted), 200, None, MSGPACK
    )


@routes.post("/v1/export/metrics", "viewer", media=MSGPACK, max_bytes=MAX_CURSOR_BYTES)
async def metrics_chunk(context: RequestContext, body: SeriesRequest) -> Response:
    """Give the next rows of the table `metrics` as MessagePack. It changes nothing."""
    return await _series_chunk(context, "metrics", body)


@routes.post("/v1/export/resources", "viewer", media=MSGPACK, max_bytes=MAX_CURSOR_BYTES)
async def resources_chunk(context: RequestContext, body: SeriesRequest) -> Response:
    """Give the next rows of the table `resources` as MessagePack. It changes nothing."""
    return await _series_chunk(context, "resources", body)


async def _series_chunk(
    context: RequestContext, table: series_rows.SeriesTable, body: SeriesRequest
) -> Response:
    gateway = context.gateway
    _require_timeline(context, body.timeline)
    newest = {source: gateway.readings.series.newest(source) for source in series_rows.SOURCES[table]}
    wanted = series_rows.Selection(
        table, body.cursor, body.since or 0.0, context.actor.projects, _GATEWAY, newest
    )
    paths = gateway.readings.shared_path(), gateway.history_path()
    return Response(await context.in_worker(series_rows.read, *paths, wanted), 200, None, MSGPACK)


def _require_timeline(context: RequestContext, timeline: str) -> None:
    if timeline != context.gateway.state.timeline:
        raise Problem(409, "The cluster was restored from a backup during the export; run the export again.")


def _require_position(context: RequestContext, position: int, is_current: bool) -> None:
    if position > (last := context.gateway.state.position):
        if not is_current:
            raise Problem(503, f"This gateway has read only up to position {last}; try again shortly.")
        raise Problem(422, f"The journal ends at position {last}; give one up to that.")


def _another_history() -> Problem:
    cause = "The export has facts that this cluster lacks, since it was restored from a backup or is another cluster"
    return Problem(409, f"{cause}; export into a new folder.")
