"""What jobs and nodes have used over time, and the metrics that jobs report."""

import math
from collections.abc import Callable
from typing import TypeVar, cast

from msgspec import Struct

from rota.api.problems import Problem
from rota.api.queries.paging import Paged, PageQuery, Time, bad_cursor
from rota.api.queries.view import require_single_job
from rota.api.readers import attempt_curves, series
from rota.api.readers.series import FOREVER, Points, TimeRange
from rota.api.routes.experiments import REF
from rota.api.stores.series import Row, node_key
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas import views

T = TypeVar("T")

routes = Routes()

MAX_POINTS = 10_000


class SeriesQuery(PageQuery, kw_only=True):
    """The time range of a series, and how far to downsample it."""

    since: Time | None = None
    until: Time | None = None
    points: Points | None = None


class CurvesQuery(Struct):
    """Whose curves to give. `until` applies only with `attempt`."""

    attempt: attempt_curves.AttemptChoice | None = None
    until: Time | None = None


async def _page(
    context: RequestContext, query: SeriesQuery, time_range: TimeRange, read: Callable[[Row], list[T]]
) -> Paged[T]:
    """One page of a series. Samples are not split, so a page may exceed the limit by the ranks of one node."""
    time_range = time_range.narrowed(context.time("since", query.since), context.time("until", query.until))
    if cursor := context.cursor(query.cursor):
        time_range = time_range._replace(after=_parse_cursor(cursor))
    points: list[T] = []
    async for row in series.rows_of(context.gateway, time_range, query.points):
        points += read(row)
        if len(points) >= min(query.limit, MAX_POINTS):
            return Paged(points, f"{row.time!r}_{row.node}")
    return Paged(points)


def _parse_cursor(cursor: str) -> tuple[float, str]:
    time, _, node = cursor.partition("_")
    try:
        if math.isfinite(float(time)):
            return float(time), node
    except ValueError:
        pass
    raise bad_cursor()


@routes.get(f"{REF}/resources")
async def rank_series(context: RequestContext, query: SeriesQuery) -> Paged[views.RankPoint]:
    """List the ranks' resource usage, oldest first: every sample of recent hours, and five-minute means before."""
    gateway, ref = context.gateway, await context.ref()
    experiment = gateway.present().experiment(ref.experiment)
    time_range = series.time_range_of(gateway, experiment, ref)
    gateway.access_log.record(context.actor, ref, experiment.spec.project, "resources")
    return await _page(
        context, query, time_range, lambda row: series.rank_points(row.time, row.sample().ranks, ref)
    )


@routes.get("/v1/nodes/{node}/resources")
async def node_series(context: RequestContext, query: SeriesQuery) -> Paged[views.NodePoint]:
    """List a node's readings, oldest first."""
    name, gateway = context.name("node"), context.gateway
    if name not in gateway.state.nodes and gateway.readings.series.last(node_key(name), FOREVER) is None:
        raise Problem(404, f"There is no node {name}; `rota nodes` lists them.")
    time_range = TimeRange(node_key(name), (0.0, ""), FOREVER, [])
    return await _page(
        context, query, time_range, lambda row: [series.node_point(row, not context.actor.projects)]
    )


@routes.get("/v1/experiments/{experiment}/jobs/{job}/curves")
async def curves(context: RequestContext, query: CurvesQuery) -> dict[str, list[views.CurvePoint]]:
    """Each metric that a job has reported, thinned evenly to at most 2,000 points.

    With `attempt`, only that attempt's, after the steps that it resumed from. Each point then has its `attempt` and
    `rank`, and a `value` of null stands for NaN or infinity.
    """
    ref = await context.ref()
    require_single_job(context.gateway.present().experiment(ref.experiment), ref)
    if query.attempt is None:
        return await series.curves_of(context.gateway, str(ref))
    until = context.time("until", query.until) or FOREVER
    wanted = attempt_curves.Wanted(str(ref), attempt_curves.attempt_number(query.attempt), until)
    return cast(dict[str, list[views.CurvePoint]], await attempt_curves.read(context.gateway, wanted))
