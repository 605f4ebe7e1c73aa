"""The usage report: CPU and GPU hours allocated and used, by user or project."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Literal

from rota.api.queries import cluster
from rota.api.queries.experiments import matches
from rota.api.queries.paging import FilterQuery
from rota.api.stores import usage as stored_usage
from rota.api.stores.database import open_to_read
from rota.api.stores.history import Filter
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.projections import usage
from rota.projections.usage import Tally
from rota.schemas import views
from rota.schemas.base.ids import ExperimentState

routes = Routes()


class UsageQuery(FilterQuery, kw_only=True):
    """Filters for the usage report, and what to group it by."""

    by: Literal["user", "project"] = "user"
    state: ExperimentState | None = None


def _stored(path: Path, wanted: Filter, live: dict[int, str], position: int) -> list[Tally]:
    with closing(open_to_read(path)) as db:
        return stored_usage.tallies(db, wanted, live, position)


@routes.get("/v1/usage")
async def show_usage(context: RequestContext, query: UsageQuery) -> list[views.UsageRow]:
    """Report hours allocated and used between two times. A run that is partly in the range counts pro rata."""
    wanted, view = context.filter(query, query.state), context.gateway.present()
    state, owners = view.state, wanted._replace(since=None, until=None, node=None)
    until = view.now if wanted.until is None else min(wanted.until, view.now)
    held = usage.under_way(state, wanted.since, until, wanted.node)
    tallies = [tally for experiment, tally in held if matches(experiment, owners)]
    idle = [
        gpu
        for gpu in cluster.idle_gpus(view, context.actor)
        if wanted.node in (None, gpu.node)
        and matches(state.experiments[state.attempts[gpu.job].experiment], owners)
    ]
    live: dict[int, str] = (
        {each.id: each.state for each in state.experiments.values()} if wanted.state else {}
    )
    tallies += await asyncio.to_thread(_stored, context.gateway.history_path(), wanted, live, state.position)
    return usage.rows(tallies, idle if until == view.now else [], query.by)
