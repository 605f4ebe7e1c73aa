"""The usage report: CPU and GPU hours allocated and used, and their cost."""

import asyncio
from typing import Annotated, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta

from rota.api.problems import Problem
from rota.api.queries import cluster, usage
from rota.api.queries.experiments import matches
from rota.api.queries.paging import FilterQuery
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.projections.usage import Period, under_way
from rota.schemas import views
from rota.schemas.base.ids import ExperimentState
from rota.schemas.base.units import quote

routes = Routes()

KEYS = ("user", "project", "job", "node", "gpu_model")
PERIODS: tuple[Period, ...] = get_args(Period)

_BY = f"any of {', '.join(KEYS)}, and at most one of {', '.join(PERIODS)}, joined by commas"


class UsageQuery(FilterQuery, kw_only=True):
    """Filters for the usage report, and what to group it by."""

    by: Annotated[str, Meta(max_length=256, description=f"What to group by: {_BY}.")] = "user"
    timezone: Annotated[str, Meta(max_length=64, description="The IANA time zone of the periods.")] = "UTC"
    state: ExperimentState | None = None


@routes.get("/v1/usage")
async def show_usage(context: RequestContext, query: UsageQuery) -> list[views.UsageRow]:
    """Report hours allocated and used between two times. A run that is partly in the range counts pro rata."""
    keys, period = _grouping(query.by)
    wanted, view = context.filter(query, query.state), context.gateway.present()
    state, owners = view.state, wanted._replace(since=None, until=None, node=None)
    request = usage.Request(
        keys,
        period,
        _checked_zone(query.timezone),
        wanted,
        state.position,
        view.history.started_at or 0.0,
        view.now,
        live={each.id: each.state for each in state.experiments.values()} if wanted.state else {},
        running=[
            rank
            for experiment, rank in under_way(state)
            if wanted.node in (None, rank.node) and matches(experiment, owners)
        ],
        idle_gpus=cluster.idle_gpus(view, context.actor),
    )
    path = context.gateway.history_path()
    if request.needs_ranks or (period and wanted.node):
        return await context.in_worker(usage.report, path, request)
    return await asyncio.to_thread(usage.report, path, request)


def _grouping(text: str) -> tuple[frozenset[str], Period | None]:
    names = {name.strip() for name in text.split(",")}
    periods = [period for period in PERIODS if period in names]
    if len(periods) > 1 or not names.issubset(KEYS + PERIODS):
        raise Problem(422, f"Usage cannot be grouped by {quote(text)}; give {_BY}.")
    return frozenset(names.intersection(KEYS)), periods[0] if periods else None


def _checked_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Problem(422, f"There is no time zone {quote(name)}; write one like Europe/Berlin.") from None
    return name
