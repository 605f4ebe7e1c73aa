"""Reading experiments and jobs."""

import time
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import PlainTextResponse, Response

from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.queries import cluster, experiments, job_rows
from rota.api.queries.paging import (
    MAX_LIMIT,
    MAX_POSITION,
    At,
    AtQuery,
    Cursor,
    FilterQuery,
    Limit,
    Paged,
    PageQuery,
    Word,
    whole_number,
)
from rota.api.queries.view import ending, select
from rota.api.stores.history import Filter
from rota.api.web.context import RequestContext
from rota.api.web.old_clients import hide_new_reasons
from rota.api.web.routing import Routes
from rota.schemas import views
from rota.schemas.base.ids import ExperimentState, JobState, Ref

routes = Routes()

REF = "/v1/experiments/{experiment}[/jobs/{job}]"
INLINE_JOBS = 2000
"""A response with more jobs than this is built in a worker process."""
INLINE_GROUPS = 5000
INLINE_RESULTS = 10_000
INLINE_EXPERIMENTS = 50_000
"""With more experiments than this in the history, a search runs in a worker process."""
MAX_EXPERIMENTS = 10_000
MAX_WAIT_SECONDS = 60


class ListQuery(FilterQuery, kw_only=True):
    """Filters and pagination for the list of experiments."""

    state: ExperimentState | None = None
    paused: bool | None = None
    """Only those that are paused as a whole, or only the others. Their `state` stays `queued` or `running`."""
    search: Word | None = None
    at: At | None = None
    limit: Limit = 1000
    cursor: Cursor | None = None


class ShowQuery(AtQuery, kw_only=True):
    """How many jobs to include with an experiment."""

    limit: Annotated[int, Meta(ge=0, le=MAX_POSITION, description=f"The most jobs, up to {MAX_LIMIT:,}.")] = (
        1000
    )


class JobsQuery(PageQuery, kw_only=True):
    """Filters and pagination for the list of an experiment's jobs."""

    group: Word | None = None
    state: JobState | None = None
    at: At | None = None


class AllJobsQuery(FilterQuery, kw_only=True):
    """Filters and pagination for the list of all experiments' jobs."""

    experiments: (
        Annotated[
            str,
            Meta(pattern=r"^[0-9]{1,15}(,[0-9]{1,15}){0,499}$", description="Up to 500 ids, with commas."),
        ]
        | None
    ) = None
    unfinished: bool = False
    search: Word | None = None
    at: At | None = None
    limit: Limit = 1000
    cursor: Cursor | None = None


class ResultsQuery(PageQuery, kw_only=True):
    """Order and pagination for results. `sort` is the name of a metric."""

    sort: Word | None = None
    desc: bool = False
    at: At | None = None


class WaitQuery(Struct):
    """How long to wait for the work to end."""

    timeout: Annotated[float, Meta(ge=0, le=1e9, description=f"Seconds, up to {MAX_WAIT_SECONDS}.")] = 30


def _more_jobs_than(context: RequestContext, ref: Ref, count: int) -> bool:
    spans = select(context.gateway.present().experiment(ref.experiment), ref)
    return sum(stop - start for _, start, stop in spans) > count


@routes.get("/v1/experiments")
async def list_experiments(context: RequestContext, query: ListQuery) -> Paged[views.ExperimentSummary]:
    """List experiments, newest first. `since` and `until` filter by the time of submission."""
    wanted, cursor = (
        context.filter(query, query.state, query.search and query.search.casefold()),
        context.cursor(query.cursor),
    )
    searches = wanted not in (Filter(), Filter(state="queued"), Filter(state="running"))
    heavy = searches and context.gateway.state.last_experiment > INLINE_EXPERIMENTS
    at_most = MAX_POSITION if cursor is None else whole_number(cursor)
    limit = min(query.limit, MAX_EXPERIMENTS)
    return await context.run_query(
        query.at, heavy, experiments.summaries, wanted, limit, at_most, query.paused
    )


