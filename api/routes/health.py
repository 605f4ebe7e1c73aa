"""Routes about the gateway itself: liveness, readiness, metrics, status and the API description."""

from functools import cache
from importlib.metadata import version

from starlette.responses import PlainTextResponse, Response

from rota.api.problems import Problem
from rota.api.web.context import RequestContext
from rota.api.web.routing import JSON, Routes, unready
from rota.projections.views import optional_timestamp
from rota.schemas import views
from rota.schemas.base import codec

routes = Routes()


@cache
def _version() -> str:
    return version("rota")


@routes.get("/healthz", "open", media="text/plain")
async def health(context: RequestContext) -> Response:
    """Liveness: whether the gateway's process is running."""
    return PlainTextResponse("ok\n")


@routes.get("/readyz", "open", media="text/plain")
async def readiness(context: RequestContext) -> Response:
    """Readiness: whether the gateway has read the journal, and can answer requests."""
    if why := unready(context.gateway):
        broken = "The gateway has stopped following the journal; see its log."
        raise Problem(503, broken if context.gateway.follower.broken else why)
    return PlainTextResponse("ok\n")


@routes.get("/metrics", "open", media="text/plain")
async def metrics(context: RequestContext) -> Response:
    """This gateway's own health and the cluster's problems, for Prometheus. It names no user, project, job or node."""
    from rota.api.routes.metrics import exposition  # only a gateway that is scraped pays for the import

    return Response(exposition(context.gateway), media_type="text/plain; version=0.0.4")


@routes.get("/openapi.json", "viewer", media=JSON)
async def openapi(context: RequestContext) -> Response:
    """The OpenAPI description of this API."""
    from rota.api.web.openapi import describe  # rarely asked for, and slow to import

    return Response(codec.encode(describe(context.request.app.state.endpoints, _version())), media_type=JSON)


@routes.get("/v1/status", "agent")
async def status(context: RequestContext) -> views.Status:
    """Show the journal's position, the current leader, the cluster's problems, and the caller's identity."""
    recorder, actor = context.gateway.recorder, context.actor
    claim, monitor = recorder.acceptor.claim, context.gateway.monitor
    return views.Status(
        position=recorder.state.position,
        timeline=recorder.state.timeline,
        started_at=optional_timestamp(recorder.history.started_at),
        leader=claim.leader if claim and monitor.leader.alive else None,
        metrics_url=claim.metrics_url if claim else None,
        version=_version(),
        user=actor.user,
        role=actor.role,
        projects=list(actor.projects),
        problems=monitor.problems(),
    )
