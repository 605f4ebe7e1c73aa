"""Routes that show where results came from, and how two differ."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from rota.api.problems import Problem
from rota.api.provenance import differences, origins, sealing
from rota.api.provenance.code_diff import changed_files
from rota.api.queries.paging import Word
from rota.api.queries.view import select
from rota.api.routes.experiments import REF
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas.base.ids import Ref, is_name
from rota.schemas.base.units import quote
from rota.schemas.http.provenance import DEFAULT_JOBS, MAX_JOBS, Diff, Provenance

routes = Routes()
routes.background(sealing.run)

LINES_SECONDS = 30.0
"""How long the lines of two archives may take to compare. Some files take time quadratic in their length."""


class ProvenanceQuery(Struct):
    """How many jobs to describe."""

    limit: Annotated[int, Meta(ge=1, le=MAX_JOBS, description="The most jobs.")] = DEFAULT_JOBS


class DiffQuery(Struct):
    """The two experiments, grids or jobs to compare, such as `41` and `42/train.3`."""

    a: Word
    b: Word


@routes.get(f"{REF}/provenance")
async def provenance(context: RequestContext, query: ProvenanceQuery) -> Provenance:
    """Show who ran an experiment or a job, with what code, on what hardware, and the same for its inputs."""
    ref = await context.ref()
    select(context.gateway.present().experiment(ref.experiment), ref)
    return await context.run_query(None, True, origins.provenance, context.actor, ref, query.limit)


@routes.get("/v1/diff")
async def diff(context: RequestContext, query: DiffQuery) -> Diff:
    """Compare two experiments or jobs. `env` values and lines of code are for the owner of both, and admins."""
    a, b = await _resolve(context, query.a), await _resolve(context, query.b)
    found, archives = await context.run_query(None, True, differences.compare, context.actor, a, b)
    if archives:
        url = context.gateway.blobs.url
        try:
            async with asyncio.timeout(LINES_SECONDS):
                found.files, notes = await context.in_worker(changed_files, url, archives, True)
        except TimeoutError:
            found.files, notes = await context.in_worker(changed_files, url, archives, False)
        found.notes += notes
    return found


async def _resolve(context: RequestContext, text: str) -> Ref:
    experiment, _, job = text.partition("/")
    number = await context.experiment_number(experiment)
    if job and not is_name(job):
        raise Problem(404, f"Experiment {number} has no job {quote(job)}; `rota show {number}` lists them.")
    ref = await context.job_ref(number, job or None)
    select(context.gateway.present().experiment(number), ref)
    return ref