@routes.get("/v1/jobs")
async def list_all_jobs(context: RequestContext, query: AllJobsQuery) -> Paged[views.JobRow]:
    """List jobs across experiments, newest first. `since` and `until` keep those that waited or ran in that time."""
    wanted = context.filter(query, None, query.search and query.search.casefold())
    numbers = [int(each) for each in query.experiments.split(",")] if query.experiments else []
    if max(numbers, default=0) > context.gateway.state.last_experiment:
        await context.gateway.follower.sync()
    experiment, _, job = (context.cursor(query.cursor) or f"{MAX_POSITION}.0").partition(".")
    heavy = not (numbers or query.unfinished) and context.gateway.state.last_experiment > INLINE_EXPERIMENTS
    return await context.run_query(
        query.at,
        heavy,
        job_rows.rows,
        context.actor,
        job_rows.Selection(wanted, numbers, query.unfinished),
        min(query.limit, INLINE_JOBS),
        (whole_number(experiment), whole_number(job)),
    )


@routes.get(f"{REF}/wait")
async def wait(context: RequestContext, query: WaitQuery) -> views.ExperimentSummary:
    """Wait until the experiment, grid or job has ended or the timeout has passed, and return its summary."""
    gateway, ref = context.gateway, await context.ref()
    deadline = time.monotonic() + min(query.timeout, MAX_WAIT_SECONDS)
    with gateway.changes.watch(notify.facts_of(ref.experiment), notify.STOPPING) as event:
        while True:
            view = gateway.present()
            experiment = view.experiment(ref.experiment)
            if ending(experiment, ref) or gateway.stopping or time.monotonic() >= deadline:
                return experiments.summary(view, experiment, ref)
            await notify.changed(event, deadline - time.monotonic())


@routes.get(REF)
async def show(context: RequestContext, query: ShowQuery) -> views.Experiment | views.Job:
    """Show an experiment or a job. A grid's name gives the experiment with that grid's counts and jobs."""
    ref, limit = await context.ref(), min(query.limit, MAX_LIMIT)
    spans = select(context.gateway.present().experiment(ref.experiment), ref)
    heavy = len(spans) > INLINE_GROUPS or (limit > INLINE_JOBS and _more_jobs_than(context, ref, INLINE_JOBS))
    found = await context.run_query(query.at, heavy, experiments.describe, context.actor, ref, limit)
    hide_new_reasons(context, [found] if isinstance(found, views.Job) else found.jobs)
    return found


@routes.get("/v1/experiments/{experiment}/jobs")
async def list_jobs(context: RequestContext, query: JobsQuery) -> Paged[views.Job]:
    """List an experiment's jobs, in the order of its file."""
    ref = await context.job_ref((await context.ref()).experiment, query.group)
    order, _, index = (context.cursor(query.cursor) or "0.0").partition(".")
    start = (whole_number(order), whole_number(index))
    heavy = query.limit > INLINE_JOBS and _more_jobs_than(context, ref, INLINE_JOBS)
    page = await context.run_query(
        query.at, heavy, experiments.jobs, context.actor, ref, query.state, query.limit, start
    )
    hide_new_reasons(context, page.items)
    return page


@routes.get(f"{REF}/why")
async def why(context: RequestContext, query: AtQuery) -> views.Why:
    """Explain why an experiment or a job is waiting, or what it is doing."""
    return await context.run_query(query.at, False, cluster.why, context.actor, await context.ref())


@routes.get(f"{REF}/results")
async def results(context: RequestContext, query: ResultsQuery) -> Paged[views.Result]:
    """List each job's parameters beside its last metrics. Sorted by a metric, jobs without it come last."""
    ref, skipped = await context.ref(), whole_number(context.cursor(query.cursor) or "0")
    heavy = bool(query.sort or query.limit > INLINE_RESULTS) and _more_jobs_than(context, ref, INLINE_RESULTS)
    return await context.run_query(
        query.at, heavy, experiments.results, ref, query.sort, query.desc, query.limit, skipped
    )


@routes.get("/v1/experiments/{experiment}/source", media="text/plain")
async def source(context: RequestContext) -> Response:
    """Get the experiment's file as submitted. It may hold `env` values, so only its owner and admins may."""
    number = (await context.ref()).experiment
    experiment = context.gateway.present().experiment(number)
    context.require_owner(experiment)
    if experiment.spec.source is None:
        raise Problem(
            404, f"Experiment {number} was not submitted as a file; `rota show {number}` has its jobs."
        )
    return PlainTextResponse(experiment.spec.source)
